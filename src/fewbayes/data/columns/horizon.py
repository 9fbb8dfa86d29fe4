"""Rows for the steps after a table's last time, for every task."""

import datetime
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.errors import InputError
from fewbayes.data.cells.dates import read_dates
from fewbayes.data.cells.limits import MOST_STEPS_AHEAD, check_size
from fewbayes.data.cells.respelling import dates_like, numbers_like
from fewbayes.data.cells.spelling import MISSING_WORDS, spelling
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.calendar_steps import as_timestamps, later_dates, successive_times, usual_step
from fewbayes.data.columns.features import Floats
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.columns.time_column import TimeColumn

Indices = NDArray[np.intp]


def with_horizon(schema: TableSchema, table: Table, horizon: int) -> Table:
    """`table`, and then `future_rows`."""
    cells = pd.concat([table.cells, future_rows(schema, table, horizon)])
    cells.attrs = table.cells.attrs
    numbers = table.row_numbers
    if numbers is not None:
        numbers = np.append(numbers, numbers.max() + 1 + np.arange(len(cells) - len(table)))
    return replace(table, cells=cells, row_numbers=numbers, taken_from=None)


def future_rows(schema: TableSchema, table: Table, horizon: int) -> pd.DataFrame:
    """Task by task. What is constant within every task is carried on, and all else is empty."""
    if isinstance(horizon, bool) or not isinstance(horizon, int | np.integer) or horizon < 1:
        raise InputError(f"The horizon is {horizon!r}; give a whole number of steps, 1 or more.")
    if horizon > MOST_STEPS_AHEAD:
        raise InputError(f"The horizon is {horizon:,} steps; the limit is {MOST_STEPS_AHEAD:,}.")
    if schema.time is None:
        raise InputError("A horizon needs the column of times. Name it when fitting, with time= or --time.")
    names = schema.tasks(table)
    tasks = pd.factorize(np.zeros(len(table)) if names is None else names)[0]
    count = tasks.max() + 1
    check_size(f"{table.name}, with that horizon,", len(table) + count * horizon, len(table.headers))
    later = _later_cells(schema.time, table, tasks, horizon)
    columns = []
    for name in table.headers:
        column = table.series(name).reset_index(drop=True)
        if name == table.header(schema.time.name):
            columns.append(_typed_as(column, later * count))
            continue
        is_task = any(table.has(each) and table.header(each) == name for each in schema.task_columns)
        is_target = table.has(schema.target) and name == table.header(schema.target)
        rows = np.unique(tasks, return_index=True)[1] if is_task else _rows_to_carry(table, name, tasks)
        rows = np.full(count, -1) if is_target else rows
        columns.append(column.reindex(np.repeat(rows, horizon)).reset_index(drop=True))
    cells = pd.concat(columns[: table.cells.shape[1]], axis=1).set_axis(table.cells.columns, axis=1)
    return cells.set_axis(_index(table, dict(zip(table.headers, columns, strict=True)), len(cells)))


def _rows_to_carry(table: Table, name: str, tasks: Indices) -> Indices:
    """A filled row of each task, if each task has one value; -1 where there is nothing to carry."""
    rows = np.full(tasks.max() + 1, -1)
    with suppress(InputError):  # lists and the like are not carried
        words = table.words(name)
        is_filled = np.array([word.casefold() not in MISSING_WORDS for word in words.distinct])
        filled = np.flatnonzero(is_filled[words.codes])
        rows[tasks[filled]] = filled
        if (words.codes[filled] != words.codes[rows[tasks[filled]]]).any():
            rows[:] = -1
    return rows


def _typed_as(column: pd.Series, cells: list[Any]) -> pd.Series:
    keeps_type = column.dtype.kind in "MO" and not isinstance(column.dtype, pd.CategoricalDtype)
    return pd.Series(cells, dtype=column.dtype if keeps_type else None)


def _index(table: Table, columns: dict[str, pd.Series], rows: int) -> pd.Index:
    """An index of dates holds the new times; any other counts on."""
    index = table.cells.index
    named = {level: columns[name] for name, level in table.index_columns.items()}
    named |= {at: columns[str(name)] for at, name in enumerate(index.names) if str(name) in columns}
    start = index.max() + 1 if index.dtype.kind in "iu" else len(index)
    levels = [named.get(at, np.arange(start, start + rows)) for at in range(index.nlevels)]
    new = pd.MultiIndex.from_arrays(levels, names=index.names)
    return new if isinstance(index, pd.MultiIndex) else new.get_level_values(0)


def _later_cells(time: TimeColumn, table: Table, tasks: Indices, count: int) -> list[Any]:
    times = time.read(table)
    rows = np.flatnonzero(~np.isnan(times))
    if len(np.unique(times[rows])) < 2:
        raise InputError(
            f"{table.name} needs two different times in {time.name!r} to show how long a step is. "
            "Add rows for the times to predict, and leave out the horizon."
        )
    distinct, firsts = np.unique(times[rows], return_index=True)
    latest = rows[firsts][-50:]
    cells, steps = table.values(time.name)[latest].tolist(), np.arange(1, count + 1)
    if isinstance(cells[-1], pd.Period):
        ordinals = np.array([cell.ordinal for cell in table.values(time.name)[rows]], dtype=float)
        last, step = cells[-1], round(usual_step(successive_times(ordinals, tasks[rows])))
        return [last + max(1, step // last.freq.n) * k for k in steps.tolist()]
    pairs = successive_times(times[rows], tasks[rows])
    if not time.is_date:
        numbers = distinct[-1] + usual_step(pairs) * steps
        mark = table.options.decimal or ("," if any("," in str(cell) for cell in cells) else ".")
        spelt = numbers_like(cells[-1], numbers.tolist(), mark)
        return spelt if _reads_as(numbers, spelt, time, table) else numbers.tolist()
    try:
        dates = later_dates(distinct[-1], pairs, count)
    except (OverflowError, ValueError):
        raise InputError(f"A horizon of {count:,} steps runs past the end of the calendar.") from None
    utc, order, local = read_dates(table.take(latest), time.name, time.order)
    zone = getattr(cells[-1], "tzinfo", None)
    if offset := round((local[-1] - utc[-1]) * 1440):
        zone = zone or datetime.timezone(datetime.timedelta(minutes=offset))
    days = (dates - pd.Timestamp(0)).total_seconds().to_numpy() / 86400
    if zone and time.is_local:
        dates = dates.tz_localize(zone, ambiguous=np.zeros(count, bool), nonexistent="shift_forward")
    elif zone:
        dates = dates.tz_localize("UTC").tz_convert(zone)
    spelt = dates_like(cells, as_timestamps(local), dates)
    is_right = not isinstance(spelt[0], str) or _reads_as(days, spelt, replace(time, order=order), table)
    return spelt if is_right else [spelling(date) for date in dates]


def _reads_as(times: Floats, cells: list[Any], time: TimeColumn, table: Table) -> bool:
    try:
        read = time.read(Table(pd.DataFrame({time.name: cells}), options=table.options))
    except InputError:
        return False
    return np.allclose(read, times, rtol=1e-11, atol=1e-9)
