"""The regular steps on which a series' rows lie, however many of them have no row."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fewbayes.data.columns.calendar_steps import as_timestamps
from fewbayes.data.columns.features import Floats

Mask = NDArray[np.bool_]

_MONTH = 365.2425 / 12
_SHORTEST_MONTH = 26  # days, as from one last working day to the next
_ON_STEP, _MOST_OFF_STEP = 0.05, 0.2  # of a step, from a whole number of them; and of gaps, that are further
_LEAST_FILLED = 0.02  # of steps within a day. With rows at fewer, the times are those of single events
_MOST_APART = 10  # steps between the nearest two times. Twice a month is not daily with most days absent
_CHANCE = 0.01  # below which a weekday or an hour with no rows is closed, and not merely quiet


@dataclass(frozen=True)
class Steps:
    length: float  # in days, or in the column's own numbers
    months: int = 0  # in a step, where it follows the calendar's months
    closed: tuple[int, ...] = ()  # the steps of a week that do not count, from Monday's first

    @classmethod
    def of(cls, gaps: Floats, times: Floats, is_date: bool) -> "Steps | None":
        """From the gaps between the times of each task. None where they keep no step."""
        if not len(gaps):
            return None
        months = np.round(gaps / _MONTH).astype(np.int64) if is_date else np.zeros(len(gaps), np.int64)
        is_monthly = (months > 0) & (abs(gaps - months * _MONTH) <= _MONTH - _SHORTEST_MONTH)
        if is_monthly.mean() >= 1 - _MOST_OFF_STEP and (gaps[is_monthly] % 7).any():
            count = int(np.gcd.reduce(months[is_monthly]))
            return cls(count * _MONTH, count)
        ticks = 86400e3 if is_date else 1e6  # in a unit, so that gaps are whole numbers
        lengths, counts = np.unique(np.round(gaps * ticks).clip(1, 2**62), return_counts=True)
        length = lengths[counts.argmax()]
        if np.average(abs((lengths / length + 0.5) % 1 - 0.5) > _ON_STEP, weights=counts) > _MOST_OFF_STEP:
            length = np.gcd.reduce(lengths.astype(np.int64))
        steps, distinct = cls(float(length / ticks)), np.unique(times)
        if np.diff(distinct).min() > _MOST_APART * steps.length:
            return None
        if steps.length < 1 and len(distinct) < _LEAST_FILLED * np.ptp(distinct) / steps.length:
            return None
        return replace(steps, closed=steps._closed(distinct)) if is_date and ticks % length == 0 else steps

    def moved(self, times: Floats, counts: NDArray[np.int64]) -> Floats:
        """Each time, that many steps on. A month's last day stays its last."""
        if not self.months:
            return times + counts * self.length
        month = np.floor(times).astype("datetime64[D]").astype("datetime64[M]")
        later = month + counts * self.months
        start, end, new_start, new_end = (
            each.astype("datetime64[D]").astype(float) for each in (month, month + 1, later, later + 1)
        )
        last_day = new_end - 1 + times % 1
        return np.where(times >= end - 1, last_day, np.minimum(new_start + times - start, last_day))

    def is_open(self, times: Floats) -> Mask:
        if not self.closed:
            return np.ones(len(times), bool)
        return ~np.isin(self._numbers(times) % (7 * self._in_a_day), self.closed)

    @property
    def _in_a_day(self) -> int:
        return max(1, round(1 / self.length))

    def _numbers(self, times: Floats) -> NDArray[np.int64]:
        """Steps since a Monday's midnight: 1970 began on a Thursday."""
        return np.floor((times + 3) * self._in_a_day + _ON_STEP / 100).astype(np.int64)

    def _closed(self, times: Floats) -> tuple[int, ...]:
        """Weekdays, times of day, and then times of a weekday, that have no row more often than by chance."""
        seen, week = self._numbers(times), np.arange(7 * self._in_a_day)
        numbers = np.arange(seen[0], seen[-1] + 1)
        slots, has_row, is_closed = numbers % len(week), np.isin(numbers, seen), np.zeros(len(week), bool)
        for key in (week // self._in_a_day, week % self._in_a_day, week):
            is_left = ~is_closed[slots]
            chances = np.bincount(key[slots[is_left]], minlength=len(week))
            rows = np.bincount(key[slots[is_left & has_row]], minlength=len(week))
            # The row that shows a key to be open is not counted, or a key that occurs once would seem full.
            filled = (rows[rows > 0] - 1).sum() / max(1, (chances[rows > 0] - 1).sum())
            is_closed |= ((rows == 0) & (chances > 1) & ((1 - filled) ** chances < _CHANCE))[key]
        return tuple(np.flatnonzero(is_closed).tolist())


def in_week_53(days: Floats) -> Mask:
    return as_timestamps(days).isocalendar()["week"].to_numpy() == 53


def skips_week_53(days: Floats) -> bool:
    """Whether these weeks pass over a week 53 and have none, as in a calendar with 52 in every year."""
    seen = np.unique(days)
    return bool(in_week_53(np.arange(seen[0], seen[-1], 7)).any() and not in_week_53(seen).any())
