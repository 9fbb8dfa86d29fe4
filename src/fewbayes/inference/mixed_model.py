"""A linear mixed model with splines, quick enough to fit dozens of times before a method is trained.

    y = fixed·β + random·u(task) + Σ effect(level of each grouping) + noise

The variances are fitted by expectation maximisation and by MacKay's fixed point. With M = (ZᵀZ + σ²G⁻¹)⁻¹
for a task's random design Z, its effects are u = MZᵀr, and σ²V⁻¹r is what they leave of the residual r.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbayes.core.episodes import Indices
from fewbayes.metrics import Floats

# These limits are budgets of time.
_MOST_COLUMNS = 60
_MOST_CURVED = 8
_SAMPLE = 5000  # rows on which the columns are ranked and the knots are placed
# The rest are judgements, for standardised columns and labels.
_FEWEST_VALUES_TO_CURVE = 5  # a line with three knots has as many parameters
_KNOTS = (0.2, 0.45, 0.75)  # quantiles of a column
_INTERCEPT_PRECISION = 0.01  # nearly flat
_LINEAR_PRECISION = 2.0
_KNOT_PRECISION = 6.0  # a bend is expected to be smaller than a slope
_FIRST_VARIANCE = 0.3  # tasks and noise each start with about a third of the labels' variance
_FIRST_LEVEL_VARIANCE = 0.1
_RIDGE = 0.01  # of the noise's variance, which keeps the tasks' covariance invertible
_LEAST_FREEDOM = 1.5  # degrees of freedom for that covariance, which a single task would not give
_LEAST_VARIANCE = 1e-8
_DAMPING = 0.8  # all levels move at once, so full steps could overshoot
_POOLED_ROWS = 4  # the weight of all tasks' noise in the estimate for one
_SPREADS = np.geomspace(
    1e-3, 5, 200
)  # tried for the tasks' levels, as multiples of the spread of their means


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
        curved = [
            column for column in columns if len(np.unique(sample[:, column])) >= _FEWEST_VALUES_TO_CURVE
        ][:_MOST_CURVED]
        knots = [(column, at) for column in curved for at in np.quantile(sample[:, column], _KNOTS)]
        hinges = [np.maximum(x[:, column] - at, 0) for column, at in knots]
        fixed = np.column_stack([np.ones(len(x)), x[:, columns], *hinges])
        precision = np.r_[
            _INTERCEPT_PRECISION, [_LINEAR_PRECISION] * len(columns), [_KNOT_PRECISION] * len(knots)
        ]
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
    sums = np.zeros((groups, *values.shape[1:]))
    for at in np.ndindex(values.shape[1:]):
        sums[:, *at] = np.bincount(group, values[:, *at], groups)
    return sums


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
        gram = _gram(design, tasks)
        cross = np.stack([sums_by(task, column[:, None] * fixed, tasks) for column in random.T], 1)
        fixed_gram, present = fixed.T @ fixed, gram[:, 0, 0] > 0
        covariance, noise, shared = _FIRST_VARIANCE * np.eye(terms), _FIRST_VARIANCE, np.zeros(len(y))
        levels = [_GroupingEffects(design, each) for each in groupings]
        for _ in range(rounds):
            inverse = _inverse(gram, noise, covariance)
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
            covariance = (moments + _RIDGE * noise * np.eye(terms)) / max(present.sum() - 1, _LEAST_FREEDOM)
            noise = max(float(left @ left) / max(len(y) - used, 1), _LEAST_VARIANCE)
        return cls(
            coefficients, covariance, noise, shared, left, tuple(each.evidence(left) for each in levels)
        )

    def predict(self, examples: Design, y: Floats, rows: Design) -> tuple[Floats, Floats]:
        """The mean and variance of each row, from its own task's examples."""
        gram = _gram(examples, int(max(examples.task.max(), rows.task.max())) + 1)
        inverse = _inverse(gram, self.noise, self.task_covariance)
        effects, _ = _task_effects(examples, inverse, y - examples.fixed @ self.coefficients)
        mean = rows.fixed @ self.coefficients + (rows.random * effects[rows.task]).sum(1)
        leverage = np.einsum("ri,rij,rj->r", rows.random, inverse[rows.task], rows.random)
        return mean, self.noise * (1 + leverage)


def shrunken_means(values: Floats, task: Indices) -> Floats:
    """Each task's level above the average task, and its variance: (2, tasks, outputs), from (rows, outputs).

    This is the model with levels alone. That case is cheap enough to give each task its own noise, and to
    integrate over the tasks' spread under a flat prior (Gelman et al. 2013, section 5.4).
    """
    sizes = np.bincount(task)[:, None]
    means = sums_by(task, values, len(sizes)) / sizes
    squares = sums_by(task, np.square(values - means[task]), len(sizes))
    pooled = squares.sum(0) / (len(task) - len(sizes))
    errors = ((squares + _POOLED_ROWS * pooled) / (sizes - 1 + _POOLED_ROWS) / sizes).clip(1e-100)
    return np.stack([_shrunken(*each) for each in zip(means.T, errors.T, strict=True)], -1)


def _shrunken(means: Floats, errors: Floats) -> Floats:
    """`errors` holds the squared standard errors of the `means`."""
    spreads = np.sqrt(means.var() + errors.mean()) * _SPREADS[:, None]
    precision = 1 / (spreads**2 + errors)
    total = precision.sum(1, keepdims=True)
    offsets = means - (precision * means).sum(1, keepdims=True) / total
    evidence = (np.log(precision) - precision * offsets**2).sum(1) - np.log(total[:, 0])
    log_weights = evidence / 2 + np.log(spreads[:, 0])
    weights, kept = np.exp(log_weights - log_weights.max()), spreads**2 * precision
    weights /= weights.sum()
    level = weights @ (kept * offsets)
    # Levels are measured from the average of these tasks, so the error of the overall mean mostly cancels.
    variance = kept * errors + (kept - kept.mean(1, keepdims=True)) ** 2 / total
    return np.array([level, weights @ (variance + (kept * offsets - level) ** 2)])


def _gram(design: Design, tasks: int) -> Floats:
    """ZᵀZ for each task."""
    return sums_by(design.task, design.random[:, :, None] * design.random[:, None], tasks)


def _inverse(gram: Floats, noise: float, covariance: Floats) -> Floats:
    """M for each task."""
    return np.asarray(np.linalg.inv(gram + noise * np.linalg.inv(covariance)), float)


def _task_effects(design: Design, inverse: Floats, residual: Floats) -> tuple[Floats, Floats]:
    """(tasks, terms), and what they leave of each row's residual."""
    by_task = sums_by(design.task, design.random * residual[:, None], len(inverse))
    effects = (inverse @ by_task[..., None])[..., 0]
    return effects, residual - (design.random * effects[design.task]).sum(1)


class _GroupingEffects:
    """One grouping's effects. Task effects are integrated out, so a level may hold whole tasks."""

    def __init__(self, design: Design, level: Indices) -> None:
        self._level, count = level, int(level.max()) + 1
        cells, self._cell = np.unique(design.task * count + level, return_inverse=True)
        self._task_of_cell, self._level_of_cell = np.divmod(cells, count)
        self._random = sums_by(self._cell, design.random, len(cells))
        self._effects, self._weights = np.zeros(count), np.zeros(len(cells))
        self._variance, self.parameters_used = _FIRST_LEVEL_VARIANCE, 0.0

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
        self._effects += _DAMPING * step
        return _DAMPING * step[self._level]

    def evidence(self, left: Floats) -> LevelEvidence:
        sums = np.bincount(self._cell, left) + self._weights * self._effects[self._level_of_cell]
        return LevelEvidence(self._task_of_cell, self._level_of_cell, sums, self._weights, self._variance)
