"""Writing a lazy frame as a folder of Parquet parts, which is whole or absent."""

import io
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute
import pyarrow.parquet
from distributed import as_completed, futures_of

from fewbayes.core.own_folders import replacing_folder
from fewbayes.data.files.writing import numeral_type
from fewbayes.data.partitions.lazy import LazyFrame, gathered, mapped, numbered

_NO_PARTS = pd.DataFrame({"number": 0, "rows": 0, "counted": 0, "content": pd.Series([], dtype=object)})
_NUMERALS = {int: pyarrow.int64(), float: pyarrow.float64()}


def write_parts(
    frame: LazyFrame, folder: Path, permissions: int, names: list[str], counted: str | None = None
) -> tuple[int, int]:
    """Returns the number of rows, and of those that are true in the column `counted`.

    All parts get the same types. Plain numerals become numbers, as in a single file, but the columns in
    `names` never become fractions, which would make 1.1 and 1.10 one name. The workers send the parts' bytes
    to this process, so they need no access to the folder.
    """
    schemas = mapped(frame, partial(_schema, names), like=pd.DataFrame({"schema": []}, dtype=object))
    schema = mapped(gathered(schemas), _common_schema, like=schemas._meta)
    parts = numbered(frame, partial(_as_parquet, counted), schema, like=_NO_PARTS).persist()
    totals = np.zeros(2, np.int64)
    with replacing_folder(folder, permissions) as written:
        for future in as_completed(futures_of(parts)):
            for number, rows, chosen, content in future.result().itertuples(index=False):
                (written / f"part-{number:05}.parquet").write_bytes(content)
                totals += rows, chosen
    return int(totals[0]), int(totals[1])


def _arrow(rows: pd.DataFrame) -> Any:
    columns = [pyarrow.array(column, from_pandas=True) for _, column in rows.items()]
    return pyarrow.table(columns, list(map(str, rows.columns)))


def _is_text(kind: Any) -> bool:
    return pyarrow.types.is_string(kind) or pyarrow.types.is_large_string(kind)


def _schema(names: list[str], rows: pd.DataFrame) -> pd.DataFrame:
    kinds = []
    for (name, column), kind in zip(rows.items(), _arrow(rows).schema.types, strict=True):
        if pyarrow.types.is_dictionary(kind):
            kind = pyarrow.dictionary(pyarrow.int32(), kind.value_type)
        elif _is_text(kind):
            words = set(column.dropna().unique().tolist()) - {""}
            number = numeral_type(words)
            is_number = number is int or (number is float and name not in names)
            kind = (
                _NUMERALS[number] if number and is_number else pyarrow.string() if words else pyarrow.null()
            )
        kinds.append(kind)
    return pd.DataFrame({"schema": [kinds] * bool(len(rows))}, dtype=object)


def _common_schema(schemas: pd.DataFrame) -> pd.DataFrame:
    def common(kinds: tuple[Any, ...]) -> Any:
        if any(map(_is_text, kinds)):
            return pyarrow.string()
        alone = [pyarrow.schema([("", kind)]) for kind in kinds]
        return pyarrow.unify_schemas(alone, promote_options="permissive").types[0]

    return pd.DataFrame({"schema": [list(map(common, zip(*schemas["schema"], strict=True)))]}, dtype=object)


def _as_parquet(counted: str | None, rows: pd.DataFrame, number: int, schema: pd.DataFrame) -> pd.DataFrame:
    if not len(rows):
        return _NO_PARTS
    table, content = _arrow(rows), io.BytesIO()
    columns = [
        _cast(column, kind) for column, kind in zip(table.columns, schema["schema"].iloc[0], strict=True)
    ]
    pyarrow.parquet.write_table(pyarrow.table(columns, table.column_names), content)
    chosen = int(rows[counted].sum()) if counted else 0
    return pd.DataFrame([(number, len(rows), chosen, content.getvalue())], columns=_NO_PARTS.columns)


def _cast(column: Any, kind: Any) -> Any:
    if pyarrow.types.is_null(kind):
        return pyarrow.nulls(len(column))
    if _is_text(column.type):
        column = pyarrow.compute.if_else(pyarrow.compute.equal(column, ""), None, column)
    return column.cast(kind)
