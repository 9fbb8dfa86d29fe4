"""Opening a user's table: a file, a folder of images or a DataFrame."""

import datetime
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from fewbayes.core.errors import InputError
from fewbayes.core.permissions import UNRESTRICTED, permissions_from
from fewbayes.data.cells.column_types import column_type, column_unit, is_image_path
from fewbayes.data.cells.dates import (
    MILLISECONDS_PER_DAY,
    MINUTES_PER_DAY,
    ORDERS_ATTRIBUTE,
    Dates,
    read_dates,
)
from fewbayes.data.cells.limits import check_size
from fewbayes.data.cells.numbers import read_numbers
from fewbayes.data.cells.read_options import ReadOptions
from fewbayes.data.cells.table import Table
from fewbayes.data.cells.units import UNITS_ATTRIBUTE
from fewbayes.data.files.formats import read_table
from fewbayes.data.files.frames import as_pandas, is_frame, text_dtype, whole_dtype
from fewbayes.data.files.parquet import parts_in
from fewbayes.data.files.summary_rows import without_summaries
from fewbayes.data.files.wide import lengthened

_NO_OPTIONS = ReadOptions()
_PROBED_CELLS = 1000  # only the first so many of a column are searched for nested values
_PERMISSIONS_ATTRIBUTE = "fewbayes.permissions"  # in the `attrs` of what `read` makes of a private file


def is_table(data: Any) -> bool:
    return isinstance(data, str | os.PathLike | Table) or is_frame(data)


def open_table(data: Any, options: ReadOptions = _NO_OPTIONS, every_row: bool = False) -> Table:
    """`data` is a path, or anything that `is_frame`. With `every_row`, a frame keeps any rows of totals."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        table = _open_path(data, options)
    else:
        table = _open_frame(data, options)
        table = table if every_row else without_summaries(table)
    return lengthened(table) if options.wide else table


def _open_frame(data: Any, options: ReadOptions) -> Table:
    if not is_frame(data):
        raise InputError(
            "Expected a table, as a path, a DataFrame, a dict of columns or a list of dicts, but got a "
            f"{type(data).__name__}."
        )
    frame = as_pandas(data)
    check_size("The DataFrame", *frame.shape)
    permissions = frame.attrs.get(_PERMISSIONS_ATTRIBUTE, UNRESTRICTED)
    return Table(frame, options=options, is_image_folder=_is_read_folder(frame), permissions=permissions)


def _open_path(data: str | os.PathLike[str], options: ReadOptions) -> Table:
    path = Path(data).expanduser()
    with reading(data):
        parts = parts_in(path) if path.is_dir() else [path]
        if parts:
            table = read_table(path.absolute(), options)
        else:
            from fewbayes.data.files.image_folders import read_image_folder

            table = Table(read_image_folder(path), str(data), options, path, is_image_folder=True)
            parts = table.cells["image"].tolist()
        return table.restricted_to(permissions_from(path, *parts))


@contextmanager
def reading(name: object, advice: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.{advice}") from None


def _is_read_folder(frame: pd.DataFrame) -> bool:
    """Whether `frame` is what `read` makes of an image folder."""
    if frame.shape[1] > 3 or frame.columns.tolist() not in (["image", "label"], ["task", "image", "label"]):
        return False
    return infer_dtype(frame["label"]) == "string" and all(
        is_image_path(str(each)) for each in frame["image"][:1]
    )


def read(
    path: str | os.PathLike[str],
    *,
    decimal: str | None = None,
    date_order: str | None = None,
    missing: str | Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header_row: int | None = None,
    wide: bool = False,
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet, JSON Lines, Stata or SPSS file, or a folder of images.

    Columns of numbers, dates and truth values get those types. All others stay text, ids such as 007
    among them. The keywords are needed only where a file is ambiguous, and the error then names one.

    Args:
        path: The file, which may be compressed, or the folder.
        decimal: The decimal mark, "." or ",".
        date_order: How to read dates such as 01/02/03: "dmy", "mdy" or "ymd".
        missing: Further spellings of an empty cell, such as "-999".
        delimiter: The character between cells, or "tab".
        encoding: The encoding of a text file that is not UTF-8, such as "cp1252".
        sheet: The name of the sheet, in a workbook with several.
        header_row: The row of column names, counted from 1.
        wide: Whether columns headed by times (2021, Jan 2024, week 3) become rows, as the columns `time`
            and `value`. These are then the default time and target.

    Examples:
        >>> import pathlib
        >>> import tempfile
        >>> import fewbayes
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "prices.csv")
        ...     _ = path.write_text("item;price\\n007;1,50\\n012;2,25\\n")
        ...     fewbayes.read(path)
          item  price
        0  007   1.50
        1  012   2.25
    """
    options = ReadOptions(decimal, date_order, missing, delimiter, encoding, sheet, header_row, wide)
    table = open_table(path, options)
    frame = table.cells
    if not table.is_image_folder:
        attrs: dict[str, dict[str, str]] = defaultdict(dict)
        columns = {}
        for name in table.headers:
            columns[name] = _typed(table, name, attrs)
            table.forget(name)
        frame = pd.DataFrame(columns)
        frame.attrs.update(attrs)
    if table.permissions != UNRESTRICTED:
        frame.attrs[_PERMISSIONS_ATTRIBUTE] = table.permissions
    return frame


def _typed(table: Table, name: str, attrs: dict[str, dict[str, str]]) -> Any:
    """A column in its own type. One that cannot be converted without loss stays as it is."""
    cells = table.values(name)
    if any(isinstance(cell, list | dict | np.ndarray) for cell in cells[:_PROBED_CELLS]):
        return cells
    if table.is_categorical(name):
        return pd.Categorical(cells)
    holds = column_type(table, name)
    # A column of nothing but NA may be one task's name.
    if holds in ("number", "boolean") or (holds == "empty" and not any(table.words(name).distinct)):
        unit = column_unit(table, name)
        numbers, stray = read_numbers(table, name, unit)
        is_whole = bool((np.isfinite(numbers) & (np.floor(numbers) == numbers)).all())
        if holds == "boolean":
            return numbers == 1 if is_whole else pd.Series(numbers).astype("boolean")
        if stray is None and not _would_merge(table, name, numbers):
            if unit:
                attrs[UNITS_ATTRIBUTE][name] = unit
            return numbers.astype(np.int64) if is_whole and (np.abs(numbers) < 2**53).all() else numbers
    if holds == "date":
        try:
            dates = read_dates(table, name)
        except InputError:
            pass  # left as text, for a model to read in the order that it was trained on
        else:
            if dates.order:
                attrs[ORDERS_ATTRIBUTE][name] = dates.order
            return _timestamps(dates, getattr(table.series(name).dtype, "tz", None))
    if table.read(name).stored_type == "integer":
        return pd.Series(cells, dtype=whole_dtype(cells) or object).array
    texts = [str(cell).strip() or None for cell in np.where(pd.isna(cells), "", cells.astype(object))]
    first = next(filter(None, texts), "")
    if table.path is not None and is_image_path(first) and (table.path.parent / first).is_file():
        texts = [str(table.path.parent / text) if text else None for text in texts]
    return pd.Series(texts, dtype=text_dtype()).array


def _timestamps(dates: Dates, zone: datetime.tzinfo | None) -> Any:
    """The dates as timestamps on their local clock. A column with several offsets holds objects."""
    utc = np.round(dates.days * MILLISECONDS_PER_DAY).astype("datetime64[ms]").astype("datetime64[us]")
    minutes = np.round((dates.local_days - dates.days) * MINUTES_PER_DAY)
    offsets = np.unique(minutes[~np.isnan(minutes)]).tolist()
    if not any(offsets):
        return utc
    aware = pd.DatetimeIndex(utc).tz_localize("UTC")
    zones = {each: datetime.timezone(datetime.timedelta(minutes=each)) for each in offsets}
    if zone or len(zones) == 1:
        return aware.tz_convert(zone or zones[offsets[0]])
    return pd.Series(
        [each.tz_convert(zones.get(at)) for each, at in zip(aware, minutes, strict=True)], dtype=object
    )


def _would_merge(table: Table, name: str, numbers: np.ndarray) -> bool:
    """Whether these may be ids that floats cannot keep apart: 1.1 and 1.10, or twenty digits."""
    filled = numbers[np.isfinite(numbers)]
    distinct = np.unique(filled)
    if not (np.abs(distinct) >= 2**53).any() and len(distinct) > len(filled) / 2:
        return False
    ids = [word for word in table.words(name).distinct if re.fullmatch(r"\d+\.\d+|\d{16,}", word)]
    is_long = any("." not in word and int(word[:30]) >= 2**53 for word in ids)
    return table.read(name).stored_type != "floating" and (is_long or len(set(map(float, ids))) < len(ids))
