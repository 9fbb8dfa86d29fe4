"""Rows as they travel between partitions, and what it takes to make a `Table` of them again.

A packed frame names the user's columns by their positions, so that no name can clash with those below.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fewbayes.core.permissions import UNRESTRICTED
from fewbayes.data.cells.read_options import ReadOptions
from fewbayes.data.cells.table import Table

ORDER = "order"  # the row's partition as it was given, in the high bits, and then its position there
PART = "part"  # the number of its file, or of that partition
ROW = "row"  # its number in that file, or its label in the DataFrame's index
KEY = "key"  # the hash of its task's name
POSITION_BITS = 32


def by_position(cells: pd.DataFrame) -> pd.DataFrame:
    columns = {str(position): _plain(column) for position, (_, column) in enumerate(cells.items())}
    return pd.DataFrame(columns, index=pd.RangeIndex(len(cells)), copy=False)


def with_index(cells: pd.DataFrame) -> pd.DataFrame:
    """As `by_position`, with the index in `ROW`."""
    return by_position(cells).assign(**{ROW: _plain(cells.index)})


def _plain(cells: pd.Series | pd.Index) -> Any:
    """Categories travel as their values, since Dask cannot always join those of different partitions."""
    if not isinstance(array := cells.array, pd.Categorical):
        return array
    return array.categories.array.take(array.codes, allow_fill=True)


def _categorised(cells: pd.Series, dtype: Any) -> pd.Series:
    """Dask does not always know the categories."""
    found = cells.astype("category")
    return found.astype(dtype) if found.cat.categories.isin(dtype.categories).all() else found


def packed(cells: pd.DataFrame, partition: int, part: Any) -> pd.DataFrame:
    """The index of `cells` holds `ROW`."""
    order = (partition << POSITION_BITS) + np.arange(len(cells), dtype=np.int64)
    parts = np.broadcast_to(part, len(cells)).astype(np.int32)
    added: dict[str, Any] = {ORDER: order, PART: parts}
    return with_index(cells).assign(**added)


def unpacked(rows: pd.DataFrame, like: pd.DataFrame) -> pd.DataFrame:
    """The rows under the column names and the index name of `like`."""
    index = pd.Index(rows[ROW]).rename(like.index.name)
    cells = rows.iloc[:, : like.shape[1]].copy(deep=False)
    for position, dtype in enumerate(like.dtypes):
        if isinstance(dtype, pd.CategoricalDtype):
            cells[str(position)] = _categorised(cells[str(position)], dtype)
    return cells.set_axis(like.columns, axis=1).set_axis(index)


@dataclass(frozen=True, eq=False)
class Layout:
    """What all partitions have in common. Most fields are those of `Table`."""

    empty: pd.DataFrame  # with the columns, their types and the name of the index
    name: str
    parts: tuple[str, ...]
    options: ReadOptions = field(default_factory=ReadOptions)
    path: Path | None = None  # None unless the rows come from files
    delimiter: str | None = None
    permissions: int = UNRESTRICTED

    def table(self, rows: pd.DataFrame | None = None, reference: pd.DataFrame | None = None) -> Table:
        """From packed frames. Without any, it has just the columns."""
        rows = packed(self.empty, 0, 0) if rows is None else rows
        cells = unpacked(rows, self.empty)
        cells.attrs = dict(self.empty.attrs)
        return Table(
            cells,
            self.name,
            self.options,
            self.path,
            None if self.path is None else rows[ROW].to_numpy(),
            self.delimiter,
            permissions=self.permissions,
            parts=pd.Categorical.from_codes(rows[PART].to_numpy(), pd.Index(self.parts)),  # type: ignore[arg-type]
            reference=None if reference is None else self.table(reference),
        )
