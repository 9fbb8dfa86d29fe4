"""Delta Lake, Iceberg and Hudi tables: folders of Parquet files, of which only a log says which count."""

import os
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fewbayes.core.errors import InputError, import_extra
from fewbayes.data.files.parquet_limits import check_limits

_DELTA_LOG = "_delta_log"
_MARKERS = {
    "Delta Lake": (_DELTA_LOG,),
    "Iceberg": ("metadata/*.metadata.json", "metadata/*.metadata.json.gz"),
    "Hudi": (".hoodie", ".hoodie_partition_metadata*"),
}
_ADVICE = {
    "Delta Lake": "Give that folder itself.",
    "Iceberg": "Read it with the pyiceberg package, and pass the DataFrame or save it as one Parquet file.",
    "Hudi": "Read it with the hudi package, and pass the DataFrame or save it as one Parquet file.",
}


def is_delta_table(path: Path) -> bool:
    return (path / _DELTA_LOG).is_dir()


def read_delta_table(folder: Path) -> Any:
    """Its latest version, as an Arrow table."""
    deltalake = import_extra("deltalake", "delta", f"{folder.name} is a Delta Lake table, which")
    try:
        table = deltalake.DeltaTable(folder)
        parts = [folder / unquote(name) for name in table.get_add_actions()["path"].to_pylist()]
        check_limits(folder.name, parts)
        return table.to_pyarrow_dataset().to_table()
    except deltalake.exceptions.DeltaError as error:
        raise InputError(
            f"{folder.name} cannot be read as a Delta Lake table ({error}). Save it as one Parquet file."
        ) from None


def refuse_lake_tables(folder: Path) -> None:
    """The folder may be such a table, hold one, or be a partition of one."""
    whole = folder.resolve()
    partitions = takewhile(lambda each: "=" in each.name or each.name == "data", (whole, *whole.parents))
    for table in (*(each.parent for each in partitions), *(Path(each) for each, _, _ in os.walk(whole))):
        for name, markers in _MARKERS.items():
            if any(any(table.glob(marker)) for marker in markers):
                raise InputError(
                    f"{table} is a table in the {name} format, whose Parquet files also hold rows that have "
                    f"been removed or replaced. {_ADVICE[name]}"
                )
