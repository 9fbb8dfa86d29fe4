"""Ratings: ordered whole numbers on a short scale. Held-out tasks set the cuts between them."""

from dataclasses import dataclass
from typing import Self

from fewbayes.likelihoods.bounded import STRAIGHT, Bounded, is_piled_at_top
from fewbayes.likelihoods.support import Support, is_whole
from fewbayes.likelihoods.warped import FEWEST_TO_TELL
from fewbayes.metrics import Floats

_LONGEST = 10  # Whole numbers that span more than a scale from 0 to 10 are not taken for a rating.
_USUAL_TOPS = (5.0, 7.0, 10.0)  # of the common scales
_MARGINS = STRAIGHT, 0.1  # Two are enough to try, since the cuts can make up for a poor warp.
# The highest label is believed to be the scale's end once there are so many labels, or so many equal to it.
_ENOUGH_TO_SEE_BOTH_ENDS, _ENOUGH_AT_AN_END = 60, 12


@dataclass(frozen=True)
class Rating(Bounded):
    kind = "rating"
    precedence = 0.15  # The cuts gain much, and are set only after the kinds have been compared.

    @classmethod
    def candidates(cls, values: Floats, bounds: tuple[float, float] | None, stated: bool) -> list[Self]:
        if bounds and (bounds[0] % 1 or bounds[1] % 1):
            return []
        if not stated and not _look_rated(values, bounds):
            return []
        support = Support(*(bounds or _ends(values)), step=1.0)
        return cls._with_margins(values, support, _MARGINS, stated or bounds is not None)


def _look_rated(values: Floats, bounds: tuple[float, float] | None) -> bool:
    if len(values) < FEWEST_TO_TELL or not is_whole(values):
        return False
    if bounds:
        return bounds[1] - bounds[0] <= _LONGEST
    low, high = values.min(), values.max()
    if low == high or high > _LONGEST or high - low > _LONGEST:
        return False
    # Small counts thin out towards their highest value, and include zeros.
    is_piled = is_piled_at_top(values) and (low != 0 or len(values) >= _ENOUGH_TO_SEE_BOTH_ENDS)
    return bool(is_piled or (low > 0 and high <= _USUAL_TOPS[0]))


def _ends(values: Floats) -> tuple[float, float]:
    """The ends that were seen, or those of a common scale if the labels may not have reached them."""
    low, high = float(values.min()), float(values.max())
    if low < 0:
        return min(low, -high), max(high, -low)
    is_enough = len(values) >= _ENOUGH_TO_SEE_BOTH_ENDS or (values == high).sum() >= _ENOUGH_AT_AN_END
    if not (is_enough and is_piled_at_top(values)):
        high = next((top for top in _USUAL_TOPS if top >= high), high)
    return min(low, 1.0), high
