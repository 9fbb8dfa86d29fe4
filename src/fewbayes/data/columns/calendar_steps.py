"""The times that follow a table's last, in the steps that its tasks have taken."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries import offsets

from fewbayes.data.columns.features import Floats

_PAIRS_TRIED = 200


def successive_times(times: Floats, tasks: NDArray[np.intp]) -> Floats:
    """(pairs, 2): a time and its task's next. Where no task has two times, those of the whole table."""
    order = np.lexsort((times, tasks))
    pairs = np.column_stack([times[order][:-1], times[order][1:]])
    pairs = pairs[(np.diff(tasks[order]) == 0) & (pairs[:, 1] > pairs[:, 0])]
    return pairs if len(pairs) or not tasks.any() else successive_times(times, tasks * 0)


def usual_step(pairs: Floats) -> float:
    """The commonest step, or among irregular ones the median."""
    steps = np.sort(pairs[:, 1] - pairs[:, 0])
    runs = np.split(steps, np.flatnonzero(np.diff(steps) > 1e-4 * steps[1:]) + 1)
    commonest = max(runs, key=len)
    return float(commonest.mean() if len(commonest) >= len(steps) / 3 else steps[(len(steps) - 1) // 2])


def as_timestamps(days: Floats) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.round(days * 86400e3).astype("datetime64[ms]"))


def as_days(dates: pd.DatetimeIndex) -> Floats:
    return dates.to_numpy("datetime64[ms]").astype(np.int64) / 86400e3


def later_dates(last: float, pairs: Floats, count: int) -> pd.DatetimeIndex:
    """By the rule of the calendar that explains the most steps: month ends, quarters, business days."""
    days = usual_step(pairs)
    latest = np.sort(pd.unique(pairs[:, 0] + 1j * pairs[:, 1]))[-_PAIRS_TRIED:]  # quicker than unique rows
    earlier, later = as_timestamps(latest.real), as_timestamps(latest.imag)
    fixed = pd.Timedelta(milliseconds=round(days * 86400e3))
    months = max(1, round(days / 30.44))
    weekdays = [day in {*earlier.day_of_week, *later.day_of_week} for day in range(7)]
    # In a tie, the first.
    rules: list[pd.Timedelta | offsets.BaseOffset] = [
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
    shares = [np.mean([a + rule == b for a, b in zip(earlier, later, strict=True)]) for rule in rules]
    rule = rules[int(np.argmax(shares))] if max(shares) > 0.5 else fixed
    start = as_timestamps(np.array([last]))[0]
    if (
        days < 1
        and (in_hours := _in_opening_hours(start, as_timestamps(np.unique(pairs)), fixed, count)) is not None
    ):
        return in_hours
    if rule is rules[1]:  # each from the start, as the 30th would not recover from February
        return pd.DatetimeIndex([start + offsets.DateOffset(months=months * k) for k in range(1, count + 1)])
    return pd.DatetimeIndex([start + rule * k for k in range(1, count + 1)])


def _in_opening_hours(
    start: pd.Timestamp, seen: pd.DatetimeIndex, step: pd.Timedelta, count: int
) -> pd.DatetimeIndex | None:
    """Only at the times of day, and on the weekdays, that recur in `seen`. None if it keeps no such hours."""
    clock = seen - seen.normalize()
    hours, span = clock.unique().sort_values(), (seen[-1] - seen[0]).days
    if span < 2 or len(seen) < 2.5 * len(hours) or ((hours - hours[0]) % step != pd.Timedelta(0)).any():
        return None
    days = pd.date_range(start.normalize(), periods=7 * (count // len(hours) + 2))
    days = days[days.day_of_week.isin(seen.day_of_week)] if span >= 7 else days
    times = pd.DatetimeIndex(np.add.outer(days.to_numpy(), hours.to_numpy()).ravel())
    return times[times > start][:count]
