"""What the other columns and the calendar do to the target, and how far each task departs from that.

    target = baseline × exp(effect)   or, if it may be negative or has an upper end,   baseline + effect

The effect is a shared trend (`methods/gp`), with its lines, curves and pairs of columns. Its terms fall into
groups, one for each column or pair, and a task feels each group with a strength of its own.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch

from fewbayes.methods.forecasting.season import harmonics, trust_in
from fewbayes.methods.forecasting.series import Array, Indices, Mask, Panel, group_sums, smoothed, starts
from fewbayes.methods.gp.basis import Basis

COUNT_OFFSET = 10  # the logarithm of a Poisson count plus this is biased by under 1 / (2 × 10)
OFFSET_FOR_ZEROS = 3
PRIOR_LABELS = 4
ROUNDS = 3
SKEWED = 0.8
SOFT = 1.0


@dataclass(frozen=True)
class Link:
    multiplies: bool
    step: float  # between the values that the target can take, or 0

    def removed(self, y: Array, effect: Array) -> Array:
        return y * np.exp(-effect) if self.multiplies else y - effect

    def linearised(self, panel: Panel, effect: Array) -> tuple[Array, Array]:
        """The baseline on the effect's scale, and how much it falls as the effect rises.

        An offset keeps zeros finite, and lets a slow mover's counts act by their mean.
        """
        baseline, labels = self.removed(panel.y, effect), np.bincount(panel.task)
        if not self.multiplies:
            return baseline, np.ones(len(baseline))
        baseline = np.maximum(baseline, 0)
        mean, zeros = (np.bincount(panel.task, each) / labels for each in (baseline, baseline == 0))
        offset = COUNT_OFFSET * self.step + (OFFSET_FOR_ZEROS * zeros + 1e-9) * mean + 1e-300
        return np.log(baseline + offset[panel.task]), (mean / (mean + offset))[panel.task]


@dataclass(frozen=True)
class Bends:
    """A skewed column is taken by its logarithm where effects multiply, so that a line is an elasticity."""

    floors: Array
    softness: Array  # a column is linear within this distance of its floor, and logarithmic beyond
    centres: Array
    scales: Array

    @classmethod
    def fit(cls, x: Array, link: Link) -> Self:
        floors, quartile, median = np.quantile(x, [0, 0.25, 0.5], axis=0)
        is_skewed = link.multiplies & (quartile > floors) & (median - floors < SKEWED * (x.mean(0) - floors))
        softness = np.where(is_skewed, SOFT * (quartile - floors), 0)
        bent = cls(floors, softness, 0 * floors, 1 + 0 * floors)(x)
        return cls(floors, softness, bent.mean(0) * is_skewed, np.where(is_skewed, bent.std(0), 1))

    def __call__(self, x: Array) -> Array:
        bent, x = self.softness > 0, x.copy()
        x[:, bent] = np.arcsinh((x[:, bent] - self.floors[bent]) / self.softness[bent])
        return (x - self.centres) / self.scales


class Strengths(NamedTuple):
    """With which each task feels each group."""

    mean: Array  # (tasks, groups)
    covariance: Array  # (tasks, groups, groups)


@dataclass(frozen=True)
class Effects:
    link: Link
    bends: Bends
    basis: Basis
    mean: Array  # (coefficients,)
    root: Array  # (coefficients, coefficients); the covariance is root·rootᵀ
    group: Indices  # of each coefficient
    departures: Array  # (groups,); the variance of tasks' strengths about 1
    rate: float  # of the exponential average that takes out a wandering level
    noise: float  # of a typical task's surprises
    frequencies: Array  # of the season that tasks share, which is no part of the effect
    amplitudes: Array

    @property
    def used(self) -> Indices:
        """The columns that matter."""
        return self.basis.chosen.numpy()[np.unique(self.sources[self.basis.factors.numpy()])[1:]]

    @property
    def sources(self) -> Indices:
        """For each primitive, its place among the basis's columns; -1 for the constant."""
        per_curve = (self.basis.first_column - 1) // max(len(self.basis.curved), 1)
        return np.r_[-1, np.repeat(self.basis.curved.numpy(), per_curve), np.arange(len(self.basis.chosen))]

    def primitives(self, x: Array) -> Array:
        return self.basis.columns(torch.tensor(self.bends(np.nan_to_num(x))), self.link.multiplies).primitives.numpy()

    def are_made_from(self, columns: Mask) -> Mask:
        """(..., primitives), for `columns` (..., all of the panel's)."""
        return columns[..., self.basis.chosen.numpy()][..., self.sources] & (self.sources >= 0)

    def design(self, primitives: Array) -> Array:
        first, second = self.basis.factors.numpy()
        return primitives[:, first] * primitives[:, second]

    def by_group(self, design: Array) -> Array:
        """(rows, groups); the shared effect of each."""
        return design @ (self.mean[:, None] * (self.group[:, None] == np.arange(len(self.departures))))

    def strengths(self, panel: Panel, by_group: Array) -> Strengths:
        """Gauss-Newton steps of a robust regression for each task."""
        labels, prior = np.bincount(panel.task), np.diag(1 / self.departures)
        mean, weights = np.ones((len(labels), len(prior))), np.ones(len(panel.y))
        season = harmonics(panel.time, self.frequencies) @ self.amplitudes
        design = task_surprises(panel.task, by_group, self.rate)
        for _ in range(ROUNDS):
            values, slope = self.link.linearised(panel, np.vecdot(by_group, mean[panel.task]))
            residuals = task_surprises(panel.task, values - slope * season, self.rate)
            for _ in range(2):
                squares = np.bincount(panel.task, weights * residuals**2) + PRIOR_LABELS * self.noise
                noise = (squares / (labels + PRIOR_LABELS))[panel.task]
                weights = trust_in(residuals, noise)
            gram, pull = regression_sums(panel.task, slope[:, None] * design, residuals, weights / noise)
            covariance = np.linalg.inv(gram + prior)
            mean = mean + np.vecdot(covariance, (pull - (mean - 1) @ prior)[:, None])
        return Strengths(mean, covariance)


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
