"""Sinusoids from a fixed set of tasks (Yoon et al. 2018): error on those tasks, and on new ones.

Tasks, points and noise are drawn once. A task has as many queries as examples. The score is the squared
distance of the mean prediction from the noise-free wave: at a training task's own queries, or on new tasks.
"""

from itertools import product
from typing import NamedTuple

import figures
import numpy as np
import pandas as pd
from intervals import mean_and_interval, reach
from options import task_seed, training_parser
from shelf import Shelf

from fewbayes.methods import BFA, BMAML, EMAML, MAML

STEPS, PARTICLES = 2000, 5
SHARED = {"hidden": (40, 40, 40), "calibrate": False, "learning_rate": 3e-3}
METHODS = {
    "maml": MAML(**SHARED, step_sizes="fixed"),
    "emaml": EMAML(**SHARED, step_sizes="fixed", particles=PARTICLES),
    "bfa": BFA(**SHARED, particles=PARTICLES),
    "bmaml": BMAML(**SHARED, particles=PARTICLES, leader_steps=3),
}


class Waves(NamedTuple):
    x: np.ndarray  # (tasks, rows, 1)
    clean: np.ndarray  # (tasks, rows)
    y: np.ndarray

    @classmethod
    def drawn(cls, seed: int, tasks: int, rows: int) -> "Waves":
        rng = np.random.default_rng(seed)
        amplitude, phase, frequency = rng.uniform((0.1, 0, 0.5), (5, 2 * np.pi, 2), (tasks, 3)).T[..., None]
        x = rng.uniform(-5, 5, (tasks, rows))
        clean = amplitude * np.sin(frequency * x - phase)
        return cls(x[..., None], clean, clean + rng.normal(0, 0.01 * amplitude, x.shape))

    def one(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """As a family, not a list of tasks, so that examples and queries never change places."""
        task = rng.integers(len(self.x))
        return self.x[task], self.y[task]

    def errors(self, prior, shots: int, most: int) -> pd.Series:
        return pd.Series(
            np.mean((prior.adapt((x[:shots], y[:shots])).predict(x[shots:]).mean - clean[shots:]) ** 2)
            for x, clean, y in list(zip(*self, strict=True))[:most]
        )


def plot(errors: dict[tuple[int, int], dict[str, dict[str, pd.Series]]]):
    figure, [row] = figures.panels(1, len(errors), (2.8, 2.8), sharey=True)
    for axes, ((shots, tasks), methods) in zip(row, errors.items(), strict=True):
        for shift, part in ((-0.2, "training tasks"), (0.2, "new tasks")):
            means, reaches = zip(
                *((each[part].mean(), reach(each[part])) for each in methods.values()), strict=True
            )
            axes.bar(np.arange(len(methods)) + shift, means, 0.4, yerr=reaches, label=part)
        axes.set(title=f"{shots} shots, {tasks:,} tasks", xticks=range(len(methods)), xticklabels=methods)
    row[0].set_ylabel("mean squared error")
    row[-1].legend()
    return figure


def main() -> None:
    args = training_parser(__doc__, METHODS).parse_args()
    shelf, scored = Shelf(args), 3 if args.quick else 300
    errors, rows = {}, []
    for shots, tasks in [(5, 100)] if args.quick else product((5, 10), (100, 1000)):
        training, new = Waves.drawn(0, tasks, 2 * shots), Waves.drawn(task_seed(args), scored, shots + 100)
        for name in args.methods:
            episodes = {"shots": shots, "queries": shots, "tasks_per_step": 10}
            prior, seconds = shelf.fit(
                f"waves-{tasks}", training.one, method=METHODS[name], steps=STEPS, **episodes
            )
            seen, unseen = (each.errors(prior, shots, scored) for each in (training, new))
            found = errors.setdefault((shots, tasks), {})[name] = {
                "training tasks": seen,
                "new tasks": unseen,
            }
            cells = {part: mean_and_interval(each, 2) for part, each in found.items()}
            gap = unseen.mean() - seen.mean()
            rows.append(
                {"shots": shots, "tasks": tasks, "method": name, **cells, "gap": gap, "CPU s": seconds}
            )
    print(pd.DataFrame(rows).round(2).to_string(index=False))
    figures.save(plot(errors), args.out, "meta-overfitting")


if __name__ == "__main__":
    main()
