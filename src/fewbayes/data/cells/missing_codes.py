"""Numbers that stand for an empty cell, such as -999."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbayes.data.cells.read_options import option
from fewbayes.data.cells.spelling import spelling
from fewbayes.data.cells.table import Table

_CUSTOMARY = re.compile(r"-?(?:9+[6-9](?:\.9+)?|888+|777+)|-9")
_LARGEST = 1e300  # differences between larger numbers may overflow
# The thresholds below are judgements.
_CODES_AT_EACH_END = 3  # such as 997, 998 and 999
_FEWEST_OTHER_ROWS = 8  # fewer do not show the range of true values
_LEAST_LONG_CODE = 700  # from 777 on, a customary code is seldom a true value
# The gap between a code and the other values, as a multiple of their range.
_GAP_IF_SURE = 1  # for a long customary code
_GAP_IF_LIKELY = 3  # for a short one, or for a whole number that is not positive
_GAP_OTHERWISE = 20


class MissingCode(NamedTuple):
    message: str
    is_customary: bool  # such as -999, and so hardly a measurement


def missing_code(table: Table, name: str, numbers: NDArray[np.float64]) -> MissingCode | None:
    """A value at either end of the column that is repeated, and far outside the rest."""
    values, counts = np.unique(numbers[np.abs(numbers) < _LARGEST], return_counts=True)
    if len(values) < _CODES_AT_EACH_END:
        return None
    # One code must not hide another, as in -999 beside -998.
    ends = {*range(_CODES_AT_EACH_END), *range(len(values) - _CODES_AT_EACH_END, len(values))}
    customary = {end for end in ends if _CUSTOMARY.fullmatch(f"{values[end]:.15g}")}
    for end in (0, len(values) - 1):
        code = values[end]
        others = {at for at in customary if abs(values[at] - code) <= abs(code)} if end in customary else ()
        rest = np.delete(values, [end, *others])
        if (
            counts[end] < 2
            or len(rest) < 3 - (end in customary)
            or counts.sum() - counts[end] < _FEWEST_OTHER_ROWS
        ):
            continue
        if _is_apart(code, rest[0], rest[-1], end in customary):
            position = int((numbers == values[end]).argmax())
            return MissingCode(
                f"{table.holds(position, name)}, as do {counts[end]:,} rows in all, far from the rest "
                f"({rest[0]:g} to {rest[-1]:g}). If it is a code for an empty cell, pass "
                f"{option('missing', spelling(table.cell(position, name)))}.",
                end in customary,
            )
    return None


def _is_apart(code: float, low: float, high: float, is_customary: bool) -> bool:
    """The less a value looks like a code, the wider the gap must be, since true values can be far out."""
    gap = max(low - code, code - high) / (high - low)
    if not is_customary:
        return code % 1 == 0 and gap > (_GAP_IF_LIKELY if code <= 0 else _GAP_OTHERWISE)
    return code < 0 <= low or gap > (_GAP_IF_SURE if abs(code) > _LEAST_LONG_CODE else _GAP_IF_LIKELY)
