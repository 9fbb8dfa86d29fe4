"""How far each task moves in a step."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fewbayes.methods.forecasting.series import Series, changes
from fewbayes.metrics import Floats

HALF_LIFE = 24  # of a change's weight, in labels
TRIM = 4  # A change counts as at most so many times its task's mean, and a task likewise against the median.
TRIM_ROUNDS, TRIM_START = 3, 0.9  # The trimmed mean is found by iterating from this quantile of all changes.
# Series that never moved are expected to, by this share of their size.
STILL_SHARE, LEAST_VOLATILITY = 0.01, 1e-6
EXPONENT_RIDGE = 0.5  # Tasks of similar sizes cannot show the exponent, so it is shrunk towards zero.
EXTRAPOLATION = 3  # The power is trusted for so many factors of e beyond the sizes that were seen.

# The prior's strength is estimated from the variance of the tasks' log volatilities.
# The offset keeps still tasks finite, and shrinks that by about 1.1².
LOG_OFFSET, OFFSET_CORRECTION = 0.1, 1.2
SAMPLING_VARIANCE = 0.7  # Divided by a task's number of changes, it is the part that is due to chance.
LEAST_VARIANCE = 0.03  # This caps the strength where tasks happen to look alike.
TASKS_FOR_HALF_STRENGTH = 7
# A conjugate prior pulls a calm task far up, so it is made about five times weaker than its moments suggest.
LEAST_STRENGTH, POOLING = 0.2, 0.15


@dataclass(frozen=True)
class Volatility:
    """A task's mean absolute change, shrunk towards a power of its size."""

    intercept: float
    exponent: float
    sizes: Floats  # the least and the greatest at which the power is trusted
    strength: float  # how many of a task's own changes the power is worth

    @classmethod
    def fit(cls, series: Series) -> Self:
        moves, weights = _moves(series)
        counts = weights.sum(1)
        if not moves.any():
            expected = max(STILL_SHARE * abs(series.values).mean(), LEAST_VOLATILITY)
            return cls(float(np.log(expected)), 0.0, np.zeros(2), 1.0)
        own = _trimmed_mean(moves, weights, 0.0, 1e-9, np.quantile(moves[moves > 0], TRIM_START))
        size, own, counts = (each[counts > 0] for each in (series.size, own, counts))
        moving = own > 0
        centre = size[moving].mean()
        centred, logs = size[moving] - centre, np.log(own[moving])
        exponent = float(np.clip(centred @ logs / (centred @ centred + EXPONENT_RIDGE), -1, 1))
        ratios = own / np.exp(exponent * (size - centre))
        typical = np.minimum(ratios, TRIM * np.median(ratios[moving])).mean()
        seen = np.var(np.log(ratios / typical + LOG_OFFSET)) * OFFSET_CORRECTION
        among, others = max(seen - np.mean(SAMPLING_VARIANCE / counts), LEAST_VARIANCE), len(own) - 1
        strength = LEAST_STRENGTH + POOLING / among * others / (others + TASKS_FOR_HALF_STRENGTH - 1)
        sizes = np.array([size.min() - EXTRAPOLATION, size.max() + EXTRAPOLATION])
        return cls(float(np.log(typical) - exponent * centre), exponent, sizes, float(strength))

    def expected(self, size: Floats) -> Floats:
        return np.exp(self.intercept + self.exponent * np.clip(size, *self.sizes))

    def of(self, series: Series) -> Floats:
        expected = self.expected(series.size)
        return _trimmed_mean(*_moves(series), expected, self.strength, expected)


def _moves(series: Series) -> tuple[Floats, Floats]:
    """Absolute changes, as over one step of a random walk, and weights that favour the recent."""
    gaps = series.gaps
    recency = 0.5 ** (np.arange(gaps.shape[1])[::-1] / HALF_LIFE)
    return abs(changes(series.values)) / np.sqrt(np.maximum(gaps, 1)), (gaps > 0) * recency


def _trimmed_mean(
    moves: Floats, weights: Floats, prior: Floats | float, strength: float, start: Floats | float
) -> Floats:
    """Each row's mean, with its moves clipped to `TRIM` times that mean."""
    mean, total = np.broadcast_to(start, len(moves)), weights.sum(1) + strength
    for _ in range(TRIM_ROUNDS):
        mean = ((np.minimum(moves, TRIM * mean[:, None]) * weights).sum(1) + strength * prior) / total
    return mean
