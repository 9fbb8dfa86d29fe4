"""Gaussians with independent coordinates, as distributions over weights.

Per coordinate, KL(q‖p) = ½[(v + (μ − μ₀)²)/v₀ − 1 + log(v₀/v)].
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class MeanField(NamedTuple):
    """Independent Gaussians. Results are per coordinate, and broadcast: callers sum what they need."""

    mean: Tensor
    log_variance: Tensor

    @classmethod
    def centred(cls, like: Tensor, precision: float = 1.0) -> "MeanField":
        """N(0, 1/precision) for each coordinate of `like`."""
        return cls(torch.zeros_like(like), torch.full_like(like, -math.log(precision)))

    @property
    def variance(self) -> Tensor:
        return self.log_variance.exp()

    @property
    def std(self) -> Tensor:
        return (0.5 * self.log_variance).exp()

    def sample(self, standard_normal: Tensor) -> Tensor:
        """The differentiable sample that this noise stands for."""
        return torch.addcmul(self.mean, self.std, standard_normal)

    def log_prob(self, value: Tensor) -> Tensor:
        distance = (value - self.mean).square() * (-self.log_variance).exp()
        return -0.5 * (distance + self.log_variance + math.log(2 * math.pi))

    def kl(self, prior: "MeanField") -> Tensor:
        """KL(self‖prior)."""
        log_ratio = self.log_variance - prior.log_variance
        distance = (self.mean - prior.mean).square() * (-prior.log_variance).exp()
        return 0.5 * (log_ratio.exp() - 1 - log_ratio + distance)
