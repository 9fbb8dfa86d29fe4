"""Rows for the steps after a table's last time, for every task, in that task's own step."""

from dataclasses import replace
from datetime import tzinfo
from typing import Any

import numpy as np
import pandas as pd

from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.note_filters import silenced
from fewbayes.data.cells.dates import MILLISECONDS_PER_DAY, WEEKS, read_dates
from fewbayes.data.cells.limits import MOST_STEPS_AHEAD, check_size
from fewbayes.data.cells.respelling import dates_like, numbers_like
from fewbayes.data.cells.spelling import spelling
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.absent_steps import absent_steps
from fewbayes.data.columns.calendar_steps import (
    as_days,
    as_timestamps,
    later_dates,
    successive_times,
    usual_step,
)
from fewbayes.data.columns.groups import filled_rows
from fewbayes.data.columns.step_groups import step_groups
from fewbayes.data.columns.steps import in_week_53, skips_week_53
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.columns.time_column import TimeColumn
from fewbayes.data.columns.time_zones import zone_groups, zone_of
from fewbayes.data.columns.timeline import Timeline
from fewbayes.metrics import Floats

# Both are judgements.
_CELLS_TO_SPELL_BY = 50  # the latest times, which show how the new ones should be written
_FREQUENT_REPEATS = 0.1  # if a larger share of rows repeat a time, a note says what a step ahead means


def with_horizon(schema: TableSchema, table: Table, horizon: int) -> Table:
    """`table`, and then `future_rows`."""
    longer = table.followed_by(future_rows(schema, table, horizon))
    if table.reference is None:
        return longer
    with silenced():
        return longer.referring_to(with_horizon(schema.with_own_notes(), table.reference, horizon))


def check_horizon(schema: TableSchema, horizon: int) -> None:
    if isinstance(horizon, bool) or not isinstance(horizon, int | np.integer) or horizon < 1:
        raise InputError(f"The horizon is {horizon!r}; give a whole number of steps, 1 or more.")
    if horizon > MOST_STEPS_AHEAD:
        raise InputError(f"The horizon is {horizon:,} steps; the limit is {MOST_STEPS_AHEAD:,}.")
    if schema.time is None:
        raise InputError(
            "A horizon needs the column of times. Name it when fitting, with time= or --time. "
            "If a task's rows at one time are parts of one value, add repeats='sum' or --repeats sum."
        )


def future_rows(schema: TableSchema, table: Table, horizon: int) -> pd.DataFrame:
    """Each task's next rows. Only columns that are constant within every task keep their values."""
    check_horizon(schema, horizon)
    line = Timeline.of(schema, table)
    tasks, count = line.table_tasks, line.task_count
    check_size(f"{table.name}, with that horizon,", len(table) + count * horizon, len(table.headers))
    later, places = _later_cells(schema, table, line, horizon)
    columns = []
    for name in table.headers:
        column = table.series(name).reset_index(drop=True)
        if name == table.header(line.column.name):
            columns.append(_typed_as(column, later).take(places).reset_index(drop=True))
            continue
        is_task = any(table.has(each) and table.header(each) == name for each in schema.task_columns)
        is_target = table.has(schema.target) and name == table.header(schema.target)
        if is_task:
            rows = np.unique(tasks, return_index=True)[1]
        else:
            rows = np.full(count, -1) if is_target else _rows_to_carry(table, name, line)
        columns.append(column.reindex(np.repeat(rows, horizon)).reset_index(drop=True))
    cells = pd.concat(columns[: table.cells.shape[1]], axis=1).set_axis(table.cells.columns, axis=1)
    return cells.set_axis(_index(table, dict(zip(table.headers, columns, strict=True)), len(cells)))


def _rows_to_carry(table: Table, name: str, line: Timeline) -> Indices:
    """A filled row of each task, if each task has one value; -1 where there is nothing to carry."""
    rows, varies = filled_rows(table, name, line.table_tasks)
    if table.reference is not None:
        varies = filled_rows(table.reference, name, line.whole.table_tasks)[1]
    return np.full_like(rows, -1) if varies.any() else rows


def _typed_as(column: pd.Series, cells: list[Any]) -> pd.Series:
    keeps_type = column.dtype.kind in "MO" and not isinstance(column.dtype, pd.CategoricalDtype)
    return pd.Series(cells, dtype=column.dtype if keeps_type else None)


def _index(table: Table, columns: dict[str, pd.Series], rows: int) -> pd.Index:
    """The new rows' index: their times if the table's holds dates, and otherwise the next numbers."""
    index = table.cells.index
    named = {level: columns[name] for name, level in table.index_columns.items()}
    named |= {at: columns[str(name)] for at, name in enumerate(index.names) if str(name) in columns}
    start = index.max() + 1 if index.dtype.kind in "iu" else len(index)
    levels = [named.get(at, np.arange(start, start + rows)) for at in range(index.nlevels)]
    new = pd.MultiIndex.from_arrays(levels, names=index.names)
    return new if isinstance(index, pd.MultiIndex) else new.get_level_values(0)


def _later_cells(schema: TableSchema, table: Table, line: Timeline, count: int) -> tuple[list[Any], Indices]:
    """The new times of each group of tasks with one step, and the place among them of every new row."""
    time = line.column
    if (unnamed := line.is_far & ~(line.labelled & (schema.kind == "regression"))).any():
        schema.note_once(
            f"{table.holds(int(line.rows[unnamed.argmax()]), time.name)}, far from all other times. "
            "The horizon goes on from the others."
        )
    if (
        schema.kind == "regression"
        and time.repeats is None
        and line.is_repeat.sum() > _FREQUENT_REPEATS * len(line)
    ):
        schema.note_once(
            f"Tasks in {table.name} have several rows at one time, and each step ahead is predicted as one "
            "such row. For their total, fit with repeats='sum' or --repeats sum."
        )
    line = line.without_far_rows()
    whole, source = line.whole, table.whole if line.reference else table
    if len(np.unique(whole.instant)) < 2:
        raise InputError(
            f"{table.name} needs two different times in {time.name!r} to show how long a step is. "
            "Add rows for the times to predict, and leave out the horizon."
        )
    complete = _with_absent_steps(whole, source)
    in_whole = own = step_groups(complete) + 1j * zone_groups(whole)
    if line.reference:
        own = step_groups(replace(_with_absent_steps(line, table), reference=complete)) + 1j * zone_groups(
            line
        )
    (group, distinct), cells = pd.factorize(own), []
    for each in distinct:
        # A group that shows no step of its own goes on as the whole table does.
        is_own = in_whole == each
        is_own |= len(np.unique(whole.instant[is_own[whole.task]])) < 2
        cells += _cells_after(
            source, whole.take(is_own[whole.task]), complete.take(is_own[complete.task]), count
        )
    return cells, (group[:, None] * count + np.arange(count)).ravel()


def _with_absent_steps(line: Timeline, table: Table) -> Timeline:
    return line.joined(absent_steps(line, table)) if line.column.absent == "zero" else line


def _cells_after(table: Table, line: Timeline, complete: Timeline, count: int) -> list[Any]:
    """The next times, as cells. `complete` shows the step, and `line`, without absent steps, the spelling."""
    time, latest = line.column, np.unique(line.instant, return_index=True)[1][-_CELLS_TO_SPELL_BY:]
    models, pairs = table.take(line.rows[latest]), successive_times(complete.time, complete.task)
    cells, steps, last = models.values(time.name).tolist(), np.arange(1, count + 1), line.time[latest[-1]]
    if isinstance(cells[-1], pd.Period):
        days = np.ptp(line.time[latest]) / ((cells[-1].ordinal - cells[0].ordinal) / cells[-1].freq.n)
        return [cells[-1] + max(1, round(usual_step(pairs) / days)) * k for k in steps.tolist()]
    if not time.is_date:
        numbers = last + usual_step(pairs) * steps
        mark = table.options.decimal or ("," if any("," in str(cell) for cell in cells) else ".")
        spelt = numbers_like(cells[-1], numbers.tolist(), mark)
        return spelt if _reads_as(numbers, spelt, time, table) else numbers.tolist()
    try:
        if time.order == WEEKS and skips_week_53(line.time):
            dates = later_dates(last, pairs, count + count // 52 + 1)
            dates = dates[~in_week_53(as_days(dates))][:count]
        else:
            dates = later_dates(last, pairs, count)
    except (OverflowError, ValueError):
        raise InputError(f"A horizon of {count:,} steps runs past the end of the calendar.") from None
    utc, order, local = read_dates(models, time.name, time.order)
    if zone := getattr(cells[-1], "tzinfo", None) or zone_of(line, local[-1] - utc[-1]):
        dates = _in_zone(dates, zone, line, usual_step(pairs))
    days = as_days(dates.tz_localize(None) if time.is_local or not zone else dates.tz_convert(None))
    spelt = dates_like(cells, as_timestamps(local), dates, order == WEEKS)
    is_right = not isinstance(spelt[0], str) or _reads_as(days, spelt, replace(time, order=order), table)
    return spelt if is_right else [spelling(date) for date in dates]


def _in_zone(dates: pd.DatetimeIndex, zone: tzinfo, line: Timeline, step: float) -> pd.DatetimeIndex:
    """The dates in that zone. Unbroken steps stay equal in UTC, so they skip or repeat a changed hour."""
    if not line.column.is_local:
        return dates.tz_localize("UTC").tz_convert(zone)
    last = line.instant.argmax()
    is_unbroken = np.allclose(np.diff(as_days(dates), prepend=line.time[last]), step)
    in_utc, on_clock = (np.isclose(np.diff(times), step).sum() for times in (line.instant, line.time))
    if is_unbroken and (in_utc > on_clock or (in_utc == on_clock and step < 1)):
        instants = line.instant[last] + np.round(
            step * MILLISECONDS_PER_DAY
        ) / MILLISECONDS_PER_DAY * np.arange(1, len(dates) + 1)
        return as_timestamps(instants).tz_localize("UTC").tz_convert(zone)
    return dates.tz_localize(zone, ambiguous=np.zeros(len(dates), bool), nonexistent="shift_forward")


def _reads_as(times: Floats, cells: list[Any], time: TimeColumn, table: Table) -> bool:
    try:
        read = time.read(Table(pd.DataFrame({time.name: cells}), options=table.options))
    except InputError:
        return False
    return np.allclose(read, times, rtol=1e-11, atol=1e-9)
