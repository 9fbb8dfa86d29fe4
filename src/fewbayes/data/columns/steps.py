"""The regular steps on which a series' rows lie, however many of them have no row."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fewbayes.core.months import first_days, month_numbers
from fewbayes.data.cells.dates import DAYS_PER_MONTH, MILLISECONDS_PER_DAY
from fewbayes.data.columns.calendar_steps import as_timestamps
from fewbayes.metrics import Floats

_SHORTEST_MONTH = 26  # days: February, less a weekend, as from one last working day to the next
_TICKS_PER_UNIT = 1e6  # plain numbers are rounded to six decimals, so that gaps are whole numbers of ticks
_ROUNDING = 5e-4  # of a step; added before rounding down, so that a time on a step's edge stays there
# The thresholds below are judgements.
_STEP_TOLERANCE = 0.05  # a gap this near to a whole number of steps keeps the step
_MOST_OFF_STEP = 0.2  # the share of gaps that need not keep it
_LEAST_FILLED = 0.02  # if a smaller share of steps under a day have rows, the times are of single events
_MOST_APART = 10  # steps between the nearest two times, so that twice a month is not taken for daily
_CLOSED_P_VALUE = 0.01  # a weekday or an hour is closed if chance would leave it empty less often than this


@dataclass(frozen=True)
class Steps:
    length: float  # in days, or in the column's own numbers
    months: int = 0  # the calendar months in a step, or 0 if steps do not follow them
    closed: tuple[int, ...] = ()  # the steps of a week that never have rows, counted from Monday's first

    @classmethod
    def of(cls, gaps: Floats, times: Floats, is_date: bool) -> "Steps | None":
        """The steps that the gaps between each task's times keep, or None if they keep none."""
        if not len(gaps):
            return None
        months = (
            np.round(gaps / DAYS_PER_MONTH).astype(np.int64) if is_date else np.zeros(len(gaps), np.int64)
        )
        is_monthly = (months > 0) & (abs(gaps - months * DAYS_PER_MONTH) <= DAYS_PER_MONTH - _SHORTEST_MONTH)
        if is_monthly.mean() >= 1 - _MOST_OFF_STEP and (gaps[is_monthly] % 7).any():
            count = int(np.gcd.reduce(months[is_monthly]))
            return cls(count * DAYS_PER_MONTH, count)
        ticks = MILLISECONDS_PER_DAY if is_date else _TICKS_PER_UNIT
        lengths, counts = np.unique(np.round(gaps * ticks).clip(1, 2**62), return_counts=True)
        length = lengths[counts.argmax()]
        if (
            np.average(abs((lengths / length + 0.5) % 1 - 0.5) > _STEP_TOLERANCE, weights=counts)
            > _MOST_OFF_STEP
        ):
            length = np.gcd.reduce(lengths.astype(np.int64))
        steps, distinct = cls(float(length / ticks)), np.unique(times)
        if np.diff(distinct).min() > _MOST_APART * steps.length:
            return None
        if steps.length < 1 and len(distinct) < _LEAST_FILLED * np.ptp(distinct) / steps.length:
            return None
        return replace(steps, closed=steps._closed(distinct)) if is_date and ticks % length == 0 else steps

    def moved(self, times: Floats, counts: NDArray[np.int64]) -> Floats:
        """Each time, that many steps later. The last day of a month moves to the last day of another."""
        if not self.months:
            return times + counts * self.length
        month = month_numbers(times)
        later = month + counts * self.months
        start, end, new_start, new_end = map(first_days, (month, month + 1, later, later + 1))
        last_day = new_end - 1 + times % 1
        return np.where(times >= end - 1, last_day, np.minimum(new_start + times - start, last_day))

    def is_open(self, times: Floats) -> NDArray[np.bool_]:
        if not self.closed:
            return np.ones(len(times), bool)
        return ~np.isin(self._numbers(times) % (7 * self._in_a_day), self.closed)

    @property
    def _in_a_day(self) -> int:
        return max(1, round(1 / self.length))

    def _numbers(self, times: Floats) -> NDArray[np.int64]:
        """The steps since a Monday's midnight. 1970 began on a Thursday, three days after one."""
        return np.floor((times + 3) * self._in_a_day + _ROUNDING).astype(np.int64)

    def _closed(self, times: Floats) -> tuple[int, ...]:
        """The steps of a week that never have a row, judged by weekday, by time of day, and by both."""
        seen, week = self._numbers(times), np.arange(7 * self._in_a_day)
        numbers = np.arange(seen[0], seen[-1] + 1)
        slots, has_row, is_closed = numbers % len(week), np.isin(numbers, seen), np.zeros(len(week), bool)
        for key in (week // self._in_a_day, week % self._in_a_day, week):
            is_left = ~is_closed[slots]
            chances = np.bincount(key[slots[is_left]], minlength=len(week))
            rows = np.bincount(key[slots[is_left & has_row]], minlength=len(week))
            # Each key's first row is not counted, or a key that occurs once would seem always to have one.
            filled = (rows[rows > 0] - 1).sum() / max(1, (chances[rows > 0] - 1).sum())
            is_closed |= ((rows == 0) & (chances > 1) & ((1 - filled) ** chances < _CLOSED_P_VALUE))[key]
        return tuple(np.flatnonzero(is_closed).tolist())


def in_week_53(days: Floats) -> NDArray[np.bool_]:
    return as_timestamps(days).isocalendar()["week"].to_numpy() == 53


def skips_week_53(days: Floats) -> bool:
    """Whether these weeks pass over a week 53 and have none, as in a calendar with 52 in every year."""
    seen = np.unique(days)
    return bool(in_week_53(np.arange(seen[0], seen[-1], 7)).any() and not in_week_53(seen).any())
