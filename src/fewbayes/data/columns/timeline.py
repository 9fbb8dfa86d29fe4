"""A table's rows in order of task and time, and those whose time lies far from all the others."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.episodes import Indices
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.columns.time_column import TimeColumn
from fewbayes.metrics import Floats

_PER_ROW = ("rows", "task", "time", "instant", "labelled")
# A gap is long if it is this many times that quantile of all gaps. The gaps between events at random are
# exponential, so only (1 − 0.9)³ of them, one in a thousand, are so long.
_LONG_GAP_RATIO, _GAP_QUANTILE = 3, 0.9
# The thresholds below are judgements.
_SHORTEST_LONG_GAP = 28  # days, so that no weekend or holiday is a long gap
_YEARS = 1800, 2100  # plain numbers in this range are taken for years
_ROWS_PER_MISTAKE = 12  # the fewest sound rows for each far one, so that a small table loses none
_MOST_FAR_ROWS = 3  # of one task; more rows than this, far from the rest, are another period of it
TASKS_PER_MISTAKE = 10  # a far period may have one row for this many tasks
_FEWEST_GAPS = 3  # that show how far apart a task's rows usually are


@dataclass(frozen=True, eq=False)
class Timeline:
    """The rows that have a time, sorted by task and then by time."""

    column: TimeColumn
    table_tasks: Indices  # the task of each of the table's rows, in the table's order
    rows: Indices  # positions in the table
    task: Indices
    time: Floats
    instant: Floats  # in UTC, where the time is on a local clock
    labelled: NDArray[np.bool_]
    reference: "Timeline | None" = None  # of `Table.reference`; `take` and `joined` leave it as it is

    @classmethod
    def of(cls, schema: TableSchema, table: Table) -> "Timeline":
        assert schema.time is not None
        names, (time, instant) = schema.tasks(table), schema.time.read_with_instants(table)
        task = np.zeros(len(table), np.int64) if names is None else pd.factorize(names)[0]
        labelled = schema.targets(table).labelled
        reference = None if table.reference is None else cls.of(schema, table.reference)
        line = cls(schema.time, task, np.arange(len(table)), task, time, instant, labelled, reference)
        return line.take(~np.isnan(time))._in_order()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def whole(self) -> "Timeline":
        """The rows that settle what concerns all tasks, such as their steps and their last time."""
        return self.reference or self

    @cached_property
    def task_count(self) -> int:
        return int(self.table_tasks.max(initial=0)) + 1

    def take(self, chosen: NDArray[np.bool_] | Indices) -> "Timeline":
        if chosen.dtype == bool and chosen.all():
            return self
        return replace(self, **{name: getattr(self, name)[chosen] for name in _PER_ROW})

    def joined(self, other: "Timeline") -> "Timeline":
        both = {name: np.r_[getattr(self, name), getattr(other, name)] for name in _PER_ROW}
        return replace(self, **both)._in_order()

    def _in_order(self) -> "Timeline":
        tasks = np.diff(self.task)
        is_in_order = ((tasks > 0) | ((tasks == 0) & (np.diff(self.instant) >= 0))).all()
        return self if is_in_order else self.take(np.lexsort((self.instant, self.task)))

    @cached_property
    def is_repeat(self) -> NDArray[np.bool_]:
        """Whether a row is of the task and the instant of the row before it."""
        return (np.diff(self.task, prepend=-1) == 0) & (np.diff(self.instant, prepend=np.nan) == 0)

    @cached_property
    def gaps(self) -> Floats:
        """The time to the task's next row. It is NaN at the task's end, and where no time passes."""
        gaps = np.diff(self.time, append=np.nan).astype(np.float64)
        gaps[(np.diff(self.task, append=-1) != 0) | (gaps <= 0)] = np.nan
        return gaps

    @cached_property
    def usual_gaps(self) -> Floats:
        """(tasks,): each task's median gap, or NaN if it has only one time."""
        medians = pd.Series(self.gaps).groupby(self.task).median()
        return np.asarray(medians.reindex(range(self.task_count)), np.float64)

    def count(self, chosen: NDArray[np.bool_]) -> NDArray[np.intp]:
        """(tasks,): how many of each task's rows are chosen."""
        return np.bincount(self.task[chosen], minlength=self.task_count)

    def without_far_rows(self) -> "Timeline":
        near = self.take(~self.is_far)
        return replace(near, reference=self.reference.without_far_rows()) if self.reference else near

    @cached_property
    def is_far(self) -> NDArray[np.bool_]:
        """Whether a row is one of a few that a long gap sets before or after all labelled periods."""
        if self.reference:
            distinct, firsts = np.unique(self.reference.time, return_index=True)
            return self.reference.is_far[firsts][nearest_among(distinct, self.time)]
        nothing, distinct = np.zeros(len(self), bool), np.sort(pd.unique(self.time))
        if len(self) <= _ROWS_PER_MISTAKE or len(distinct) < _FEWEST_GAPS + 1:
            return nothing
        gaps, is_year = np.diff(distinct), _YEARS[0] < distinct[len(distinct) // 2] < _YEARS[1]
        # Plain numbers, such as hours since a dose, are often spaced ever more widely on purpose.
        least = (
            _SHORTEST_LONG_GAP if self.column.is_date else 0 if is_year else _LONG_GAP_RATIO * _span(distinct)
        )
        far = max(least, _LONG_GAP_RATIO * np.sort(gaps)[int(_GAP_QUANTILE * (len(gaps) - 1))])
        if gaps.max() <= far:
            return nothing
        far = max(
            far, _LONG_GAP_RATIO * self.usual_gaps[self.count(self.gaps > 0) >= _FEWEST_GAPS].max(initial=0)
        )
        period = np.cumsum(np.r_[0, gaps > far])[distinct.searchsorted(self.time)]
        by_task = pd.Series(period).groupby([period, self.task]).size().groupby(level=0)
        rows, tasks, most = (each.to_numpy() for each in (by_task.sum(), by_task.size(), by_task.max()))
        # A period is real if all tasks have rows in it, or if it has too many rows to be mistakes.
        is_few = (
            (most <= _MOST_FAR_ROWS)
            & (tasks < self.task_count)
            & (rows <= max(_MOST_FAR_ROWS, self.task_count / TASKS_PER_MISTAKE))
        )
        is_few |= rows == 1
        real = period[self.labelled & ~is_few[period]]
        if not len(real):
            return nothing
        found = is_few[period] & ((period < real.min()) | (period > real.max()))
        return found if _ROWS_PER_MISTAKE * found.sum() <= len(real) else nothing


def nearest_among(ordered: Floats, values: Floats) -> Indices:
    """The place of the nearest to each value."""
    return ((ordered[1:] + ordered[:-1]) / 2).searchsorted(values)


def _span(distinct: Floats) -> float:
    """The range of the times without the first and the last, which may be mistakes."""
    return float(distinct[-2] - distinct[1])
