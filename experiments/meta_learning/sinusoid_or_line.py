"""Tasks that are a sinusoid or a line (Finn, Xu and Levine 2018): sampled curves, and the exact ones."""

from functools import partial

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import norm

from experiments.helpers import figures, spread
from experiments.helpers.class_tasks import Rows
from experiments.helpers.options import task_seed, training_parser
from experiments.helpers.shelf import Shelf, Trained
from experiments.helpers.spread import Adapted, Entrant
from fewbayes.methods import ABML, AGILE, BFA, BMAML, MAML, PLATIPUS, VERSA, NeuralProcess

SHOTS, QUERIES, NOISE, CURVES = 5, 20, 0.3, 20
GRID = np.linspace(-5, 5, 101)[:, None]
SHARED = {"hidden": (40, 40, 40), "calibrate": False, "learning_rate": 3e-3}
STEPPING = SHARED | {"prediction_steps": 15}
# Behind deeper features, VERSA settles on curves that ignore the sign of x.
SHALLOW = SHARED | {"hidden": (64,)}
METHODS = {  # with their training steps
    "maml": (MAML(**STEPPING, step_sizes="fixed"), 4000),
    "maml-learnt": (MAML(**STEPPING), 4000),
    "platipus": (PLATIPUS(**STEPPING, samples=100, kl_weight=1), 4000),
    "bmaml": (BMAML(**STEPPING, leader_steps=5), None),  # stopped by held-out tasks
    "bfa": (BFA(**STEPPING), 2000),
    "abml": (ABML(**STEPPING, samples=100), 4000),
    "versa": (VERSA(**SHALLOW), 4000),
    "versa-joint": (VERSA(**SHALLOW, joint=True), 4000),
    "neural-process": (NeuralProcess(calibrate=False), None),
    "agile": (AGILE(**STEPPING), 3000),
}


def curves(is_line: np.ndarray, first: np.ndarray, second: np.ndarray, x: np.ndarray) -> np.ndarray:
    """(curves, rows), from each curve's family and its two parameters, scaled to lie in [0, 1]."""
    is_line, first, second = (np.reshape(part, (-1, 1)) for part in (is_line, first, second))
    line = (6 * first - 3) * x + 6 * second - 3
    return np.where(is_line, line, (0.1 + 4.9 * first) * np.sin(x - np.pi * second))


def task(rng: np.random.Generator, rows: int = SHOTS + QUERIES) -> Rows:
    x = rng.uniform(-5, 5, rows)
    return x[:, None], curves(rng.random() < 0.5, *rng.random(2), x)[0] + rng.normal(0, NOISE, rows)


def trained(shelf: Shelf, name: str) -> Trained:
    method, steps = METHODS[name]
    return shelf.fit("sinusoid-or-line", task, method=method, steps=steps, shots=SHOTS, queries=QUERIES)


class Exact:
    """The posterior on a grid of both families' parameters."""

    def __init__(self, examples: Rows, points: int = 160) -> None:
        (x, y), middles = examples, (np.arange(points) + 0.5) / points
        grid = np.reshape(np.meshgrid([0, 1], middles, middles), (3, -1))
        weights = softmax(-0.5 * ((curves(*grid, x[:, 0]) - y) ** 2).sum(1) / NOISE**2)
        likely = weights > 1e-12
        self.grid, self.weights = grid[:, likely], weights[likely] / weights[likely].sum()

    def log_prob(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return logsumexp(norm.logpdf(y, curves(*self.grid, x[:, 0]), NOISE), axis=0, b=self.weights[:, None])

    def draw(self, x: np.ndarray, n: int) -> np.ndarray:
        picked = np.random.default_rng(0).choice(len(self.weights), n, p=self.weights)
        return curves(*self.grid[:, picked], x[:, 0])


def plot(entrants: dict[str, Entrant], examples: list[Rows]):
    figure, panels = figures.panels(len(examples), len(entrants), (1.6, 1.8), sharex=True, sharey=True)
    for row, seen in zip(panels, examples, strict=True):
        for axes, (adapt, _) in zip(row, entrants.values(), strict=True):
            axes.plot(GRID, adapt(seen).draw(GRID, CURVES).T, color="C0", alpha=0.35, linewidth=1)
            axes.plot(*seen, "k.", markersize=7)
    panels[0, 0].set_ylim(-9, 9)
    for axes, name in zip(panels[0], entrants, strict=True):
        axes.set_title(name)
    return figure


def main() -> None:
    args = training_parser(__doc__, METHODS).parse_args()
    rng, shelf = np.random.default_rng(task_seed(args)), Shelf(args)
    drawn = [task(rng) for _ in range(3 if args.quick else 600)]
    tasks = [((x[:SHOTS], y[:SHOTS]), (x[SHOTS:], y[SHOTS:])) for x, y in drawn]
    entrants = {"exact": Entrant(Exact)}
    for name in args.methods:
        prior, seconds = trained(shelf, name)
        entrants[name] = Entrant(partial(Adapted, prior), seconds)
    print(spread.table(entrants, tasks))

    # The two most ambiguous tasks, by the exact posterior, and a typical one.
    order = np.argsort([-spread.spread_at(Exact(seen), x).mean() for seen, (x, _) in tasks])
    shown = [tasks[index][0] for index in (*order[:2], order[len(order) // 2])]
    shown = shown[:1] if args.quick else shown
    entrants.pop("maml-learnt", None)
    figures.save(plot(entrants, shown), args.out, "sinusoid-or-line")


if __name__ == "__main__":
    main()
