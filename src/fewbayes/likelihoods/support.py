"""The values that a numeric target can take."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True)
class Support:
    """An end of None is open. With a `step`, only its multiples occur."""

    low: float | None = None
    high: float | None = None
    step: float = 0.0

    @property
    def ends(self) -> tuple[float, float]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    def nearest(self, values: Tensor) -> Tensor:
        rounded = (values / self.step).round_().mul_(self.step) if self.step else values
        return rounded.clamp(*self.ends).add_(0.0)  # Adding turns -0 into 0.

    def upper_edge(self, values: Tensor) -> Tensor:
        """The largest number whose nearest possible value is at most each of `values`."""
        low, high = self.ends
        edge = ((values / self.step + 1e-9).floor() + 0.5) * self.step if self.step else values
        return edge.masked_fill(values < low, -torch.inf).masked_fill(values >= high, torch.inf)

    def lower_edge(self, values: Tensor) -> Tensor:
        """The smallest number whose nearest possible value is at least each of `values`."""
        low, high = self.ends
        return -Support(-high, -low, self.step).upper_edge(-values)

    def excludes(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        low, high = self.ends
        return (values < low) | (values > high) | self._off_step(values)

    def including(self, values: NDArray[np.float64]) -> "Support":
        """The support without any restriction that some of `values` break."""
        low, high = self.ends
        return Support(
            None if (values < low).any() else self.low,
            None if (values > high).any() else self.high,
            0.0 if self._off_step(values).any() else self.step,
        )

    def of_sums(self) -> "Support":
        return Support(0.0 if self.ends[0] >= 0 else None, None, self.step)

    def __str__(self) -> str:
        noun = {0.0: "numbers", 1.0: "whole numbers"}.get(self.step, f"multiples of {self.step:g}")
        if self.low is None:
            return noun if self.high is None else f"{noun} up to {self.high:g}"
        return f"{noun} from {self.low:g} " + ("up" if self.high is None else f"to {self.high:g}")

    def _off_step(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        steps = values / self.step if self.step else np.zeros_like(values)
        return np.abs(steps - steps.round()) > 1e-6


def is_whole(values: NDArray[np.float64]) -> bool:
    """Whether they are whole up to rounding. Tiny numbers that all round to 0 are not."""
    return not Support(step=1).excludes(values).any() and bool(values.round().any() == values.any())
