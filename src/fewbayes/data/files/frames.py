"""Tables that are already in memory, from any library, as pandas."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from fewbayes.core.errors import InputError


def text_dtype() -> Any:
    """The type that pandas gives to text: `str` from version 3, and `object` before."""
    return pd.Series([""]).dtype


def whole_dtype(cells: Iterable[Any]) -> Literal["Int64", "UInt64"] | None:
    """The type that holds these whole numbers beside empty cells, if any does."""
    numbers = [int(cell) for cell in cells if not pd.isna(cell)]
    low, high = min(numbers, default=0), max(numbers, default=0)
    return "Int64" if low >= -(2**63) and high < 2**63 else "UInt64" if low >= 0 and high < 2**64 else None


def is_frame(data: Any) -> bool:
    """A DataFrame of any library that narwhals knows, a dict of columns, or a list of dicts."""
    if isinstance(data, pd.DataFrame | Mapping):
        return True
    if isinstance(data, list | tuple):
        # A dict of tensors followed by its targets is an (x, y) pair.
        is_pair = len(data) == 2 and (hasattr(data[1], "shape") or isinstance(data[1], list))
        return len(data) > 0 and isinstance(data[0], Mapping) and not is_pair
    if not hasattr(type(data), "columns"):
        return False
    import narwhals

    return isinstance(
        narwhals.from_native(data, pass_through=True), narwhals.DataFrame | narwhals.LazyFrame
    ) or hasattr(data, "__arrow_c_stream__")


def is_partitioned(data: Any) -> bool:
    """Whether it is one of Dask's collections, or a table made of one. This does not import Dask."""
    return hasattr(type(data), "npartitions")


def as_pandas(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        return _of_columns(data)
    if isinstance(data, list | tuple):
        return _of_records(data)
    import narwhals
    import pyarrow

    frame = narwhals.from_native(data, pass_through=True)
    frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    if not isinstance(frame, narwhals.DataFrame):
        return from_arrow(pyarrow.table(data))
    # Arrow has no whole numbers of 128 bits, so they cross as text.
    long = [name for name, dtype in frame.schema.items() if dtype in (narwhals.Int128, narwhals.UInt128)]
    cells = from_arrow(frame.with_columns(frame[name].cast(narwhals.String) for name in long).to_arrow())
    for name in long:
        cells[name] = pd.Series(frame[name].to_list(), dtype=object)
    return cells


def from_arrow(table: Any) -> pd.DataFrame:
    """Convert so that whole numbers stay whole beside empty cells, which keeps long ids apart."""
    cells = table.to_pandas(integer_object_nulls=True, maps_as_pydicts="lossy")
    return cells.reset_index(drop=not any(cells.index.names), allow_duplicates=True)


def _of_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    """Single values apply to every row; if all are single, they are one row."""
    is_column = [isinstance(each, Iterable) and not isinstance(each, str) for each in columns.values()]
    kept = {name: _whole(each) if isinstance(each, list) else each for name, each in columns.items()}
    try:
        return pd.DataFrame(kept) if any(is_column) else pd.DataFrame([columns] if columns else [])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The dict is not a table ({error}). Give each column one value for each row."
        ) from None


def _whole(cells: list[Any]) -> Any:
    """Keep long ids as objects. Beside None, pandas would make floats of them, and so merge some."""
    is_long = any(type(cell) is int and abs(cell) > 2**53 for cell in cells)
    return np.fromiter(cells, dtype=object) if is_long else cells


def _of_records(records: list[Any] | tuple[Any, ...]) -> pd.DataFrame:
    for position, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputError(
                f"Item {position} of the list of dicts is a {type(record).__name__}; make it a dict."
            )
    names = dict.fromkeys(name for record in records for name in record)
    return pd.DataFrame({name: _whole([record.get(name) for record in records]) for name in names})
