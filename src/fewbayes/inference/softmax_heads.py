"""Bayesian softmax regressions on given features, by Böhning's bound, and mixed by their evidence.

A component has logits = offsets + factors · z, where z has a column for each class and is standard normal.
The softmax's curvature never exceeds (I − 11ᵀ/C)/2 (Böhning 1992). With that in its place, all classes and
all Newton steps share one small matrix, and each step raises the posterior density.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.core.batches import Rows
from fewbayes.inference.linear_heads import HeadWeights, covariance_root
from fewbayes.inference.losses import class_log_prob
from fewbayes.likelihoods.categorical import Categoricals

_CURVATURE = 1 / 2
_NEWTON_STEPS = 6  # a budget of time; training goes through the steps, so the features come to suit them


class LowRankLogits(NamedTuple):
    log_weights: Tensor  # (tasks, components)
    offsets: Tensor  # (tasks, components, rows, classes)
    factors: Tensor  # (tasks, components, rows, rank)

    def solved(self, rows: Rows) -> HeadWeights:
        """A Gaussian about the mode of the posterior after the labels of these rows."""
        real, classes = rows.mask[:, None], self.offsets.shape[3]
        factors = self.factors * real[..., None]
        root = covariance_root(_CURVATURE**0.5 * factors).to(factors)
        labels = (rows.y[:, None, :, None] == torch.arange(classes, device=factors.device)).to(factors)
        mean, logits = factors.new_zeros(*root.shape[:3], classes), self.offsets
        for _ in range(_NEWTON_STEPS):
            mean = mean + root @ (root.mT @ (factors.mT @ (labels - logits.softmax(3)) - mean))
            logits = self.offsets + factors @ mean
        fit = (class_log_prob(logits, rows.y[:, None]) * real).sum(2) - mean.square().sum((2, 3)) / 2
        occam = (classes - 1) * root.diagonal(0, 2, 3).log().sum(2)
        return HeadWeights(self.log_weights + fit + occam, mean, root)

    def sampled(self, weights: HeadWeights, normals: Tensor) -> Categoricals:
        """Whole functions, from `normals` (tasks, components, draws, rank, classes)."""
        drawn = weights.mean[:, :, None] + weights.root[:, :, None] @ normals
        logits = self.offsets[:, :, None] + self.factors[:, :, None] @ drawn
        log_weights = weights.log_evidence.repeat_interleave(normals.shape[2], 1)
        return Categoricals(log_weights.log_softmax(1), logits.flatten(1, 2).log_softmax(3))
