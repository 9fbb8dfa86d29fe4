"""Scales on which a target may move more evenly than on its own."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fewbayes.metrics import Floats

# The warp is nearly linear within a multiple of this quantile of the labels' distances from their end.
SOFTNESS_QUANTILE = 0.02
SOFTNESS, SOFTNESS_IF_ON_END = 0.5, 2  # Labels on the end need more, or they would lie far from the others.
LEAST_SOFTNESS = 0.01  # as a share of the range between two ends
RARE_NEGATIVES = 0.005  # With a smaller share of negative labels, zero is taken as the lower end.


@dataclass(frozen=True)
class Warp:
    """The identity, or a kind of logarithm if there is a lower end, or a kind of logit if there are both.

    The inverse hyperbolic sine stands for the logarithm, so that a label at or past an end has a value.
    """

    low: float | None = None
    high: float | None = None
    softness: float = 1.0  # Within this distance of an end, the warp is nearly linear.
    # From so far above a task's largest warped label, growth is linear, not exponential.
    headroom: float = 0.2

    @classmethod
    def suiting(cls, y: Floats, low: float, high: float) -> Self:
        """The identity, unless the labels have an end."""
        low = cls.floor_of(y, low)
        room = np.minimum(y - low, high - y)
        # Where most labels lie on the end, a warp would only bias the mean of the others.
        if np.isinf(low) or np.mean(room > 0) < 0.5:
            return cls()
        softness = np.quantile(room[room > 0], SOFTNESS_QUANTILE)
        softness *= SOFTNESS_IF_ON_END if (room <= 0).any() else SOFTNESS
        if np.isinf(high):
            return cls(float(low), None, float(softness))
        return cls(float(low), float(high), float(max(softness, LEAST_SOFTNESS * (high - low))))

    @staticmethod
    def floor_of(y: Floats, low: float) -> float:
        """The stated lower end, or else zero if almost no label is negative."""
        return 0.0 if np.isinf(low) and np.quantile(y, RARE_NEGATIVES) >= 0 else low

    @property
    def is_identity(self) -> bool:
        return self.low is None

    def __call__(self, y: Floats) -> Floats:
        if self.low is None:
            return y
        above = np.arcsinh((y - self.low) / self.softness)
        return above if self.high is None else above - np.arcsinh((self.high - y) / self.softness)

    def slope(self, y: Floats) -> Floats:
        if self.low is None:
            return np.ones_like(y)
        above = 1 / np.hypot(y - self.low, self.softness)
        return above if self.high is None else above + 1 / np.hypot(self.high - y, self.softness)

    def inverse(self, z: Floats, largest: Floats) -> Floats:
        """`largest` is the largest label of each entry's task."""
        if self.low is None:
            return z
        if self.high is None:
            bent = np.clip(z, 0, np.maximum(self(largest), 0) + self.headroom)
            return self.low + self.softness * (np.sinh(bent) + np.cosh(bent) * (z - bent))
        width = (self.high - self.low) / self.softness
        half = np.clip(z, -np.arcsinh(width) - 1, np.arcsinh(width) + 1) / 2
        return self.low + self.softness * np.sinh(np.arcsinh(width / (2 * np.cosh(half))) + half)
