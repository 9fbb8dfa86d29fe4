"""Reading Parquet: one file, or a folder of parts, perhaps in subfolders such as year=2024."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd

from fewbayes.core.errors import InputError
from fewbayes.data.cells.column_types import is_image_path
from fewbayes.data.files.frames import from_arrow
from fewbayes.data.files.lake_tables import is_delta_table, read_delta_table, refuse_lake_tables
from fewbayes.data.files.parquet_limits import check_limits

SUFFIXES = (".parquet", ".pq")
_EMPTY_KEY = "__HIVE_DEFAULT_PARTITION__"


def parts_in(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """The folder's parts, in the order of their numbers. A folder with pictures has none."""
    parts = []
    for parent, folders, names in os.walk(folder):
        if any(map(is_image_path, names)):
            return []
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        parts += [
            Path(parent, n) for n in names if n.lower().endswith(suffixes) and not n.startswith((".", "_"))
        ]
    return sorted(
        sorted(parts), key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part))
    )


def read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow

    with as_parquet(path.name):
        if is_delta_table(path):
            return from_arrow(read_delta_table(path))
        if path.is_dir():
            refuse_lake_tables(path)
        parts = parts_in(path) if path.is_dir() else [path]
        check_limits(path.name, parts)
        tables = [_read_part(part, keys_in(part.relative_to(path))) for part in parts]
        return from_arrow(
            pyarrow.concat_tables(encoded_alike(tables), promote_options="permissive")
            if tables[1:]
            else tables[0]
        )


@contextmanager
def as_parquet(name: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} cannot be read as Parquet ({error}). Save it again.") from None


def _read_part(part: Path, keys: dict[str, str | None]) -> Any:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(part) as file:
        return with_keys(file.read(), keys)


def with_keys(table: Any, keys: dict[str, str | None]) -> Any:
    import pyarrow

    for at, (name, value) in enumerate(keys.items()):
        if name not in table.column_names:
            table = table.add_column(at, name, pyarrow.repeat(pyarrow.scalar(value, "string"), len(table)))
    return table


def encoded_alike(tables: list[Any]) -> list[Any]:
    """A column keeps its dictionaries only if every part has one."""
    import pyarrow

    is_dictionary = pyarrow.types.is_dictionary
    fields = (field for table in tables for field in table.schema)
    sometimes_plain = {field.name for field in fields if not is_dictionary(field.type)}

    def plain(field: Any) -> Any:
        is_odd = is_dictionary(field.type) and field.name in sometimes_plain
        return field.with_type(field.type.value_type) if is_odd else field

    return [table.cast(pyarrow.schema(map(plain, table.schema), table.schema.metadata)) for table in tables]


def keys_in(part: Path) -> dict[str, str | None]:
    """The partition keys in a path. They stay text, since Arrow would turn the shop 007 into 7."""
    pairs = [folder.split("=", 1) for folder in part.parent.parts if "=" in folder]
    return {unquote(name): None if value == _EMPTY_KEY else unquote(value) for name, value in pairs}
