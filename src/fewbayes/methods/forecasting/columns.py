"""All that the other columns and the calendar say about a forecast.

They turn the labels into a baseline, which is forecast as a bare series, and then turn that forecast back.
The effect of columns that are unknown ahead is a series too. It is forecast, and averaged over.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fewbayes.methods.forecasting.effects import Effects, task_averages
from fewbayes.methods.forecasting.season import Season
from fewbayes.methods.forecasting.series import Array, Cells, Indices, Panel, Series, group_sums, starts
from fewbayes.methods.forecasting.state_space import GRID_PRIOR, WINDOW, StateSpace
from fewbayes.methods.forecasting.volatility import Volatility

SCENARIOS = 20


class Outcomes(NamedTuple):
    """The effects that rows to forecast may meet."""

    scenarios: Array  # (rows, SCENARIOS), equally likely; (rows, 1) if every column is known
    error: Array  # (own or shared, rows); the variance from not knowing the coefficients
    unknown: Array  # (own or shared, 3, rows); the scenarios' variance, split as that of a forecast is


def baseline_and_outcomes(effects: Effects, periods: Array, together: Array, history: Panel, rows: Panel, window: int):
    past = effects.primitives(history.x)
    design = effects.design(past)
    by_group = effects.by_group(design)
    strengths = effects.strengths(history, by_group)
    effect = np.vecdot(by_group, strengths.mean[history.task])
    usual = group_sums(history.task, past) / np.bincount(history.task)[:, None]
    is_unknown = np.isnan(rows.x) & np.isin(np.arange(rows.x.shape[1]), effects.used)
    coming = effects.design(np.where(effects.are_made_from(is_unknown), usual[rows.task], effects.primitives(rows.x)))
    own = strengths.mean[rows.task]
    scenarios = np.vecdot(effects.by_group(coming), own)[:, None].repeat(SCENARIOS if is_unknown.any() else 1, 1)
    recent = task_averages(history.task, design, min(effects.rate, 1))[history.last_rows]
    change = coming - recent[rows.task]
    unknown = np.zeros((2, 3, len(own)))
    patterns, pattern = np.unique(is_unknown, axis=0, return_inverse=True) if is_unknown.any() else ([], own)
    for number, columns in enumerate(patterns):
        if not columns.any():
            continue
        wanted = pattern.ravel() == number
        tasks, task = np.unique(rows.task[wanted], return_inverse=True)
        mine = np.isin(history.task, tasks)
        known = history.take(mine)
        blind = effects.design(np.where(effects.are_made_from(columns), usual[known.task], past[mine]))
        left = effect[mine] - np.vecdot(effects.by_group(blind), strengths.mean[known.task])
        series = Cells(known.in_order(), window).series(left)
        drawn, variances = _course(series, periods, task, rows.time[wanted])
        scenarios[wanted] += drawn
        share = together[0, columns].sum() / (together[1, columns].sum() + 1e-300)
        unknown[..., wanted] = np.multiply.outer([1 - share, share], variances)
        change[wanted] *= ~effects.are_made_from(columns)[effects.basis.factors.numpy()].any(0)
    moves = effects.by_group(change)
    error = [np.einsum("rg,rgh,rh->r", moves, strengths.covariance[rows.task], moves), np.sum(((change * own[:, effects.group]) @ effects.root) ** 2, 1)]
    return history._replace(y=effects.link.removed(history.y, effect)), Outcomes(scenarios, np.array(error), unknown)


def _course(series: Series, periods: Array, task: Indices, time: Array) -> tuple[Array, Array]:
    """Scenarios (rows, SCENARIOS) with a forecast's mean and variance, and the shape of the past; and the variances."""
    scale = np.ptp(series.values, axis=1)
    series = series.holding(series.values / np.where(scale > 0, scale, 1)[:, None])
    volatility = Volatility(np.log(0.03), 0.0, np.zeros(2), 0.5)
    season = replace(Season.unlearnt(series, periods), volatility=volatility, pooling=1.0).belief(series)
    series = season.removed_from(series).last(WINDOW)
    belief = StateSpace(volatility, GRID_PRIOR).belief(series)
    mean, variances = belief.forecast(task, np.maximum(time - series.time[task, -1], 1e-3))
    ordered, count = np.sort(np.where(series.seen, series.values, np.inf)), series.seen.sum(1, keepdims=True)
    shape = np.take_along_axis(ordered, (count * (np.arange(SCENARIOS) + 0.5) / SCENARIOS).astype(int), 1)
    shape = (shape - shape.mean(1, keepdims=True)) / (shape.std(1, keepdims=True) + 1e-9)
    drawn = (mean + season.at(task, time))[:, None] + np.sqrt(variances.sum(0))[:, None] * shape[task]
    return drawn * scale[task, None], variances * scale[task] ** 2


def shared_variances(effects: Effects, panel: Panel) -> Array:
    """(2, columns); the variance of each one's changes of effect that tasks share on a date, and all of it."""
    design, found = effects.design(effects.primitives(panel.x)), np.zeros((2, panel.x.shape[1]))
    later = np.flatnonzero(~starts(panel.task))
    date = np.unique(panel.time[later].round(), return_inverse=True)[1]
    crowd = np.bincount(date)
    for column in effects.used:
        mine = effects.are_made_from(np.arange(panel.x.shape[1]) == column)[effects.basis.factors.numpy()].any(0)
        moves = np.diff(design[:, mine] @ effects.mean[mine])[later - 1]
        products = np.sum(np.bincount(date, moves) ** 2) - np.sum(moves**2)
        found[:, column] = products / max(np.vdot(crowd, crowd - 1), 1), np.mean(moves**2)
    return np.clip(found, 0, found[1])
