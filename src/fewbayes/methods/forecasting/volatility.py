"""How far each task moves in a step."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fewbayes.methods.forecasting.series import Array, Series, changes

HALF_LIFE = 24
# A conjugate prior pulls a calm task far up. So it is about five times weaker than its moments suggest.
LEAST_STRENGTH, POOLING = 0.2, 0.15


@dataclass(frozen=True)
class Volatility:
    """A task's mean absolute change, shrunk towards a power of its size."""

    intercept: float
    exponent: float
    sizes: Array  # the least and the greatest at which the power is trusted
    strength: float  # how many of a task's own changes the power is worth

    @classmethod
    def fit(cls, series: Series) -> Self:
        moves, weights = _moves(series)
        counts = weights.sum(1)
        if not moves.any():
            return cls(float(np.log(max(0.01 * abs(series.values).mean(), 1e-6))), 0.0, np.zeros(2), 1.0)
        own = _trimmed_mean(moves, weights, 0.0, 1e-9, np.quantile(moves[moves > 0], 0.9))
        size, own, counts = (each[counts > 0] for each in (series.size, own, counts))
        moving = own > 0
        centre = size[moving].mean()
        centred, logs = size[moving] - centre, np.log(own[moving])
        exponent = float(np.clip(centred @ logs / (centred @ centred + 0.5), -1, 1))
        ratios = own / np.exp(exponent * (size - centre))
        typical = np.minimum(ratios, 4 * np.median(ratios[moving])).mean()
        # The variance of log ratios is that among tasks, plus about 0.7 / count from sampling.
        among = np.var(np.log(ratios / typical + 0.1)) * 1.2 - np.mean(0.7 / counts)
        strength = LEAST_STRENGTH + POOLING / max(among, 0.03) * (len(own) - 1) / (len(own) + 5)
        sizes = np.array([size.min() - 3, size.max() + 3])
        return cls(float(np.log(typical) - exponent * centre), exponent, sizes, float(strength))

    def expected(self, size: Array) -> Array:
        return np.exp(self.intercept + self.exponent * np.clip(size, *self.sizes))

    def of(self, series: Series) -> Array:
        expected = self.expected(series.size)
        return _trimmed_mean(*_moves(series), expected, self.strength, expected)


def _moves(series: Series) -> tuple[Array, Array]:
    """Absolute changes, as over one step of a random walk, and weights that favour the recent."""
    gaps = series.gaps
    recency = 0.5 ** (np.arange(gaps.shape[1])[::-1] / HALF_LIFE)
    return abs(changes(series.values)) / np.sqrt(np.maximum(gaps, 1)), (gaps > 0) * recency


def _trimmed_mean(
    moves: Array, weights: Array, prior: Array | float, strength: float, start: Array | float
) -> Array:
    """Each row's mean, with moves cut to four times that mean."""
    mean, total = np.broadcast_to(start, len(moves)), weights.sum(1) + strength
    for _ in range(3):
        mean = ((np.minimum(moves, 4 * mean[:, None]) * weights).sum(1) + strength * prior) / total
    return mean
