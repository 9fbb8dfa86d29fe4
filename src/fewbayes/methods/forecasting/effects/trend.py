"""The effect of the other columns and of the calendar, and how far each task departs from it.

The effect is a shared trend (`methods/gp`), with its lines, curves and pairs of columns. Its terms fall into
groups, one for each column or pair, and a task feels each group with a strength of its own.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from fewbayes.methods.forecasting.effects.course import Course
from fewbayes.methods.forecasting.effects.link import Bends, Link
from fewbayes.methods.forecasting.season import harmonics, trust_in
from fewbayes.methods.forecasting.series import Array, Indices, Mask, Panel, group_sums, smoothed, starts
from fewbayes.methods.gp.basis import PER_CURVE, Basis

PRIOR_LABELS = 4  # how many of a task's own labels the typical noise is worth
ROUNDS = 3


class Past(NamedTuple):
    """The effects on some tasks' labelled rows."""

    primitives: Array  # (rows, primitives)
    design: Array  # (rows, coefficients)
    strengths: Array  # (tasks, groups)
    covariance: Array  # (tasks, groups, groups); of the strengths
    effect: Array  # (rows,)
    usual: Array  # (tasks,); the effect that the baseline includes
    baseline: Array  # (rows,); the labels at that usual effect


@dataclass(frozen=True)
class Effects:
    link: Link
    column_logs: Bends
    basis: Basis
    mean: Array  # (coefficients,)
    root: Array  # (coefficients, coefficients); the covariance is root·rootᵀ
    group: Indices  # of each coefficient
    strength_variances: Array  # (groups,); the variance of tasks' strengths about 1
    rate: float  # of the exponential average that takes out a wandering level
    noise: float  # the variance of a typical task's surprises
    frequencies: Array  # of the season that tasks share, which is no part of the effect
    amplitudes: Array
    unknown_effect: Course
    change_variances: (
        Array  # (2, used); the variance of changes in each one's effect: what tasks share, and all
    )

    @cached_property
    def used(self) -> Indices:
        """The panel's columns that matter."""
        return np.setdiff1d(self._sources[self.basis.factors.numpy()], -1)

    @cached_property
    def _sources(self) -> Indices:
        return sources(self.basis)

    def primitives(self, x: Array) -> Array:
        bent = torch.from_numpy(self.column_logs(np.nan_to_num(x)))
        return self.basis.columns(bent, tamed=self.link.multiplies).primitives.numpy()

    def primitives_of(self, columns: Mask) -> Mask:
        """(..., primitives); those made from any of `columns` (..., the panel's columns)."""
        return columns[..., self._sources] & (self._sources >= 0)

    def coefficients_of(self, columns: Mask) -> Mask:
        """(coefficients,); likewise, for one set of columns."""
        return self.primitives_of(columns)[self.basis.factors.numpy()].any(0)

    def design(self, primitives: Array) -> Array:
        first, second = self.basis.factors.numpy()
        return primitives[:, first] * primitives[:, second]

    def by_group(self, design: Array) -> Array:
        """(rows, groups); the shared effect of each."""
        return design @ (
            self.mean[:, None] * (self.group[:, None] == np.arange(len(self.strength_variances)))
        )

    def of(self, panel: Panel) -> Past:
        """The strengths come from Gauss-Newton steps of a robust regression for each task."""
        labels, prior = np.bincount(panel.task), np.diag(1 / self.strength_variances)
        primitives = self.primitives(panel.x)
        design = self.design(primitives)
        by_group = self.by_group(design)
        strengths, weights = np.ones((len(labels), len(prior))), np.ones(len(panel.y))
        season = harmonics(panel.time, self.frequencies) @ self.amplitudes
        regressors = task_surprises(panel.task, by_group, self.rate)
        for _ in range(ROUNDS):
            values, slope = self.link.linearised(panel, np.vecdot(by_group, strengths[panel.task]))
            residuals = task_surprises(panel.task, values - slope * season, self.rate)
            for _ in range(2):
                squares = np.bincount(panel.task, weights * residuals**2) + PRIOR_LABELS * self.noise
                noise = (squares / (labels + PRIOR_LABELS))[panel.task]
                weights = trust_in(residuals, noise)
            gram, pull = regression_sums(panel.task, slope[:, None] * regressors, residuals, weights / noise)
            covariance: Array = np.linalg.inv(gram + prior).astype(float)
            strengths = strengths + np.vecdot(covariance, (pull - (strengths - 1) @ prior)[:, None])
        effect = np.vecdot(by_group, strengths[panel.task])
        usual = self.link.usual(panel.task, effect)
        baseline = self.link.applied(panel.y, usual[panel.task] - effect)
        return Past(primitives, design, strengths, covariance, effect, usual, baseline)


def sources(basis: Basis) -> Indices:
    """The panel's column behind each primitive; -1 for the constant."""
    chosen = basis.chosen.numpy()
    return np.r_[-1, np.repeat(chosen[basis.curved.numpy()], PER_CURVE), chosen]


def regression_sums(task: Indices, design: Array, target: Array, weights: Array) -> tuple[Array, Array]:
    """XᵀWX and XᵀWy for each task."""
    weighted = weights[:, None] * design
    gram = np.stack([group_sums(task, weighted * column[:, None]) for column in design.T], 1)
    return gram, group_sums(task, weighted * target[:, None])


def task_averages(task: Indices, values: Array, rate: float) -> Array:
    """Exponential averages down the sorted rows (rows, ...), which start afresh with each task."""
    running, first = smoothed(values[None], rate)[0], np.flatnonzero(starts(task))[task]
    return running - ((1 - rate) ** (np.arange(len(task)) - first) * (running - values)[first].T).T


def task_surprises(task: Indices, values: Array, rate: float) -> Array:
    """Each row less the average of its task's earlier ones. This takes out a wandering level."""
    return ((values - np.roll(task_averages(task, values, rate), 1, 0)).T * ~starts(task)).T
