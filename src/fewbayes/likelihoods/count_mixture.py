"""Counts, predicted by mixtures of Gaussians over their log mean or their log odds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fewbayes.likelihoods.base import CorrelatedNormals, Numeric, mixed
from fewbayes.likelihoods.counting import MOST_LOG, CountLikelihood
from fewbayes.likelihoods.gaussian import Gaussians, normal_nodes
from fewbayes.likelihoods.support import Support

_NODES = 12  # of the Gauss-Hermite rule for a binomial's moments, whose time grows as the square
_QUANTILES_AT_ONCE = 8192  # This bounds the memory of the bisection.
_PRECISION = 1e-4  # A large quantile is found to within this share of it. Smaller ones are exact.
_REACH = 6  # A latent value is beyond so many standard deviations only once in a billion.


@dataclass(frozen=True)
class Counts(Numeric):
    log_weights: Tensor  # (tasks, components), normalised
    means: Tensor  # of the latent value
    latent: Tensor
    noise: Tensor
    size: Tensor  # (tasks, 1, rows); see `CountLikelihood`
    has_trials: bool

    @property
    def _counting(self) -> CountLikelihood:
        return CountLikelihood(self.size, self.has_trials)

    @property
    def _base(self) -> Gaussians:
        return Gaussians(self.log_weights, self.means, self.latent, self.noise)

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each component's mean, the mean square of its function, and the mean square of its count."""
        if not self.has_trials:
            mean = self._counting.expected(self.means + (self.latent + self.noise) / 2)
            functions = mean.square() * self.latent.clamp(max=MOST_LOG).exp()
            squares = mean + functions * self.noise.clamp(max=MOST_LOG).exp() * (1 + 1 / self.size)
            return mean, functions, squares
        nodes, weights = normal_nodes(_NODES, self.means)
        first, second, third = (torch.zeros_like(self.means) for _ in range(3))
        counting = CountLikelihood(self.size[..., None], True)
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
        """Finds them by bisection, on a logarithmic scale."""
        parts = [
            part.expand(-1, -1, self.means.shape[2]).mT.flatten(0, 1)
            for part in (self.log_weights[..., None], self.means, self.latent + self.noise, self.size)
        ]
        rows = max(1, _QUANTILES_AT_ONCE // max(len(levels), 1))
        chunks = zip(*(part.split(rows) for part in parts), strict=True)
        found = torch.cat([self._bisected(levels.to(self.means), *chunk) for chunk in chunks])
        return found.view(len(self.means), self.means.shape[2], len(levels))

    def _bisected(
        self, levels: Tensor, log_weights: Tensor, mean: Tensor, variance: Tensor, size: Tensor
    ) -> Tensor:
        """The quantiles of each row at each level, flattened. The other arguments are (rows, components)."""
        # By Markov's inequality, no quantile lies above this.
        largest = CountLikelihood(size, self.has_trials).expected(mean + _REACH * variance.sqrt()).amax(1)
        high = largest[:, None] / (1 - levels)
        high = (high.minimum(size[:, :1]) if self.has_trials else high).ceil().flatten()
        low, left = torch.full_like(high, -1), torch.arange(len(high), device=high.device)
        while len(left := left[high[left] - low[left] > (_PRECISION * high[left]).clamp(min=1)]):
            below, above, row = low[left], high[left], left // len(levels)
            middle = (((below + 2) * (above + 2)).sqrt() - 2).round().clamp(below + 1, above - 1)
            # Neighbouring levels of a row mostly try the same count, so each is worked out only once.
            is_new = pad((row.diff() != 0) | (middle.diff() != 0), (1, 0), value=True)
            row = row[is_new]
            shares = CountLikelihood(size[row], self.has_trials).cdf(
                middle[is_new, None], mean[row], variance[row]
            )
            reached = mixed(log_weights[row], shares)[is_new.cumsum(0) - 1] >= levels[left % len(levels)]
            low[left], high[left] = below.where(reached, middle), middle.where(reached, above)
        return high + 0.0  # Adding turns -0 into 0.

    def conformal_interval(self, threshold: Tensor) -> tuple[Tensor, Tensor]:
        most = self.size[:, 0] if self.has_trials else self.size.new_tensor(math.inf)
        lower, upper = (Support(0.0, step=1.0).nearest(end) for end in super().conformal_interval(threshold))
        return lower.minimum(most), upper.minimum(most)

    def sample(
        self, count: int, generator: torch.Generator, normals: CorrelatedNormals | None = None
    ) -> Tensor:
        rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
        return CountLikelihood(self.size[0], self.has_trials).sample(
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
