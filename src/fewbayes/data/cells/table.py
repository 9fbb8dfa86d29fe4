"""A user's rows, with what is needed to name a cell's place and to read it."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.errors import InputError, listing, nearest
from fewbayes.core.permissions import UNRESTRICTED
from fewbayes.data.cells.column import Column
from fewbayes.data.cells.read_options import ReadOptions, option
from fewbayes.data.cells.sheet import Lineage, Sheet
from fewbayes.data.cells.words import Words

SAMPLE_ROWS = 2000  # enough to show how a column is written, and quick to parse
SHOWN_CHARACTERS = 60  # of a cell that a message quotes

ColumnReader = TypeVar("ColumnReader", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Table:
    """Cells as the user gave them. Each column is parsed once, when it is first needed.

    The tables that `take`, `blanked`, `with_columns` and `followed_by` return share that work. One that is
    made with `replace` starts afresh. Nothing edits `cells` in place.
    """

    cells: pd.DataFrame
    name: str = "the DataFrame"
    options: ReadOptions = field(default_factory=ReadOptions)
    path: Path | None = None  # of the file or image folder
    row_numbers: NDArray[np.int64] | None = None  # as a spreadsheet shows them; else the index names rows
    delimiter: str | None = None
    is_image_folder: bool = False
    taken_from: "Table | None" = None
    permissions: int = UNRESTRICTED  # the most that a file made from these rows may have
    # The rest are for rows of a table that lies in partitions.
    parts: pd.Categorical | None = None  # the name of each row's file or partition
    reference: "Table | None" = None  # tasks that stand for the whole table, and settle what concerns it
    sampled_from: int = 0  # the labelled tasks of the whole table, if these are only a sample of them
    _sheet: Sheet = field(init=False, repr=False)
    lineage: InitVar[Lineage | None] = None

    def __post_init__(self, lineage: Lineage | None) -> None:
        object.__setattr__(self, "_sheet", Sheet(self.cells, self.name, self.options, lineage))
        object.__setattr__(self, "cells", self._sheet.cells)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def whole(self) -> "Table":
        """The table before any `take`. Spellings are judged on it, so that its parts agree."""
        if self.reference is not None:
            return self.reference
        return self if self.taken_from is None else self.taken_from

    @property
    def sample(self) -> "Table":
        """The first rows, for judging a column cheaply."""
        readings = self._sheet.readings
        if "sample" not in readings:
            readings["sample"] = self.take(np.arange(min(len(self), SAMPLE_ROWS)))
        return readings["sample"]

    @property
    def headers(self) -> list[str]:
        return self._sheet.headers

    @property
    def index_columns(self) -> dict[str, int]:
        """The levels of an index that holds dates count as columns. This maps their names to their levels."""
        return self._sheet.index_columns

    @property
    def attrs(self) -> Mapping[Hashable, Any]:
        """The frame's `attrs`, where `read` records each column's unit and order of dates."""
        return self.cells.attrs

    def has(self, name: object) -> bool:
        return bool(self._sheet.matches(name))

    def column(self, name: object) -> Any:
        """The frame's own label of the column that `name` means, whatever its case and spaces."""
        return self._sheet.store.frame.columns[self.position(name)]

    def header(self, name: object) -> str:
        return self.headers[self.position(name)]

    def position(self, name: object) -> int:
        matches = self._sheet.matches(name)
        if not matches:
            raise InputError(f"{self.name} has no column {name!r}. {self._advice_on(name)}")
        if len(matches) > 1:
            same = listing(self.headers[each] for each in matches)
            raise InputError(f"{self.name} has {len(matches)} columns called {name!r}: {same}. Rename one.")
        return matches[0]

    def where(self, position: int) -> str:
        name = self.name if self.parts is None else self.parts[position]
        if self.row_numbers is not None:
            return f"{name}, row {self.row_numbers[position]}"
        return f"{name}, index {self.cells.index[[position]].tolist()[0]!r}"

    def holds(self, position: int, name: str) -> str:
        """The start of a message about one cell."""
        shown = str(self.cell(position, name))
        shown = shown if len(shown) <= SHOWN_CHARACTERS else shown[:SHOWN_CHARACTERS] + "…"
        return f"{self.where(position)}: column {name!r} holds {shown!r}"

    def read(self, name: str) -> Column:
        return self._sheet.column(self.position(name))

    def forget(self, name: str) -> None:
        """Free the memory of what has been parsed from that column."""
        self._sheet.forget(self.position(name))

    def series(self, name: str) -> pd.Series:
        return self.read(name).series

    def values(self, name: str) -> NDArray[Any]:
        """A column's cells, as NumPy numbers or as objects."""
        return self.read(name).values()

    def cell(self, position: int, name: str) -> Any:
        return self.read(name).values([position])[0]

    def words(self, name: str) -> Words:
        return self.read(name).words

    def is_categorical(self, name: str) -> bool:
        return isinstance(self.read(name).dtype, pd.CategoricalDtype)

    def usual_spellings(self, name: str, words: Words) -> list[str]:
        """Each of `words` in its commonest case. Names of folders and pandas categories keep their own."""
        if len({word.casefold() for word in words.distinct}) == len(words.distinct):
            return words.distinct
        if self.is_image_folder or self.is_categorical(name):
            return words.distinct
        usual = words.usual_spellings()
        return [usual[word.casefold()] for word in words.distinct]

    def take(self, positions: Sequence[int] | NDArray[Any]) -> "Table":
        rows = np.asarray(positions)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp)
        cells = self.cells.take(rows)
        numbers = None if self.row_numbers is None else self.row_numbers[rows]
        lineage = Lineage(self._sheet, np.where(rows < 0, rows + len(self), rows), {})
        parts = None if self.parts is None else self.parts[rows]
        return replace(
            self, cells=cells, row_numbers=numbers, parts=parts, taken_from=self.whole, lineage=lineage
        )

    def restricted_to(self, permissions: int) -> "Table":
        return self._with_same_cells(permissions=self.permissions & permissions)

    def referring_to(self, reference: "Table") -> "Table":
        return self._with_same_cells(reference=reference)

    def _with_same_cells(self, **changes: Any) -> "Table":
        return replace(self, lineage=Lineage(self._sheet, np.arange(len(self)), {}), **changes)

    def with_columns(self, columns: Mapping[str, Any]) -> "Table":
        """This table with those columns set or added. A column replaces a date index of the same name."""
        return self._with_columns(columns, None)

    def blanked(self, name: str, kept: int) -> "Table":
        """This table with that column empty after the first `kept` rows."""
        rows = np.where(np.arange(len(self)) < kept, np.arange(len(self)), -1)
        cells = np.where(rows < 0, np.array(None), self.series(name).astype(object))
        return self._with_columns({name: cells}, rows)

    def followed_by(self, later: pd.DataFrame) -> "Table":
        """This table and then those rows, which are numbered as if they came next in its file."""
        cells, numbers = pd.concat([self.cells, later]), self.row_numbers
        cells.attrs = dict(self.attrs)
        if numbers is not None:
            numbers = np.append(numbers, numbers.max() + 1 + np.arange(len(later)))
        parts = None if self.parts is None else self.parts[np.arange(len(cells)).clip(max=len(self) - 1)]
        lineage = Lineage(self._sheet, None, {})
        return replace(self, cells=cells, row_numbers=numbers, parts=parts, taken_from=None, lineage=lineage)

    def _with_columns(self, columns: Mapping[str, Any], rows: NDArray[np.intp] | None) -> "Table":
        cells, changed = self.cells.copy(deep=False), {}
        for name, values in columns.items():
            label = self.column(name) if self.has(name) else name
            cells[label], changed[str(label)] = values, rows
        return replace(self, cells=cells, lineage=Lineage(self._sheet, np.arange(len(self)), changed))

    def _advice_on(self, name: object) -> str:
        if name in self.cells.index.names:
            return "It is the index: make it a column with reset_index()."
        advice = nearest(name, self.headers) if self.headers else "It has no columns at all."
        if self.row_numbers is not None and any(
            re.match(r"Unnamed: [1-9]|[-\d.,]+$", h) for h in self.headers
        ):
            return f"{advice} If the names are in another row, pass {option('header_row', 3)}."
        if self.delimiter is not None and len(self.headers) == 1:
            return f"{advice} If it has more than one column, pass {option('delimiter', ';')}."
        return advice


def once_per_column(read: ColumnReader) -> ColumnReader:
    """Keep the result of `read(table, name, *settings)` with the column. Callers must not edit it."""

    @wraps(read)
    def kept(table: Table, name: str, *settings: Hashable) -> Any:
        readings, key = table.read(name).readings, (read.__name__, name, settings)
        if key not in readings:
            readings[key] = read(table, name, *settings)
        return readings[key]

    return cast(ColumnReader, kept)
