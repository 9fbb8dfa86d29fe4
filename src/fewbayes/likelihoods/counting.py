"""Counts given a latent u: negative binomial with mean eᵘ, or binomial with log odds u.

Both likelihoods have the form exp(a·v − (a + b)·softplus(v)), where v is u less a constant. In both, the
count is at most k just when u is below a threshold, which is the log of the ratio of two gamma variables.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

MOST_LOG = 40.0  # The log of a mean count is capped here, so that its square stays finite.
# Densities are summed at these standard scores. Even steps suit their skew better than Gauss-Hermite's.
_STEPS = np.linspace(-5.5, 5.5, 23)
_THRESHOLD_STEPS = np.linspace(-7, 7, 29)  # The log of a gamma variable has a longer tail.
_SMOOTHING = 0.6  # A latent's deviation must be this share of a step, or the steps would show in the sum.
_NEWTON_STEPS = 12  # at most, to find the mode
_LONGEST_STEP = 3.0  # Far from the mode there is little curvature, so a full step would overshoot.
_LEAST_SHAPE = 1e-3  # A gamma variable needs a positive shape, even where no trials are left.
_LINEAR_SOFTPLUS = 40  # Beyond this, softplus equals its argument in float64.


@dataclass(frozen=True)
class CountLikelihood:
    """`size` broadcasts against the counts: the trials, or else the negative binomial's shape r."""

    size: Tensor
    has_trials: bool

    def _form(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The b of the form above, and the constant by which v is less than u."""
        return (
            (self.size - y, torch.zeros_like(y)) if self.has_trials else (self.size + 0 * y, self.size.log())
        )

    def is_possible(self, y: Tensor) -> Tensor:
        return (y >= 0) & (self._form(y)[0] >= 0)

    def rough(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The latent value that a count suggests, and its variance. Adding ½ keeps a zero finite."""
        rest, _ = self._form(y)
        own, rest = y.clamp(min=0) + 0.5, rest.clamp(min=0) + 0.5 * self.has_trials
        return (own / rest if self.has_trials else own).log(), 1 / own + 1 / rest

    def threshold(self, k: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of the u below which the count is at most k."""
        rest, shift = self._form(k)
        own, rest = (k + 1).clamp(min=_LEAST_SHAPE), rest.clamp(min=_LEAST_SHAPE)
        return shift + own.digamma() - rest.digamma(), own.polygamma(1) + rest.polygamma(1)

    def tilted(self, y: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For a Gaussian u: the log probability of `y`, and the mean and variance of u given it."""
        possible, y = self.is_possible(y), y.where(self.is_possible(y), 0)
        (rest, shift), (guess, of_guess) = self._form(y), self.rough(y)
        prior, total = mean - shift, y + rest
        mode = prior.lerp((guess - shift).expand_as(prior), variance / (variance + of_guess))
        for _ in range(_NEWTON_STEPS):
            chance = mode.sigmoid()
            curvature = total * chance * (1 - chance) + 1 / variance
            step = (y - total * chance - (mode - prior) / variance) / curvature
            mode = mode + step / (1 + step.abs() / _LONGEST_STEP)
            if (step.abs() < 1e-7).all():
                break
        spacing = curvature.rsqrt()
        offsets = spacing[..., None] * mean.new_tensor(_STEPS)
        nodes = mode[..., None] + offsets
        logs = y[..., None] * nodes - total[..., None] * softplus(nodes, threshold=_LINEAR_SOFTPLUS)
        logs = logs - (nodes - prior[..., None]).square() / (2 * variance[..., None])
        ways = (total + self.has_trials).lgamma() - (rest + self.has_trials).lgamma() - (y + 1).lgamma()
        width = spacing * (_STEPS[1] - _STEPS[0]) / (2 * math.pi * variance).sqrt()
        weights = logs.softmax(-1)
        moved = (weights * offsets).sum(-1)
        log_prob = (ways + width.log() + logs.logsumexp(-1)).where(possible, -math.inf)
        return log_prob, shift + mode + moved, (weights * (offsets - moved[..., None]).square()).sum(-1)

    def cdf(self, k: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """The chance of at most the whole number `k`, for a Gaussian u, by a sum over the threshold."""
        rest, shift = self._form(k)
        own, other = (k + 1).clamp(min=1)[..., None], rest.clamp(min=_LEAST_SHAPE)[..., None]
        centre, spread = (each[..., None] for each in self.threshold(k.clamp(min=0)))
        nodes = centre + spread.sqrt() * mean.new_tensor(_THRESHOLD_STEPS)
        ratio = nodes - shift[..., None]
        weights = (own * ratio - (own + other) * softplus(ratio, threshold=_LINEAR_SOFTPLUS)).softmax(-1)
        # What is added to a narrow latent's variance is taken from the threshold's.
        least = spread * (_SMOOTHING * (_THRESHOLD_STEPS[1] - _THRESHOLD_STEPS[0])) ** 2
        blurred = variance[..., None].maximum(least)
        nodes = centre + (nodes - centre) * (1 - (blurred - variance[..., None]) / spread).sqrt()
        found = (weights * torch.special.ndtr((nodes - mean[..., None]) / blurred.sqrt())).sum(-1)
        return found.masked_fill(rest <= 0, 1).masked_fill(k < 0, 0)

    def expected(self, u: Tensor) -> Tensor:
        return self.size * u.sigmoid() if self.has_trials else u.clamp(max=MOST_LOG).exp()

    def variance(self, u: Tensor) -> Tensor:
        mean = self.expected(u)
        return mean + mean.square() / self.size * (-1 if self.has_trials else 1)

    def sample(self, u: Tensor, rng: np.random.Generator) -> Tensor:
        size = self.size.expand_as(u).numpy()
        if self.has_trials:
            return torch.from_numpy(rng.binomial(size.round().astype(np.int64), u.sigmoid().numpy())).to(u)
        rates = rng.gamma(size, self.expected(u).numpy() / size).clip(0, 1e18)  # A count must fit in 64 bits.
        return torch.from_numpy(rng.poisson(rates)).to(u)
