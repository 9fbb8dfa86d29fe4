"""Learning the columns' effects, by generalised least squares beside what else moves a series.

Each task's level wanders, and all tasks share a drift, a season and a shock on each date. Those shocks have a
prior, so a column that moves together in all tasks is weighed against them, and keeps its effect.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from fewbayes.core.batches import Problem
from fewbayes.core.episodes import Indices
from fewbayes.methods.forecasting.effects.calendar import CalendarColumns
from fewbayes.methods.forecasting.effects.errors import ErrorModel
from fewbayes.methods.forecasting.effects.link import ColumnLogs, Link
from fewbayes.methods.forecasting.effects.trend import Effects, regression_sums, sources, task_innovations
from fewbayes.methods.forecasting.effects.unknown_effect import UnknownEffect, by_row
from fewbayes.methods.forecasting.season import harmonics, spectrum
from fewbayes.methods.forecasting.series import Panel, starts
from fewbayes.methods.gp.basis import Shape
from fewbayes.methods.gp.terms import basis_for
from fewbayes.methods.gp.trend import Trend
from fewbayes.methods.gp.trend_fitting import TrendFitting
from fewbayes.methods.gp.trend_sums import TrendSums
from fewbayes.metrics import Floats

ROUNDS, SCALE_ROUNDS = 5, 2  # The second counts the rounds on the terms' scales within each of the first.
FIRST_RATE = 0.5  # The exponential average starts halfway between a constant level and a random walk.
LEAST_SIGNAL = 1.0  # A group whose effect is smaller than its standard error is left out.
FALSE_DAYS = 0.1  # This bounds the chance that any day of the calendar without an effect is kept.
MOST_GROUPS = 24  # So many have strengths of their own, which bounds time. The weakest share the last.
STRENGTH_VARIANCE, PRIOR_TASKS = 0.1**2, 2  # the prior on how strengths vary, and how many tasks it is worth


def fit_effects(
    panel: Panel,
    link: Link,
    periods: Floats,
    categories: Sequence[tuple[int, int]],
    calendar: CalendarColumns,
) -> Effects | None:
    """The effects, or None if no column shows any. The panel's last columns are the calendar's."""
    values = link.linearised(panel, np.zeros(len(panel.y)))[0]
    within = values - (np.bincount(panel.task, values) / np.bincount(panel.task))[panel.task]
    if not (spread := within.std()) > 1e-9 * abs(values).max():
        return None
    column_logs = ColumnLogs.fit(panel.x, link)
    x = torch.from_numpy(column_logs(panel.x))
    weekdays = [(x.shape[1] - calendar.width, 7)] * calendar.has_weekdays
    problem = Problem("regression", "table", x.shape[1:], categories=(*categories, *weekdays))
    days = calendar.width - 7 * calendar.has_weekdays
    basis = basis_for(problem, x, torch.tensor(within[:, None]), torch.tensor(panel.task), days=days)
    design, fitting = basis.design(basis.columns(x, log_link=link.multiplies)).numpy(), TrendFitting(basis)
    trend = fitting.first_guess(x.new_zeros(()), x.new_full((2,), spread), 1, 0)
    # The drift and the season are scaled so that their coefficients have a prior variance of 1.
    frequencies, _, order = spectrum(periods, np.ptp(panel.time))
    sizes = spread / np.r_[1, order, order]
    others, count = np.column_stack([panel.time, harmonics(panel.time, frequencies)]) * sizes, len(sizes)
    errors = ErrorModel.first_guess(panel, task_innovations(panel.task, values, FIRST_RATE), FIRST_RATE)
    mean = np.zeros(design.shape[1])
    for _ in range(ROUNDS):
        values, slope = link.linearised(panel, design @ mean)
        columns = np.column_stack([others, design, values / np.where(slope > 0, slope, 1) + design @ mean])
        columns = slope[:, None] * task_innovations(panel.task, columns, errors.rate)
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
        strength_variances=np.full(group.max() + 1, STRENGTH_VARIANCE),
        rate=errors.rate,
        noise=float(np.median(errors.noise)),
        frequencies=frequencies,
        amplitudes=(of_others * sizes)[1:],
        unknown_effect=UnknownEffect.fit(by_row(panel, design[:, of_user] @ mean[of_user]), periods),
        change_variances=np.zeros(0),
    )
    variances = _strength_variances(
        panel.task, effects.by_group(white[:, count + kept]), white @ to_residuals
    )
    of_changes = _change_variances(effects, design[:, kept], panel, errors.date)
    return replace(effects, strength_variances=variances, change_variances=of_changes)


def _fitted(fitting: TrendFitting, trend: Trend, gram: Floats) -> Trend:
    no_levels = torch.zeros(1, 0, len(gram), dtype=torch.float64)
    return fitting.fitted(
        trend, TrendSums(torch.from_numpy(gram)[None], no_levels, []), trend.keys, SCALE_ROUNDS
    )


def _without_idle_groups(fitting: TrendFitting, trend: Trend, gram: Floats) -> tuple[Trend, Indices, Indices]:
    """The trend without groups that show no effect, the coefficients that are left, and the group of each.

    Only the weaker half of the idle groups goes at a time, since columns that coincide share one effect.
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
        is_used = np.r_[is_left[group], True]
        trend = _fitted(fitting, trend, gram * np.outer(is_used, is_used))
    kept = np.flatnonzero(is_left[group])
    rank = np.unique(np.argsort(np.argsort(-signal))[group[kept]], return_inverse=True)[1]
    return trend, kept, np.minimum(rank, MOST_GROUPS - 1)


def _strength_variances(task: Indices, by_group: Floats, residuals: Floats) -> Floats:
    """MacKay's fixed point for the variance of tasks' strengths, from whitened rows."""
    gram, pull = regression_sums(task, by_group, residuals, np.ones(len(task)))
    variances = np.full(by_group.shape[1], STRENGTH_VARIANCE)
    for _ in range(ROUNDS):
        covariance = np.linalg.inv(gram + np.diag(1 / variances))
        learnt = 1 - np.diagonal(covariance, axis1=1, axis2=2) / variances
        squares = np.vecdot(covariance, pull[:, None]) ** 2
        variances = (squares.sum(0) + PRIOR_TASKS * STRENGTH_VARIANCE) / (learnt.sum(0) + PRIOR_TASKS)
    return variances


def _change_variances(effects: Effects, design: Floats, panel: Panel, date: Indices) -> Floats:
    """As `Effects` holds them. The shared part is the mean product of two tasks' changes on one date."""
    later, found = np.flatnonzero(~starts(panel.task)), np.zeros((2, len(effects.used)))
    changes, task_counts = np.diff(design, axis=0)[later - 1] * effects.mean, np.bincount(date[later])
    for place, column in enumerate(effects.used):
        moves = changes @ effects.coefficients_of(np.arange(panel.x.shape[1]) == column)
        products = np.sum(np.bincount(date[later], moves) ** 2) - np.sum(moves**2)
        found[:, place] = products / max(int(task_counts @ (task_counts - 1)), 1), np.mean(moves**2)
    return np.clip(found, 0, found[1])
