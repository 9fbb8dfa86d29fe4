"""A linear mixed model with splines, quick enough to fit dozens of times before a method is trained.

    y = fixed·β + random·u(task) + Σ effect(level of each grouping) + noise

The variances are fitted by expectation maximisation and by MacKay's fixed point. With M = (ZᵀZ + σ²G⁻¹)⁻¹
for a task's random design Z, its effects are u = MZᵀr, and σ²V⁻¹r is what they leave of the residual r.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.int64]

_MOST_COLUMNS, _MOST_CURVED, _SAMPLE = 60, 8, 5000
_LINEAR_PRECISION, _KNOT_PRECISION = 2.0, 6.0
_LEAST_VARIANCE = 1e-8


class Design(NamedTuple):
    fixed: Floats  # (rows, terms)
    precision: Floats  # (terms,); of each coefficient's prior
    random: Floats  # (rows, 1 or 2); a level, and a slope in time
    task: Indices

    @classmethod
    def of(cls, x: NDArray[np.floating], y: Floats, task: Indices, time: int | None) -> "Design":
        """From standardised columns, of which `time` may be one."""
        step = max(1, len(x) // _SAMPLE)
        sample = x[::step]
        relevance = np.abs((y[::step] - y.mean()) @ sample) / (sample.std(0) + 1e-9)
        if time is not None:
            relevance[time] = np.inf
        columns = np.argsort(-relevance, kind="stable")[:_MOST_COLUMNS]
        curved = [column for column in columns if len(np.unique(sample[:, column])) > 4][:_MOST_CURVED]
        knots = [
            (column, at) for column in curved for at in np.quantile(sample[:, column], [0.2, 0.45, 0.75])
        ]
        hinges = [np.maximum(x[:, column] - at, 0) for column, at in knots]
        fixed = np.column_stack([np.ones(len(x)), x[:, columns], *hinges])
        precision = np.r_[0.01, [_LINEAR_PRECISION] * len(columns), [_KNOT_PRECISION] * len(knots)]
        return cls(fixed, precision, fixed[:, : 1 if time is None else 2], task)

    def rows(self, chosen: NDArray[np.bool_] | Indices) -> "Design":
        return Design(self.fixed[chosen], self.precision, self.random[chosen], self.task[chosen])


class LevelEvidence(NamedTuple):
    """What each task's rows of one level say about its effect: sum / weight, with variance σ² / weight."""

    task: Indices
    level: Indices
    sums: Floats
    weights: Floats
    variance: float  # of the effects


def sums_by(group: Indices, values: Floats, groups: int) -> Floats:
    """(groups, ...) from `values` (rows, ...)."""
    columns = [np.bincount(group, column, groups) for column in values.reshape(len(values), -1).T]
    return np.stack(columns, 1, dtype=float).reshape(groups, *values.shape[1:])


@dataclass(frozen=True)
class MixedModel:
    coefficients: Floats
    task_covariance: Floats
    noise: float
    shared: Floats  # (rows,); the sum of the groupings' effects at each training row
    left: Floats  # (rows,); what all terms leave of each training row
    evidence: tuple[LevelEvidence, ...]

    @classmethod
    def fit(
        cls, design: Design, y: Floats, groupings: Sequence[Indices] = (), rounds: int = 12
    ) -> "MixedModel":
        """`y` is standardised. Each grouping gives every row a level, numbered from 0."""
        fixed, precision, random, task = design
        tasks, terms = int(task.max()) + 1, random.shape[1]
        gram = sums_by(task, random[:, :, None] * random[:, None], tasks)
        cross = np.stack([sums_by(task, column[:, None] * fixed, tasks) for column in random.T], 1)
        fixed_gram, present = fixed.T @ fixed, gram[:, 0, 0] > 0
        covariance, noise, shared = 0.3 * np.eye(terms), 0.3, np.zeros(len(y))
        levels = [_Levels(design, each) for each in groupings]
        for _ in range(rounds):
            inverse = np.linalg.inv(gram + noise * np.linalg.inv(covariance))
            own, weighed = y - shared, (inverse @ cross).reshape(tasks * terms, -1)
            normal = fixed_gram - cross.reshape(tasks * terms, -1).T @ weighed
            solver = np.linalg.inv(normal + noise * np.diag(precision))
            by_task = sums_by(task, random * own[:, None], tasks)
            coefficients = solver @ (fixed.T @ own - weighed.T @ by_task.ravel())
            used = (solver * normal).sum() + (inverse * gram).sum()
            residual = own - fixed @ coefficients
            for each in levels:
                change = each.improve(_task_effects(design, inverse, residual)[1], inverse, noise)
                shared, residual, used = shared + change, residual - change, used + each.parameters_used
            effects, left = _task_effects(design, inverse, residual)
            moments = (effects[:, :, None] * effects[:, None] + noise * inverse)[present].sum(0)
            covariance = (moments + 0.01 * noise * np.eye(terms)) / max(present.sum() - 1, 1.5)
            noise = max(float(left @ left) / max(len(y) - used, 1), _LEAST_VARIANCE)
        return cls(
            coefficients, covariance, noise, shared, left, tuple(each.evidence(left) for each in levels)
        )

    def predict(self, examples: Design, y: Floats, rows: Design) -> tuple[Floats, Floats]:
        """The mean and variance of each row, from its own task's examples."""
        inverse = self._inverse(examples, int(max(examples.task.max(), rows.task.max())) + 1)
        effects, _ = _task_effects(examples, inverse, y - examples.fixed @ self.coefficients)
        mean = rows.fixed @ self.coefficients + (rows.random * effects[rows.task]).sum(1)
        return mean, self.noise * (1 + _leverage(rows, inverse))

    def _inverse(self, design: Design, tasks: int) -> Floats:
        gram = sums_by(design.task, design.random[:, :, None] * design.random[:, None], tasks)
        return np.linalg.inv(gram + self.noise * np.linalg.inv(self.task_covariance))


def _task_effects(design: Design, inverse: Floats, residual: Floats) -> tuple[Floats, Floats]:
    """(tasks, terms), and what they leave of each row's residual."""
    by_task = sums_by(design.task, design.random * residual[:, None], len(inverse))
    effects = (inverse @ by_task[..., None])[..., 0]
    return effects, residual - (design.random * effects[design.task]).sum(1)


def _leverage(design: Design, inverse: Floats) -> Floats:
    return np.einsum("ri,rij,rj->r", design.random, inverse[design.task], design.random)


class _Levels:
    """One grouping's effects. Task effects are integrated out, so a level may hold whole tasks."""

    def __init__(self, design: Design, level: Indices) -> None:
        self._level, count = level, int(level.max()) + 1
        cells, self._cell = np.unique(design.task * count + level, return_inverse=True)
        self._task_of_cell, self._level_of_cell = np.divmod(cells, count)
        self._random = sums_by(self._cell, design.random, len(cells))
        self._effects, self._weights, self._variance = np.zeros(count), np.zeros(len(cells)), 0.1
        self.parameters_used = 0.0

    def improve(self, left: Floats, inverse: Floats, noise: float) -> Floats:
        """One damped Jacobi step. Returns the change at each row."""
        absorbed = np.einsum("ci,cij,cj->c", self._random, inverse[self._task_of_cell], self._random)
        self._weights = (self._random[:, 0] - absorbed).clip(0)
        weights, shrinkage = np.bincount(self._level_of_cell, self._weights), noise / self._variance
        step = (np.bincount(self._level, left) - shrinkage * self._effects) / (weights + shrinkage)
        self.parameters_used = float((weights / (weights + shrinkage)).sum())
        self._variance = max(
            float(np.square(self._effects + step).sum()) / self.parameters_used, _LEAST_VARIANCE
        )
        self._effects += 0.8 * step
        return 0.8 * step[self._level]

    def evidence(self, left: Floats) -> LevelEvidence:
        sums = np.bincount(self._cell, left) + self._weights * self._effects[self._level_of_cell]
        return LevelEvidence(self._task_of_cell, self._level_of_cell, sums, self._weights, self._variance)
