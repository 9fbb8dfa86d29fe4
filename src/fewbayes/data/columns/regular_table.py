"""A table as a model of series sees it: parts summed, absent steps as zeros, and far dates set aside."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.note_filters import silenced
from fewbayes.core.wording import counted
from fewbayes.data.cells.dates import MINUTES_PER_DAY
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.absent_steps import absent_steps
from fewbayes.data.columns.calendar_steps import as_timestamps
from fewbayes.data.columns.features import Number
from fewbayes.data.columns.groups import follows_task
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.columns.timeline import Timeline
from fewbayes.metrics import Floats

_MOST_NAMED = 5  # far rows that get a note each
_LATEST_CLOCK_CHANGE = 4 / 24  # of a day; clocks are taken to go back before 04:00


@dataclass(frozen=True)
class RegularTable:
    """A table as given and as regularised. Both have all the rows to predict, in the same order."""

    given: Table
    table: Table
    source: Indices  # each row's position in `given`; a sum has its first part's, and an absent step -1
    is_far: NDArray[np.bool_]  # labels whose time is taken for a mistake
    line: Timeline | None = None  # of `given`, without the far rows; None unless it is a series of numbers
    reference: "RegularTable | None" = None  # the same of `Table.reference`

    @property
    def believed(self) -> Table:
        return self.table.take(~self.is_far) if self.is_far.any() else self.table


def regularised(schema: TableSchema, table: Table, earlier: Floats | None = None) -> RegularTable:
    """If these rows are to be added to a task's labels, `earlier` holds the times of those labels."""
    everything, is_far = np.arange(len(table)), np.zeros(len(table), bool)
    time = schema.time
    if not (time and schema.kind == "regression" and len(table) and table.has(time.name)):
        return RegularTable(table, table, everything, is_far)
    line = Timeline.of(schema, table)
    past = _as_rows_of(line, np.zeros(0) if earlier is None else earlier)
    is_far[_far_rows(schema, table, line, past)] = True
    line = line.take(~is_far[line.rows])
    regular = RegularTable(table, table, everything, is_far, line)
    if table.reference is not None:
        with silenced():
            reference = regularised(schema.with_own_notes(), table.reference)
        line = replace(line, reference=reference.line)
        regular = replace(regular, line=line, reference=reference)
    if len(past) and (time.repeats == "sum" or (time.absent == "zero" and time.repeats is None)):
        _refuse_settled_times(table, line, past)
    if time.repeats == "sum" and line.is_repeat.any():
        regular = _summed(schema, regular, line)
    if time.absent == "zero" and len(line):
        # What lies between the earlier labels is settled already.
        absent = absent_steps(line.joined(past.take(past.time == past.time.max(initial=-np.inf))), table)
        absent = absent.take(absent.time > past.time.max(initial=-np.inf))
        regular = _with_zeros(schema, regular, line, absent) if len(absent) else regular
    if regular.reference:
        regular = replace(regular, table=regular.table.referring_to(regular.reference.table))
    return regular


def _as_rows_of(line: Timeline, times: Floats) -> Timeline:
    """Labelled rows at those times, which are otherwise like the first."""
    first = line.take(np.zeros(len(times) if len(line) else 0, np.int64))
    times = times[: len(first)]
    instants = times + (first.instant - first.time)
    return replace(first, time=times, instant=instants, labelled=np.ones(len(times), bool))


def _far_rows(schema: TableSchema, table: Table, line: Timeline, past: Timeline) -> Indices:
    """The positions of the labels to set aside. A note names them."""
    both = line.joined(replace(past, rows=np.full(len(past), -1))) if len(past) else line
    far = np.sort(both.rows[both.is_far & both.labelled & (both.rows >= 0)])
    # If all the new labels are far, the series has resumed after a pause, and they are kept.
    is_kept = len(past) > 0 and len(far) == line.labelled.sum()
    for row in far[:_MOST_NAMED].tolist():
        schema.note_once(
            f"{table.holds(row, line.column.name)}, far from all other times"
            f"{'' if is_kept else ', and the row is set aside'}. Correct it if it is a mistake."
        )
    if len(far) > _MOST_NAMED:
        schema.note_once(f"{table.name} has {counted(len(far) - _MOST_NAMED, 'more such row')}.")
    return far[:0] if is_kept else far


def _refuse_settled_times(table: Table, line: Timeline, past: Timeline) -> None:
    """Refuse a time that has a label already, since a posterior cannot add to a sum or undo a zero."""
    # A posterior keeps only local times, and an hour of those occurs twice when the clocks go back.
    may_recur = (line.time != line.instant) & (line.time % 1 > 0) & (line.time % 1 < _LATEST_CLOCK_CHANGE)
    if (is_late := line.labelled & ~may_recur & np.isin(line.time, past.time)).any():
        raise InputError(
            f"{table.holds(int(line.rows[is_late.argmax()]), line.column.name)}, a time for which this "
            "posterior has a value already. Add only later rows, or adapt again to all rows."
        )


def _summed(schema: TableSchema, regular: RegularTable, line: Timeline) -> RegularTable:
    """Sum the parts of each label. Numeric features are averaged, and others follow the largest part."""
    table, cell = regular.given, np.cumsum(~line.is_repeat) - 1
    blanks = np.bincount(cell, ~line.labelled)[cell]
    if (is_shared := ~line.labelled & (np.bincount(cell)[cell] > 1)).any():
        schema.note_once(
            f"{table.where(int(line.rows[is_shared].min()))} shares its task and time with other rows, "
            f"and has no {schema.target!r}. It is predicted as the whole sum, without the other parts."
        )
    values, rows, cell = schema.targets(table).values, line.rows[blanks == 0], cell[blanks == 0]
    starts = np.flatnonzero(np.diff(cell, prepend=-1))
    is_kept = np.ones(len(table), bool)
    is_kept[line.rows[line.labelled]] = False
    is_kept[rows[starts]] = True
    largest = np.arange(len(table))
    largest[rows[starts]] = rows[np.lexsort((-values[rows], cell))][starts]
    columns = {schema.target: _targets(schema, table)}
    columns[schema.target][rows[starts]] = np.bincount(cell, values[rows])[cell[starts]]
    for feature in schema.features:
        if type(feature) is Number and feature.name != line.column.name and table.has(feature.name):
            columns[feature.name] = means = np.array(feature.read(table))
            means[rows[starts]] = pd.Series(means[rows]).groupby(cell).mean().to_numpy()
    source = np.flatnonzero(is_kept)
    summed = table.take(largest[source]).with_columns({name: each[source] for name, each in columns.items()})
    return replace(regular, table=summed, source=source, is_far=regular.is_far[source])


def _with_zeros(schema: TableSchema, regular: RegularTable, line: Timeline, absent: Timeline) -> RegularTable:
    """Add a row with the label 0 for each absent step.

    A column on which tasks always agree takes their value at that time, and any other repeats the task's
    last value. Leaving them empty would teach the model that a row with no price sells nothing.
    """
    table, time = regular.table, line.column
    is_left = np.isin(line.rows, regular.source)
    place = np.zeros(len(regular.given), np.int64)
    place[line.rows] = regular.source.searchsorted(line.rows[_standing_for(line, is_left)])
    rows = np.r_[np.arange(len(table)), place[absent.rows]]
    times, instants = time.read_with_instants(table)
    columns: dict[str, Any] = {
        schema.target: np.r_[_targets(schema, table), np.zeros(len(absent))],
        time.name: _time_cells(np.r_[times, absent.time], np.r_[instants, absent.instant], time.is_date),
    }
    whole = regular.reference.table.take(regular.reference.source >= 0) if regular.reference else table
    distinct, firsts, at_time = np.unique(time.read(whole), return_index=True, return_inverse=True)
    nearest = distinct.searchsorted(absent.time).clip(max=len(distinct) - 1)
    shared = np.where(distinct[nearest] == absent.time, len(table) + nearest, place[absent.rows])
    for name in (*(each.name for each in schema.features), *schema.grouping_columns):
        is_other = name != time.name and name not in schema.task_columns and table.has(name)
        if is_other and len(distinct) < len(whole) / 2 and follows_task(whole.words(name).codes, at_time):
            cells = pd.concat([table.series(name), whole.series(name).iloc[firsts]])
            columns[name] = cells.array.take(np.r_[np.arange(len(table)), shared])
    source = np.r_[regular.source, np.full(len(absent), -1)]
    is_far = np.r_[regular.is_far, np.zeros(len(absent), bool)]
    return replace(regular, table=table.take(rows).with_columns(columns), source=source, is_far=is_far)


def _standing_for(line: Timeline, is_left: NDArray[np.bool_]) -> Indices:
    """For each row, the row of the same task and time that is left after summing."""
    cell = np.cumsum(~line.is_repeat) - 1
    standing = np.zeros(len(line), np.int64)
    standing[cell[is_left]] = np.flatnonzero(is_left)
    return standing[cell]


def _targets(schema: TableSchema, table: Table) -> Floats:
    values, labelled = schema.targets(table)
    return np.where(labelled, values, np.nan)


def _time_cells(times: Floats, instants: Floats, is_date: bool) -> NDArray[Any]:
    if not is_date:
        return times
    offsets = np.nan_to_num(np.round((times - instants) * MINUTES_PER_DAY))
    if not offsets.any():
        return as_timestamps(times).to_numpy()
    codes, distinct = pd.factorize(times + 1j * offsets, use_na_sentinel=False)
    texts = [
        "" if pd.isna(date) else f"{date}{'+-'[offset < 0]}{abs(offset) // 60:02}:{abs(offset) % 60:02}"
        for date, offset in zip(as_timestamps(distinct.real), distinct.imag.astype(int).tolist(), strict=True)
    ]
    return np.array(texts, dtype=object)[codes]
