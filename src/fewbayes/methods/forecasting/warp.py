"""Scales on which a target may move more evenly than on its own."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fewbayes.methods.forecasting.series import Array


@dataclass(frozen=True)
class Warp:
    """The identity; like a logarithm, given a lower end; or like a logit, given both.

    The inverse hyperbolic sine stands for the logarithm, so that a label at or past an end has a value.
    """

    low: float | None = None
    high: float | None = None
    softness: float = 1.0  # within this distance of an end, the warp is nearly linear
    headroom: float = 0.2  # beyond this many e-folds above a task's largest label, growth is straight

    @classmethod
    def suiting(cls, y: Array, low: float, high: float) -> Self:
        """The identity, unless the labels have an end."""
        low = cls.floor_of(y, low)
        room = np.minimum(y - low, high - y)
        # Where most labels lie on the end, a warp would only keep the others from counting by their mean.
        if np.isinf(low) or np.mean(room > 0) < 0.5:
            return cls()
        softness = np.quantile(room[room > 0], 0.02) * (2 if (room <= 0).any() else 0.5)
        if np.isinf(high):
            return cls(float(low), None, float(softness))
        return cls(float(low), float(high), float(max(softness, (high - low) / 100)))

    @staticmethod
    def floor_of(y: Array, low: float) -> float:
        """The stated lower end, or else zero if next to no label is negative."""
        return 0.0 if np.isinf(low) and np.quantile(y, 0.005) >= 0 else low

    @property
    def is_identity(self) -> bool:
        return self.low is None

    def __call__(self, y: Array) -> Array:
        if self.low is None:
            return y
        above = np.arcsinh((y - self.low) / self.softness)
        return above if self.high is None else above - np.arcsinh((self.high - y) / self.softness)

    def slope(self, y: Array) -> Array:
        if self.low is None:
            return np.ones_like(y)
        above = 1 / np.hypot(y - self.low, self.softness)
        return above if self.high is None else above + 1 / np.hypot(self.high - y, self.softness)

    def inverse(self, z: Array, largest: Array) -> Array:
        """`largest` is the largest label of each entry's task."""
        if self.low is None:
            return z
        if self.high is None:
            bent = np.clip(z, 0, np.maximum(self(largest), 0) + self.headroom)
            return self.low + self.softness * (np.sinh(bent) + np.cosh(bent) * (z - bent))
        width = (self.high - self.low) / self.softness
        half = np.clip(z, -np.arcsinh(width) - 1, np.arcsinh(width) + 1) / 2
        return self.low + self.softness * np.sinh(np.arcsinh(width / (2 * np.cosh(half))) + half)
