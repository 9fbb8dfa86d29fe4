"""All that the trend's posterior needs of some tasks: sums that add up, across folds and across fits.

With V the covariance of a task's labels about the trend, X its design followed by its labels, and Z its rows'
levels as 0s and 1s, they are XᵀV⁻¹X, ZᵀV⁻¹X and the sparse ZᵀV⁻¹Z.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fewbayes.methods.gp.trend import Trend

_MOST_LEVELS_FACTORISED = 1500  # With more, conjugate gradients are quicker, and need no dense matrix.
_TOLERANCE = 1e-4  # of their relative residual; the Schur complement errs only by its square
_MOST_ITERATIONS = 200  # This bounds the time for levels that are poorly connected.


@dataclass(frozen=True)
class TrendSums:
    gram: Tensor  # (latents, coefficients + 1, coefficients + 1)
    cross: Tensor  # (latents, levels, coefficients + 1)
    pairs: list[Any]  # for each latent, a sparse (levels, levels); none without levels

    @classmethod
    def of(cls, design: Tensor, values: Tensor, whitener: Tensor, places: Tensor, levels: int) -> "TrendSums":
        """`whitener` (tasks, latents, rows, rows) is W in V⁻¹ = WᵀW; `places` is (tasks, rows, groupings)."""
        tasks, latents, rows = values.shape
        both = torch.cat([design[:, None].expand(-1, latents, -1, -1), values[..., None]], -1)
        white = whitener @ both
        flat = white.movedim(1, 0).flatten(1, 2)
        cross, pairs = flat.new_zeros(latents, levels, flat.shape[-1]), []
        if levels:
            weighed = (whitener.mT @ white).movedim(1, 0).flatten(1, 2)
            for place in places.flatten(0, 1).T:
                cross.index_add_(1, place, weighed)
            starts = np.arange(tasks * rows + 1) * places.shape[-1]
            entries = np.ones(places.numel()), places.flatten().numpy(), starts
            members = sparse.csr_array(entries, shape=(tasks * rows, levels))
            for inverse in (whitener.mT @ whitener).movedim(1, 0).contiguous().numpy():
                blocks = sparse.bsr_array((inverse, np.arange(tasks), np.arange(tasks + 1)))
                pairs.append(members.T.tocsr() @ (blocks.tocsr() @ members))
        return cls(flat.mT @ flat, cross, pairs)

    @classmethod
    def behind(cls, trend: Trend, deviations: Tensor, keys: Tensor) -> "TrendSums":
        """Sums that give this posterior, whose coefficients had those prior `deviations`.

        They hold the prior of its levels, which must not be counted again. `keys` may have grown since.
        """
        inverse = torch.linalg.inv(trend.root)
        precision, place = inverse.mT @ inverse, torch.searchsorted(keys, trend.keys)
        gram = torch.nn.functional.pad(precision - deviations.pow(-2).diag(), (0, 1, 0, 1))
        gram[:, -1, :-1] = gram[:, :-1, -1] = (precision @ trend.mean[..., None])[..., 0]
        solved = gram.new_zeros(len(gram), len(keys), gram.shape[-1])
        weights = torch.zeros_like(solved[..., 0])
        solved[:, place, :-1], weights[:, place] = trend.level_slopes, 1 / trend.level_variance
        solved[:, place, -1] = trend.level_mean + (trend.level_slopes @ trend.mean[..., None])[..., 0]
        cross = weights[..., None] * solved
        pairs = [sparse.diags_array(each, format="csr") for each in weights.numpy()] if len(keys) else []
        return cls(gram + solved.mT @ cross, cross, pairs)

    def plus(self, other: "TrendSums", sign: int = 1) -> "TrendSums":
        pairs = [own + sign * others for own, others in zip(self.pairs, other.pairs, strict=True)]
        return TrendSums(self.gram + sign * other.gram, self.cross + sign * other.cross, pairs)

    def without_levels(self, prior_precision: Tensor, members: Tensor) -> "LevelsOut":
        """Integrates the levels out. `members` (levels, groupings) says which grouping each belongs to."""
        if not self.pairs:
            return LevelsOut(
                self.gram, self.cross, self.cross[..., 0], self.gram.new_zeros(len(self.gram), 0)
            )
        matrices = [each + sparse.diags_array(prior_precision.numpy()) for each in self.pairs]
        means = members / members.sum(0).clamp(min=1)
        both = torch.stack(
            [_solved(m, torch.cat([x, means], 1)) for m, x in zip(matrices, self.cross, strict=True)]
        )
        solved, of_means = both.tensor_split([self.cross.shape[-1]], -1)
        images = torch.stack([torch.from_numpy(m @ x) for m, x in zip(matrices, solved.numpy(), strict=True)])
        # In this form an inexact solution errs to second order, and leaves the complement positive.
        taken = solved.mT @ (self.cross - images / 2)
        variance = 1 / torch.from_numpy(np.stack([each.diagonal() for each in matrices]))
        common = ((means * of_means).sum(1) - variance @ means.square()).clamp(min=0)
        return LevelsOut(self.gram - taken - taken.mT, solved, variance, common)


class KeyedSums(NamedTuple):
    """Sums with the sorted keys of their levels, so that those of tasks with other levels can be added."""

    sums: TrendSums
    keys: Tensor

    def plus(self, other: "KeyedSums") -> "KeyedSums":
        keys = torch.cat([self.keys, other.keys]).unique()
        return KeyedSums(self._among(keys).plus(other._among(keys)), keys)

    def _among(self, keys: Tensor) -> TrendSums:
        gram, cross, count = self.sums.gram, self.sums.cross, len(self.keys)
        place = torch.searchsorted(keys, self.keys)
        spread = sparse.csr_array(
            (np.ones(count), (place.numpy(), np.arange(count))), shape=(len(keys), count)
        )
        return TrendSums(
            gram,
            cross.new_zeros(len(cross), len(keys), cross.shape[-1]).index_copy_(1, place, cross),
            [spread @ each @ spread.T for each in self.sums.pairs],
        )


class LevelsOut(NamedTuple):
    """The sums with the levels integrated out. A is ZᵀV⁻¹Z plus the levels' prior precision."""

    gram: Tensor  # the Schur complement
    solved: Tensor  # A⁻¹ZᵀV⁻¹X
    variance: Tensor  # (latents, levels); one over A's diagonal
    common_variance: Tensor  # (latents, groupings); what that leaves out of the variance of a grouping's mean


def _solved(matrix: Any, right: Tensor) -> Tensor:
    if len(right) <= _MOST_LEVELS_FACTORISED:
        return torch.cholesky_solve(right, torch.linalg.cholesky_ex(torch.from_numpy(matrix.toarray())).L)
    # SciPy's conjugate gradients take one right-hand side at a time, which is several times slower.
    diagonal = torch.from_numpy(matrix.diagonal())[:, None]
    solution, left, direction = torch.zeros_like(right), right, right / diagonal
    first = size = (left * direction).sum(0) + 1e-300
    for _ in range(_MOST_ITERATIONS):
        image = torch.from_numpy(matrix @ direction.numpy())
        step = size / ((direction * image).sum(0) + 1e-300) * (size > _TOLERANCE**2 * first)
        if not step.any():
            break
        solution, left = solution.addcmul(step, direction), left.addcmul(-step, image)
        size, before = (left.square() / diagonal).sum(0) + 1e-300, size
        direction = (left / diagonal).addcmul(size / before, direction)
    return solution
