"""Counts: whole amounts. A power of ½ steadies Poisson noise, and lower powers overdispersion."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fewbayes.likelihoods.amount import Amount
from fewbayes.likelihoods.support import Support, is_whole
from fewbayes.likelihoods.warped import FEWEST_TO_TELL, Floats

_RARE, _ZEROS_FOR_EACH = 0.01, 10


@dataclass(frozen=True)
class Count(Amount):
    kind = "count"
    precedence = 0.01

    @classmethod
    def candidates(cls, values: Floats, bounds: tuple[float, float] | None, stated: bool) -> list[Self]:
        if not (stated or _look_counted(values)):
            return []
        # With every warp that an amount has, so that whole numbers never lose to amounts by a warp alone.
        offsets = dict.fromkeys([0.5, 2.0, *cls._offsets(values)])
        return cls._with_powers(values, Support(0.0, step=1.0), list(offsets), stated)


def _look_counted(values: Floats) -> bool:
    """Prices in round tens are whole too, but are amounts."""
    if len(values) < FEWEST_TO_TELL or values.min() < 0 or values.max() > 2**53 or not is_whole(values):
        return False
    return bool(values.max() > 0.5 and np.mean(values[values > 0] % 10 == 0) < 0.5)


def stray_negatives(values: Floats) -> NDArray[np.bool_]:
    """A return or two among sales that otherwise stop at zero, where they pile up."""
    negative = values < 0
    is_rare = negative.sum() <= min(max(1, _RARE * len(values)), np.sum(values == 0) / _ZEROS_FOR_EACH)
    return negative & is_rare
