"""Columns that the date alone gives: the weekday, the day of the month, and the days about a holiday."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.core.months import first_days, month_numbers
from fewbayes.core.public_holidays import public_holidays
from fewbayes.methods.forecasting.clock import UNITS, YEAR
from fewbayes.methods.forecasting.series import Mask
from fewbayes.metrics import Floats

# Each run of days, counted from a holiday, has one effect. People prepare for longer than they recover.
AROUND = ((0, 0), (-1, -1), (1, 1), (-3, -2), (2, 3), (-7, -4))
FEWEST_RECURRENCES = 2  # A weekday or a day of the month must recur to be told from chance.
WEEKDAY, MONTH_DAY, HOLIDAY = "the weekday", "the day of the month", "public holidays"
MONTH_DAYS = 31 + 2  # Each day counts by its number, and the last two also count from the month's end.
SHORTEST_MONTH = 28
ANY_HOLIDAY = ""  # This name matches every holiday, so that one missing from the history has an effect too.


@dataclass(frozen=True)
class CalendarColumns:
    """Its columns are the weekdays, the days of the month, and then each holiday's runs of days."""

    step: float = 1.0  # in days
    has_weekdays: bool = False
    has_month_days: bool = False
    place: str | None = None  # whose public holidays count
    holidays: tuple[str, ...] = ()

    @classmethod
    def fit(cls, days: Floats, step: float, place: str | None) -> Self:
        span, names = np.ptp(days), sorted({name for _, name in _holidays_near(days, place)})
        has_weekdays = step <= 1 and span >= FEWEST_RECURRENCES * UNITS["week"]
        has_month_days = step < UNITS["month"] / 2 and span >= FEWEST_RECURRENCES * UNITS["month"]
        holidays = (ANY_HOLIDAY, *names) if names else ()
        return cls(step, bool(has_weekdays), bool(has_month_days), place, holidays)

    @property
    def width(self) -> int:
        return len(self.kinds)

    @property
    def may_close(self) -> Mask:
        """Which columns may mark days without business."""
        return np.isin(self.kinds, (WEEKDAY, HOLIDAY))

    @property
    def kinds(self) -> list[str]:
        """The kind of day that each column marks."""
        windows = len(self._windows(np.zeros(0, np.int64)))
        of_holidays = windows * len(AROUND) * len(self.holidays)
        counts = 7 * self.has_weekdays, windows * MONTH_DAYS * self.has_month_days, of_holidays
        return [WEEKDAY] * counts[0] + [MONTH_DAY] * counts[1] + [HOLIDAY] * counts[2]

    def columns(self, days: Floats) -> Floats:
        """How many days of each kind a row's step holds, as (rows, columns)."""
        if not (self.width and len(days)):
            return np.empty((len(days), self.width))
        distinct, place = np.unique(np.floor(days + 1e-6).astype(np.int64), return_inverse=True)
        windows = self._windows(distinct)
        parts = [(distinct % 7)[:, None] == np.arange(7)] * self.has_weekdays
        for marked in self._marked_days(distinct):
            parts += [
                marked.searchsorted(last, "right") - marked.searchsorted(first) for first, last in windows
            ]
        return np.column_stack(parts).astype(float)[place]

    def _windows(self, days: Indices) -> list[tuple[Indices, Indices]]:
        """The first and last days of each date's step. A week's date may be either, so both are tried."""
        length, months = max(round(self.step), 1), round(self.step / UNITS["month"])
        if length == 1:
            return [(days, days)]
        if length < UNITS["month"] - 1:
            return [(days, days + length - 1), (days - length + 1, days)]
        month = month_numbers(days)
        # A date late in its month ends a quarter, and an early one starts it.
        first = month - (months - 1) * (days - first_days(month) + 1 >= SHORTEST_MONTH)
        return [(first_days(first), first_days(first + months) - 1)]

    def _marked_days(self, days: Indices) -> list[Indices]:
        """For each kind of day, those of that kind, in order."""
        kinds: list[Indices] = []
        if self.has_month_days:
            months = np.unique(month_numbers(days)[:, None] + np.arange(-1, 2))
            first, following = first_days(months), first_days(months + 1)
            kinds += [(first + day)[first + day < following] for day in range(31)]
            kinds += [following - 1, following - 2]
        found = _holidays_near(days.astype(float), self.place) if self.holidays else []
        for holiday in self.holidays:
            own = np.array([day for day, name in found if holiday in (name, ANY_HOLIDAY)], np.int64)
            kinds += [np.unique(own[:, None] + np.arange(first, last + 1)) for first, last in AROUND]
        return kinds


def _holidays_near(days: Floats, place: str | None) -> list[tuple[int, str]]:
    first, last = (1970 + int(each // YEAR) for each in (days.min(), days.max()))
    return public_holidays(place, range(max(first - 1, 1), min(last + 2, 10_000))) if place else []
