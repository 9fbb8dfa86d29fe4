"""Cells that give a limit and not a value, such as <0.1 or >500."""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fewbayes.data.cells.numbers import CENSORED, plain_numbers
from fewbayes.data.cells.table import Table

# The truth is at least, or more than, the number. Their negatives are "at most" and "less than".
AT_LEAST, MORE_THAN = 1, 2
_SIDES = {">=": AT_LEAST, "≥": AT_LEAST, "≥=": AT_LEAST, ">": MORE_THAN, "above": MORE_THAN} | {
    **dict.fromkeys(("<=", "≤", "≤="), -AT_LEAST),
    **dict.fromkeys(("<", "less than", "below"), -MORE_THAN),
}
_SIGN = re.compile("|".join(sorted(_SIDES, key=len, reverse=True)), re.IGNORECASE)


def split_limits(table: Table, name: str) -> tuple[Table, NDArray[np.int64]]:
    """The table with only the number of each limit in that column; and each row's side, 0 for a value."""
    sides = np.zeros(len(table), np.int64)
    if plain_numbers(table, name) is not None:
        return table, sides
    words = table.words(name)
    signs = [_SIGN.match(word) if CENSORED.fullmatch(word) else None for word in words.distinct]
    if not any(signs):
        return table, sides
    sides = np.array([_SIDES[sign[0].casefold()] if sign else 0 for sign in signs])[words.codes]
    numbers = np.array([sign and sign.string[sign.end() :].strip() for sign in signs], object)[words.codes]
    cells = table.cells.copy(deep=False)
    cells[table.column(name)] = np.where(sides == 0, table.values(name), numbers)
    return replace(table, cells=cells), sides
