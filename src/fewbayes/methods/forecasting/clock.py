"""The length of a step, and the cycles that a season may follow."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fewbayes.methods.forecasting.series import Array, Cells, Panel, changes, starts

YEAR = 365.2425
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
LONGEST_UNDATED_CYCLE = 60


@dataclass(frozen=True)
class Clock:
    origin: float
    step: float
    is_date: bool
    periods: Array  # in steps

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
        return cls(origin, step, True, periods[periods > 1.99])

    def steps(self, time: Array) -> Array:
        """Steps after the origin. Months differ in length, so that what is nearly whole is made whole."""
        steps = (time - self.origin) / self.step
        return np.where(abs(steps - steps.round()) < 0.15, steps.round(), steps)

    def in_words(self, steps: float) -> str:
        if not self.is_date:
            return f"{steps * self.step:.4g}"
        count, unit = _in_units(steps * self.step)
        return f"{count:.4g} {unit}{'s' * (count != 1)}"


def _usual_step(panel: Panel) -> float:
    """Each task has an equal say, so that one with a finer step, and so with more rows, does not set it."""
    gaps, task = np.diff(panel.time), panel.task[1:]
    if not (within := ~starts(panel.task)[1:] & (gaps > 0)).any():
        return float(np.median(np.diff(np.unique(panel.time)))) if gaps.any() else 1.0
    gaps, task = gaps[within], task[within]
    usual = np.quantile(gaps, 0.5, weights=1 / np.bincount(task)[task], method="inverted_cdf")
    return float(gaps[abs(gaps / usual - 1) < 0.15].mean())


def _in_units(days: float) -> tuple[float, str]:
    """As a whole number of the longest unit that fits."""
    for unit, length in UNITS.items():
        count = round(days / length)
        if count and abs(days - count * length) <= (min(0.05 * length, 2) if length > 7 else 0.01 * length):
            return count, unit
    return days, "day"


def _repeating_lags(panel: Panel) -> Array:
    """The lag, if there is one, at which the changes of numbered steps clearly repeat."""
    series = Cells(panel, 10 * LONGEST_UNDATED_CYCLE).series(panel.y)
    regular = series.gaps == 1
    moves = changes(series.values) * regular
    moves -= regular * moves.sum(1, keepdims=True) / np.maximum(regular.sum(1, keepdims=True), 1)
    typical = abs(moves).sum(1, keepdims=True) / np.maximum(regular.sum(1, keepdims=True), 1)
    moves = np.clip(moves / np.where(typical > 0, typical, 1), -4, 4)
    lags = np.arange(2, min(LONGEST_UNDATED_CYCLE, moves.shape[1] // 2) + 1)
    if not len(lags) or not moves.any():
        return np.empty(0)
    pairs = np.array([np.sum(regular[:, lag:] & regular[:, :-lag]) for lag in lags]).clip(1)
    products = np.array([np.sum(moves[:, lag:] * moves[:, :-lag]) for lag in lags])
    correlation = products / pairs / np.mean(moves[regular] ** 2)
    # A smooth series is correlated at every short lag, a seasonal one only after a dip.
    rise = correlation - np.minimum.accumulate(np.r_[np.mean(moves[:, 1:] * moves[:, :-1]), correlation])[
        :-1
    ].clip(0)
    clear = rise > np.maximum(0.2, 3.5 / np.sqrt(pairs))
    clear &= correlation >= np.r_[correlation[1:], -1]
    return lags[clear & (rise >= 0.75 * rise[clear].max(initial=0))][:1].astype(float)
