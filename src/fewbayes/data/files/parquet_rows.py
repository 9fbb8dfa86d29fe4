"""Reading some rows of one Parquet part, in the types that suit all parts of its table."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import types
from pyarrow.parquet import ParquetFile

from fewbayes.core.errors import InputError, reason_of
from fewbayes.data.files.parquet import as_parquet, encoded_alike, with_keys

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


class Footer(NamedTuple):
    name: str
    empty: Any  # an Arrow table with the part's columns
    rows: int
    size: int  # in bytes, unpacked

    @classmethod
    def of(cls, file: Path, name: str, keys: dict[str, str | None]) -> "Footer":
        with as_parquet(name), ParquetFile(file) as opened:
            stated, empty = opened.metadata, opened.schema_arrow.empty_table()
        empty = empty.drop_columns(list(filter(_UNNAMED_INDEX.fullmatch, empty.column_names)))
        size = sum(stated.row_group(group).total_byte_size for group in range(stated.num_row_groups))
        return cls(name, with_keys(empty, keys), stated.num_rows, size)


def common_schema(footers: Sequence[Footer]) -> Any:
    """Every column of any part, in a type that holds them all."""
    schema = pyarrow.schema([])
    for footer, empty in zip(footers, encoded_alike([each.empty for each in footers]), strict=True):
        try:
            schema = pyarrow.unify_schemas([schema, empty.schema], promote_options="permissive")
        except pyarrow.ArrowException as error:
            raise InputError(
                f"{footer.name} does not fit the parts before it ({reason_of(error)}). "
                "Give each column one type in all parts."
            ) from None
    return pyarrow.schema(field.with_nullable(True) for field in schema)


def read_rows(file: Path, name: str, keys: dict[str, str | None], schema: Any, rows: range) -> pd.DataFrame:
    with file.open("rb") as stream, as_parquet(name), ParquetFile(stream) as opened:
        table = with_keys(_rows_of(opened, rows), keys)
        columns = [
            table[field.name].cast(field.type)
            if field.name in table.column_names
            else pyarrow.nulls(len(table), field.type)
            for field in schema
        ]
        return pyarrow.table(columns, schema=schema).to_pandas(types_mapper=_fixed_type)


def _rows_of(opened: Any, rows: range) -> Any:
    """A group of rows can be read only from its start, so it is read in batches, which bounds the memory."""
    sizes = [opened.metadata.row_group(group).num_rows for group in range(opened.num_row_groups)]
    starts = np.cumsum([0, *sizes])
    groups = np.flatnonzero((starts[:-1] < rows.stop) & (starts[1:] > rows.start)).tolist()
    kept, first = [], int(starts[groups[0]]) if groups else 0
    for batch in opened.iter_batches(row_groups=groups, use_threads=False) if groups else ():
        if first >= rows.stop:
            break
        if first + len(batch) > rows.start:
            kept.append(batch[max(rows.start - first, 0) : rows.stop - first])
        first += len(batch)
    return pyarrow.Table.from_batches(kept, opened.schema_arrow)


def _fixed_type(kind: Any) -> Any:
    """Left to itself, pandas would choose a type for whole numbers or truths by whether any cell is empty."""
    if types.is_integer(kind):
        return pd.api.types.pandas_dtype(f"{'U' * types.is_unsigned_integer(kind)}Int{kind.bit_width}")
    return pd.BooleanDtype() if types.is_boolean(kind) else None
