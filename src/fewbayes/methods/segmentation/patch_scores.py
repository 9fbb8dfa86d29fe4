"""The first stage: a linear regression from a patch's features to the share that each class has of it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from scipy import ndimage
from torch import Tensor

from fewbayes.methods.segmentation.views import MaskedView

# `benchmarks/masks/` chose the first two.
PRIOR_PRECISION = 1.5  # of the weights, for features whose mean squared length is 1
_GUIDE_SPREAD = 1.5  # in patches
LEVEL = 10.0  # a constant feature, so large that the prior leaves its weight free
_ROWS_AT_ONCE = 4096  # are summed in float32
GUIDE_REACH = round(4 * _GUIDE_SPREAD)
_GUIDE_DAMPING = 0.01  # colours that vary by less than a tenth of the image's spread guide little


class PatchScorer(NamedTuple):
    weights: Tensor  # (versions, width, classes)
    levels: Tensor  # (versions, classes)

    def __call__(self, features: Tensor) -> Tensor:
        """Scores (versions, classes, rows, columns)."""
        scores = torch.einsum("rcw,vwk->vkrc", features.to(self.weights), self.weights)
        return scores + self.levels[..., None, None]


class PatchRegression:
    """The labelled patches of all views, to be fitted with various weights."""

    def __init__(self, views: Sequence[MaskedView]) -> None:
        self._taken = [view.weights > 0 for view in views]
        self._weights = self._joined([view.weights for view in views])
        self._shares = self._joined([view.shares for view in views])
        features = self._joined([view.patches.features for view in views]).float()
        shares = self._weights / self._weights.sum()
        self._centre = shares @ features
        features -= self._centre
        self._length = (shares @ features.norm(dim=1).square()).sqrt().clamp(min=1e-3)
        self._x = torch.cat([features.div_(self._length), features.new_full((len(features), 1), LEVEL)], 1)

    def _joined(self, maps: Sequence[Tensor]) -> Tensor:
        return torch.cat([each[taken] for each, taken in zip(maps, self._taken, strict=True)])

    def weighted(self, factors: Sequence[Tensor]) -> PatchScorer:
        """A version for each of the last axis of `factors`: for each view, (rows, columns, versions)."""
        return self._solved(self._sums(self._joined(factors)))

    def without_each(self, folds: Sequence[Tensor], count: int) -> PatchScorer:
        """A version without each fold. `folds` has, for each view, (rows, columns)."""
        sums = self._sums(self._joined(folds)[:, None] == torch.arange(count))
        return self._solved(sums.sum(0) - sums)

    def _sums(self, factors: Tensor) -> Tensor:
        """For each version, the products of the features with themselves and with the shares."""
        sums = []
        for weights in factors.to(self._weights).T * self._weights:
            total = self._x.new_zeros(self._x.shape[1], self._x.shape[1] + self._shares.shape[1]).double()
            for rows in weights.nonzero()[:, 0].split(_ROWS_AT_ONCE):
                x = self._x[rows]
                total += (x * weights[rows, None]).T @ torch.cat([x, self._shares[rows]], 1)
            sums.append(total)
        return torch.stack(sums)

    def _solved(self, sums: Tensor) -> PatchScorer:
        width = sums.shape[1]
        precision = sums[..., :width] + PRIOR_PRECISION * torch.eye(width).to(sums)
        found = torch.cholesky_solve(sums[..., width:], torch.linalg.cholesky(precision)).float()
        weights = found[:, :-1] / self._length
        return PatchScorer(weights, LEVEL * found[:, -1] - self._centre @ weights)


def guided(scores: Tensor, colours: Tensor) -> Tensor:
    """Maps (5, ..., rows, columns): the scores; and the level and slopes of their local regression on colour.

    Taken at a pixel's own colour, that regression moves a patch's blurred outline to the nearest edge
    (He, Sun and Tang, 2013, "Guided image filtering").
    """
    shares = scores.clamp(0, 1).flatten(0, -3)
    mean_colour, mean_share = _local(colours), _local(shares)
    spread = _local(colours[:, None] * colours) - mean_colour[:, None] * mean_colour
    together = _local(colours[:, None] * shares) - mean_colour[:, None] * mean_share
    damped = spread.permute(2, 3, 0, 1) + _GUIDE_DAMPING * torch.eye(len(colours))
    slopes = torch.linalg.solve(damped, together.permute(2, 3, 0, 1)).permute(2, 3, 0, 1)
    level = mean_share - (slopes * mean_colour[:, None]).sum(0)
    return torch.cat([scores[None], torch.cat([level[None], slopes]).reshape(-1, *scores.shape)])


def at_colours(maps: Tensor, colours: Tensor) -> Tensor:
    """The plain and the guided scores (..., 2 × classes, pixels), from `guided` and the pixels' colours."""
    plain, sharp, *slopes = maps
    for slope, colour in zip(slopes, colours, strict=True):
        sharp = torch.addcmul(sharp, slope, colour)
    return torch.cat([plain, sharp], -2)


def _local(maps: Tensor) -> Tensor:
    return torch.from_numpy(
        ndimage.gaussian_filter(maps.numpy(), _GUIDE_SPREAD, radius=GUIDE_REACH, axes=(-2, -1))
    )
