"""N-way tasks from classes of examples, and the scores of a classifier on them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.helpers.intervals import mean_and_interval
from fewbayes import metrics

Rows = tuple[np.ndarray, np.ndarray]


def pooled(classes: Sequence[np.ndarray]) -> Rows:
    """Each class's examples in turn, labelled by its place."""
    return np.concatenate(classes), np.repeat(np.arange(len(classes)), [len(each) for each in classes])


def class_tasks(
    classes: Sequence[np.ndarray], ways: int, parts: Sequence[int], count: int, seed: int = 1
) -> list[list[Rows]]:
    """Each task is one (x, y) for each of `parts`, with that many examples of each class, none twice."""
    rng, tasks = np.random.default_rng(seed), []
    for _ in range(count):
        chosen = [classes[index] for index in rng.choice(len(classes), ways, replace=False)]
        drawn = [each[rng.choice(len(each), sum(parts), replace=False)] for each in chosen]
        pieces = zip(*(np.split(each, np.cumsum(parts)[:-1]) for each in drawn), strict=True)
        tasks.append([pooled(piece) for piece in pieces])
    return tasks


class Scored(NamedTuple):
    probs: np.ndarray  # (tasks, queries, ways)
    truth: np.ndarray  # (tasks, queries)

    @classmethod
    def of(cls, predict: Callable[[Rows, np.ndarray], np.ndarray], tasks: list[list[Rows]]) -> "Scored":
        probs = [predict(support, query[0]) for support, query in tasks]
        return cls(np.array(probs), np.array([query[1] for _, query in tasks]))

    @property
    def accuracies(self) -> pd.Series:
        """The accuracy on each task, in percent."""
        return pd.Series(100 * (self.probs.argmax(2) == self.truth).mean(1))

    @property
    def losses(self) -> pd.Series:
        return pd.Series(map(metrics.nll, self.probs, self.truth))

    @property
    def reliability(self) -> metrics.Reliability:
        return metrics.reliability(self.probs.max(2).ravel(), (self.probs.argmax(2) == self.truth).ravel())

    @property
    def cells(self) -> dict[str, str | float]:
        """The scores, formatted as a row of a table."""
        return {
            "accuracy": mean_and_interval(self.accuracies, 1),
            "NLL": mean_and_interval(self.losses, 3),
            "ECE": round(self.reliability.ece, 3),
        }


def adapting(prior) -> Callable[[Rows, np.ndarray], np.ndarray]:
    return lambda support, x: prior.adapt(support).predict(x).probs
