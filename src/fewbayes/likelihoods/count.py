"""Counts: whole amounts. A power of ½ steadies Poisson noise, and lower powers overdispersion."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fewbayes.likelihoods.amount import Amount
from fewbayes.likelihoods.support import Support, is_whole
from fewbayes.likelihoods.warped import FEWEST_TO_TELL
from fewbayes.metrics import Floats

_OFFSETS = 0.5, 2.0  # These are tried before an amount's own: half a count, and a milder one.
# Negative labels are stray if they are at most this share of all, and there are so many zeros for each.
_RARE, _ZEROS_FOR_EACH = 0.01, 10


@dataclass(frozen=True)
class Count(Amount):
    kind = "count"
    precedence = 0.01

    @classmethod
    def candidates(cls, values: Floats, bounds: tuple[float, float] | None, stated: bool) -> list[Self]:
        if not (stated or _look_counted(values)):
            return []
        # Counts get every warp that amounts have, so that they never lose to amounts by a warp alone.
        offsets = dict.fromkeys([*_OFFSETS, *cls._offsets(values)])
        return cls._with_powers(values, Support(0.0, step=1.0), list(offsets), stated)


def _look_counted(values: Floats) -> bool:
    """Whether the labels are whole, and not mostly round tens, as prices often are."""
    if len(values) < FEWEST_TO_TELL or values.min() < 0 or values.max() > 2**53 or not is_whole(values):
        return False
    return bool(values.max() > 0.5 and np.mean(values[values > 0] % 10 == 0) < 0.5)


def stray_negatives(values: Floats) -> NDArray[np.bool_]:
    """Which labels are rare negatives among many zeros, as a return or two among sales would be."""
    negative = values < 0
    is_rare = negative.sum() <= min(max(1, _RARE * len(values)), np.sum(values == 0) / _ZEROS_FOR_EACH)
    return negative & is_rare
