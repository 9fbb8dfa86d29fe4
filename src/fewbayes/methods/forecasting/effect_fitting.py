"""Learning the columns' effects, by generalised least squares beside what else moves a series.

Each task's level wanders and drifts, and all tasks share a season and a shock on each date. Those shocks have
a prior, so a column that moves together in all tasks is weighed against them, and keeps its effect.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from fewbayes.core.batches import Problem
from fewbayes.methods.forecasting.effects import PRIOR_LABELS, Bends, Effects, Link, regression_sums, task_surprises
from fewbayes.methods.forecasting.season import harmonics, spectrum, trust_in
from fewbayes.methods.forecasting.series import Array, Indices, Panel, group_sums, starts
from fewbayes.methods.gp.basis import Basis, Shape
from fewbayes.methods.gp.terms import basis_for
from fewbayes.methods.gp.trend_fitting import TrendFitting
from fewbayes.methods.gp.trend_sums import TrendSums

ROUNDS, SCALE_ROUNDS = 5, 2
TAILS = 4  # the degrees of freedom of the dates' shocks
LEAST_SIGNAL = 1.0  # a group whose effect is smaller than its standard error is left out
MOST_GROUPS = 24  # with strengths of their own
DEPARTURE, PRIOR_TASKS = 0.1**2, 2
TEMPER = 1.0
WIDEN=0.0
DRIFT = 1e-4
LEAST_RATE = 0.1


class _Errors(NamedTuple):
    """How the rows' surprises vary and go together."""

    rate: float
    noise: Array  # (tasks,)
    trust: Array  # (rows,)
    date_variances: Array  # (dates,)
    drift_variance: float


def fit_effects(
    panel: Panel, link: Link, periods: Array, runs: list[tuple[int, int]], days: int
) -> Effects | None:
    """`runs` are the columns that belong together, and the last `days` are the calendar's. None if all are idle."""
    values = link.linearised(panel, np.zeros(len(panel.y)))[0]
    within = values - (np.bincount(panel.task, values) / np.bincount(panel.task))[panel.task]
    if not (spread := within.std()) > 1e-9 * abs(values).max():
        return None
    problem = Problem("regression", "table", panel.x.shape[1:], categories=tuple(runs))
    bends = Bends.fit(panel.x, link)
    x, outcomes, task = (torch.tensor(each) for each in (bends(panel.x), within[:, None], panel.task))
    basis = basis_for(problem, x, outcomes, task, days=days)
    design, fitting = basis.design(basis.columns(x, link.multiplies)).numpy(), TrendFitting(basis)
    trend = fitting.first_guess(torch.zeros(()), torch.full((2,), spread, dtype=torch.float64), 1, 0)
    frequencies, _, order = spectrum(periods, np.ptp(panel.time))
    others = np.column_stack([panel.time, harmonics(panel.time, frequencies) * spread / np.tile(order, 2)])
    others[:, 0] *= spread
    date, count = np.unique(panel.time.round(), return_inverse=True)[1], others.shape[1]
    errors, mean = None, np.zeros(design.shape[1])
    for _ in range(ROUNDS):
        values, slope = link.linearised(panel, design @ mean)
        rate = errors.rate if errors else 0.5
        both = task_surprises(panel.task, np.column_stack([others, design, values]), rate)
        both[:, :-1] *= slope[:, None]
        errors = errors or _first_errors(panel, date, both[:, -1], rate)
        both[:, -1] += both[:, count:-1] @ mean
        white = _whitened(both, panel.task, date, errors)
        gram = white.T @ white * TEMPER
        solved = np.linalg.solve(gram[:count, :count] + np.eye(count), gram[:count, count:])
        gram = gram[count:, count:] - gram[count:, :count] @ solved
        sums = TrendSums(torch.tensor(gram)[None], torch.zeros(1, 0, len(gram), dtype=torch.float64), [])
        trend = fitting.fitted(trend, sums, trend.keys, SCALE_ROUNDS)
        mean = trend.mean[0].numpy()
        of_others = solved[:, -1] - solved[:, :-1] @ mean
        coefficients = np.r_[-of_others, -mean, 1]
        errors = _better_errors(errors, panel.task, date, both @ coefficients, both[:, 0])
    kept, group = _groups(basis, mean, gram[:-1, :-1])
    if not len(kept):
        return None
    root = np.linalg.qr(trend.root[0].numpy()[kept].T, mode="r").T
    effects = Effects(
        link,
        bends,
        basis.replaced(factors=basis.factors[:, kept], sizes=basis.sizes[kept], term=basis.term[kept]),
        mean[kept],
        root,
        group,
        np.full(group.max() + 1, DEPARTURE),
        errors.rate,
        float(np.median(errors.noise)),
        frequencies,
        of_others[1:] * spread / np.tile(order, 2),
    )
    by_group = effects.by_group(white[:, count:-1][:, kept])
    return replace(effects, departures=_departures(panel.task, by_group, white @ coefficients))


def _first_errors(panel: Panel, date: Indices, surprises: Array, rate: float) -> _Errors:
    """Every row is trusted, since a large effect would otherwise be taken for outliers."""
    pooled = np.mean(surprises**2) + 1e-300
    noise = _noise(panel.task, surprises**2, pooled)
    return _Errors(rate, noise, 1.0 * ~starts(panel.task), np.full(date.max() + 1, np.median(noise)), 1e-2)


def _noise(task: Indices, squares: Array, pooled: float) -> Array:
    return (np.bincount(task, squares) + PRIOR_LABELS * pooled) / (np.bincount(task) - 1 + PRIOR_LABELS)


def _whitened(both: Array, task: Indices, date: Indices, errors: _Errors) -> Array:
    """With errors that are nearly independent, and of variance 1. The first column is the time."""
    roots = np.sqrt(errors.trust / errors.noise[task])
    white = _less_random_effect(both * roots[:, None], date, roots, errors.date_variances)
    return _less_random_effect(white, task, both[:, 0] * roots, errors.drift_variance)


def _less_random_effect(white: Array, group: Indices, regressor: Array, variance: Array | float) -> Array:
    """Whitens for a random coefficient of `regressor` in each group (Fuller and Battese 1973)."""
    information = np.bincount(group, regressor**2) + 1e-300
    taken = (1 - (1 + variance * information) ** -0.5) / information
    return white - regressor[:, None] * (group_sums(group, regressor[:, None] * white) * taken[:, None])[group]


def _random_effect(
    residuals: Array, weights: Array, group: Indices, regressor: Array, variance: Array | float
) -> tuple[Array, Array, Array]:
    """The residuals without it; and each group's squared estimate, and the share of it that is learnt."""
    information = np.bincount(group, weights * regressor**2)
    mean = np.bincount(group, weights * regressor * residuals) / (information + 1 / variance)
    return residuals - mean[group] * regressor, mean**2, information / (information + 1 / variance)


def _better_errors(errors: _Errors, task: Indices, date: Indices, residuals: Array, time: Array) -> _Errors:
    rate, noise, trust, date_variances, drift_variance = errors
    ones, floor = np.ones(len(task)), 1e-12 * np.median(noise)
    for _ in range(3):
        weights = trust / noise[task]
        level, squares, learnt = _random_effect(residuals, weights, task, time, drift_variance)
        drift_variance = DRIFT * (squares.sum() + 1e-4) / (learnt.sum() + 1)
        own, squares, learnt = _random_effect(level, weights, date, ones, date_variances)
        # A shock's own variance is that of a Student-t distribution, so that one odd date makes no effect.
        usual = np.median(date_variances)
        usual *= (np.sum(squares / date_variances) + 1) / (learnt.sum() + 1)
        date_variances = (TAILS * usual + squares + (1 - learnt) * date_variances) / (TAILS + 1) + floor
        left = 1 - learnt[date] * weights / (np.bincount(date, weights)[date] + 1e-300)
        own = own / np.sqrt(np.maximum(left, 1e-6))
        trust = trust_in(own, noise[task]) * ~starts(task)
        noise = _noise(task, trust * own**2, np.median(_noise(task, trust * own**2, 0)) + floor)
    # Surprises that persist ask for a faster average.
    scaled = level * np.sqrt(trust_in(level, noise[task] + usual) / (noise[task] + usual))
    rate += np.vdot(scaled[1:], scaled[:-1]) / (np.vdot(scaled, scaled) + 5)
    return _Errors(float(np.clip(rate, LEAST_RATE, 1.5)), noise, trust, date_variances, float(drift_variance))


def _groups(basis: Basis, mean: Array, gram: Array) -> tuple[Indices, Indices]:
    """The coefficients of each column or pair that shows an effect, and the group of each."""
    of_term = np.unique(basis.term_blocks.numpy(), axis=0, return_inverse=True)[1].ravel()
    group = of_term[basis.term.numpy()]
    effects = mean[:, None] * (group[:, None] == np.arange(group.max() + 1))
    signal = np.vecdot(effects.T, (gram @ effects).T)
    kept = np.flatnonzero((signal > LEAST_SIGNAL)[group] & (basis.shapes[basis.term] != Shape.LEVEL).numpy())
    # The weakest share the last group.
    return kept, np.minimum(np.argsort(np.argsort(-signal)), MOST_GROUPS - 1)[group[kept]]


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
