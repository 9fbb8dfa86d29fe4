"""The scales on which columns act: that of the target, and those of the columns themselves."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fewbayes.methods.forecasting.series import Array, Indices, Panel

COUNT_OFFSET = 10  # with it, the noise of a Poisson count biases a logarithm by under 1 / (2 × 10)
OFFSET_FOR_ZEROS = 3  # times a task's mean and its share of zeros
SKEWED = 0.8  # a column's median lies less than this share of the way from its least value to its mean


@dataclass(frozen=True)
class Link:
    """target = baseline × exp(effect), if it `multiplies`; and otherwise baseline + effect."""

    multiplies: bool
    step: float  # between the values that the target can take, or 0
    softness: float = 0.0  # in files of format 2, effects only add to values well below this

    def applied(self, y: Array, effect: Array) -> Array:
        if not self.multiplies:
            return y + effect
        return y * np.exp(effect) + (np.hypot(y, self.softness) - abs(y)) * np.sinh(effect)

    def usual(self, task: Indices, effect: Array) -> Array:
        """(tasks,); a factor counts from each task's average, so that its baseline keeps its size."""
        return np.bincount(task, effect) / np.bincount(task) * self.multiplies

    def linearised(self, panel: Panel, effect: Array) -> tuple[Array, Array]:
        """The baseline on the effect's scale, and how fast it falls as the effect rises.

        An offset keeps zeros finite, and lets a slow mover's counts act by their mean.
        """
        baseline = self.applied(panel.y, self.usual(panel.task, effect)[panel.task] - effect)
        labels = np.bincount(panel.task)
        if not self.multiplies:
            return baseline, np.ones(len(baseline))
        baseline = np.maximum(baseline, 0)
        mean, zeros = (np.bincount(panel.task, each) / labels for each in (baseline, baseline == 0))
        offset = COUNT_OFFSET * self.step + (OFFSET_FOR_ZEROS * zeros + 1e-9) * mean + (mean == 0)
        return np.log(baseline + offset[panel.task]), (mean / (mean + offset))[panel.task]


@dataclass(frozen=True)
class Bends:
    """Where effects multiply, a skewed column is taken by its logarithm, so that a line is an elasticity."""

    columns: Indices
    floors: Array
    softness: Array  # a column is linear within this distance of its floor, and logarithmic beyond
    centres: Array
    scales: Array

    @classmethod
    def fit(cls, x: Array, link: Link) -> Self:
        floors, quartile, median = np.quantile(x, [0, 0.25, 0.5], axis=0)
        is_skewed = link.multiplies & (quartile > floors) & (median - floors < SKEWED * (x.mean(0) - floors))
        columns = np.flatnonzero(is_skewed)
        floors, softness = floors[columns], (quartile - floors)[columns]
        bent = np.arcsinh((x[:, columns] - floors) / softness)
        return cls(columns, floors, softness, bent.mean(0), bent.std(0))

    def __call__(self, x: Array) -> Array:
        bent, x = np.arcsinh((x[:, self.columns] - self.floors) / self.softness), x.copy()
        x[:, self.columns] = (bent - self.centres) / self.scales
        return x
