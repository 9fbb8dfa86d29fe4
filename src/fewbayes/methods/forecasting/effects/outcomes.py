"""The effects that rows to forecast may meet: those of known columns, and scenarios for the others."""

from typing import NamedTuple

import numpy as np

from fewbayes.methods.forecasting.effects.trend import Effects, Past, task_averages
from fewbayes.methods.forecasting.effects.unknown_effect import SCENARIOS, by_row
from fewbayes.methods.forecasting.series import Panel, group_sums
from fewbayes.metrics import Floats


class Outcomes(NamedTuple):
    scenarios: Floats  # (rows, SCENARIOS), equally likely; (rows, 1) if every column is known
    error: Floats  # (own or shared, rows); the variance from not knowing the strengths, and the coefficients
    unknown: Floats  # (own or shared, 3, rows); the scenarios' variance, split as that of a forecast is


def outcomes(effects: Effects, past: Past, history: Panel, rows: Panel) -> Outcomes:
    average = group_sums(history.task, past.primitives) / np.bincount(history.task)[:, None]
    is_unknown = np.isnan(rows.x) & np.isin(np.arange(rows.x.shape[1]), effects.used)
    primitives = np.where(effects.primitives_of(is_unknown), average[rows.task], effects.primitives(rows.x))
    design, strengths = effects.design(primitives), past.strengths[rows.task]
    known = np.vecdot(effects.by_group(design), strengths) - past.usual[rows.task]
    scenarios = np.repeat(known[:, None], SCENARIOS if is_unknown.any() else 1, 1)
    # The baseline's level has made up for any error in the effect on its last rows, so only a change can err.
    recent = task_averages(history.task, past.design, min(effects.rate, 1))
    change, unknown = design - recent[history.last_rows][rows.task], np.zeros((2, 3, len(known)))
    for columns in np.unique(is_unknown[is_unknown.any(1)], axis=0):
        wanted = (is_unknown == columns).all(1)
        tasks, task = np.unique(rows.task[wanted], return_inverse=True)
        own = history.take(is_own := np.isin(history.task, tasks))
        without = np.where(effects.primitives_of(columns), average[own.task], past.primitives[is_own])
        without = np.vecdot(effects.by_group(effects.design(without)), past.strengths[own.task])
        series = by_row(own, past.effect[is_own] - without)
        drawn, variances = effects.unknown_effect.scenarios(series, task, rows.time[wanted])
        together, whole = effects.change_variances @ columns[effects.used]
        share = together / (whole + 1e-300)
        scenarios[wanted] += drawn
        unknown[..., wanted] = np.multiply.outer([1 - share, share], variances)
        change[wanted] *= ~effects.coefficients_of(columns)
    by_group = effects.by_group(change)
    of_strengths = np.einsum("rg,rgh,rh->r", by_group, past.covariance[rows.task], by_group)
    of_coefficients = np.sum(((change * strengths[:, effects.group]) @ effects.root) ** 2, 1)
    return Outcomes(scenarios, np.array([of_strengths, of_coefficients]), unknown)
