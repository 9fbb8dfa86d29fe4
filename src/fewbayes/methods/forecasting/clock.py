"""The length of a step, and the cycles that a season may follow."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fewbayes.methods.forecasting.series import Panel, SeriesLayout, changes, starts
from fewbayes.metrics import Floats

YEAR = 365.2425  # days, on average, in the Gregorian calendar
UNITS = {
    "year": YEAR,
    "quarter": YEAR / 4,
    "month": YEAR / 12,
    "week": 7,
    "day": 1,
    "hour": 1 / 24,
    "minute": 1 / 1440,
}
CYCLES = ("day", "week", "year")
SHORTEST_PERIOD = 1.99  # A cycle needs two steps, less rounding.
SAME_STEP = 0.15  # Gaps within this share of a step count as one step, since months differ by a tenth.
# A step is a whole number of units if it is within this share of one. Months and longer units vary in length,
# so they may be out by a larger share, but by no more than so many days.
UNIT_TOLERANCE, LONG_UNIT_TOLERANCE, MOST_DAYS_OUT = 0.01, 0.05, 2

# These govern the search for a cycle in steps that are numbered rather than dated.
LONGEST_UNDATED_CYCLE = 60  # This covers the weeks of a year, and the minutes of an hour.
CYCLES_SEARCHED = 10  # So many of the longest cycles of each task are looked at.
LARGEST_CHANGE = 4  # Changes are clipped to so many typical ones, so that two spikes make no cycle.
LEAST_RISE, LEAST_RISE_SCORE = 0.2, 3.5  # The correlation must rise so far, and by so many standard errors.
NEARLY_AS_CLEAR = 0.75  # The shortest lag with this share of the best rise wins, and not a multiple of it.


@dataclass(frozen=True)
class Clock:
    origin: float
    step: float
    is_date: bool
    periods: Floats  # in steps

    @classmethod
    def fit(cls, panel: Panel, is_date: bool) -> Self:
        step = _usual_step(panel)
        origin = float(panel.time.max())
        if not is_date:
            steps = cls(origin, step, False, np.empty(0)).steps(panel.time)
            return cls(origin, step, False, _repeating_lags(panel._replace(time=steps)))
        count, unit = _in_units(step)
        step = count * UNITS[unit]
        periods = np.array([UNITS[cycle] / step for cycle in CYCLES])
        return cls(origin, step, True, periods[periods > SHORTEST_PERIOD])

    def steps(self, time: Floats) -> Floats:
        """Steps after the origin. Nearly whole numbers are rounded, since months differ in length."""
        steps = (time - self.origin) / self.step
        return np.where(abs(steps - steps.round()) < SAME_STEP, steps.round(), steps)

    def in_words(self, steps: float) -> str:
        if not self.is_date:
            return f"{steps * self.step:.4g}"
        count, unit = _in_units(steps * self.step)
        return f"{count:.4g} {unit}{'s' * (count != 1)}"


def _usual_step(panel: Panel) -> float:
    """The median gap. Tasks count equally, so that one with a finer step and more rows does not set it."""
    gaps, task = np.diff(panel.time), panel.task[1:]
    if not (within := ~starts(panel.task)[1:] & (gaps > 0)).any():
        return float(np.median(np.diff(np.unique(panel.time)))) if gaps.any() else 1.0
    gaps, task = gaps[within], task[within]
    usual = np.quantile(gaps, 0.5, weights=1 / np.bincount(task)[task], method="inverted_cdf")
    return float(gaps[abs(gaps / usual - 1) < SAME_STEP].mean())


def _in_units(days: float) -> tuple[float, str]:
    """The days as a whole number of the longest unit that fits."""
    for unit, length in UNITS.items():
        count, is_long = round(days / length), length > UNITS["week"]
        tolerance = min(LONG_UNIT_TOLERANCE * length, MOST_DAYS_OUT) if is_long else UNIT_TOLERANCE * length
        if count and abs(days - count * length) <= tolerance:
            return count, unit
    return days, "day"


def _repeating_lags(panel: Panel) -> Floats:
    """The lag, if there is one, at which the changes of numbered steps clearly repeat."""
    series = SeriesLayout(panel, CYCLES_SEARCHED * LONGEST_UNDATED_CYCLE).series(panel.y)
    regular = series.gaps == 1
    moves = changes(series.values) * regular
    moves -= regular * moves.sum(1, keepdims=True) / np.maximum(regular.sum(1, keepdims=True), 1)
    typical = abs(moves).sum(1, keepdims=True) / np.maximum(regular.sum(1, keepdims=True), 1)
    moves = np.clip(moves / np.where(typical > 0, typical, 1), -LARGEST_CHANGE, LARGEST_CHANGE)
    lags = np.arange(2, min(LONGEST_UNDATED_CYCLE, moves.shape[1] // 2) + 1)
    if not len(lags) or not moves.any():
        return np.empty(0)
    pairs = np.array([np.sum(regular[:, lag:] & regular[:, :-lag]) for lag in lags]).clip(1)
    products = np.array([np.sum(moves[:, lag:] * moves[:, :-lag]) for lag in lags])
    correlation = products / pairs / np.mean(moves[regular] ** 2)
    # A smooth series is correlated at every short lag, but a seasonal one only after a dip.
    lowest = np.minimum.accumulate(np.r_[np.mean(moves[:, 1:] * moves[:, :-1]), correlation])
    rise = correlation - lowest[:-1].clip(0)
    clear = rise > np.maximum(LEAST_RISE, LEAST_RISE_SCORE / np.sqrt(pairs))
    clear &= correlation >= np.r_[correlation[1:], -1]
    return lags[clear & (rise >= NEARLY_AS_CLEAR * rise[clear].max(initial=0))][:1].astype(float)
