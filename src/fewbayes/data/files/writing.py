"""Writing a table: CSV on standard output, or a file whose suffix gives its format."""

import datetime
import io
import json
import math
import os
import re
import sys
import traceback
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from fewbayes.core.atomic import check_writable, replacing
from fewbayes.core.errors import InputError, listing
from fewbayes.core.permissions import UNRESTRICTED
from fewbayes.core.terminal import escaped
from fewbayes.data.files.formulas import guarded
from fewbayes.data.files.frames import whole_dtype

_LINE_END = "\r\n"  # RFC 4180's, under which a cell with either of its characters is quoted
_UNQUOTED_RETURN = re.compile(r'("[^"]*")|\r')
_ROWS_AT_ONCE = 10_000  # are turned into text for printing, which bounds the memory
_SHEET_DIGITS = 15  # that a spreadsheet keeps of a number
_NUMERAL = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?<!^-0)")
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_JSON = json.JSONEncoder(ensure_ascii=False, default=str)
# These are the limits of the .xlsx format.
_SHEET_ROWS = 2**20 - 1  # below the header
_SHEET_COLUMNS = 2**14
_CELL_LENGTH = 2**15 - 1
_NARROWEST, _WIDEST = 12, 40  # a sheet's columns, in characters; the narrowest shows a date


def is_table_path(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in _WRITERS


def check_table_path(path: str | os.PathLike[str] | None) -> None:
    """Refuse a destination that cannot work, before any long work is done for it."""
    if path is None:
        return
    if not is_table_path(path):
        raise InputError(f"Cannot write {path}: end its name in one of {listing(_WRITERS)}.")
    check_writable(path)


def write_table(
    frame: pd.DataFrame, path: str | os.PathLike[str] | None, permissions: int = UNRESTRICTED
) -> None:
    """Write `frame` without its index. A file is either whole or untouched."""
    if path is None:
        _print(frame)
        return
    check_table_path(path)
    with replacing(path, permissions) as temporary:
        _WRITERS[Path(path).suffix.lower()](frame, temporary)


def _print(frame: pd.DataFrame) -> None:
    """Print as CSV. Control characters are escaped only for a terminal, which would obey them."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    frame = _with_texts(frame, guarded)
    frame = _with_texts(frame, escaped) if sys.stdout.isatty() else frame
    for first in range(0, max(len(frame), 1), _ROWS_AT_ONCE):
        rows = frame.iloc[first : first + _ROWS_AT_ONCE]
        text = rows.to_csv(index=False, header=not first, lineterminator=_LINE_END)
        sys.stdout.write(_UNQUOTED_RETURN.sub(r"\1", text))


def _write_delimited(frame: pd.DataFrame, path: Path, delimiter: str) -> None:
    _with_texts(frame, guarded).to_csv(path, index=False, sep=delimiter, lineterminator=_LINE_END)


def _with_texts(frame: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    """The frame with `change` applied to every header and cell that is text."""

    def changed(cells: list[Any]) -> np.ndarray:
        return np.fromiter((change(cell) if isinstance(cell, str) else cell for cell in cells), object)

    result = frame.set_axis(changed(frame.columns.tolist()), axis=1)
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind in "OU":
            result.isetitem(position, changed(column.tolist()))
    return result


def _with_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """Turn columns of plain numerals into numbers, for a format with types. A code like 007 stays text."""
    typed = frame.copy(deep=False)
    for position, (_, column) in enumerate(frame.items()):
        cells = column.dropna().tolist() if infer_dtype(column) == "string" else []
        words = set(cells) - {""}
        if number := numeral_type(words):
            values = [number(cell) if cell in words else None for cell in column.fillna("").tolist()]
            typed.isetitem(position, np.array(values, dtype=object))
    return typed


def numeral_type(words: set[str]) -> type[int] | type[float] | None:
    """The type of these distinct words, if they are all numerals that lose nothing as numbers."""
    if not words or not all(map(_NUMERAL.fullmatch, words)) or len(set(map(float, words))) < len(words):
        return None
    pointed = [word for word in words if "." in word]
    return int if not pointed else None if all(map(_MAYBE_THOUSANDS.fullmatch, pointed)) else float


def _plain(cell: Any) -> Any:
    """A cell as a Python value; None if it is empty."""
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    is_empty = cell == "" if isinstance(cell, str) else pd.isna(cell) is True
    return None if is_empty else str(cell) if isinstance(cell, float) and math.isinf(cell) else cell


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    from xlsxwriter.exceptions import FileCreateError

    if len(frame) > _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
        raise InputError(
            f"{len(frame):,} rows by {frame.shape[1]:,} columns do not fit a sheet. Write a .csv file."
        )
    try:
        path.write_bytes(_workbook(frame))
    except FileCreateError as error:  # a full disk, in XlsxWriter's own temporary files
        # These frames hold its open archive, which complains if it is collected after its buffer.
        traceback.clear_frames(error.args[0].__traceback__)
        raise error.args[0] from None


def _workbook(frame: pd.DataFrame) -> bytes:
    import xlsxwriter

    packed = io.BytesIO()
    with xlsxwriter.Workbook(packed, {"constant_memory": True, "remove_timezone": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        bold = book.add_format({"bold": True})
        day, moment = (
            book.add_format({"num_format": each}) for each in ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss")
        )
        for column, header in enumerate(frame.columns):
            sheet.set_column(column, column, min(max(len(str(header)) + 2, _NARROWEST), _WIDEST))
            sheet.write_string(0, column, str(header), bold)
        for row, cells in enumerate(_with_numbers(frame).itertuples(index=False, name=None), 1):
            for column, cell in enumerate(map(_plain, cells)):
                if isinstance(cell, datetime.date) and cell.year >= 1900:
                    has_time = isinstance(cell, datetime.datetime) and cell.time() != datetime.time()
                    sheet.write_datetime(row, column, cell, moment if has_time else day)
                elif isinstance(cell, float) or (isinstance(cell, int | Decimal) and _fits_a_sheet(cell)):
                    sheet.write(row, column, cell)
                elif cell is not None:
                    if len(str(cell)) > _CELL_LENGTH:
                        raise InputError(
                            f"A text in {frame.columns[column]!r} is too long for a sheet. Write a .csv file."
                        )
                    # `write` would turn some texts into formulas or links.
                    sheet.write_string(row, column, str(cell))
    return packed.getvalue()


def _fits_a_sheet(number: int | Decimal) -> bool:
    is_small = abs(number) < 10**_SHEET_DIGITS
    return is_small and (isinstance(number, int) or Decimal(f"{number:.{_SHEET_DIGITS}g}") == number)


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    def of_one_type(column: pd.Series) -> pd.Series:
        if column.dtype != object:
            return column
        cells = pd.Series([_plain(cell) for cell in column], index=column.index, dtype=object)
        if infer_dtype(cells) == "integer":
            dtype = whole_dtype(cells)
            return cells.astype(dtype) if dtype else cells.map(str, na_action="ignore")
        is_mixed = infer_dtype(cells) in ("mixed", "mixed-integer", "date")
        is_mixed = is_mixed and cells.dropna().map(type).nunique() > 1
        return cells.map(str, na_action="ignore") if is_mixed else cells

    columns = {str(name): of_one_type(column) for name, column in _with_numbers(frame).items()}
    pd.DataFrame(columns).to_parquet(path, index=False)


def _write_json_lines(frame: pd.DataFrame, path: Path) -> None:
    # pandas' writer is not used, because it rounds to 15 decimal places.
    names = [_JSON.encode(str(name)) for name in frame.columns]
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for cells in _with_numbers(frame).itertuples(index=False, name=None):
            members = (f"{name}: {_as_json(_plain(cell))}" for name, cell in zip(names, cells, strict=True))
            file.write("{" + ", ".join(members) + "}\n")


def _as_json(cell: Any) -> str:
    """A plain value as JSON. A Decimal keeps all of its digits, which `json` cannot do."""
    if isinstance(cell, list | tuple):
        return "[" + ", ".join(map(_member_as_json, cell)) + "]"
    if isinstance(cell, dict):
        members = (f"{_JSON.encode(str(key))}: {_member_as_json(value)}" for key, value in cell.items())
        return "{" + ", ".join(members) + "}"
    return f"{cell:f}" if isinstance(cell, Decimal) and cell.is_finite() else _JSON.encode(cell)


def _member_as_json(member: Any) -> str:
    """Within a list or a record, an empty text is not an empty cell."""
    return _as_json(member if isinstance(member, str) else _plain(member))


_WRITERS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".xlsx": _write_workbook,
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
}
