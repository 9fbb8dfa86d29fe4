"""Learning the columns' effects, by generalised least squares beside what else moves a series.

Each task's level wanders, and all tasks share a drift, a season and a shock on each date. Those shocks have a
prior, so a column that moves together in all tasks is weighed against them, and keeps its effect.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from fewbayes.core.batches import Problem
from fewbayes.methods.forecasting.effects.calendar import Calendar
from fewbayes.methods.forecasting.effects.course import Course, by_row
from fewbayes.methods.forecasting.effects.errors import ErrorModel
from fewbayes.methods.forecasting.effects.link import Bends, Link
from fewbayes.methods.forecasting.effects.trend import Effects, regression_sums, sources, task_surprises
from fewbayes.methods.forecasting.season import harmonics, spectrum
from fewbayes.methods.forecasting.series import Array, Indices, Panel, starts
from fewbayes.methods.gp.basis import Shape
from fewbayes.methods.gp.terms import basis_for
from fewbayes.methods.gp.trend import Trend
from fewbayes.methods.gp.trend_fitting import TrendFitting
from fewbayes.methods.gp.trend_sums import TrendSums

ROUNDS, SCALE_ROUNDS = 5, 2
FIRST_RATE = 0.5
LEAST_SIGNAL = 1.0  # a group whose effect is smaller than its standard error is left out
FALSE_DAYS = 0.1  # a bound on the chance that any idle day of the calendar is kept
MOST_GROUPS = 24  # with strengths of their own; the weakest share the last
DEPARTURE, PRIOR_TASKS = 0.1**2, 2  # the prior on the variance of strengths, and how many tasks it is worth


def fit_effects(
    panel: Panel, link: Link, periods: Array, categories: Sequence[tuple[int, int]], calendar: Calendar
) -> Effects | None:
    """The panel's last columns are the calendar's. None if no column shows an effect."""
    values = link.linearised(panel, np.zeros(len(panel.y)))[0]
    within = values - (np.bincount(panel.task, values) / np.bincount(panel.task))[panel.task]
    if not (spread := within.std()) > 1e-9 * abs(values).max():
        return None
    column_logs = Bends.fit(panel.x, link)
    x = torch.from_numpy(column_logs(panel.x))
    weekdays = [(x.shape[1] - calendar.width, 7)] * calendar.has_weekdays
    problem = Problem("regression", "table", x.shape[1:], categories=(*categories, *weekdays))
    days = calendar.width - 7 * calendar.has_weekdays
    basis = basis_for(problem, x, torch.tensor(within[:, None]), torch.tensor(panel.task), days=days)
    design, fitting = basis.design(basis.columns(x, tamed=link.multiplies)).numpy(), TrendFitting(basis)
    trend = fitting.first_guess(x.new_zeros(()), x.new_full((2,), spread), 1, 0)
    # The drift and the season are scaled so that their coefficients have a prior variance of 1.
    frequencies, _, order = spectrum(periods, np.ptp(panel.time))
    sizes = spread / np.r_[1, order, order]
    others, count = np.column_stack([panel.time, harmonics(panel.time, frequencies)]) * sizes, len(sizes)
    errors = ErrorModel.first_guess(panel, task_surprises(panel.task, values, FIRST_RATE), FIRST_RATE)
    mean = np.zeros(design.shape[1])
    for _ in range(ROUNDS):
        values, slope = link.linearised(panel, design @ mean)
        columns = np.column_stack([others, design, values / np.where(slope > 0, slope, 1) + design @ mean])
        columns = slope[:, None] * task_surprises(panel.task, columns, errors.rate)
        white = errors.whitened(columns)
        gram = white.T @ white
        solved = np.linalg.solve(gram[:count, :count] + np.eye(count), gram[:count, count:])
        gram = gram[count:, count:] - gram[count:, :count] @ solved
        trend = _fitted(fitting, trend, gram)
        mean = trend.mean[0].numpy()
        of_others = solved[:, -1] - solved[:, :-1] @ mean
        errors = errors.improved(columns @ (to_residuals := np.r_[-of_others, -mean, 1]))
    trend, kept, group = _without_idle_groups(fitting, trend, gram)
    mean = trend.mean[0].numpy()
    if not len(kept):
        return None
    behind = sources(basis)[basis.factors.numpy()[:, kept]]
    of_user = kept[np.isin(behind, range(x.shape[1] - calendar.width)).any(0)]
    effects = Effects(
        link=link,
        column_logs=column_logs,
        basis=basis.replaced(factors=basis.factors[:, kept], sizes=basis.sizes[kept], term=basis.term[kept]),
        mean=mean[kept],
        root=torch.linalg.qr(trend.root[0, kept].T).R.T.numpy(),
        group=group,
        strength_variances=np.full(group.max() + 1, DEPARTURE),
        rate=errors.rate,
        noise=float(np.median(errors.noise)),
        frequencies=frequencies,
        amplitudes=(of_others * sizes)[1:],
        unknown_effect=Course.fit(by_row(panel, design[:, of_user] @ mean[of_user]), periods),
        change_variances=np.zeros(0),
    )
    strength_variances = _departures(
        panel.task, effects.by_group(white[:, count + kept]), white @ to_residuals
    )
    return replace(
        effects,
        strength_variances=strength_variances,
        change_variances=_moves(effects, design[:, kept], panel, errors.date),
    )


def _fitted(fitting: TrendFitting, trend: Trend, gram: Array) -> Trend:
    no_levels = torch.zeros(1, 0, len(gram), dtype=torch.float64)
    return fitting.fitted(
        trend, TrendSums(torch.from_numpy(gram)[None], no_levels, []), trend.keys, SCALE_ROUNDS
    )


def _without_idle_groups(fitting: TrendFitting, trend: Trend, gram: Array) -> tuple[Trend, Indices, Indices]:
    """Also the coefficients of each column or pair that is left, and the group of each.

    The weaker half of the idle ones goes at a time, since columns that coincide share one effect among them.
    """
    basis = fitting.basis
    group = np.unique(basis.term_blocks.numpy(), axis=0, return_inverse=True)[1].ravel()[basis.term.numpy()]
    members = group == np.arange(group.max() + 1)[:, None]
    is_day = members @ (basis.shapes[basis.term] == Shape.DAY).numpy()
    needed = np.where(is_day, 2 * np.log(max(is_day.sum(), 1) / FALSE_DAYS), LEAST_SIGNAL)
    is_left = np.ones(len(members), bool)
    while True:
        effects = trend.mean[0].numpy() * members
        signal = np.vecdot(effects @ gram[:-1, :-1], effects)
        if not (is_idle := is_left & (signal < needed)).any():
            break
        is_left &= ~(is_idle & (signal <= np.median(signal[is_idle])))
        has_say = np.r_[is_left[group], True]
        trend = _fitted(fitting, trend, gram * np.outer(has_say, has_say))
    kept = np.flatnonzero(is_left[group])
    rank = np.unique(np.argsort(np.argsort(-signal))[group[kept]], return_inverse=True)[1]
    return trend, kept, np.minimum(rank, MOST_GROUPS - 1)


def _departures(task: Indices, by_group: Array, residuals: Array) -> Array:
    """MacKay's fixed point for the variance of tasks' strengths, from whitened rows."""
    gram, pull = regression_sums(task, by_group, residuals, np.ones(len(task)))
    variances = np.full(by_group.shape[1], DEPARTURE)
    for _ in range(ROUNDS):
        covariance = np.linalg.inv(gram + np.diag(1 / variances))
        learnt = 1 - np.diagonal(covariance, axis1=1, axis2=2) / variances
        squares = np.vecdot(covariance, pull[:, None]) ** 2
        variances = (squares.sum(0) + PRIOR_TASKS * DEPARTURE) / (learnt.sum(0) + PRIOR_TASKS)
    return variances


def _moves(effects: Effects, design: Array, panel: Panel, date: Indices) -> Array:
    """What tasks share of a change is the mean product of two tasks' changes on one date."""
    later, found = np.flatnonzero(~starts(panel.task)), np.zeros((2, len(effects.used)))
    changes, crowd = np.diff(design, axis=0)[later - 1] * effects.mean, np.bincount(date[later])
    for place, column in enumerate(effects.used):
        moves = changes @ effects.coefficients_of(np.arange(panel.x.shape[1]) == column)
        products = np.sum(np.bincount(date[later], moves) ** 2) - np.sum(moves**2)
        found[:, place] = products / max(int(crowd @ (crowd - 1)), 1), np.mean(moves**2)
    return np.clip(found, 0, found[1])
