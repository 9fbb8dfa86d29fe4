"""Writing a table: CSV on standard output, or a file whose suffix gives its format."""

import datetime
import json
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from fewbayes.data.atomic import check_writable, replacing
from fewbayes.errors import InputError, listing

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_575, 16_384, 32_767


def check_table_path(path: str | os.PathLike[str] | None) -> None:
    """Refuse a destination that cannot work, before any long work is done for it."""
    if path is None:
        return
    if Path(path).suffix.lower() not in _WRITERS:
        raise InputError(f"Cannot write {path}: end its name in one of {listing(_WRITERS)}.")
    check_writable(path)


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str] | None) -> None:
    """Write `frame` without its index. A file is either whole or untouched."""
    if path is None:
        frame.to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    check_table_path(path)
    with replacing(path) as temporary:
        _WRITERS[Path(path).suffix.lower()](frame, temporary)


def _plain(cell: Any) -> Any:
    """A cell as a Python value; None if it is empty."""
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    is_empty = cell == "" if isinstance(cell, str) else pd.isna(cell) is True
    return None if is_empty else str(cell) if isinstance(cell, float) and math.isinf(cell) else cell


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    import xlsxwriter

    if len(frame) > _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
        raise InputError(
            f"{len(frame):,} rows by {frame.shape[1]:,} columns do not fit a sheet. Write a .csv file."
        )
    settings = {"constant_memory": True, "remove_timezone": True}
    with path.open("wb") as file, xlsxwriter.Workbook(file, settings) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        bold = book.add_format({"bold": True})
        day, moment = (
            book.add_format({"num_format": each}) for each in ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss")
        )
        for column, header in enumerate(frame.columns):
            sheet.set_column(column, column, min(max(len(str(header)) + 2, 12), 40))
            sheet.write_string(0, column, str(header), bold)
        for row, cells in enumerate(frame.itertuples(index=False, name=None), 1):
            for column, cell in enumerate(map(_plain, cells)):
                if isinstance(cell, datetime.date) and cell.year >= 1900:
                    has_time = isinstance(cell, datetime.datetime) and cell.time() != datetime.time()
                    sheet.write_datetime(row, column, cell, moment if has_time else day)
                elif isinstance(cell, float) or (isinstance(cell, int) and abs(cell) < 10**15):
                    sheet.write(row, column, cell)
                elif cell is not None:
                    if len(str(cell)) > _CELL_LENGTH:
                        raise InputError(
                            f"A text in {frame.columns[column]!r} is too long for a sheet. Write a .csv file."
                        )
                    # Never `write`, which would make a formula or a link of it.
                    sheet.write_string(row, column, str(cell))


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    def of_one_type(column: pd.Series) -> pd.Series:
        if column.dtype != object:
            return column
        cells = pd.Series([_plain(cell) for cell in column], index=column.index, dtype=object)
        is_mixed = infer_dtype(cells) in ("mixed", "mixed-integer", "date")
        return (
            cells.map(str, na_action="ignore")
            if is_mixed and cells.dropna().map(type).nunique() > 1
            else cells
        )

    pd.DataFrame({str(name): of_one_type(column) for name, column in frame.items()}).to_parquet(
        path, index=False
    )


def _write_json_lines(frame: pd.DataFrame, path: Path) -> None:
    # Not pandas' writer, which rounds to 15 decimal places.
    names = [str(name) for name in frame.columns]
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for cells in frame.itertuples(index=False, name=None):
            record = dict(zip(names, map(_plain, cells), strict=True))
            file.write(json.dumps(record, ensure_ascii=False, default=str) + "\n")


_WRITERS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    ".csv": lambda frame, path: frame.to_csv(path, index=False),
    ".tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    ".xlsx": _write_workbook,
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
}
