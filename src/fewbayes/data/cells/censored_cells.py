"""Cells that give a limit and not a value, such as <0.1 or >500."""

import re

import numpy as np
from numpy.typing import NDArray

from fewbayes.data.cells.numbers import CENSORED, plain_numbers
from fewbayes.data.cells.table import Table, once_per_column

# Where the true value lies, relative to the number. The negatives mean "at most" and "less than".
AT_LEAST, MORE_THAN = 1, 2
_SIDES = {">=": AT_LEAST, "≥": AT_LEAST, "≥=": AT_LEAST, ">": MORE_THAN, "above": MORE_THAN} | {
    **dict.fromkeys(("<=", "≤", "≤="), -AT_LEAST),
    **dict.fromkeys(("<", "less than", "below"), -MORE_THAN),
}
_SIGN = re.compile("|".join(sorted(_SIDES, key=len, reverse=True)), re.IGNORECASE)


def limit_sides(table: Table, name: str) -> NDArray[np.int64]:
    """For each row, the side of its number on which the true value lies, or 0 if the cell is no limit."""
    if plain_numbers(table, name) is not None:
        return np.zeros(len(table), np.int64)
    words = table.words(name)
    return words.parsed(_side, np.int64)[words.codes]


def without_limit_signs(table: Table, name: str) -> Table:
    """The table with only the number of each limit in that column."""
    return _with_bare_limits(table, name) if limit_sides(table, name).any() else table


@once_per_column
def _with_bare_limits(table: Table, name: str) -> Table:
    words = table.words(name)
    numbers = words.parsed(_after_sign, object)[words.codes]
    return table.with_columns({name: np.where(limit_sides(table, name) == 0, table.values(name), numbers)})


def _side(word: str) -> int:
    sign = _SIGN.match(word) if CENSORED.fullmatch(word) else None
    return _SIDES[sign[0].casefold()] if sign else 0


def _after_sign(word: str) -> str:
    return _SIGN.sub("", word, count=1).strip()
