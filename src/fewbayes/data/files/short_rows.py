"""Rows with fewer cells than the header. That is harmless only if the cells left out were the last."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note
from fewbayes.data.cells.dates import is_date
from fewbayes.data.cells.numbers import number_in
from fewbayes.data.cells.spelling import MISSING_WORDS, folded
from fewbayes.data.cells.table import Table

# These bound the time that is spent on a large table.
_ROWS_SEEN = 1000  # full rows, which show what each column holds
_CELLS_JUDGED = 100_000  # in short rows
# These are judgements.
_ROWS_PER_LEVEL = 3  # a column with this many rows for each word has a fixed set of them
_ROWS_TO_SHOW_WHOLE = 8  # fewer may all be whole numbers by chance
_FOREIGN, _UNUSUAL, _USUAL = range(3)  # how well a cell fits a column


class _ColumnProfile:
    """What a column holds in the full rows."""

    def __init__(self, cells: Sequence[Any]) -> None:
        self._words = {folded(cell) for cell in cells} - MISSING_WORDS
        self._is_a_scale = len(self._words) <= len(cells) / _ROWS_PER_LEVEL
        self._forms = set(map(_form, self._words))
        numbers = [number for word in self._words if (number := number_in(word)) is not None]
        self._low, self._high = min(numbers, default=-math.inf), max(numbers, default=math.inf)
        self._is_whole = len(cells) >= _ROWS_TO_SHOW_WHOLE and all(number % 1 == 0 for number in numbers)

    def fit(self, word: str) -> int:
        """Whether the word is another sort of cell, an unusual value or a usual one."""
        if word in self._words or word in MISSING_WORDS or not self._words:
            return _USUAL
        if _form(word) not in self._forms:
            return _FOREIGN
        if (number := number_in(word)) is None:
            return _UNUSUAL if self._is_a_scale else _USUAL
        span = self._high - self._low
        is_near = self._low - span <= number <= self._high + span
        return _USUAL if is_near and not (self._is_whole and number % 1) else _UNUSUAL


def _form(word: str) -> str:
    return "number" if number_in(word) is not None else "date" if is_date(word) else "word"


def check_short_rows(table: Table, lengths: Mapping[int, int], header: Sequence[int], width: int) -> None:
    """Refuse a short row whose cells seem to have moved left, and note any others.

    `lengths` are by row number, and `header` holds each column's place in the file.
    """
    assert table.row_numbers is not None
    is_short = np.isin(table.row_numbers, [row for row, length in lengths.items() if length <= header[-1]])
    short, full = np.flatnonzero(is_short), np.flatnonzero(~is_short)
    if not (len(short) and len(full)):
        return
    seen = table.cells.iloc[full[:: max(1, len(full) // _ROWS_SEEN)]].to_numpy(dtype=object)
    columns = [_ColumnProfile(cells) for cells in seen.T.tolist()]
    # If the file always leaves off empty last cells, an unusual value does not show that a cell has moved.
    is_habit = len(short) > 2 and (table.cells.iloc[full, -1] != "").all()
    judged = short[: _CELLS_JUDGED // len(columns)]
    for row, cells in zip(judged.tolist(), table.cells.iloc[judged].to_numpy(dtype=object), strict=True):
        length = lengths[int(table.row_numbers[row])]
        words = [folded(cell) for cell, place in zip(cells, header, strict=True) if place < length]
        if moved := _moved_cell(words, columns, _FOREIGN if is_habit else _UNUSUAL):
            at, home = moved
            raise InputError(
                f"{table.where(row)} has {length} cells, but the header has {width}: {cells[at].strip()!r} "
                f"falls in column {table.headers[at]!r}, and seems to belong in {table.headers[home]!r}. "
                f"Add a {table.delimiter!r} for each empty cell."
            )
    more = f", as do {len(short) - 1:,} more" * (len(short) > 1)
    note(f"{table.where(int(short[0]))} has fewer cells than the header{more}. The last are read as empty.")


def _moved_cell(words: list[str], columns: list[_ColumnProfile], worst: int) -> tuple[int, int] | None:
    """A cell that fits badly, and its column if the row's end moved right and all then fitted."""
    for at, word in enumerate(words):
        if columns[at].fit(word) <= worst:
            for shift in range(1, len(columns) - len(words) + 1):
                fits = [columns[to].fit(each) for to, each in enumerate(words[at:], at + shift)]
                if min(fits) > _FOREIGN and fits[0] > columns[at].fit(word):
                    return at, at + shift
    return None
