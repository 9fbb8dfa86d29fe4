"""A circle from one point inside it (Finn, Xu and Levine 2018): sampled boundaries, and the exact ones.

Centres are uniform on [1, 4]² and radii on [0.1, 2]. Queries are uniform on [0, 5]².
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from experiments.helpers import figures, spread
from experiments.helpers.class_tasks import Rows
from experiments.helpers.intervals import against
from experiments.helpers.options import task_seed, training_parser
from experiments.helpers.shelf import Shelf
from experiments.helpers.spread import Adapted, Entrant
from fewbayes.methods import ABML, AGILE, BMAML, MAML, PLATIPUS, VERSA, ALPaCA

QUERIES = 20
SHOWN = ((2.5, 2.5), (1.0, 3.8))
METHODS = {
    "maml": MAML(),
    "platipus": PLATIPUS(samples=100),
    "bmaml": BMAML(),
    "abml": ABML(),
    "versa": VERSA(),
    "alpaca": ALPaCA(),
    "agile": AGILE(),
}
STEPS = 1500  # a budget of time, which is half of the usual


def circles(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.uniform(1, 4, (count, 2)), rng.uniform(0.1, 2, count)


def inside(centres: np.ndarray, radii: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Whether each circle holds each row: (circles, rows)."""
    return cdist(centres, x) < radii[:, None]


def task(rng: np.random.Generator) -> Rows:
    centres, radii = circles(rng, 1)
    angle, distance = rng.uniform(0, 2 * np.pi), radii * np.sqrt(rng.random())
    example = centres + distance * [np.cos(angle), np.sin(angle)]
    x = np.concatenate([example, rng.uniform(0, 5, (QUERIES, 2))])
    return x, inside(centres, radii, x)[0].astype(int)


class Exact:
    """Circles from the prior, weighed by the example's density: 1/πρ² inside a circle of radius ρ."""

    CANDIDATES = circles(np.random.default_rng(0), 50_000)

    def __init__(self, examples: Rows) -> None:
        holds = inside(*self.CANDIDATES, examples[0])[:, 0]
        self.centres, self.radii = (part[holds] for part in self.CANDIDATES)
        self.weights = self.radii**-2 / (self.radii**-2).sum()

    def log_prob(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.log(self.weights @ (inside(self.centres, self.radii, x) == y))

    def draw(self, x: np.ndarray, n: int) -> np.ndarray:
        picked = np.random.default_rng(0).choice(len(self.weights), n, p=self.weights)
        return inside(self.centres[picked], self.radii[picked], x).astype(float)


def joint_losses(entrant: Entrant, tasks: list[tuple[Rows, Rows]]) -> list[float]:
    """The joint log loss of each task, per label. A single soft boundary does badly on it."""
    losses = []
    for examples, (x, y) in tasks:
        drawn = entrant.adapt(examples).draw(x, spread.DRAWS)
        losses.append(-np.log(np.where(y, drawn, 1 - drawn).prod(1).mean()) / len(y))
    return losses


def plot(entrants: dict[str, Entrant], points: int, boundaries: int):
    side = np.linspace(0, 5, points)
    grid = np.stack(np.meshgrid(side, side), -1).reshape(-1, 2)
    figure, panels = figures.panels(len(SHOWN), len(entrants), (1.6, 1.85), sharex=True, sharey=True)
    for row, point in zip(panels, SHOWN, strict=True):
        for axes, (adapt, _) in zip(row, entrants.values(), strict=True):
            drawn = adapt((np.array([point]), np.array([1]))).draw(grid, 200).reshape(200, len(side), -1)
            shade = axes.imshow(drawn.mean(0), "Blues", vmin=0, vmax=1, origin="lower", extent=(0, 5, 0, 5))
            for function in drawn[:boundaries]:
                if function.min() < 0.5 < function.max():
                    axes.contour(side, side, function, [0.5], colors="C1", linewidths=0.8)
            axes.plot(*point, "k+", markersize=9)
    for axes, name in zip(panels[0], entrants, strict=True):
        axes.set_title(name)
    figure.colorbar(shade, ax=panels, label="p(inside)", shrink=0.8, pad=0.01)
    return figure


def main() -> None:
    args = training_parser(__doc__, METHODS).parse_args()
    rng, shelf = np.random.default_rng(task_seed(args)), Shelf(args)
    drawn = [task(rng) for _ in range(3 if args.quick else 600)]
    entrants = {"exact": Entrant(Exact)}
    for name in args.methods:
        prior, seconds = shelf.fit(
            "circles", task, method=METHODS[name], steps=STEPS, shots=1, queries=QUERIES
        )
        entrants[name] = Entrant(partial(Adapted, prior), seconds)
    tasks = [((x[:1], y[:1]), (x[1:], y[1:])) for x, y in drawn]
    joint = {name: joint_losses(entrants[name], tasks) for name in args.methods}
    print(spread.table({name: [each] for name, each in entrants.items()}, tasks))
    print(f"\nJoint NLL per query\n{against(pd.DataFrame(joint), args.methods[0], 3)}")
    figure = plot(entrants, 11, 1) if args.quick else plot(entrants, 61, 12)
    figures.save(figure, args.out, "circles")


if __name__ == "__main__":
    main()
