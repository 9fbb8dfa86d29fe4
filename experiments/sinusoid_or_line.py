"""Tasks that are a sinusoid or a line (Finn, Xu and Levine 2018): sampled curves, and the exact ones."""

import time
from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure
from options import parser
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import fewbayes
from fewbayes.methods import ABML, AGILE, BMAML, MAML, PLATIPUS, VERSA

SHOTS, QUERIES, NOISE, CURVES = 5, 20, 0.3, 20
GRID = np.linspace(-5, 5, 101)
METHODS = {
    "maml": MAML(learning_rate=3e-3),
    "platipus": PLATIPUS(),
    "bmaml": BMAML(),
    "abml": ABML(),
    "versa": VERSA(),
    "agile": AGILE(learning_rate=3e-3),
}
Task = tuple[np.ndarray, np.ndarray]


def curves(is_line: np.ndarray, first: np.ndarray, second: np.ndarray, x: np.ndarray) -> np.ndarray:
    """(curves, rows), from each curve's family and its two parameters, scaled to lie in [0, 1]."""
    is_line, first, second = (np.reshape(part, (-1, 1)) for part in (is_line, first, second))
    line = (6 * first - 3) * x + 6 * second - 3
    return np.where(is_line, line, (0.1 + 4.9 * first) * np.sin(x - np.pi * second))


def task(rng: np.random.Generator) -> Task:
    x = rng.uniform(-5, 5, SHOTS + QUERIES)
    return x[:, None], curves(rng.random() < 0.5, *rng.random(2), x)[0] + rng.normal(0, NOISE, len(x))


class Exact:
    """The posterior on a grid of both families' parameters."""

    def __init__(self, x: np.ndarray, y: np.ndarray, points: int = 160) -> None:
        middles = (np.arange(points) + 0.5) / points
        grid = np.reshape(np.meshgrid([0, 1], middles, middles), (3, -1))
        weights = softmax(-0.5 * ((curves(*grid, x[:, 0]) - y) ** 2).sum(1) / NOISE**2)
        likely = weights > 1e-12
        self.grid, self.weights = grid[:, likely], weights[likely] / weights[likely].sum()

    def log_prob(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return logsumexp(norm.logpdf(y, curves(*self.grid, x[:, 0]), NOISE), axis=0, b=self.weights[:, None])

    def draw(self, x: np.ndarray, n: int) -> np.ndarray:
        picked = np.random.default_rng(0).choice(len(self.weights), n, p=self.weights)
        return curves(*self.grid[:, picked], x[:, 0])


def plot(adapters: dict[str, Callable], examples: list[Task]) -> Figure:
    figure = Figure(figsize=(2.1 * len(adapters), 1.9 * len(examples)), layout="constrained")
    panels = figure.subplots(len(examples), len(adapters), sharex=True, sharey=True, squeeze=False)
    for row, (x, y) in zip(panels, examples, strict=True):
        for axes, adapt in zip(row, adapters.values(), strict=True):
            axes.plot(GRID, adapt((x, y)).draw(GRID[:, None], CURVES).T, color="C0", alpha=0.35, linewidth=1)
            axes.plot(x, y, "k.", markersize=7)
            axes.set_ylim(-9, 9)
    for axes, name in zip(panels[0], adapters, strict=True):
        axes.set_title(name)
    return figure


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--steps", type=int, default=2000, help="training steps")
    options.add_argument("--methods", nargs="+", default=list(METHODS), choices=list(METHODS))
    options.add_argument("--seed", type=int, default=0)
    args = options.parse_args()
    steps, count = (2, 4) if args.quick else (args.steps, 300)
    rng = np.random.default_rng(1)
    tasks = [task(rng) for _ in range(count)]
    examples = [(x[:SHOTS], y[:SHOTS]) for x, y in tasks]
    exact = [Exact(*seen) for seen in examples]
    spreads = np.array([each.draw(GRID[:, None], 200).std(0).mean() for each in exact])

    def report(name: str, log_probs: list[np.ndarray], more: str = "") -> None:
        losses = -np.mean(log_probs, axis=1)
        print(
            f"{name:9} NLL {losses.mean():.3f} ± {1.96 * losses.std() / np.sqrt(count):.3f}  {more}",
            flush=True,
        )

    report("exact", [each.log_prob(x[SHOTS:], y[SHOTS:]) for each, (x, y) in zip(exact, tasks, strict=True)])
    adapters: dict[str, Callable] = {"exact": lambda seen: Exact(*seen)}
    for name in args.methods:
        start = time.perf_counter()
        prior = fewbayes.fit(task, method=METHODS[name], steps=steps, shots=SHOTS, seed=args.seed)
        seconds, adapters[name] = time.perf_counter() - start, prior.adapt
        posteriors = [prior.adapt(seen) for seen in examples]
        pairs = zip(posteriors, tasks, strict=True)
        log_probs = [each.predict(x[SHOTS:]).log_prob(y[SHOTS:]) for each, (x, y) in pairs]
        report(name, log_probs, f"fitted in {seconds:.0f} s")

    # The two most ambiguous tasks, by the exact posterior, and a typical one.
    order = np.argsort(-spreads)
    args.out.mkdir(parents=True, exist_ok=True)
    figure = plot(adapters, [examples[index] for index in (*order[:2], order[count // 2])])
    figure.savefig(args.out / "sinusoid_or_line.png", dpi=80)


if __name__ == "__main__":
    main()
