"""The column that orders a task's rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fewbayes.data.cells.dates import read_dates
from fewbayes.data.cells.numbers import finite_numbers
from fewbayes.data.cells.table import Table
from fewbayes.data.columns import column_names
from fewbayes.data.columns.features import Date, Feature, Number
from fewbayes.data.columns.groups import TaskNumbers
from fewbayes.data.columns.steps import Steps
from fewbayes.metrics import Floats

# The thresholds below are judgements.
_MOST_TIES = 0.1  # the share of rows that may have the same time as another row of their task
_FEWEST_TIMES = 6  # in a task with several rows at each; fewer may as well be the levels of a factor
_NEARLY_ALL = 0.9  # the share of rows that must have a time, and of steps that must go one way
_LEAST_ALIKE = 0.8  # the share of tasks that must start together, or of gaps that must be equal
_GRID_SLACK = 1.5  # tasks share a grid if it has at most this many times the rows of the largest


@dataclass(frozen=True)
class TimeColumn:
    name: str
    is_date: bool
    order: str | None = None  # of day, month and year
    unit: str | None = None
    is_local: bool = False  # counted on the local clock, and not in UTC as some older models have it
    holidays: str | None = None  # the code of a country, or of a part of one
    absent: str | None = None  # what a step with no row means: "zero" or "unknown"
    repeats: str | None = None  # how several rows of one task and time make one value: "sum" or "mean"
    # The training rows' steps, if absent ones are zero. A few later rows would be too few to show them.
    steps: Steps | None = None
    # The keywords that a forecast needs and that were not given. None in older models, which never ask.
    unsettled: tuple[str, ...] | None = None

    @classmethod
    def of(cls, feature: Number) -> "TimeColumn":
        if isinstance(feature, Date):
            return cls(feature.name, True, feature.order, is_local=True, unsettled=())
        return cls(feature.name, False, unit=feature.unit, unsettled=())

    def describe(self) -> str:
        details = [
            *[f"holidays of {self.holidays}"] * bool(self.holidays),
            *[f"absent steps are {self.absent}"] * bool(self.absent),
            *[f"the {self.repeats} of rows at one time"] * bool(self.repeats),
        ]
        return self.name + f" ({'; '.join(details)})" * bool(details)

    def read(self, table: Table) -> Floats:
        """Days since 1970, or the column's own numbers. An empty cell is NaN."""
        return self.read_with_instants(table)[0]

    def read_with_instants(self, table: Table) -> tuple[Floats, Floats]:
        """The times, and the same in UTC, which tells apart the hour that repeats when clocks go back."""
        if not len(table):
            return np.zeros(0), np.zeros(0)
        if not self.is_date:
            numbers = finite_numbers(table, self.name, unit=self.unit)
            return numbers, numbers
        dates = read_dates(table, self.name, self.order)
        return dates.local_days if self.is_local else dates.days, dates.days


def infer_time(
    table: Table, features: Sequence[Feature], groups: TaskNumbers, may_repeat: bool
) -> TimeColumn | None:
    """The one column that clearly is the time. Dates outrank numbers, and clear names outrank vague ones.

    With `may_repeat`, the user has said that a task has several rows at one time.
    """
    tasks = np.zeros(len(table), dtype=np.intp) if groups is None else groups
    named = [(each, column_names.name_words(each.name)) for each in features if isinstance(each, Number)]
    named = [(each, words) for each, words in named if not column_names.BIRTH.search(words)]
    dates = [each for each, _ in named if isinstance(each, Date)]
    plain = [each for each, words in named if type(each) is Number and column_names.TIME.fullmatch(words)]
    vague = [each for each, words in named if type(each) is Number and column_names.MAYBE_TIME.search(words)]

    def without_ties(times: Floats) -> bool:
        return _orders_tasks(times, tasks)

    def with_ties(times: Floats) -> bool:
        """Count rows that agree in every column as one, which was given in parts or measured again."""
        if not may_repeat and pd.Series(times).groupby(tasks).nunique().median() < _FEWEST_TIMES:
            return False
        others = [] if may_repeat else [table.words(each.name).codes for each in features]
        is_first = ~pd.DataFrame(dict(enumerate([tasks, times, *others]))).duplicated().to_numpy()
        return _orders_tasks(times[is_first], tasks[is_first])

    searches: list[tuple[Sequence[Number], Callable[[Floats], bool]]]
    searches = [(dates, with_ties if may_repeat else without_ties), (plain, without_ties)]
    searches += [(vague, without_ties), (dates, with_ties), (plain, with_ties)]
    for candidates, orders_tasks in searches:
        fitting = [
            (feature, times)
            for feature in candidates
            if orders_tasks(times := feature.read(table))
            and (candidates is not vague or _is_shared_grid(times, tasks))
            and (candidates is not plain or not _is_duration(feature.name, times, tasks))
        ]
        if fitting:
            (feature, times), *rivals = fitting
            agree = all(_same_order(times, others, tasks) for _, others in rivals)
            return TimeColumn.of(feature) if agree else None
    return None


def _orders_tasks(times: Floats, tasks: np.ndarray) -> bool:
    rows = pd.DataFrame({"task": tasks, "time": times}).dropna()
    later_rows = len(rows) - rows["task"].nunique()
    ties = rows.duplicated().sum()
    return bool(len(rows) >= _NEARLY_ALL * len(times) and later_rows > 0 and ties <= _MOST_TIES * later_rows)


def _is_shared_grid(times: Floats, tasks: np.ndarray) -> bool:
    """Whether tasks share their times, as children measured at set ages do, and a school's pupils do not."""
    return bool(tasks.max() >= 2 and len(np.unique(times)) <= _GRID_SLACK * np.bincount(tasks).max())


def _is_duration(name: str, times: Floats, tasks: np.ndarray) -> bool:
    """Whether 'time' means how long something took, which has no order, common start or regular step."""
    if not column_names.MAYBE_DURATION.fullmatch(column_names.name_words(name)):
        return False
    by_task = pd.Series(times).groupby(tasks)
    steps, gaps = by_task.diff().dropna(), np.diff(np.unique(times[~np.isnan(times)]))
    is_in_order = max((steps >= 0).mean(), (steps <= 0).mean()) >= _NEARLY_ALL
    starts_together = tasks.max() >= 2 and (by_task.min() == np.nanmin(times)).mean() >= _LEAST_ALIKE
    is_regular = np.isclose(gaps, gaps.min()).mean() >= _LEAST_ALIKE
    return not (is_in_order or starts_together or is_regular or _is_shared_grid(times, tasks))


def _same_order(times: Floats, others: Floats, tasks: np.ndarray) -> bool:
    order = np.lexsort((others, times, tasks))
    return not ((np.diff(others[order]) < 0) & (np.diff(tasks[order]) == 0)).any()
