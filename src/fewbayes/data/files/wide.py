"""A sheet with a column for each time, turned into a row for each."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from fewbayes.core.errors import InputError, listing
from fewbayes.core.feedback import note
from fewbayes.data.cells.dates import MONTHS, is_date
from fewbayes.data.cells.limits import check_size
from fewbayes.data.cells.spelling import SUMMARY
from fewbayes.data.cells.table import Table
from fewbayes.data.cells.units import first_year

TIME, VALUE = "time", "value"
ADVICE = "pass --wide (in Python, read(path, wide=True))"

_NUMBERED = re.compile(r"(\D*?)[ _.-]?((?<![^\s_])-\d+|\d+(?:\.\d+)?)(\D*)")
_TIME_WORD = re.compile(
    r"(?:week|wk|day|month|year|yr|fy|quarter|hour|hr|min|minute|time|visit|wave|period)s?"
)
_DATES = "<date>"
_STEM = re.compile(r"((?:[^\W\d_]+[ _.]|X(?=\d))?)(.*)", re.DOTALL)  # as in sales_2024-01
_REMARK = re.compile(r" \[.*\]$")  # as in 2021 [YR2021]
_COMPACT_MONTH = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])")
_SERIAL = re.compile(r"3[3-9]\d{3}|4\d{4}")  # a spreadsheet's count of days, from 1990 to 2036
_PADDING = re.compile(r"^0+(?=\d)")
_YEAR = re.compile(r"(?:1[89]|2[01])\d\d")


def lengthened(table: Table) -> Table:
    """The long table: the other columns, then `time` and `value`. Rows keep their numbers in the file."""
    times = _time_columns(table)
    kept = [at for at in range(table.cells.shape[1]) if at not in times]
    for at in [at for at in kept if SUMMARY.fullmatch(table.headers[at])]:
        note(f"Column {table.headers[at]!r} is left out: it seems to sum up the columns of times.")
        kept.remove(at)
    if taken := [table.headers[at] for at in kept if table.headers[at].casefold() in (TIME, VALUE)]:
        raise InputError(f"{table.name} has a column {taken[0]!r}, and reading it wide makes one. Rename it.")
    check_size(table.name, len(table) * len(times), len(kept) + 2)
    rows = np.repeat(np.arange(len(table)), len(times))
    cells = table.cells.iloc[rows, kept].reset_index(drop=not any(table.cells.index.names))
    cells[TIME] = pd.Series(list(times.values()) * len(table))
    cells[VALUE] = table.cells.iloc[:, list(times)].to_numpy().ravel()
    numbers = None if table.row_numbers is None else table.row_numbers[rows]
    return replace(table, cells=cells, row_numbers=numbers)


def wide_hint(table: Table, among: str | None = None) -> str | None:
    """Advice to read the table wide, if three or more columns, including `among`, are headed by times."""
    for stem, times in _series_of_headers(table).items():
        are_years = all(_YEAR.fullmatch(time) for time in times.values())
        are_times = stem.endswith(_DATES) or are_years or _TIME_WORD.fullmatch(stem)
        if len(times) >= 3 and are_times and (among is None or table.position(among) in times):
            headers = listing((table.headers[at] for at in times), 3)
            return f"{table.name} has a column for each time ({headers}). To read those as rows, {ADVICE}."
    return None


def refuse_if_wide(table: Table) -> None:
    if hint := wide_hint(table):
        raise InputError(hint)


def _time_columns(table: Table) -> dict[int, str]:
    series = sorted(_series_of_headers(table).values(), key=len, reverse=True)
    if not series:
        raise InputError(
            f"{table.name} has no columns headed by times, such as 2021, Jan 2024 or week 3: its columns are "
            f"{listing(table.headers)}. Leave out --wide, or name the row of headers with --header-row."
        )
    times = series[0]
    if len(series) > 1 and len(series[1]) > max(1, len(times) / 2):
        first, second = (table.headers[next(iter(each))] for each in series[:2])
        raise InputError(
            f"{table.name} has two runs of columns headed by times, from {first!r} and from {second!r}, and "
            "only one can become the column 'value'. Remove the other."
        )
    if len(set(times.values())) < len(times):
        raise InputError(f"{table.name} has two columns for one time. Give each its own, with the year.")
    return times


def _series_of_headers(table: Table) -> dict[str, dict[int, str]]:
    """Group headers that differ only by a date or a number. Each group maps positions to times."""
    series: dict[str, dict[int, str]] = defaultdict(dict)
    headers = [_REMARK.sub("", header) for header in table.headers[: table.cells.shape[1]]]
    has_two_years = sum(first_year(header) is not None for header in headers) > 1
    for at, header in enumerate(headers):
        stem, rest = _STEM.findall(header)[0]
        if has_two_years and (year := first_year(header)):
            series[_DATES][at] = str(year)
        elif is_date(header):
            series[_DATES][at] = header
        elif month := MONTHS.get(header.casefold().rstrip(".")):
            # A financial year runs on from December to month 13.
            previous = int(next(reversed(series["month"].values()), "0"))
            series["month"][at] = str(previous + (month - previous - 1) % 12 + 1)
        elif _SERIAL.fullmatch(header):
            series[_DATES][at] = str(np.datetime64("1899-12-30") + np.timedelta64(int(header), "D"))
        elif _COMPACT_MONTH.fullmatch(rest):
            series[stem + _DATES][at] = f"{rest[:4]}-{rest[4:]}"
        elif is_date(rest):
            series[stem + _DATES][at] = rest
        elif (match := _NUMBERED.fullmatch(header)) and not header.startswith("Unnamed: "):
            series[(match[1] + match[3]).strip(" _.").casefold()][at] = _PADDING.sub("", match[2])
    return series
