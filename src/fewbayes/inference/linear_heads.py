"""Bayesian linear regressions on given features, solved in closed form and mixed by their evidence.

A component has y = mean + factors · z + noise, with one z ~ N(0, I) for each task (Markou et al. 2022).
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.core.batches import Rows
from fewbayes.likelihoods.base import Predictive, equal_weights
from fewbayes.likelihoods.gaussian import Gaussians

NOISE_FLOOR = 1e-3  # a standard deviation in coded units, which keeps the loss finite on noiseless targets


def noise_variance(raw: Tensor) -> Tensor:
    """From a network's output. At 0 the noise is a third of the target's spread: softplus(−1) is 0.31."""
    return (torch.nn.functional.softplus(raw - 1) + NOISE_FLOOR).square()


class HeadWeights(NamedTuple):
    """Each component's posterior z ~ N(mean, root rootᵀ), where a z has a column for each output."""

    log_evidence: Tensor  # (tasks, components); it includes the log of the component's prior weight
    mean: Tensor  # (tasks, components, rank, outputs)
    root: Tensor  # (tasks, components, rank, rank)

    @classmethod
    def of(cls, state: Mapping[str, Tensor]) -> "HeadWeights":
        return cls(*(state[name] for name in cls._fields))

    def evenly(self) -> "HeadWeights":
        """With equally likely components, as samples from a posterior are."""
        return self._replace(log_evidence=torch.zeros_like(self.log_evidence))


def covariance_root(factors: Tensor) -> Tensor:
    """The triangular R with RRᵀ = (I + FᵀF)⁻¹, in float64, since F is large where there is little noise."""
    factors = factors.double()
    identity = torch.eye(factors.shape[-1], dtype=factors.dtype, device=factors.device)
    lower = torch.linalg.cholesky_ex(factors.mT @ factors + identity).L
    return torch.linalg.solve_triangular(lower, identity.expand_as(lower), upper=False).mT


class LowRankGaussians(NamedTuple):
    log_weights: Tensor  # (tasks, components)
    means: Tensor  # (tasks, components, rows)
    factors: Tensor  # (tasks, components, rows, rank)
    noise: Tensor  # variances, like `means`

    @classmethod
    def of_samples(cls, outputs: Tensor, noise: Tensor) -> "LowRankGaussians":
        """Equally likely components. `outputs` hold each row's mean and then its factors."""
        means = outputs[..., 0]
        return cls(equal_weights(means), means, outputs[..., 1:], noise.expand_as(means))

    def marginals(self) -> Predictive:
        return Gaussians(self.log_weights, self.means, self.factors.square().sum(3), self.noise)

    def joint_log_prob(self, rows: Rows) -> Tensor:
        """The joint log probability (tasks,) of each task's real rows."""
        return self.solved(rows).log_evidence.logsumexp(1)

    def split(self, count: int) -> tuple["LowRankGaussians", "LowRankGaussians"]:
        """The first `count` rows, and the others."""
        first, later = zip(*(part.split([count, part.shape[2] - count], 2) for part in self[1:]), strict=True)
        return LowRankGaussians(self.log_weights, *first), LowRankGaussians(self.log_weights, *later)

    def given(self, examples: Rows) -> "LowRankGaussians":
        """The later rows, conditioned exactly on the first ones, which are the `examples`."""
        first, later = self.split(examples.y.shape[1])
        return later.under(first.solved(examples))

    def under(self, weights: HeadWeights) -> "LowRankGaussians":
        """The same rows, once z has this posterior."""
        means = self.means + (self.factors @ weights.mean)[..., 0]
        factors = self.factors @ weights.root
        return LowRankGaussians(weights.log_evidence.log_softmax(1), means, factors, self.noise)

    def solved(self, rows: Rows) -> HeadWeights:
        """The posterior after the labels of these rows."""
        real = rows.mask[:, None]
        scale = self.noise.rsqrt() * real
        residuals = ((rows.y[:, None] - self.means) * scale).double()
        factors = (self.factors * scale[..., None]).double()
        root = covariance_root(factors)
        explained = root.mT @ (factors.mT @ residuals[..., None])
        distance = residuals.square().sum(2) - explained.square().sum((2, 3))
        volume = ((2 * math.pi * self.noise).log() * real).sum(2) - 2 * root.diagonal(0, 2, 3).log().sum(2)
        log_evidence = self.log_weights - (distance + volume) / 2
        return HeadWeights(*(part.to(self.means) for part in (log_evidence, root @ explained, root)))

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        picked = self.marginals().pick_components(count, generator)
        normal = torch.randn(count, self.factors.shape[3], 1, generator=generator).to(self.means)
        return self.means[0, picked] + (self.factors[0, picked] @ normal)[..., 0]
