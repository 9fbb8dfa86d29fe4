"""A rough distribution over a task's labels, given its inputs, that holds none of them.

Labels are linear in some fixed features of a row, with weights that are Gaussian over tasks. Classes are
taken as one-hot numbers. The mean, the covariance and the noise are fitted by expectation maximisation.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.core.batches import Problem, Rows

# Budgets of size and time. Wider rows are first projected on their `_LINES` most telling directions.
_LINES, _WAVES, _ROUNDS = 8, 24, 20
_FREQUENCY = 2.0  # in radians for each standard deviation: a typical wave turns once across a column's range
_FLOOR = 1e-4  # under each variance, so that the covariance can be inverted


class LabelSummary(NamedTuple):
    directions: Tensor  # (columns, lines)
    waves: Tensor  # (lines + 1, waves); their frequencies, and then their phases
    mean: Tensor  # (features, outputs)
    factor: Tensor  # (features, features); of the weights' covariance, which the outputs share
    noise: Tensor  # its standard deviation
    units: Tensor  # (4, outputs); each one's centre and scale, and its least and greatest value
    is_whole: Tensor

    @classmethod
    def of(cls, tasks: Rows, problem: Problem, generator: torch.Generator) -> "LabelSummary":
        """The inputs of `tasks` are standardised."""
        x, real = tasks.x.double(), tasks.mask[..., None]
        y = tasks.y[..., None] == torch.arange(problem.classes) if problem.classes else tasks.y
        y = y.reshape(*tasks.mask.shape, -1).double()
        seen = y[tasks.mask]
        centre, scale = seen.mean(0), seen.std(0, correction=0).clamp(min=_FLOOR)
        y = (y - centre) / scale * real
        directions = _directions(x, y)
        lines = directions.shape[1]
        frequencies = torch.randn(lines, _WAVES, generator=generator) * _FREQUENCY / math.sqrt(max(lines, 1))
        waves = torch.cat([frequencies, 2 * math.pi * torch.rand(1, _WAVES, generator=generator)])
        mean, covariance, noise = _fitted(_features(x, directions, waves) * real, y, seen.numel())
        units = torch.stack([centre, scale, seen.amin(0), seen.amax(0)])
        factor, is_whole = torch.linalg.cholesky(covariance), (seen == seen.round()).all()
        return cls(directions, waves, mean.float(), factor.float(), noise.sqrt().float(), units, is_whole)

    def draw(self, x: Tensor, problem: Problem, generator: torch.Generator) -> Tensor:
        """Labels for standardised inputs (tasks, rows, columns)."""
        weights = self.mean + self.factor @ torch.randn(len(x), *self.mean.shape, generator=generator)
        y = _features(x.float(), self.directions, self.waves) @ weights
        centre, scale, least, greatest = self.units
        y = centre + scale * (y + self.noise * torch.randn(y.shape, generator=generator))
        if problem.classes:
            return y.argmax(2)
        # A user's likelihood may allow only whole or positive values.
        y = (y.round() if self.is_whole else y).clamp(least, greatest)
        return y.view(*x.shape[:2], *problem.target_shape).to(x)


def _directions(x: Tensor, y: Tensor) -> Tensor:
    """Those along which the tasks' labels rise most."""
    if x.shape[2] <= _LINES:
        return torch.eye(x.shape[2]).half()
    slopes = (y.mT @ x).flatten(0, 1)
    return torch.linalg.svd(slopes, full_matrices=False).Vh[:_LINES].T.half()


def _features(x: Tensor, directions: Tensor, waves: Tensor) -> Tensor:
    lines = torch.nn.functional.pad(x @ directions.to(x), (0, 1), value=1)
    return torch.cat([lines, (lines @ waves.to(x)).cos() * math.sqrt(2 / _WAVES)], dim=2)


def _fitted(features: Tensor, y: Tensor, values: int) -> tuple[Tensor, Tensor, Tensor]:
    """The weights' mean and covariance, and the noise's variance. Padding is 0, and `values` are real."""
    gram, cross, (tasks, _, outputs) = features.mT @ features, features.mT @ y, y.shape
    identity = torch.eye(gram.shape[1], dtype=y.dtype)
    mean, covariance, noise = torch.zeros_like(cross[0]), identity, y.new_tensor(0.25)
    for _ in range(_ROUNDS):
        precision = torch.linalg.inv(covariance)
        unsure = torch.linalg.inv(precision + gram / noise)
        weights = unsure @ (precision @ mean + cross / noise)
        offsets = weights - (mean := weights.mean(0))
        covariance = (unsure + offsets @ offsets.mT / outputs).sum(0) / tasks + _FLOOR * identity
        noise = ((y - features @ weights).square().sum() + outputs * (unsure * gram).sum()) / values + _FLOOR
    return mean, covariance, noise
