"""A user's rows, with what is needed to name a cell's place and to read it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow
from numpy.typing import NDArray

from fewbayes.core.errors import InputError, listing, nearest
from fewbayes.core.permissions import UNRESTRICTED
from fewbayes.data.cells.read_options import ReadOptions, option
from fewbayes.data.cells.spelling import folded, spelling

# Up to this many rows, one conversion of the whole frame is cheaper than a pandas call per column.
_FEW_ROWS = 500
_SAMPLE_ROWS = 2000


class Words(NamedTuple):
    """A column as text: row i holds `distinct[codes[i]]`. An empty cell is ''."""

    codes: NDArray[np.intp]
    distinct: list[str]

    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.codes, minlength=len(self.distinct))

    def first_row(self, chosen: Sequence[bool] | NDArray[np.bool_]) -> int:
        """The position of the first cell whose word is chosen."""
        return int(np.asarray(chosen)[self.codes].argmax())

    def usual_spellings(self) -> dict[str, str]:
        """Each word's commonest spelling, by its case-folded form."""
        ranked = sorted(zip(-self.counts(), self.distinct, strict=True), reverse=True)
        return {word.casefold(): word for _, word in ranked}


@dataclass(frozen=True, eq=False)
class Table:
    """Cells as the user gave them. Nothing here changes them."""

    cells: pd.DataFrame
    name: str = "the DataFrame"
    options: ReadOptions = field(default_factory=ReadOptions)
    path: Path | None = None  # of the file or image folder
    row_numbers: NDArray[np.int64] | None = None  # as a spreadsheet shows them; else the index names rows
    delimiter: str | None = None
    is_image_folder: bool = False
    taken_from: "Table | None" = None
    permissions: int = UNRESTRICTED  # the most that a file made from these rows may have

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def whole(self) -> "Table":
        """The table before any `take`. Spellings are judged on it, so that its parts agree."""
        return self if self.taken_from is None else self.taken_from

    @cached_property
    def sample(self) -> "Table":
        """The first rows, for judging a column cheaply."""
        return self.take(np.arange(min(len(self), _SAMPLE_ROWS)))

    @cached_property
    def headers(self) -> list[str]:
        return [str(header) for header in self._frame.columns.tolist()]

    def has(self, name: object) -> bool:
        return bool(self._matches(name))

    def column(self, name: object) -> Any:
        """The header that `name` means, whatever its case and spaces."""
        return self._frame.columns[self.position(name)]

    def header(self, name: object) -> str:
        return self.headers[self.position(name)]

    def position(self, name: object) -> int:
        matches = self._matches(name)
        if not matches:
            raise InputError(f"{self.name} has no column {name!r}. {self._advice_on(name)}")
        if len(matches) > 1:
            same = listing(self.headers[each] for each in matches)
            raise InputError(f"{self.name} has {len(matches)} columns called {name!r}: {same}. Rename one.")
        return matches[0]

    def where(self, position: int) -> str:
        if self.row_numbers is not None:
            return f"{self.name}, row {self.row_numbers[position]}"
        return f"{self.name}, index {self.cells.index[[position]].tolist()[0]!r}"

    def holds(self, position: int, name: str) -> str:
        """The start of a message about one cell."""
        cell = self.values(name)[position]
        shown = cell if isinstance(cell, str) else str(cell)
        shown = shown if len(shown) <= 60 else shown[:60] + "…"
        return f"{self.where(position)}: column {name!r} holds {shown!r}"

    def take(self, positions: Sequence[int] | NDArray[Any]) -> "Table":
        chosen = np.asarray(positions)
        chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.intp)
        numbers = None if self.row_numbers is None else self.row_numbers[chosen]
        return replace(self, cells=self.cells.take(chosen), row_numbers=numbers, taken_from=self.whole)

    def restricted_to(self, permissions: int) -> "Table":
        return replace(self, permissions=self.permissions & permissions)

    def blanked(self, name: str, kept: int) -> "Table":
        """With that column empty, but for the first `kept` rows."""
        cells = self.cells.copy(deep=False)
        cells[self.column(name)] = np.where(
            np.arange(len(self)) < kept, self.series(name).astype(object), np.array(None)
        )
        return replace(self, cells=cells)

    def series(self, name: str) -> pd.Series:
        return self._frame.iloc[:, self.position(name)]

    def values(self, name: str) -> NDArray[Any]:
        """A column's cells, as NumPy numbers or as objects."""
        position = self.position(name)
        if len(self) <= _FEW_ROWS and not self.options.missing_words:
            return self._matrix[:, position]
        # A column is looked at several times over, before the next one is.
        latest = self._latest[0]
        if latest[0] != position:
            self._latest[0] = latest = position, self._values(name)
        return latest[1]

    def _values(self, name: str) -> NDArray[Any]:
        if len(self) <= _FEW_ROWS:
            values = self._matrix[:, self.position(name)]
        else:
            column = self.series(name)
            is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
            values = column.to_numpy() if is_plain else column.to_numpy(dtype=object)
        if not self.options.missing_words:
            return values
        words = self._as_words(values, name)
        declared = {folded(word) for word in self.options.missing_words}
        is_missing = np.array([word.casefold() in declared for word in words.distinct], dtype=bool)
        return np.where(is_missing[words.codes], np.array(None), values.astype(object))

    def texts(self, name: str) -> Any:
        """A long column's cells as an Arrow array, if pandas holds them as such text. Else None."""
        if len(self) <= _FEW_ROWS or self.options.missing_words:
            return None
        is_arrow = getattr(self._dtypes[self.position(name)], "storage", None) == "pyarrow"
        is_text = isinstance(self._dtypes[self.position(name)], pd.StringDtype)
        return pyarrow.array(self.series(name).array) if is_arrow and is_text else None

    def words(self, name: str) -> Words:
        return self._as_words(self.values(name), name)

    def is_categorical(self, name: str) -> bool:
        return isinstance(self._dtypes[self.position(name)], pd.CategoricalDtype)

    def moments(self, name: str) -> NDArray[np.datetime64] | None:
        """A column that pandas holds as dates, in UTC and on the local clock: (2, rows). Else None."""
        if self.options.missing_words:
            return None
        if len(self) <= _FEW_ROWS:
            cells = self.values(name).tolist()
            if not all(type(cell) is pd.Timestamp or cell is pd.NaT for cell in cells):
                return None
            naive = [cell.tz_localize(None) if cell.tzinfo else cell for cell in cells]
            return np.array(
                [[c.to_datetime64() for c in clock] for clock in (cells, naive)], "datetime64[us]"
            )
        if self._dtypes[self.position(name)].kind != "M":
            return None
        column = self.series(name)
        local = pd.to_datetime(column).dt.tz_localize(None)
        return np.array([clock.to_numpy(dtype="datetime64[us]") for clock in (column, local)])

    def usual_spellings(self, name: str, words: Words) -> list[str]:
        """Each of `words` in its commonest case. Names of folders and pandas categories are exact."""
        if len({word.casefold() for word in words.distinct}) == len(words.distinct):
            return words.distinct
        if self.is_image_folder or self.is_categorical(name):
            return words.distinct
        usual = words.usual_spellings()
        return [usual[word.casefold()] for word in words.distinct]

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

    def _as_words(self, values: NDArray[Any], name: str) -> Words:
        try:
            codes, distinct = pd.factorize(values)
        except TypeError:
            raise InputError(
                f"Column {name!r} of {self.name} holds lists or other nested values. "
                "Give each value a column of its own, or leave the column out with ignore."
            ) from None
        words = [spelling(value) for value in distinct.tolist()]
        if len(codes) and codes.min() < 0:
            codes = np.where(codes < 0, len(words), codes)
            words.append("")
        if len(set(words)) < len(words):
            merged, unique = pd.factorize(np.array(words, dtype=object))
            codes, words = merged[codes], unique.tolist()
        return Words(codes, words)

    @cached_property
    def index_columns(self) -> dict[str, int]:
        """An index that holds dates counts as columns: their names, and their levels in it."""
        index = self.cells.index
        levels = index.levels if isinstance(index, pd.MultiIndex) else [index]
        is_date = [isinstance(level, pd.DatetimeIndex | pd.PeriodIndex) for level in levels]
        if not any(is_date):
            return {}
        names = [name or "date" * dated for name, dated in zip(index.names, is_date, strict=True)]
        taken = {"", *(_loosely(str(header)) for header in self.cells.columns.tolist())}
        return {str(name): level for level, name in enumerate(names) if _loosely(str(name)) not in taken}

    @cached_property
    def _frame(self) -> pd.DataFrame:
        levels = {name: self.cells.index.get_level_values(at) for name, at in self.index_columns.items()}
        return self.cells.assign(**levels) if levels else self.cells

    @cached_property
    def _latest(self) -> list[tuple[int, NDArray[Any]]]:
        return [(-1, np.zeros(0))]

    @cached_property
    def _matrix(self) -> NDArray[Any]:
        return self._frame.to_numpy(dtype=object)

    @cached_property
    def _dtypes(self) -> list[Any]:
        return self._frame.dtypes.tolist()

    @cached_property
    def _exact(self) -> Mapping[str, list[int]]:
        return _positions(self.headers)

    @cached_property
    def _loose(self) -> Mapping[str, list[int]]:
        return _positions([_loosely(header) for header in self.headers])

    def _matches(self, name: object) -> list[int]:
        return self._exact.get(str(name)) or self._loose.get(_loosely(str(name)), [])


def _loosely(header: str) -> str:
    return re.sub("[ _]+", " ", folded(header))


def _positions(names: list[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions.setdefault(name, []).append(position)
    return positions
