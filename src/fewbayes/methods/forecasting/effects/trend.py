"""The effect of the other columns and of the calendar, and how far each task departs from it.

The effect is a shared trend (`methods/gp`), with its lines, curves and pairs of columns. Its terms fall into
groups, one for each column or pair, and a task feels each group with a strength of its own.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from fewbayes.core.episodes import Indices
from fewbayes.methods.forecasting.effects.link import ColumnLogs, Link
from fewbayes.methods.forecasting.effects.unknown_effect import UnknownEffect
from fewbayes.methods.forecasting.season import harmonics, robust_weights
from fewbayes.methods.forecasting.series import Mask, Panel, group_sums, smoothed, starts
from fewbayes.methods.gp.basis import PER_CURVE, Basis
from fewbayes.metrics import Floats

PRIOR_LABELS = 4  # The typical noise is worth so many of a task's own labels.
ROUNDS, WEIGHT_ROUNDS = 3, 2  # Each Gauss-Newton step reweighs the outliers so many times.


class Past(NamedTuple):
    """The effects on some tasks' labelled rows."""

    primitives: Floats  # (rows, primitives)
    design: Floats  # (rows, coefficients)
    strengths: Floats  # (tasks, groups)
    covariance: Floats  # (tasks, groups, groups); of the strengths
    effect: Floats  # (rows,)
    usual: Floats  # (tasks,); the effect that the baseline includes
    baseline: Floats  # (rows,); the labels at that usual effect


@dataclass(frozen=True)
class Effects:
    link: Link
    column_logs: ColumnLogs
    basis: Basis
    mean: Floats  # (coefficients,)
    root: Floats  # (coefficients, coefficients); the covariance is root·rootᵀ
    group: Indices  # of each coefficient
    strength_variances: Floats  # (groups,); the variance of tasks' strengths about 1
    rate: float  # of the exponential average that takes out a wandering level
    noise: float  # the variance of a typical task's innovations
    frequencies: Floats  # of the season that tasks share, which is no part of the effect
    amplitudes: Floats
    unknown_effect: UnknownEffect
    change_variances: Floats  # (2, used); of each used column's effect: the part that tasks share, and all

    @cached_property
    def used(self) -> Indices:
        """The panel's columns that matter."""
        return np.setdiff1d(self._sources[self.basis.factors.numpy()], -1)

    @cached_property
    def _sources(self) -> Indices:
        return sources(self.basis)

    def primitives(self, x: Floats) -> Floats:
        bent = torch.from_numpy(self.column_logs(np.nan_to_num(x)))
        return self.basis.columns(bent, log_link=self.link.multiplies).primitives.numpy()

    def primitives_of(self, columns: Mask) -> Mask:
        """Which primitives (..., primitives) are made from any of `columns` (..., the panel's columns)."""
        return columns[..., self._sources] & (self._sources >= 0)

    def coefficients_of(self, columns: Mask) -> Mask:
        """Which coefficients multiply any of one set of `columns`."""
        return self.primitives_of(columns)[self.basis.factors.numpy()].any(0)

    def design(self, primitives: Floats) -> Floats:
        first, second = self.basis.factors.numpy()
        return primitives[:, first] * primitives[:, second]

    def by_group(self, design: Floats) -> Floats:
        """The shared effect of each group, (rows, groups)."""
        return design @ (
            self.mean[:, None] * (self.group[:, None] == np.arange(len(self.strength_variances)))
        )

    def of(self, panel: Panel) -> Past:
        """The effects on these rows. Each task's strengths come from a robust Gauss-Newton regression."""
        labels, prior = np.bincount(panel.task), np.diag(1 / self.strength_variances)
        primitives = self.primitives(panel.x)
        design = self.design(primitives)
        by_group = self.by_group(design)
        strengths, weights = np.ones((len(labels), len(prior))), np.ones(len(panel.y))
        season = harmonics(panel.time, self.frequencies) @ self.amplitudes
        regressors = task_innovations(panel.task, by_group, self.rate)
        for _ in range(ROUNDS):
            values, slope = self.link.linearised(panel, np.vecdot(by_group, strengths[panel.task]))
            residuals = task_innovations(panel.task, values - slope * season, self.rate)
            for _ in range(WEIGHT_ROUNDS):
                squares = np.bincount(panel.task, weights * residuals**2) + PRIOR_LABELS * self.noise
                noise = (squares / (labels + PRIOR_LABELS))[panel.task]
                weights = robust_weights(residuals, noise)
            gram, pull = regression_sums(panel.task, slope[:, None] * regressors, residuals, weights / noise)
            covariance: Floats = np.linalg.inv(gram + prior).astype(float)
            strengths = strengths + np.vecdot(covariance, (pull - (strengths - 1) @ prior)[:, None])
        effect = np.vecdot(by_group, strengths[panel.task])
        usual = self.link.usual(panel.task, effect)
        baseline = self.link.applied(panel.y, usual[panel.task] - effect)
        return Past(primitives, design, strengths, covariance, effect, usual, baseline)


def sources(basis: Basis) -> Indices:
    """The panel's column behind each primitive; -1 for the constant."""
    chosen = basis.chosen.numpy()
    return np.r_[-1, np.repeat(chosen[basis.curved.numpy()], PER_CURVE), chosen]


def regression_sums(task: Indices, design: Floats, target: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """XᵀWX and XᵀWy for each task."""
    weighted = weights[:, None] * design
    gram = np.stack([group_sums(task, weighted * column[:, None]) for column in design.T], 1)
    return gram, group_sums(task, weighted * target[:, None])


def task_averages(task: Indices, values: Floats, rate: float) -> Floats:
    """Exponential averages down the sorted rows (rows, ...), which start afresh with each task."""
    running, first = smoothed(values[None], rate)[0], np.flatnonzero(starts(task))[task]
    return running - ((1 - rate) ** (np.arange(len(task)) - first) * (running - values)[first].T).T


def task_innovations(task: Indices, values: Floats, rate: float) -> Floats:
    """Each row less the average of its task's earlier ones. This takes out a wandering level."""
    return ((values - np.roll(task_averages(task, values, rate), 1, 0)).T * ~starts(task)).T
