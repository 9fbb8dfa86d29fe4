"""The effects that rows to forecast may meet.

What unknown columns have added to a task's past is a series too. It is forecast, so that a price stays near
its last value and the weather keeps its season, and then it is averaged over.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fewbayes.methods.forecasting.effects.trend import Effects, Past, task_averages
from fewbayes.methods.forecasting.season import Season
from fewbayes.methods.forecasting.series import Array, Cells, Indices, Panel, Series, group_sums
from fewbayes.methods.forecasting.state_space import WINDOW, StateSpace
from fewbayes.methods.forecasting.volatility import Volatility

SCENARIOS = 20  # one for each twentieth, which is what a 90% interval leaves at either end
# A vague guess at how far an effect moves in a step, as a share of its range.
VOLATILITY = Volatility(np.log(0.03), 0.0, np.zeros(2), 0.5)


class Outcomes(NamedTuple):
    scenarios: Array  # (rows, SCENARIOS), equally likely; (rows, 1) if every column is known
    error: Array  # (own or shared, rows); the variance from not knowing the strengths, and the coefficients
    unknown: Array  # (own or shared, 3, rows); the scenarios' variance, split as that of a forecast is


def outcomes(effects: Effects, past: Past, history: Panel, rows: Panel, periods: Array) -> Outcomes:
    usual = group_sums(history.task, past.primitives) / np.bincount(history.task)[:, None]
    is_unknown = np.isnan(rows.x) & np.isin(np.arange(rows.x.shape[1]), effects.used)
    primitives = np.where(effects.primitives_of(is_unknown), usual[rows.task], effects.primitives(rows.x))
    design, strengths = effects.design(primitives), past.strengths[rows.task]
    known = np.vecdot(effects.by_group(design), strengths)
    scenarios = np.repeat(known[:, None], SCENARIOS if is_unknown.any() else 1, 1)
    # The baseline's level has made up for any error in the effect on its last rows. Only a change can err.
    recent = task_averages(history.task, effects.design(past.primitives), min(effects.rate, 1))
    change, unknown = design - recent[history.last_rows][rows.task], np.zeros((2, 3, len(known)))
    for columns in np.unique(is_unknown[is_unknown.any(1)], axis=0):
        wanted = (is_unknown == columns).all(1)
        tasks, task = np.unique(rows.task[wanted], return_inverse=True)
        own = history.take(is_own := np.isin(history.task, tasks))
        without = np.where(effects.primitives_of(columns), usual[own.task], past.primitives[is_own])
        without = np.vecdot(effects.by_group(effects.design(without)), past.strengths[own.task])
        series = Cells(own.in_order(), len(own.y)).series(past.effect[is_own] - without)
        drawn, variances = _course(series, periods, task, rows.time[wanted])
        together, whole = effects.moves @ columns[effects.used]
        share = together / (whole + 1e-300)
        scenarios[wanted] += drawn
        unknown[..., wanted] = np.multiply.outer([1 - share, share], variances)
        change[wanted] *= ~effects.coefficients_of(columns)
    by_group = effects.by_group(change)
    of_strengths = np.einsum("rg,rgh,rh->r", by_group, past.covariance[rows.task], by_group)
    of_coefficients = np.sum(((change * strengths[:, effects.group]) @ effects.root) ** 2, 1)
    return Outcomes(scenarios, np.array([of_strengths, of_coefficients]), unknown)


def _course(series: Series, periods: Array, task: Indices, time: Array) -> tuple[Array, Array]:
    """Scenarios with a forecast's mean and variance, and with the shape of the past; and the variances."""
    scale = np.ptp(series.values, axis=1)
    series = series.holding(series.values / np.where(scale > 0, scale, 1)[:, None])
    season = replace(Season.unlearnt(series, periods), volatility=VOLATILITY, pooling=1.0).belief(series)
    series = season.removed_from(series).last(WINDOW)
    belief = StateSpace.unlearnt(VOLATILITY).belief(series)
    mean, variances = belief.forecast(task, np.maximum(time - series.time[task, -1], 1e-3))
    ordered, count = np.sort(np.where(series.seen, series.values, np.inf)), series.seen.sum(1, keepdims=True)
    shape = np.take_along_axis(ordered, (count * (np.arange(SCENARIOS) + 0.5) / SCENARIOS).astype(int), 1)
    shape = (shape - shape.mean(1, keepdims=True)) / (shape.std(1, keepdims=True) + 1e-9)
    drawn = (mean + season.at(task, time))[:, None] + np.sqrt(variances.sum(0))[:, None] * shape[task]
    return drawn * scale[task, None], variances * scale[task] ** 2
