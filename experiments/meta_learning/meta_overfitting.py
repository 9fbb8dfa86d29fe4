"""Sinusoids from a fixed set of tasks (Yoon et al. 2018): error on those tasks, and on new ones.

Tasks, points and noise are drawn once. A task has as many queries as examples. The score is the squared
distance of the mean prediction from the noise-free wave: at a training task's own queries, or on new tasks.
The two sets differ in amplitude by chance, so their gap is in percent of the error of predicting 0.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.helpers import figures
from experiments.helpers.intervals import half_width, mean_and_interval
from experiments.helpers.options import task_seed, training_parser
from experiments.helpers.shelf import Shelf
from fewbayes.methods import BFA, BMAML, EMAML, MAML

STEPS, PARTICLES = 7000, 5
SHARED = {
    "hidden": (40, 40, 40),
    "inner_steps": 1,
    "exact_rank": 0,
    "learning_rate": 2e-3,
    "standardise": False,
    "calibrate": False,
}
METHODS = {
    "maml": MAML(**SHARED, inner_lr=0.01),
    "emaml": EMAML(**SHARED, inner_lr=0.01, particles=PARTICLES),
    "bfa": BFA(**SHARED, particles=PARTICLES, prior_precision=0.01),
    "bmaml": BMAML(**SHARED, particles=PARTICLES, prior_precision=0.01),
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
        """Draw a task. With a list of tasks, `fit` would let examples and queries change places."""
        task = rng.integers(len(self.x))
        return self.x[task], self.y[task]

    def errors(self, prior, shots: int, most: int) -> pd.DataFrame:
        """The "MSE" of the first `most` tasks, and its "share" in percent of that of predicting 0."""
        x, clean, y = (part[:most] for part in self)
        guesses = [
            prior.adapt((inputs[:shots], targets[:shots])).predict(inputs[shots:]).mean
            for inputs, targets in zip(x, y, strict=True)
        ]
        errors = np.mean((guesses - clean[:, shots:]) ** 2, axis=1)
        return pd.DataFrame({"MSE": errors, "share": 100 * errors / np.mean(clean[:, shots:] ** 2)})


def plot(errors: dict[tuple[int, int], dict[str, dict[str, pd.DataFrame]]]):
    figure, [row] = figures.panels(1, len(errors), (2.8, 2.8), sharey=True)
    for axes, ((shots, tasks), methods) in zip(row, errors.items(), strict=True):
        for shift, part in ((-0.2, "training tasks"), (0.2, "new tasks")):
            shares = pd.DataFrame({name: each[part]["share"] for name, each in methods.items()})
            axes.bar(
                np.arange(len(methods)) + shift, shares.mean(), 0.4, yerr=shares.apply(half_width), label=part
            )
        axes.set(title=f"{shots} shots, {tasks:,} tasks", xticks=range(len(methods)), xticklabels=methods)
    row[0].set_ylabel("squared error, % of predicting 0")
    row[-1].legend()
    return figure


def main() -> None:
    args = training_parser(__doc__, METHODS).parse_args()
    shelf, scored = Shelf(args), 3 if args.quick else 500
    errors, rows = {}, []
    for shots, tasks in [(5, 100)] if args.quick else product((5, 10), (100, 1000)):
        parts = {
            "training tasks": Waves.drawn(0, tasks, 2 * shots),
            "new tasks": Waves.drawn(task_seed(args), scored, shots + 100),
        }
        keywords = {"steps": STEPS, "shots": shots, "queries": shots, "tasks_per_step": 10}
        for name in args.methods:
            prior, seconds = shelf.fit(
                f"waves-{tasks}", parts["training tasks"].one, method=METHODS[name], **keywords
            )
            found = {part: waves.errors(prior, shots, scored) for part, waves in parts.items()}
            errors.setdefault((shots, tasks), {})[name] = found
            cells = {part: mean_and_interval(each["MSE"], 2) for part, each in found.items()}
            gap = found["new tasks"]["share"].mean() - found["training tasks"]["share"].mean()
            rows.append(
                {"shots": shots, "tasks": tasks, "method": name, **cells, "gap": gap, "CPU s": seconds}
            )
    print(pd.DataFrame(rows).round().to_string(index=False))
    figures.save(plot(errors), args.out, "meta-overfitting")


if __name__ == "__main__":
    main()
