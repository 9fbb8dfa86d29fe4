"""One column of a table, with everything that has been read from it."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from fewbayes.core.errors import InputError
from fewbayes.data.cells.read_options import ReadOptions
from fewbayes.data.cells.spelling import folded
from fewbayes.data.cells.words import Words

# Up to about this many rows, one conversion of the whole frame is cheaper than a pandas call per column.
FEW_ROWS = 500


class CellStore:
    """The cells behind a table's columns. The frame is a private one, which nothing edits."""

    def __init__(self, frame: pd.DataFrame, name: str, options: ReadOptions) -> None:
        self.frame, self.name, self.options = frame, name, options
        self.is_short = len(frame) <= FEW_ROWS

    @cached_property
    def matrix(self) -> NDArray[Any]:
        return self.frame.to_numpy(dtype=object)

    @cached_property
    def dtypes(self) -> list[Any]:
        return self.frame.dtypes.tolist()


class Column:
    """Its words, numbers and dates are parsed when first needed, and then kept.

    A column that was made from a `parent` parses nothing that the parent can supply. `rows` holds the
    parent's row for each of its own, with -1 for a cell that was emptied. It is None if the cells are new.
    """

    def __init__(
        self,
        store: CellStore,
        position: int,
        parent: "Column | None" = None,
        rows: NDArray[np.intp] | None = None,
    ) -> None:
        self._store, self._position, self._parent, self._rows = store, position, parent, rows
        self.options, self.is_short = store.options, store.is_short
        self.readings: dict[Hashable, Any] = {}

    @property
    def dtype(self) -> Any:
        return self._store.dtypes[self._position]

    @property
    def series(self) -> pd.Series:
        return self._store.frame.iloc[:, self._position]

    def values(self, rows: Any = slice(None)) -> NDArray[Any]:
        """The cells in those rows, as NumPy numbers or as objects. Objects take too much memory to keep."""
        if not self.options.missing_words:
            return self._given(rows)
        return np.where(self._is_declared_missing[rows], np.array(None), self._given(rows).astype(object))

    @cached_property
    def stored_type(self) -> str:
        """What pandas calls the type of the cells, such as 'string' or 'floating'."""
        is_text = self._is_long_text and not self.options.missing_words and self.series.notna().any()
        return "string" if is_text else infer_dtype(self.values())

    @property
    def arrow_texts(self) -> Any:
        """A long column's cells as an Arrow array, if pandas holds them as such text. Otherwise None."""
        return (
            pyarrow.array(self.series.array)
            if self._is_long_text and not self.options.missing_words
            else None
        )

    @cached_property
    def words(self) -> Words:
        if not self.options.missing_words:
            return self._given_words
        is_missing = self._is_declared_missing
        return self._given_words.take(np.where(is_missing, -1, np.arange(len(is_missing))))

    @cached_property
    def moments(self) -> NDArray[np.datetime64] | None:
        """(2, rows): the dates in UTC and on the local clock, if pandas holds dates. Otherwise None."""
        if self.options.missing_words:
            return None
        if self.is_short:
            cells = self.values().tolist()
            if not all(type(cell) is pd.Timestamp or cell is pd.NaT for cell in cells):
                return None
            naive = [cell.tz_localize(None) if cell.tzinfo else cell for cell in cells]
            return np.array(
                [[c.to_datetime64() for c in clock] for clock in (cells, naive)], "datetime64[us]"
            )
        if self.dtype.kind != "M":
            return None
        local = pd.to_datetime(self.series).dt.tz_localize(None)
        return np.array([clock.to_numpy(dtype="datetime64[us]") for clock in (self.series, local)])

    def parsed(self, parse: Callable[["Column"], NDArray[np.float64] | None]) -> NDArray[np.float64] | None:
        """A number for each row, from a parser that takes a whole column at once or else returns None."""
        if parse not in self.readings:
            parent, rows = self._parent, self._rows
            if parent is not None and rows is not None and (whole := parent.parsed(parse)) is not None:
                self.readings[parse] = np.where(rows < 0, np.nan, whole[rows])
            else:
                self.readings[parse] = parse(self)
        return self.readings[parse]

    @property
    def _is_long_text(self) -> bool:
        return (
            not self.is_short and isinstance(self.dtype, pd.StringDtype) and self.dtype.storage == "pyarrow"
        )

    def _given(self, rows: Any = slice(None)) -> NDArray[Any]:
        if self.is_short:
            return self._store.matrix[rows, self._position]
        is_numeric = isinstance(self.dtype, np.dtype) and self.dtype.kind in "biuf"
        return self.series.iloc[rows].to_numpy(dtype=None if is_numeric else object)

    @cached_property
    def _given_words(self) -> Words:
        """The words before those that the user declared missing are emptied."""
        parent = self._parent
        if parent is not None and self._rows is not None:
            with suppress(InputError):  # its nested values may all be in other rows
                return parent._given_words.take(self._rows)
        earlier = None if parent is None else vars(parent).get("_given_words")
        try:
            return Words.of(self.series.array if self._is_long_text else self._given(), earlier)
        except TypeError:
            raise InputError(
                f"Column {str(self.series.name)!r} of {self._store.name} holds lists or other nested values. "
                "Give each value a column of its own, or leave the column out with ignore."
            ) from None

    @cached_property
    def _is_declared_missing(self) -> NDArray[np.bool_]:
        words, declared = self._given_words, set(map(folded, self.options.missing_words))
        return np.array([word.casefold() in declared for word in words.distinct], bool)[words.codes]
