"""Stein variational gradient descent (Liu and Wang 2016), for many tasks at once, and differentiable.

θᵢ ← θᵢ + (α/M) Σⱼ kᵢⱼ [∇log p(θⱼ) + (2/h)(θᵢ − θⱼ)], with kᵢⱼ = exp(−‖θᵢ − θⱼ‖²/h).

Particles are (tasks, particles, size). A step is two matrix products, with no tensor of differences.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

NARROWEST = 1e-4  # a floor on the bandwidth, which identical particles would make zero


def inner_products(particles: Tensor) -> Tensor:
    """Inner products (tasks, particles, particles). Those of a particle's parts add up to the whole."""
    # This equals particles @ particles.mT, but its backward pass takes one large product instead of two.
    one_sided = torch.bmm(particles, particles.detach().mT)
    return one_sided + (one_sided - one_sided.detach()).mT


def median_bandwidth(squared_distances: Tensor) -> Tensor:
    """h (tasks, 1, 1): the median squared distance between two particles, over log M. It has no gradient."""
    tasks, count, _ = squared_distances.shape
    if count == 1:  # k = 1 and nothing repels: a plain gradient step
        return squared_distances.new_full((tasks, 1, 1), math.inf)
    first, second = torch.triu_indices(count, count, 1, device=squared_distances.device)
    median = squared_distances.detach()[:, first, second].median(1).values
    return (median / math.log(count)).clamp(min=NARROWEST)[:, None, None]


class SteinKernel(NamedTuple):
    """How the particles of each task act on each other."""

    shares: Tensor  # k/M, (tasks, particles, particles)
    repulsion: Tensor  # 2/h, (tasks, 1, 1)

    @classmethod
    def of(cls, products: Tensor, bandwidth: Tensor | None = None) -> "SteinKernel":
        """From the particles' `inner_products`; by default with the median bandwidth."""
        lengths = products.diagonal(dim1=1, dim2=2)
        distances = torch.sub(lengths[:, :, None] + lengths[:, None], products, alpha=2).clamp(min=0)
        bandwidth = median_bandwidth(distances) if bandwidth is None else bandwidth
        return cls(torch.exp(distances / -bandwidth) / products.shape[1], 2 / bandwidth)

    def stepped(
        self, particles: Tensor, scores: Tensor, rates: Tensor | float, decay: Tensor | float = 0
    ) -> Tensor:
        """The particles, or one block of them, after a step.

        Args:
            scores: ∇log p at each particle.
            rates: α: a number, or one for each particle (tasks, particles, 1).
            decay: (tasks, 1, particles). Adds −decay·θ, a Gaussian prior's part, to the scores, for free.
        """
        mixing = self.shares * rates
        kept = torch.diag_embed(1 + mixing.sum(2) * self.repulsion[:, 0]) - mixing * (self.repulsion + decay)
        return torch.bmm(kept, particles).baddbmm_(mixing, scores)
