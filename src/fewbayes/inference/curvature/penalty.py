"""A Gaussian over weights that holds them near what earlier rows taught: online Laplace and EWC."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fewbayes.inference.curvature.gauss_newton import CurvatureBlock
from fewbayes.networks.base import Weights


@dataclass(frozen=True)
class QuadraticPenalty:
    """Weights that are not named in `mean` are free."""

    mean: Weights
    precision: Weights  # broadcast against each weight, or against its block's values if it has a block
    blocks: Mapping[str, CurvatureBlock] = field(
        default_factory=dict
    )  # the bases in which precisions are diagonal

    def __call__(self, weights: Weights) -> Tensor:
        """½ (θ − mean)ᵀ precision (θ − mean)."""
        terms = []
        for name, mean in self.mean.items():
            step = weights[name] - mean
            if block := self.blocks.get(name):
                step = block.rotated(step.reshape(block.values.shape))
            terms.append((self.precision[name] * step.square()).sum())
        return torch.stack(terms).sum() / 2

    def plus(self, curvature: Weights, weights: Weights) -> "QuadraticPenalty":
        """Up to a constant, this diagonal penalty plus one of precision `curvature` about `weights`.

        So EWC's penalties, one a task, fold into one of constant size.
        """
        mean, precision = dict(self.mean), dict(self.precision)
        for name, added in curvature.items():
            precision[name] = precision[name] + added if name in mean else added
            share = torch.where(precision[name] > 0, added / precision[name], 1)
            mean[name] = torch.lerp(mean.get(name, weights[name]), weights[name], share)
        return QuadraticPenalty(mean, precision)
