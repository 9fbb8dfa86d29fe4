"""The times that follow a table's last, in the steps that its tasks have taken."""

from itertools import islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries import offsets

from fewbayes.data.cells.dates import DAYS_PER_MONTH, MILLISECONDS_PER_DAY
from fewbayes.metrics import Floats

CalendarRule = pd.Timedelta | offsets.BaseOffset

_PAIRS_TRIED = 200  # each rule is tried on only the latest so many steps, which bounds the time
_SAME_STEP_TOLERANCE = 1e-4  # the relative difference between two steps that is put down to rounding
# The thresholds below are judgements.
_RAREST_USUAL_STEP = 3  # the commonest step is the usual one only if it is one in this many, or more
_LEAST_RECURRENCE = 2.5  # how often each time of day must occur, on average, to be an opening hour


def successive_times(times: Floats, tasks: NDArray[np.intp]) -> Floats:
    """(pairs, 2): a time and its task's next. Where no task has two times, those of the whole table."""
    order = np.lexsort((times, tasks))
    pairs = np.column_stack([times[order][:-1], times[order][1:]])
    pairs = pairs[(np.diff(tasks[order]) == 0) & (pairs[:, 1] > pairs[:, 0])]
    return pairs if len(pairs) or not tasks.any() else successive_times(times, tasks * 0)


def usual_step(pairs: Floats) -> float:
    """The commonest step, or among irregular ones the median."""
    steps = np.sort(pairs[:, 1] - pairs[:, 0])
    runs = np.split(steps, np.flatnonzero(np.diff(steps) > _SAME_STEP_TOLERANCE * steps[1:]) + 1)
    commonest = max(runs, key=len)
    return float(
        commonest.mean()
        if len(commonest) >= len(steps) / _RAREST_USUAL_STEP
        else steps[(len(steps) - 1) // 2]
    )


def as_timestamps(days: Floats) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.round(days * MILLISECONDS_PER_DAY).astype("datetime64[ms]"))


def as_days(dates: pd.DatetimeIndex) -> Floats:
    return dates.to_numpy("datetime64[ms]").astype(np.int64) / MILLISECONDS_PER_DAY


def later_dates(last: float, pairs: Floats, count: int) -> pd.DatetimeIndex:
    """The next dates, by the calendar rule that explains most steps, such as month ends or business days."""
    days = usual_step(pairs)
    latest = np.sort(pd.unique(pairs[:, 0] + 1j * pairs[:, 1]))[-_PAIRS_TRIED:]  # quicker than unique rows
    earlier, later = as_timestamps(latest.real), as_timestamps(latest.imag)
    fixed = pd.Timedelta(milliseconds=round(days * MILLISECONDS_PER_DAY))
    months = max(1, round(days / DAYS_PER_MONTH))
    weekdays = np.isin(range(7), [earlier.day_of_week, later.day_of_week]).tolist()
    rules: list[CalendarRule] = [
        offsets.MonthEnd(months),
        offsets.DateOffset(months=months),
        fixed,
        offsets.BusinessMonthEnd(months),
        offsets.BusinessMonthBegin(months),
        offsets.SemiMonthBegin(),
        offsets.SemiMonthEnd(),
        offsets.BusinessDay(),
        offsets.CustomBusinessDay(weekmask="".join("01"[each] for each in weekdays)),
    ]
    rule = _best_rule(rules, list(zip(earlier, later, strict=True)), fixed)
    start = as_timestamps(np.array([last]))[0]
    if (
        days < 1
        and (in_hours := _in_opening_hours(start, as_timestamps(np.unique(pairs)), fixed, count)) is not None
    ):
        return in_hours
    if rule is rules[1]:  # count each from the start, or February would turn every later 30th into a 28th
        return pd.DatetimeIndex([start + offsets.DateOffset(months=months * k) for k in range(1, count + 1)])
    return pd.DatetimeIndex([start + rule * k for k in range(1, count + 1)])


def _best_rule(
    rules: list[CalendarRule], pairs: list[tuple[pd.Timestamp, pd.Timestamp]], default: CalendarRule
) -> CalendarRule:
    """The first of the rules that explain the most pairs, if that is over half of them."""
    best, misses_to_beat = default, (len(pairs) + 1) // 2
    for rule in rules:
        # pandas' offsets are slow, so a rule is given up as soon as it cannot win.
        misses = len(list(islice((a for a, b in pairs if a + rule != b), misses_to_beat)))
        if misses < misses_to_beat:
            best, misses_to_beat = rule, misses
    return best


def _in_opening_hours(
    start: pd.Timestamp, seen: pd.DatetimeIndex, step: pd.Timedelta, count: int
) -> pd.DatetimeIndex | None:
    """The next times within the hours and weekdays that recur in `seen`, or None if none recur."""
    clock = seen - seen.normalize()
    hours, span = clock.unique().sort_values(), (seen[-1] - seen[0]).days
    if (
        span < 2
        or len(seen) < _LEAST_RECURRENCE * len(hours)
        or ((hours - hours[0]) % step != pd.Timedelta(0)).any()
    ):
        return None
    days = pd.date_range(start.normalize(), periods=7 * (count // len(hours) + 2))
    days = days[days.day_of_week.isin(seen.day_of_week)] if span >= 7 else days
    times = pd.DatetimeIndex(np.add.outer(days.to_numpy(), hours.to_numpy()).ravel())
    return times[times > start][:count]
