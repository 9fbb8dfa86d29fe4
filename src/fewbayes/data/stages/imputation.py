"""Likely values for a column that is empty in the rows to predict, though it was known in training."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fewbayes.core.batches import Rows
from fewbayes.data.stages.base import Draft, Stage, StagedRows
from fewbayes.data.training_data import TrainingData
from fewbayes.methods.base import Growth

# A row is predicted once for each version, so the number of directions trades accuracy for time.
_DIRECTIONS = 8
VERSIONS = 2 * _DIRECTIONS
_SAMPLE = 2000  # rows, which give a correlation to within 1 / √2000 = 0.02


@dataclass(frozen=True)
class Imputation(Stage):
    """Each feature is a trend in time, its task's level and a deviation."""

    clock: Tensor  # (features,); 1 for the time, if there is one
    trend: Tensor  # (features,)
    mean: Tensor
    between: Tensor  # (features,); variances
    within: Tensor
    pattern: Tensor  # (VERSIONS, features); mean 0 and variance 1, correlated as the deviations are

    @classmethod
    def learn(cls, draft: Draft) -> Draft:
        if not (draft.plain_schema and draft.problem.features):
            return draft
        x = draft.rows.tensor(draft.problem)[:, : draft.problem.features]
        return draft.adding(cls.of(x, torch.from_numpy(draft.data.task_numbers), draft.data.time))

    @classmethod
    def of(cls, x: Tensor, task: Tensor, time: int | None) -> "Imputation":
        sizes = task.bincount().clamp(min=1)[:, None]
        levels = x.new_zeros(len(sizes), x.shape[1]).index_add_(0, task, x) / sizes
        deviations = x - levels[task]
        clock = (torch.arange(x.shape[1]) == (-1 if time is None else time)).to(x)
        elapsed = deviations @ clock
        trend = (1 - clock) * (elapsed @ deviations) / (elapsed @ elapsed + 1e-6)
        levels, deviations = levels - (levels @ clock).outer(trend), deviations.addr_(elapsed, -trend)
        within = deviations.square().sum(0) / max(len(x) - len(sizes), 1)
        between = (levels.var(0, correction=0) - within * (1 / sizes).mean()).clamp(min=0)
        mean, some = (levels * sizes).sum(0) / len(x), slice(None, None, 1 + len(x) // _SAMPLE)
        sample = deviations[some] + (within < 1e-10) * (levels[task[some]] - mean)
        pattern = _sigma_points(sample / (sample.std(0, correction=0) + 1e-12))
        return cls(clock, trend, mean, between, within, pattern)

    def apply(self, rows: StagedRows) -> StagedRows:
        if rows.unknown is None or not rows.unknown.any():
            return rows
        return rows._replace(
            imputed=np.pad(rows.unknown, [(0, 0), (0, rows.x.shape[1] - rows.unknown.shape[1])])
        )

    def versions(self, x: Tensor, unknown: Tensor, examples: Rows | None) -> Tensor:
        """(tasks, rows × VERSIONS, features). `examples` show each task's own level."""
        features = len(self.mean)  # any further columns are always known
        (x, further), unknown = x.tensor_split([features], -1), unknown[..., :features]
        counts, seen = x.new_zeros(len(x), 1), x.new_zeros(len(x), features)
        if examples is not None:
            counts = examples.mask.sum(1, keepdim=True)
            seen = (examples.x[..., :features] * examples.mask[..., None]).sum(1) / counts.clamp(min=1)
        signal = counts * self.between
        reliability = signal / (signal + self.within).clamp(min=1e-12)
        level = self.mean + reliability * (seen - self._drift(seen) - self.mean)
        guesses = (
            level[:, None] + (self.within + self.between * (1 - reliability)).sqrt()[:, None] * self.pattern
        )
        guesses = guesses[:, None] + self._drift(x)[:, :, None]
        filled = torch.where(unknown[:, :, None], guesses, x[:, :, None]).flatten(1, 2)
        return torch.cat([filled, further.repeat_interleave(VERSIONS, 1)], -1)

    def updated(self, growth: Growth, data: TrainingData) -> Self:
        """The further features are taken to be 0."""
        features = len(growth.moved) + len(growth.added)
        parts = ((part.new_zeros(*part.shape[:-1], features), part) for part in vars(self).values())
        return type(self)(*(zeros.index_copy(-1, growth.moved, part) for zeros, part in parts))

    def _drift(self, x: Tensor) -> Tensor:
        return (x @ self.clock)[..., None] * self.trend


def _sigma_points(sample: Tensor) -> Tensor:
    """Pairs of points along the main directions, turned by a cosine transform so that none is extreme."""
    _, sizes, directions = torch.linalg.svd(sample, full_matrices=False)
    main = (sizes[:, None] * directions)[:_DIRECTIONS]
    halves = torch.arange(_DIRECTIONS).to(sample) + 0.5
    points = (math.pi / _DIRECTIONS * halves[:, None] * halves).cos()[:, : len(main)] @ main
    points = points / points.square().mean(0).sqrt().clamp(min=1e-12)
    return torch.cat([points, -points])
