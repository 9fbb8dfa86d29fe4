"""Counts, predicted by mixtures of Gaussians over their log mean or their log odds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fewbayes.likelihoods.base import Normals, Numeric, mixed
from fewbayes.likelihoods.counting import MOST_LOG, Counting
from fewbayes.likelihoods.gaussian import Gaussians, normal_nodes
from fewbayes.likelihoods.support import Support

_NODES = 12
_QUANTILES_AT_ONCE = 8192
_PRECISION = 1e-4  # of a large quantile, as a share of it


@dataclass(frozen=True)
class Counts(Numeric):
    log_weights: Tensor  # (tasks, components), normalised
    means: Tensor  # of the latent value
    latent: Tensor
    noise: Tensor
    size: Tensor  # (tasks, 1, rows); see `Counting`
    has_trials: bool

    @property
    def _counting(self) -> Counting:
        return Counting(self.size, self.has_trials)

    @property
    def _base(self) -> Gaussians:
        return Gaussians(self.log_weights, self.means, self.latent, self.noise)

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each component's mean, the mean square of its function, and the mean square of its count."""
        if not self.has_trials:
            mean = self._counting.expected(self.means + (self.latent + self.noise) / 2)
            functions = mean.square() * self.latent.clamp(max=MOST_LOG).exp()
            return (
                mean,
                functions,
                mean + functions * self.noise.clamp(max=MOST_LOG).exp() * (1 + 1 / self.size),
            )
        nodes, weights = normal_nodes(_NODES, self.means)
        first, second, third = (torch.zeros_like(self.means) for _ in range(3))
        counting = Counting(self.size[..., None], True)
        for node, weight in zip(nodes, weights, strict=True):
            u = (self.means + self.latent.sqrt() * node)[..., None] + self.noise.sqrt()[..., None] * nodes
            mean = counting.expected(u)
            first, second = first + weight * mean @ weights, second + weight * (mean @ weights).square()
            third = third + weight * (mean.square() + counting.variance(u)) @ weights
        return first, second, third

    @property
    def functions(self) -> Tensor:
        return self._moments[0]

    @cached_property
    def mean(self) -> Tensor:
        return mixed(self.log_weights, self._moments[0])

    @property
    def epistemic(self) -> Tensor:
        return (mixed(self.log_weights, self._moments[1]) - self.mean.square()).clamp(min=0)

    @property
    def aleatoric(self) -> Tensor:
        return mixed(self.log_weights, self._moments[2] - self._moments[1]).clamp(min=1e-300)

    @property
    def is_finite(self) -> bool:
        return self._base.is_finite

    def component_log_probs(self, y: Tensor) -> Tensor:
        found = self._counting.tilted(y[:, None].to(self.means), self.means, self.latent + self.noise)[0]
        return found.where(((y - y.round()).abs() < 1e-6)[:, None], -math.inf)

    def cdf(self, y: Tensor) -> Tensor:
        whole = (y.to(self.means) + 1e-6).floor().clamp(-1, math.exp(MOST_LOG))[:, None]
        return mixed(self.log_weights, self._counting.cdf(whole, self.means, self.latent + self.noise))

    def prob_below(self, y: Tensor) -> Tensor:
        return self.cdf((y - 1e-6).ceil() - 1)

    @torch.no_grad()
    def quantile(self, levels: Tensor) -> Tensor:
        """By bisection, on a logarithmic scale. Each row at each level is a task of its own."""
        shape = *self.mean.shape, len(levels)
        parts = [
            part[..., None].expand(-1, -1, *shape[1:]).movedim(1, -1).flatten(0, 2)
            for part in (self.log_weights[..., None], self.means, self.latent + self.noise, self.size)
        ]
        columns = *parts, levels.to(self.means).expand(shape).flatten()
        chunks = zip(*(part.split(_QUANTILES_AT_ONCE) for part in columns), strict=True)
        return torch.cat([self._bisected(*chunk) for chunk in chunks]).view(shape)

    def _bisected(
        self, log_weights: Tensor, mean: Tensor, variance: Tensor, size: Tensor, level: Tensor
    ) -> Tensor:
        # By Markov's inequality, no quantile lies above this.
        high = Counting(size, self.has_trials).expected(mean + 6 * variance.sqrt()).amax(1) / (1 - level)
        high = (high.minimum(size[:, 0]) if self.has_trials else high).ceil()
        low, left = torch.full_like(high, -1), torch.arange(len(high), device=high.device)
        while len(left := left[high[left] - low[left] > (_PRECISION * high[left]).clamp(min=1)]):
            below, above = low[left], high[left]
            middle = (((below + 2) * (above + 2)).sqrt() - 2).round().clamp(below + 1, above - 1)
            shares = Counting(size[left], self.has_trials).cdf(middle[:, None], mean[left], variance[left])
            reached = mixed(log_weights[left], shares) >= level[left]
            low[left], high[left] = below.where(reached, middle), middle.where(reached, above)
        return high + 0.0  # adding turns -0 into 0

    def conformal_interval(self, threshold: Tensor) -> tuple[Tensor, Tensor]:
        most = self.size[:, 0] if self.has_trials else self.size.new_tensor(math.inf)
        lower, upper = (Support(0.0, step=1.0).nearest(end) for end in super().conformal_interval(threshold))
        return lower.minimum(most), upper.minimum(most)

    def sample(self, count: int, generator: torch.Generator, normals: Normals | None = None) -> Tensor:
        rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
        return Counting(self.size[0], self.has_trials).sample(
            self._base.sample(count, generator, normals), rng
        )

    def pooled(self, versions: int) -> "Counts":
        return replace(super().pooled(versions), noise=self._base.pooled(versions).noise)

    def map_rows(self, change: Callable[..., Tensor], *others: "Counts") -> "Counts":
        parts = zip(
            *((each.means, each.latent, each.noise, each.size) for each in (self, *others)), strict=True
        )
        means, latent, noise, size = (change(*part) for part in parts)
        return replace(self, means=means, latent=latent, noise=noise, size=size)

    def exported(self) -> "Counts":
        moved = self.map_rows(lambda part: part.cpu().double())
        return replace(moved, log_weights=self.log_weights.cpu().double().log_softmax(1))
