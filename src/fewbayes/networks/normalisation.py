"""Batch normalisation by the statistics of chosen rows, so that no query sees another."""

import math

import torch
from torch import Tensor


class Normaliser:
    """Gives each normalisation layer of one pass, in order, its mean and variance.

    They are measured on the rows in `mask` (..., rows), or read from `statistics` (..., count).
    With neither, layers use the running statistics that they came with.
    """

    def __init__(self, mask: Tensor | None = None, statistics: Tensor | None = None) -> None:
        self.mask, self.statistics = mask, statistics
        self._used: list[Tensor] = []

    def used(self, like: Tensor) -> Tensor:
        """The statistics of this pass; `like` (..., 0) stands in if there were none."""
        return torch.cat([like, *self._used], dim=-1)

    def moments(self, x: Tensor, mean: Tensor | None, variance: Tensor | None) -> tuple[Tensor, Tensor]:
        """For `x` (..., rows, positions, channels) and running statistics; each (..., channels)."""
        channels = x.shape[-1]
        mean = x.new_zeros(channels) if mean is None else mean
        variance = x.new_ones(channels) if variance is None else variance
        if self.statistics is not None:
            first = sum(part.shape[-1] for part in self._used)
            mean, variance = self.statistics[..., first : first + 2 * channels].chunk(2, dim=-1)
        elif self.mask is not None:
            share, enough = shares(self.mask, x)
            values = x.flatten(-3, -2)
            own_mean = share @ values
            own_variance = share @ (values - own_mean).square()
            mean = torch.where(enough, own_mean.squeeze(-2), mean)
            variance = torch.where(enough, own_variance.squeeze(-2), variance)
        else:
            return mean, variance
        self._used += [mean, variance]
        return mean, variance


def shares(mask: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Each value's weight (..., 1, rows × positions) in a mean, and whether there is a spread to measure."""
    each = math.prod(x.shape[-3:-1]) // max(mask.shape[-1], 1)
    count = mask.sum(-1, keepdim=True) * each
    share = mask.to(x.dtype) / count.clamp(min=1)
    return share[..., None].expand(*share.shape, each).flatten(-2).unsqueeze(-2), count > 1
