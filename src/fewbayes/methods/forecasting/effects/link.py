"""The scales on which columns act: that of the target, and those of the columns themselves."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.methods.forecasting.series import Panel
from fewbayes.metrics import Floats

COUNT_OFFSET = 10  # With it, the noise of a Poisson count biases a logarithm by under 1 / (2 × 10).
OFFSET_FOR_ZEROS = 3  # The offset also holds this multiple of a task's mean times its share of zeros.
# A column is skewed if its median lies less than this share of the way from its least to its mean.
SKEWED = 0.8


@dataclass(frozen=True)
class Link:
    """target = baseline × exp(effect), if it `multiplies`; and otherwise baseline + effect."""

    multiplies: bool
    step: float  # between the values that the target can take, or 0
    softness: float = 0.0  # In files of format 2, effects add to values well below this, and multiply others.

    def applied(self, y: Floats, effect: Floats) -> Floats:
        if not self.multiplies:
            return y + effect
        return y * np.exp(effect) + (np.hypot(y, self.softness) - abs(y)) * np.sinh(effect)

    def usual(self, task: Indices, effect: Floats) -> Floats:
        """The effect (tasks,) that each baseline includes. A factor counts from its task's average."""
        return np.bincount(task, effect) / np.bincount(task) * self.multiplies

    def linearised(self, panel: Panel, effect: Floats) -> tuple[Floats, Floats]:
        """The baseline on the effect's scale, and how fast it falls as the effect rises.

        An offset keeps the logarithm of zero finite, and lets small counts act by their mean.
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
class ColumnLogs:
    """Where effects multiply, a skewed column is taken by its logarithm, so that a line is an elasticity."""

    columns: Indices
    floors: Floats
    softness: Floats  # A column is linear within this distance of its floor, and logarithmic beyond.
    centres: Floats
    scales: Floats

    @classmethod
    def fit(cls, x: Floats, link: Link) -> Self:
        floors, quartile, median = np.quantile(x, [0, 0.25, 0.5], axis=0)
        is_skewed = link.multiplies & (quartile > floors) & (median - floors < SKEWED * (x.mean(0) - floors))
        columns = np.flatnonzero(is_skewed)
        floors, softness = floors[columns], (quartile - floors)[columns]
        bent = np.arcsinh((x[:, columns] - floors) / softness)
        return cls(columns, floors, softness, bent.mean(0), bent.std(0))

    def __call__(self, x: Floats) -> Floats:
        bent, x = np.arcsinh((x[:, self.columns] - self.floors) / self.softness), x.copy()
        x[:, self.columns] = (bent - self.centres) / self.scales
        return x
