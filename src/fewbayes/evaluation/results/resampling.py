"""Intervals from resampling held-out tasks, which are the independent units; their rows are not."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from fewbayes.metrics import Floats

RESAMPLES = 2000  # leaves 50 resamples beyond each end of a 95% interval
CONFIDENCE = 0.95  # of the intervals of scores and gains


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Bootstrap:
    """The same resamples serve every method, so differences between methods are paired."""

    def __init__(self, units: int, rng: np.random.Generator) -> None:
        counts = rng.multinomial(units, np.full(units, 1 / units), RESAMPLES)
        self._weights = np.vstack([np.ones(units), counts]) / units
        self.units = units

    def means(self, by_unit: Floats) -> Floats:
        """The mean of `by_unit` (units, ...), followed by the mean in each resample.

        Units that hold NaN are passed over, and a resample with no others takes the overall mean.
        """
        present = self._weights @ np.isfinite(by_unit)
        means = self._weights @ np.nan_to_num(by_unit) / present.clip(1e-300)
        return np.where(present > 0, means, means[..., :1, :] if by_unit.ndim > 1 else means[0])

    def estimate(self, statistic: Floats, level: float = CONFIDENCE) -> Estimate:
        """The value and the interval of a `statistic` that was computed from `means`.

        Plain percentiles are too close together for few units, so they are moved out to match
        Student's t (Hesterberg 2015). They are also shifted by the resamples' bias, which is
        large for calibration errors.
        """
        n, value, resampled = self.units, float(statistic[0]), statistic[1:]
        tail = float(ndtr(math.sqrt(n / (n - 1)) * stdtrit(n - 1, (1 - level) / 2)))
        low, high = np.quantile(resampled, [tail, 1 - tail]) - (resampled.mean() - value)
        return Estimate(value, min(float(low), value), max(float(high), value))

    def gain(self, loss: Floats, rival: Floats, level: float = CONFIDENCE) -> Estimate:
        """The share of `rival`'s mean loss that `loss` saves; both are (units,)."""
        return self.estimate(self.means(rival - loss) / self.means(rival).clip(1e-300), level)
