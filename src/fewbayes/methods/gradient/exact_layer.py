"""Gaussian noise under a last layer that is solved exactly, so that inner steps only have to move features.

A few gradient steps cannot solve a regression: its curvature differs too much between directions.
So the last layer's weights are w + Az with z ~ N(0, I), and z is integrated out, as in ALPaCA. The rows of
A are further outputs of that layer, and the likelihood of labels y with mean m and further outputs F is
N(y; m, FFᵀ + σ²I).
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Problem, Rows
from fewbayes.inference.linear_heads import HeadWeights, LowRankGaussians, covariance_root
from fewbayes.likelihoods.base import Predictive
from fewbayes.methods.base import State
from fewbayes.methods.gradient.likelihood import LONGEST_SQUARED_ERROR_STEP, Gaussian
from fewbayes.methods.gradient.step_sizes import polyak_step
from fewbayes.methods.gradient.support_loss import SupportLoss
from fewbayes.networks.base import Network


class MarginalError(SupportLoss):
    """σ² (rᵀK⁻¹r + log |K/σ²|) for residuals r and covariance K. With F = 0 it is the squared error.

    Each output's slope is held within `slope_limit`, as in Huber's loss, so that long steps do not feed on
    their own overshoot.
    """

    def __init__(self, rows: Rows, noise: Tensor, slope_limit: float = math.inf, **options: Any) -> None:
        super().__init__(rows, **options)
        self._limit = slope_limit
        self._real, self._noise = rows.mask[..., None], noise[..., None]

    def _solved(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """F, the root of z's covariance, z's mean, and the errors (entries, rows, 1) that this leaves."""
        means, factors = (outputs * self._real).split([1, outputs.shape[2] - 1], dim=2)
        root = covariance_root(factors * self._noise.rsqrt()).to(factors)
        errors = means - self._y.reshape(means.shape) * self._real
        mean = root @ (root.mT @ (factors.mT @ errors)) / -self._noise
        return factors, root, mean, torch.baddbmm(errors, factors, mean)

    def _by_element(self, outputs: Tensor) -> Tensor:
        _, root, mean, errors = self._solved(outputs)
        penalty = mean.square().sum(1, keepdim=True) - 2 * root.diagonal(0, 1, 2).log().sum(1)[:, None, None]
        each_row = self._noise * penalty / self._real.sum(1, keepdim=True).clamp(min=1)
        return (errors.square() + each_row)[..., 0]

    def slope(self, outputs: Tensor) -> Tensor:
        factors, root, mean, errors = self._solved(outputs)
        by_factors = torch.baddbmm(factors @ (root @ root.mT), errors, mean.mT)
        return (
            2
            * self._share[..., None]
            * torch.cat([errors, by_factors], dim=2).clamp(-self._limit, self._limit)
        )

    def curvature_factor(self, outputs: Tensor, signs: Tensor) -> Tensor:
        """The empirical Fisher information, in the loss's units of 2σ² to a nat."""
        return self.slope(outputs) * (2 * self._noise).rsqrt()


class ExactLastLayer(Gaussian):
    """With `is_point`, predictions take z's mean alone, and the noise takes up the error that this leaves."""

    adapts_noise = False

    def __init__(self, problem: Problem, is_point: bool, slope_limit: float) -> None:
        super().__init__(problem, None, None)
        self._is_point, self._slope_limit = is_point, slope_limit

    def loss(self, rows: Rows, **options: Any) -> SupportLoss:
        return MarginalError(rows, self.log_variances(rows.mask.sum(1)).exp(), self._slope_limit, **options)

    def step_size(self, network: Network, chunks: Sequence[Rows], share: float) -> float:
        return min(polyak_step(network, self.loss, chunks, share), LONGEST_SQUARED_ERROR_STEP)

    def inputs(self, support: Rows, x: Tensor) -> Tensor:
        return torch.cat([support.x, x], dim=1)

    def _heads(self, outputs: Tensor, shots: Tensor) -> LowRankGaussians:
        return LowRankGaussians.of_samples(outputs, self.log_variances(shots).exp()[..., None])

    def _posterior(self, heads: LowRankGaussians, examples: Rows) -> HeadWeights:
        weights = heads.solved(examples).evenly()
        return weights._replace(root=0 * weights.root) if self._is_point else weights

    def _given(self, outputs: Tensor, support: Rows) -> LowRankGaussians:
        outputs = outputs.unflatten(0, (len(support.y), -1))
        seen, asked = self._heads(outputs, support.mask.sum(1)).split(support.y.shape[1])
        return asked.under(self._posterior(seen, support))

    def row_log_probs(
        self, outputs: Tensor, rows: Rows, support: Rows, adapted: Tensor | None = None
    ) -> Tensor:
        each = self._given(outputs, support).marginals().component_log_probs(rows.y)
        return torch.where(rows.mask[:, None], each, 0)

    def log_prob_with_support(self, outputs: Tensor, rows: Rows, support: Rows) -> Tensor:
        heads = self._heads(outputs.unflatten(0, (len(rows.y), -1)), support.mask.sum(1))
        return heads.solved(rows).log_evidence - heads.log_weights

    def conditioned(self, outputs: Tensor, examples: Rows) -> State:
        return self._posterior(self._heads(outputs, examples.mask.sum(1)), examples)._asdict()

    def functions(self, outputs: Tensor, state: State) -> LowRankGaussians:
        return self._heads(outputs, state["shots"]).under(HeadWeights.of(state))

    def predictive(self, outputs: Tensor, state: State) -> Predictive:
        return self.functions(outputs, state).marginals()


@torch.no_grad()
def narrow(layer: nn.Module, z: Tensor) -> None:
    """Leave a widened last layer with its one output, whose weights become w + Az."""
    mixing = torch.cat([z.new_ones(1), z])[None]
    layer.out_features = 1  # type: ignore[assignment]
    for name, weight in list(layer.named_parameters()):
        setattr(layer, name, nn.Parameter(mixing @ weight))
