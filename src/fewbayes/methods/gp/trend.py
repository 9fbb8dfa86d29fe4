"""The Gaussian posterior over what tasks share.

    latent value = design(x)·β + Σ effect(the row's level in each grouping) + the task's own process

Given β, the effects of levels are taken to be independent but for one common error, and their means move
with β. So thousands of levels cost little, and yet an effect and a coefficient that the data cannot tell
apart have correlated errors.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fewbayes.methods.gp.buffers import Buffers

LEVEL_KEY_BITS = 48  # The bits of a key above these hold the number of its grouping.


class TrendAt(NamedTuple):
    """The trend at some rows, with leading axes (tasks, latents, rows)."""

    mean: Tensor
    loadings: Tensor  # (..., normals); on independent standard normals, which all tasks share
    level_deviation: Tensor  # (..., groupings)


class Trend(Buffers):
    centre: Tensor  # (); the prior mean of the level
    spreads: Tensor  # (2,); of the latent values within tasks and over all, which the priors of scales follow
    log_scales: Tensor  # (terms,)
    mean: Tensor  # (latents, coefficients)
    root: Tensor  # (latents, coefficients, coefficients); the covariance is root·rootᵀ
    log_level_scales: Tensor  # (groupings,)
    keys: Tensor  # (levels,); sorted
    level_mean: Tensor  # (latents, levels)
    level_slopes: Tensor  # (latents, levels, coefficients); how far an effect falls as a coefficient rises
    level_variance: Tensor  # (latents, levels); given β
    common_deviation: Tensor  # (latents, groupings); of an error that all known levels of one have in common

    @property
    def normals(self) -> int:
        """The number of standard normals that the loadings multiply."""
        return self.mean.shape[-1] + len(self.log_level_scales)

    def at(self, design: Tensor, keys: Tensor, certain: bool = False) -> TrendAt:
        """The trend at `design` (tasks, rows, coefficients) and `keys` (tasks, rows, groupings).

        With `certain`, β is taken to be its mean.
        """
        mean, design = (design @ self.mean.T).mT, design[:, None]
        deviation = self.log_level_scales.exp().expand(*mean.shape, -1)
        common = torch.zeros_like(deviation)
        if len(self.keys):
            place, is_known = self.places(keys)
            is_known = is_known[:, None]
            common = self.common_deviation[:, None] * is_known
            mean = mean + (self.level_mean[:, place].movedim(0, 1) * is_known).sum(-1)
            deviation = self.level_variance[:, place].movedim(0, 1).sqrt().where(is_known, deviation)
            for grouping in range(0 if certain else keys.shape[-1]):
                slopes = self.level_slopes[:, place[..., grouping]].movedim(0, 1)
                design = design - slopes * is_known[..., grouping, None]
        if certain:
            return TrendAt(mean, mean.new_zeros(*mean.shape, 0), deviation)
        by_latent = design.expand(*mean.shape, -1).movedim(1, 0)
        loadings = (by_latent.flatten(1, 2) @ self.root).view(by_latent.shape).movedim(0, 1)
        return TrendAt(mean, torch.cat([loadings, common], -1), deviation)

    def grown(self, deviations: Tensor) -> "Trend":
        """The trend with further coefficients, which are still at their prior standard `deviations`."""
        mean, slopes = (pad(each, (0, len(deviations))) for each in (self.mean, self.level_slopes))
        root = torch.stack([torch.block_diag(each, deviations.diag()) for each in self.root])
        return self.replaced(mean=mean, root=root, level_slopes=slopes)

    def places(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Each key's place among the known levels, and whether it is one of them."""
        place = torch.searchsorted(self.keys, keys.contiguous()).clamp(max=len(self.keys) - 1)
        return place, self.keys[place] == keys
