"""Forecasts from each series' own past, with the spread of their own past errors.

A panel is (tasks, steps), with NaN where a task has no value. A forecaster takes every step in turn as
the origin and forecasts the steps after it, so its result is (tasks, steps, horizon).
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from fewbayes.metrics import Floats

PointForecaster = Callable[[Floats, int, int], Floats]  # panel, horizon, period (0 for none)

_PERIODS = (4, 7, 12, 24, 52)  # the usual seasons of quarters, days, months, hours and weeks
_LEAST_CORRELATION = 0.25  # of changes one period apart, for the period to count as a season
_NEARLY_BEST = 0.85  # a season's multiples correlate as well as it does, so a shorter period wins near-ties
# The smoothing parameters that Holt's method tries, and the factor by which its slope decays at each step.
_LEVEL_RATES = (0.1, 0.25, 0.5, 0.75, 1.0)
_SLOPE_RATES = (0.0, 0.05, 0.25)
_DAMPING = 0.95
_TUNING_TASKS = 200
_PRIOR_ERRORS = 4  # the median task's error counts as this many of a task's own


def season_length(panel: Floats) -> int:
    """The shortest usual period whose changes have nearly the highest autocorrelation, or 0 for no season."""
    changes = np.diff(panel, axis=1)
    changes = changes - _mean(changes, 1)[:, None]
    changes = changes / np.sqrt(_mean(changes**2, 1)).clip(1e-12)[:, None]
    lags = [lag for lag in _PERIODS if changes.shape[1] >= lag + max(3, lag // 4)]
    repeats = {lag: float(_mean((changes[:, lag:] * changes[:, :-lag]).ravel(), 0)) for lag in lags}
    least = max(_LEAST_CORRELATION, _NEARLY_BEST * max(repeats.values(), default=0))
    return next((lag for lag in lags if repeats[lag] >= least), 0)


def last_value(panel: Floats, horizon: int, period: int) -> Floats:
    return _carried(panel)[..., None].repeat(horizon, 2)


def seasonal(panel: Floats, horizon: int, period: int) -> Floats:
    """The latest value at the same point of the season, or failing that the last one."""
    latest = _by_phase(panel, period).ffill().to_numpy().T
    repeated = _a_season_back(latest, horizon, period)
    return np.where(np.isnan(repeated), last_value(panel, horizon, period), repeated)


def smoothing(panel: Floats, horizon: int, period: int) -> Floats:
    """Holt's damped trend, with or without a season. All tasks share the settings of least past error."""
    few = panel[:: 1 + len(panel) // _TUNING_TASKS]
    scales = _scales(_errors(few, last_value(few, 1, 0)))

    def loss(settings: tuple[int, float, float]) -> float:
        errors = _errors(few, _smoothed(few, horizon, *settings)) / scales[:, None, None]
        return float(_mean(np.abs(errors).ravel(), 0))

    return _smoothed(
        panel, horizon, *min(itertools.product({0, period}, _LEVEL_RATES, _SLOPE_RATES), key=loss)
    )


def with_variances(
    forecaster: PointForecaster, panel: Floats, horizon: int, period: int
) -> tuple[Floats, Floats]:
    """Means and variances (tasks, horizon) from the last step. Tasks share the variance's rate of growth."""
    forecasts = forecaster(panel, horizon, period)
    errors = _errors(panel, forecasts)
    scales = _scales(errors)[:, None]
    growth = _mean(np.square(errors / scales[..., None]).reshape(-1, horizon), 0)
    # Further ahead than any past error reaches, the variance grows as a random walk's does.
    checked, steps = max(1, int(np.count_nonzero(growth))), np.arange(1, horizon + 1)
    growth = np.where(steps > checked, growth[checked - 1] * steps / checked, growth)
    return forecasts[:, -1], scales**2 * np.maximum.accumulate(growth.clip(1))


def _smoothed(panel: Floats, horizon: int, period: int, level_rate: float, slope_rate: float) -> Floats:
    season = np.zeros_like(panel)
    if period:  # each point of the season gets its running mean distance from the moving average
        distance = panel - pd.DataFrame(_carried(panel).T).rolling(period).mean().to_numpy().T
        sums, counts = (
            _by_phase(each, period).cumsum() for each in (np.nan_to_num(distance), 1.0 * ~np.isnan(distance))
        )
        season = (sums / counts.clip(lower=1)).to_numpy().T
    level, slope, states = np.full(len(panel), np.nan), np.zeros(len(panel)), []
    for value in (panel - season).T:
        expected = np.where(np.isnan(level), value, level + _DAMPING * slope)
        error = np.nan_to_num(value - expected)
        level, slope = expected + level_rate * error, _DAMPING * slope + level_rate * slope_rate * error
        states.append((level, slope))
    levels, slopes = np.transpose(states, (1, 2, 0))[..., None]
    trend = levels + slopes * np.cumsum(_DAMPING ** np.arange(1, horizon + 1))
    return trend + np.nan_to_num(_a_season_back(season, horizon, period)) if period else trend


def _errors(panel: Floats, forecasts: Floats) -> Floats:
    """The errors from the later half of the origins, by which time a forecaster has warmed up."""
    origins, horizon = np.arange(panel.shape[1] // 2 - 1, panel.shape[1]), forecasts.shape[2]
    padded = np.pad(panel, ((0, 0), (0, horizon)), constant_values=np.nan)
    return padded[:, origins[:, None] + np.arange(1, horizon + 1)] - forecasts[:, origins]


def _scales(errors: Floats) -> Floats:
    """Each task's root mean square error one step ahead, shrunk towards that of the median task."""
    squares, counts = np.nansum(errors[..., 0] ** 2, 1), np.isfinite(errors[..., 0]).sum(1)
    usual = np.median((squares / counts.clip(1))[squares > 0]) if squares.any() else 1.0
    return np.sqrt((squares + _PRIOR_ERRORS * usual) / (counts + _PRIOR_ERRORS))


def _a_season_back(values: Floats, horizon: int, period: int) -> Floats:
    """For each origin and step ahead, the last of `values` up to the origin at that point of the season."""
    padded = np.pad(values, ((0, 0), (period, 0)), constant_values=np.nan)
    return padded[:, np.arange(values.shape[1])[:, None] + 1 + np.arange(horizon) % period]


def _by_phase(panel: Floats, period: int) -> "pd.api.typing.DataFrameGroupBy[Any, Any]":
    return pd.DataFrame(panel.T).groupby(np.arange(panel.shape[1]) % period)


def _carried(panel: Floats) -> Floats:
    """The panel with each gap filled by the value before it."""
    return pd.DataFrame(panel.T).ffill().to_numpy().T


def _mean(values: Floats, axis: int) -> Floats:
    """The mean of the values that are not NaN, or 0 where there are none."""
    return np.nansum(values, axis) / np.isfinite(values).sum(axis).clip(1)
