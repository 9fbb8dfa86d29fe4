"""Direct multi-step regression: the change to come, from summaries of the past, for all tasks at once.

It is fitted to the error of forecasts, where a state-space model is fitted to that of the next step.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fewbayes.methods.forecasting.series import Array, Indices, Series, changes, smoothed

SHARE = 0.3  # of a forecast that the regression makes
MOST_PAIRS = 3000  # of an origin and a later label, to learn from
HALF_LIFE_SHARE = 0.3  # of the history
DAMPING = 0.02
RIDGE, PRIOR_PAIRS = 0.03, 10


class Summaries(NamedTuple):
    """Of the past, at some origins. Distances and slopes are in units of `scale`."""

    level: Array
    scale: Array
    distances: Array  # (origins, 4): from the level to the last value, two slower averages, and all tasks
    slopes: Array  # (origins, 2): fast and slow
    labels: Array  # how many there were until then

    @classmethod
    def at(cls, series: Series, volatility: Array, task: Indices, origin: Indices) -> Self:
        values, gaps = series.values, series.gaps
        moves = changes(values)
        stacked = np.dstack([values * series.seen, series.seen, moves, gaps, abs(moves), gaps > 0])
        stacked = np.concatenate([np.zeros_like(stacked[:, :1]), stacked], axis=1)
        fast, medium, slow = (smoothed(stacked, rate)[task, origin + 1].T for rate in (0.5, 0.15, 0.03))
        level, scale = fast[0] / fast[1], (medium[4] + volatility[task]) / (medium[5] + 1)
        anchors = np.array([values[task, origin], medium[0] / medium[1], slow[0] / slow[1], 0 * level])
        slopes = np.array([fast[2] / (fast[3] + 0.05), slow[2] / (slow[3] + 0.03)])
        labels = np.cumsum(series.seen, axis=1, dtype=float)[task, origin]
        return cls(level, scale, ((anchors - level) / scale).T, (slopes / scale).T, labels)

    def design(self, ahead: Array, furthest: float) -> Array:
        far = (np.log(np.clip(ahead, 1, furthest)) / np.log(furthest))[:, None]
        steps = _damped(ahead)[:, None]
        reach = np.sqrt(np.minimum(steps, _damped(np.array(1.5 * furthest))))
        inputs = np.hstack([self.distances[:, :3], self.distances[:, 3:] * reach, self.slopes * steps])
        return np.hstack([inputs * (1 - far), inputs * far])


@dataclass(frozen=True)
class DirectRegression:
    """One set of coefficients for the next step, and one for the furthest; others are interpolated."""

    coefficients: Array
    furthest: float
    share: float = SHARE

    @classmethod
    def fit(cls, series: Series, volatility: Array, rng: np.random.Generator) -> Self:
        """Least absolute error, by reweighted least squares."""
        task, origin, later = _pairs(series, rng)
        past, time = Summaries.at(series, volatility, task, origin), series.time[task, later]
        ahead, age = time - series.time[task, origin], series.time.max() - time
        weight = (
            0.5 ** (age / max(np.ptp(series.time), 1) / HALF_LIFE_SHARE) * past.labels / (past.labels + 2)
        )
        furthest, root = float(ahead.max(initial=2)), np.sqrt(np.maximum(ahead, 1))
        design = past.design(ahead, furthest) / root[:, None]
        target = (series.values[task, later] - past.level) / past.scale / root
        shrinkage, coefficients = RIDGE + PRIOR_PAIRS / (weight.sum() + 1), np.zeros(design.shape[1])
        for _ in range(5):
            weighted = design.T * (weight / np.maximum(abs(target - design @ coefficients), 0.5))
            gram = weighted @ design
            coefficients = np.linalg.solve(
                gram + np.diag(shrinkage * gram.diagonal() + 1e-6), weighted @ target
            )
        return cls(coefficients, furthest)

    def predict(self, series: Series, volatility: Array, task: Indices, ahead: Array) -> Array:
        past = Summaries.at(series, volatility, task, np.full(len(task), series.seen.shape[1] - 1))
        return past.level + past.scale * (past.design(ahead, self.furthest) @ self.coefficients)


def _pairs(series: Series, rng: np.random.Generator) -> tuple[Indices, Indices, Indices]:
    """Tasks, with the places of an origin and of a later label."""
    length = series.seen.shape[1]
    lags = np.unique(np.geomspace(1, max(0.6 * length, min(length - 1, 3), 1), 10).round().astype(int))
    later = np.arange(length)[:, None] + lags
    task, origin, lag = np.nonzero(series.seen[..., None] & (later < length))
    chosen = rng.permutation(len(task))[:MOST_PAIRS]
    return task[chosen], origin[chosen], later[origin[chosen], lag[chosen]]


def _damped(ahead: Array) -> Array:
    """How many steps' worth of a slope to expect, so that no slope goes on for ever."""
    return -np.expm1(-DAMPING * ahead) / DAMPING
