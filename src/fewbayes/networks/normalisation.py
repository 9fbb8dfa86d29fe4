"""Batch normalisation by the statistics of chosen rows, so that no query sees another."""

import torch
from torch import Tensor


class Normaliser:
    """Gives each normalisation layer of one pass, in order, its mean and variance (..., channels).

    They are measured on the rows in `mask` (..., rows), or read from `statistics` (..., count). With
    neither, or with fewer than two values to measure, a layer uses the running ones that it came with.
    A layer's values `x` are (..., rows × positions, channels).
    """

    def __init__(self, mask: Tensor | None = None, statistics: Tensor | None = None) -> None:
        self.mask, self.statistics = mask, statistics
        self._used: list[Tensor] = []

    def used(self, like: Tensor) -> Tensor:
        """The statistics of this pass, with the leading axes of `like` (..., 0)."""
        return torch.cat([like, *(part.expand(*like.shape[:-1], -1) for part in self._used)], dim=-1)

    def centred(self, x: Tensor, mean: Tensor | None, variance: Tensor | None) -> tuple[Tensor, Tensor]:
        """`x` less its mean, and its variance; given the running ones."""
        mean, variance = self._known(x, x.shape[-1], mean, variance)
        if (measure := self._shares(x)) is None:
            return x - mean[..., None, :], variance
        share, enough = measure
        mean = torch.where(enough, (share @ x).squeeze(-2), mean)
        centred = x + mean[..., None, :].neg()  # subtracting would negate the whole gradient instead
        variance = torch.where(enough, (share @ (centred * centred)).squeeze(-2), variance)
        self._used += [mean, variance]
        return centred, variance

    def moments(
        self, x: Tensor, mean: Tensor | None, variance: Tensor | None, through: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Of `x @ through`, without forming it."""
        mean, variance = self._known(x, through.shape[-1], mean, variance)
        if (measure := self._shares(x)) is None:
            return mean, variance
        share, enough = measure
        centre = share @ x
        centred = x - centre
        covariance = (centred.mT * share) @ centred
        mean = torch.where(enough, (centre @ through).squeeze(-2), mean)
        variance = torch.where(enough, ((covariance @ through) * through).sum(-2).clamp(min=0), variance)
        self._used += [mean, variance]
        return mean, variance

    def _known(
        self, like: Tensor, channels: int, mean: Tensor | None, variance: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if self.statistics is not None:
            first = sum(part.shape[-1] for part in self._used)
            self._used += self.statistics[..., first : first + 2 * channels].chunk(2, dim=-1)
            return self._used[-2], self._used[-1]
        if mean is None or variance is None:
            return like.new_zeros(channels), like.new_ones(channels)
        return mean, variance

    def _shares(self, x: Tensor) -> tuple[Tensor, Tensor] | None:
        """Each value's weight in a mean, (..., 1, rows × positions), and whether there are two values."""
        if self.mask is None or self.statistics is not None:
            return None
        positions = x.shape[-2] // max(self.mask.shape[-1], 1)
        count = self.mask.sum(-1, keepdim=True) * positions
        share = self.mask.to(x.dtype) / count.clamp(min=1)
        return share[..., None].expand(*share.shape, positions).flatten(-2).unsqueeze(-2), count > 1
