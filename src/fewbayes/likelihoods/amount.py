"""Amounts: never negative, often skewed, perhaps with many zeros. The warp is Box and Cox's."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.likelihoods.support import Support
from fewbayes.likelihoods.warped import WarpedTarget
from fewbayes.metrics import Floats

POWERS = (1.0, 0.75, 0.5, 0.25, 0.0)  # These run evenly from no warp to the logarithm.
_HEADROOM = 2  # The ceiling is at least this multiple of the largest label.
_SMALLEST_OVER_OFFSET = 20  # Without zeros, the offset is so small that it hardly bends the warp.
_OFFSET_QUANTILES = 0.1, 0.5  # With zeros, these quantiles of the positive labels are tried as offsets.
_FAR_FROM_ZERO = 2  # standard deviations, beyond which a floor of zero makes no difference


@dataclass(frozen=True)
class Amount(WarpedTarget):
    kind = "amount"
    precedence = 0.003

    power: float = 1.0
    offset: float = 1.0
    # Above this the warp is linear. Under a logarithm, a heavy tail would otherwise have no mean.
    ceiling: float = 1.0

    @classmethod
    def candidates(cls, values: Floats, bounds: tuple[float, float] | None, stated: bool) -> list[Self]:
        if not stated and (values.min() < 0 or not values.any()):
            return []
        return cls._with_powers(values, Support(0.0), cls._offsets(values), stated)

    @staticmethod
    def _offsets(values: Floats) -> list[float]:
        if values.min() > 0:
            return [float(values.min() / _SMALLEST_OVER_OFFSET)]
        positive = values[values > 0] if values.max() > 0 else np.ones(1)
        return [float(each) for each in np.quantile(positive, _OFFSET_QUANTILES)]

    @classmethod
    def _with_powers(cls, values: Floats, support: Support, offsets: list[float], stated: bool) -> list[Self]:
        # Labels far from zero, left unwarped, would be plain numbers under another name.
        is_plain = not stated and values.min() > _FAR_FROM_ZERO * values.std()
        warps = [(power, offsets[0]) for power in POWERS[int(is_plain) :]]
        warps += [(0.0, each) for each in offsets[1:]]
        start = cls(support=support, stated=stated, ceiling=_HEADROOM * max(float(values.max()), 0) or 1.0)
        return [replace(start, power=power, offset=offset).standardising(values) for power, offset in warps]

    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, self.ceiling

    @property
    def column_power(self) -> float:
        return self.power

    def warp(self, values: Tensor) -> Tensor:
        return (values + self.offset).log() if self.power == 0 else (values + self.offset) ** self.power

    def unwarp(self, warped: Tensor) -> Tensor:
        return (warped.exp() if self.power == 0 else warped ** (1 / self.power)) - self.offset

    def accommodating(self, values: NDArray[Any]) -> Self:
        """The ceiling grows by doubling, so that many tasks share one."""
        wider = super().accommodating(values)
        if (needed := _HEADROOM * float(np.max(values, initial=0)) / self.ceiling) <= 1:
            return wider
        return replace(wider, ceiling=self.ceiling * 2 ** float(np.ceil(np.log2(needed))))

    @property
    def scale_name(self) -> str:
        return {1.0: "", 0.5: "square root", 0.0: "logarithm"}.get(self.power, f"power {self.power:g}")
