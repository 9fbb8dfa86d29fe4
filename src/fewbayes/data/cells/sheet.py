"""A table's columns by name, and the columns that they were made from."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.data.cells.column import CellStore, Column
from fewbayes.data.cells.read_options import ReadOptions
from fewbayes.data.cells.spelling import folded


class Lineage(NamedTuple):
    """How a sheet's rows come from those of another. `Column` says what `rows` holds."""

    parent: "Sheet"
    rows: NDArray[np.intp] | None
    rows_by_header: Mapping[str, NDArray[np.intp] | None]  # for the columns that do not follow `rows`


class Sheet:
    """It keeps its own copy of the frame, so what its columns have read stays true."""

    def __init__(self, cells: pd.DataFrame, name: str, options: ReadOptions, lineage: Lineage | None) -> None:
        self.cells, self._lineage = cells.copy(deep=False), lineage
        self.index_columns = _index_columns(cells)
        levels = {header: cells.index.get_level_values(at) for header, at in self.index_columns.items()}
        self.store = CellStore(self.cells.assign(**levels) if levels else self.cells, name, options)
        self.readings: dict[str, Any] = {}  # those that depend on all columns
        self._columns: dict[int, Column] = {}

    @cached_property
    def headers(self) -> list[str]:
        return [str(header) for header in self.store.frame.columns.tolist()]

    def matches(self, name: object) -> list[int]:
        """The positions of the columns that `name` may mean. Case and spaces count only to break a tie."""
        return self._exact.get(str(name)) or self._loose.get(_loosely(str(name)), [])

    def column(self, position: int) -> Column:
        if (column := self._columns.get(position)) is None:
            source = self._source(position, self._lineage) if self._lineage else ()
            column = self._columns[position] = Column(self.store, position, *source)
        return column

    def forget(self, position: int) -> None:
        self._columns.pop(position, None)
        if self._lineage:
            self._lineage.parent.forget(position)

    def _source(self, position: int, lineage: Lineage) -> tuple[Column | None, NDArray[np.intp] | None]:
        (parent, rows, rows_by_header), header = lineage, self.headers[position]
        if parent.headers[position : position + 1] != [header]:
            return None, None
        return parent.column(position), rows_by_header.get(header, rows)

    @cached_property
    def _exact(self) -> Mapping[str, list[int]]:
        return _positions(self.headers)

    @cached_property
    def _loose(self) -> Mapping[str, list[int]]:
        return _positions([_loosely(header) for header in self.headers])


def _index_columns(cells: pd.DataFrame) -> dict[str, int]:
    index = cells.index
    levels = index.levels if isinstance(index, pd.MultiIndex) else [index]
    is_date = [isinstance(level, pd.DatetimeIndex | pd.PeriodIndex) for level in levels]
    if not any(is_date):
        return {}
    names = [name or "date" * dated for name, dated in zip(index.names, is_date, strict=True)]
    taken = {"", *(_loosely(str(header)) for header in cells.columns.tolist())}
    return {str(name): level for level, name in enumerate(names) if _loosely(str(name)) not in taken}


def _loosely(header: str) -> str:
    return re.sub("[ _]+", " ", folded(header))


def _positions(names: list[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions.setdefault(name, []).append(position)
    return positions
