"""Direct multi-step regression: the change to come, from summaries of the past, for all tasks at once.

It minimises the error of whole forecasts, whereas a state-space model minimises that of the next step.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.methods.forecasting.series import Series, changes
from fewbayes.metrics import Floats

SHARE = 0.3  # The regression makes this share of a forecast, and the state-space model the rest.
RATES = 0.5, 0.15, 0.03  # of the fast, medium and slow exponential averages that summarise the past
FAST_SLOPE_PRIOR, SLOW_SLOPE_PRIOR = 0.05, 0.03  # These are added to the mean gap, to shrink an early slope.
DAMPING = 0.02  # A slope loses this share in each step, so it adds at most 50 steps' worth.
# The pull towards other tasks grows until this multiple of the furthest step that was seen.
LONGEST_PULL = 1.5

# It learns from pairs of an origin and a later label.
MOST_PAIRS = 3000  # This bounds the time of a fit.
# The lags reach this share of the history, or 3 steps.
LAGS, LONGEST_LAG_SHARE, LEAST_LONGEST_LAG = 10, 0.6, 3
HALF_LIFE_SHARE = 0.3  # A pair's weight halves over this share of the history.
LABELS_FOR_HALF_WEIGHT = 2  # An origin with so few labels before it has half the weight.
RIDGE, PRIOR_PAIRS = 0.03, 10  # The penalty is this share of the data's weight, plus that of so many pairs.
ROUNDS, LEAST_ERROR = 5, 0.5  # of reweighting; smaller errors count by their square, as in Huber's loss


class Summaries(NamedTuple):
    """Summaries of the past at some origins. Distances and slopes are in units of `scale`."""

    level: Floats
    scale: Floats
    distances: Floats  # (origins, 4): from the level to the last value, two slower averages, and all tasks
    slopes: Floats  # (origins, 2): fast and slow
    labels: Floats  # how many there were until then

    @classmethod
    def at(cls, series: Series, volatility: Floats, task: Indices, origin: Indices) -> Self:
        values, gaps = series.values, series.gaps
        moves = changes(values)
        stacked = np.stack([values * series.seen, series.seen, moves, gaps, abs(moves), gaps > 0])
        origins, place = np.unique(origin, return_inverse=True)
        age = origins - np.arange(values.shape[1])[:, None]
        # Each holds the averages of the six series above. Ratios of neighbouring ones undo the padding.
        fast, medium, slow = (
            (stacked @ (rate * (1 - rate) ** abs(age) * (age >= 0)))[:, task, place] for rate in RATES
        )
        level, scale = fast[0] / fast[1], (medium[4] + volatility[task]) / (medium[5] + 1)
        anchors = np.array([values[task, origin], medium[0] / medium[1], slow[0] / slow[1], 0 * level])
        slopes = np.array([fast[2] / (fast[3] + FAST_SLOPE_PRIOR), slow[2] / (slow[3] + SLOW_SLOPE_PRIOR)])
        labels = np.cumsum(series.seen, axis=1, dtype=float)[task, origin]
        return cls(level, scale, ((anchors - level) / scale).T, (slopes / scale).T, labels)

    def design(self, ahead: Floats, furthest: float) -> Floats:
        far = (np.log(np.clip(ahead, 1, furthest)) / np.log(furthest))[:, None]
        steps = _damped(ahead)[:, None]
        reach = np.sqrt(np.minimum(steps, _damped(np.array(LONGEST_PULL * furthest))))
        inputs = np.hstack([self.distances[:, :3], self.distances[:, 3:] * reach, self.slopes * steps])
        return np.hstack([inputs * (1 - far), inputs * far])


@dataclass(frozen=True)
class DirectRegression:
    """One set of coefficients for the next step, and one for the furthest; others are interpolated."""

    coefficients: Floats
    furthest: float
    share: float = SHARE

    @classmethod
    def fit(cls, series: Series, volatility: Floats, rng: np.random.Generator) -> Self:
        """Minimises the absolute error, by reweighted least squares."""
        task, origin, later = _pairs(series, rng)
        past, time = Summaries.at(series, volatility, task, origin), series.time[task, later]
        ahead, age = time - series.time[task, origin], series.time.max() - time
        recency = 0.5 ** (age / max(np.ptp(series.time), 1) / HALF_LIFE_SHARE)
        weight = recency * past.labels / (past.labels + LABELS_FOR_HALF_WEIGHT)
        furthest, root = float(ahead.max(initial=2)), np.sqrt(np.maximum(ahead, 1))
        design = past.design(ahead, furthest) / root[:, None]
        target = (series.values[task, later] - past.level) / past.scale / root
        shrinkage, coefficients = RIDGE + PRIOR_PAIRS / (weight.sum() + 1), np.zeros(design.shape[1])
        for _ in range(ROUNDS):
            weighted = design.T * (weight / np.maximum(abs(target - design @ coefficients), LEAST_ERROR))
            gram = weighted @ design
            coefficients = np.linalg.solve(
                gram + np.diag(shrinkage * gram.diagonal() + 1e-6), weighted @ target
            )
        return cls(coefficients, furthest)

    def predict(self, series: Series, volatility: Floats, task: Indices, ahead: Floats) -> Floats:
        past = Summaries.at(series, volatility, task, np.full(len(task), series.seen.shape[1] - 1))
        return past.level + past.scale * (past.design(ahead, self.furthest) @ self.coefficients)


def _pairs(series: Series, rng: np.random.Generator) -> tuple[Indices, Indices, Indices]:
    """A sample of pairs: the task of each, and the places of its origin and of its later label."""
    length = series.seen.shape[1]
    longest = max(LONGEST_LAG_SHARE * length, min(length - 1, LEAST_LONGEST_LAG), 1)
    lags = np.unique(np.geomspace(1, longest, LAGS).round().astype(int))
    later = np.arange(length)[:, None] + lags
    task, origin, lag = np.nonzero(series.seen[..., None] & (later < length))
    chosen = rng.permutation(len(task))[:MOST_PAIRS]
    return task[chosen], origin[chosen], later[origin[chosen], lag[chosen]]


def _damped(ahead: Floats) -> Floats:
    """How many steps' worth of a slope to expect, so that no slope goes on for ever."""
    return -np.expm1(-DAMPING * ahead) / DAMPING
