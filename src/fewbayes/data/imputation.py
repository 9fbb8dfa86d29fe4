"""Likely values for a column that is empty in the rows to predict, though it was known in training."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fewbayes.core.batches import Rows

_DIRECTIONS, _SAMPLE = 8, 2000
VERSIONS = 2 * _DIRECTIONS


@dataclass(frozen=True)
class Imputation:
    """Each feature is a trend in time, its task's level and a deviation. The model file holds the fields."""

    clock: Tensor  # (features,); 1 for the time, if there is one
    trend: Tensor  # (features,)
    mean: Tensor
    between: Tensor  # (features,); variances
    within: Tensor
    pattern: Tensor  # (VERSIONS, features); mean 0 and variance 1, correlated as the deviations are

    @classmethod
    def learn(cls, x: Tensor, task: Tensor, time: int | None) -> "Imputation":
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

    def versions(self, x: Tensor, unknown: Tensor, examples: Rows | None) -> Tensor:
        """(tasks, rows × VERSIONS, features). `examples` show each task's own level."""
        features = len(self.mean)  # any further columns are always known
        (x, further), unknown = x.tensor_split([features], -1), unknown[..., :features]
        counts, seen = x.new_zeros(len(x), 1), x.new_zeros(len(x), features)
        if examples is not None:
            counts = examples.mask.sum(1, keepdim=True)
            seen = (examples.x[..., :features] * examples.mask[..., None]).sum(1) / counts.clamp(min=1)
        signal = counts * self.between
        trust = signal / (signal + self.within).clamp(min=1e-12)
        level = self.mean + trust * (seen - self._drift(seen) - self.mean)
        guesses = level[:, None] + (self.within + self.between * (1 - trust)).sqrt()[:, None] * self.pattern
        guesses = guesses[:, None] + self._drift(x)[:, :, None]
        filled = torch.where(unknown[:, :, None], guesses, x[:, :, None]).flatten(1, 2)
        return torch.cat([filled, further.repeat_interleave(VERSIONS, 1)], -1)

    def placed(self, places: list[int], features: int) -> "Imputation":
        """Among so many features, of which the further ones are taken to be 0."""
        at = torch.tensor(places, dtype=torch.int64)
        return Imputation(
            *(
                part.new_zeros(*part.shape[:-1], features).index_copy(-1, at, part)
                for part in vars(self).values()
            )
        )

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
