"""What every method predicts: a weighted mixture of Gaussians, or of class probabilities.

Tensors are (tasks, components, rows, *target_shape), with classes as a further last axis.
Everything but `quantile` is differentiable.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


def equal_weights(components: Tensor) -> Tensor:
    """Log weights (tasks, components) for a tensor whose first two axes those are."""
    return components.new_full(components.shape[:2], -math.log(components.shape[1]))


def aligned(leading: Tensor, values: Tensor) -> Tensor:
    """`leading` with axes added at its end, so that it broadcasts against `values`."""
    return leading.reshape(leading.shape + (1,) * (values.ndim - leading.ndim))


def _mixed(log_weights: Tensor, values: Tensor) -> Tensor:
    return (aligned(log_weights.exp(), values) * values).sum(1)


def _at_labels(log_probs: Tensor, y: Tensor) -> Tensor:
    return log_probs.gather(-1, y.clamp(min=0)[..., None])[..., 0].masked_fill(y < 0, 0)


def _entropy(log_probs: Tensor) -> Tensor:
    return -(log_probs.exp() * log_probs.clamp(min=-1e4)).sum(-1)


@dataclass(frozen=True)
class Gaussians:
    """A mixture over a numeric target. `means`, `latent` and `noise` have the same shape."""

    log_weights: Tensor  # (tasks, components), normalised
    means: Tensor
    latent: Tensor  # variance of the noise-free function within a component
    noise: Tensor  # variance of an observation about that function

    @classmethod
    def of_samples(cls, means: Tensor, noise: Tensor) -> "Gaussians":
        """Equally likely whole functions; `noise` is broadcast."""
        return cls(equal_weights(means), means, torch.zeros_like(means), noise.expand_as(means))

    @cached_property
    def mean(self) -> Tensor:
        return _mixed(self.log_weights, self.means)

    @property
    def epistemic(self) -> Tensor:
        return _mixed(self.log_weights, self.latent + (self.means - self.mean[:, None]).square())

    @property
    def aleatoric(self) -> Tensor:
        return _mixed(self.log_weights, self.noise)

    @property
    def std(self) -> Tensor:
        return (self.epistemic + self.aleatoric).sqrt()

    @cached_property
    def scales(self) -> Tensor:
        """Each component's standard deviation, noise included."""
        return (self.latent + self.noise).sqrt()

    def component_log_probs(self, y: Tensor) -> Tensor:
        z = (y[:, None] - self.means) / self.scales
        return -0.5 * (z.square() + math.log(2 * math.pi)) - self.scales.log()

    def log_prob(self, y: Tensor) -> Tensor:
        each = self.component_log_probs(y)
        return (each + aligned(self.log_weights, each)).logsumexp(1)

    def cdf(self, y: Tensor) -> Tensor:
        return _mixed(self.log_weights, torch.special.ndtr((y[:, None] - self.means) / self.scales))

    def quantile(self, levels: Tensor) -> Tensor:
        """(tasks, rows, *target_shape, levels), by Newton's method inside a shrinking bracket."""
        means, scales, z = self.means[..., None], self.scales[..., None], torch.special.ndtri(levels)
        each = means + scales * z
        low, high, guess = each.amin(1), each.amax(1), _mixed(self.log_weights, each)
        tolerance = torch.finfo(guess.dtype).eps ** 0.75
        for _ in range(100):
            standard = (guess[:, None] - means) / scales
            excess = _mixed(self.log_weights, torch.special.ndtr(standard)) - levels
            settled = excess.abs() <= tolerance * torch.minimum(levels, 1 - levels).sqrt()
            if settled.all():
                break
            density = _mixed(self.log_weights, (-0.5 * standard.square()).exp() / scales)
            low, high = torch.where(excess < 0, guess, low), torch.where(excess < 0, high, guess)
            newton = guess - excess * math.sqrt(2 * math.pi) / density
            moved = torch.where((low < newton) & (newton < high), newton, (low + high) / 2)
            guess = torch.where(settled, guess, moved)
        return guess

    def widened(self, factor: Tensor) -> "Gaussians":
        """The distribution stretched about its mean by `factor` (tasks,)."""
        factor, centre = aligned(factor, self.means), self.mean[:, None]
        means = centre + factor * (self.means - centre)
        return Gaussians(self.log_weights, means, self.latent * factor**2, self.noise * factor**2)

    def rescaled(self, centre: float, scale: float) -> "Gaussians":
        """The distribution of centre + scale·y, in float64 on the CPU."""
        means, latent, noise = (part.cpu().double() for part in (self.means, self.latent, self.noise))
        log_weights = self.log_weights.cpu().double().log_softmax(1)
        return Gaussians(log_weights, centre + scale * means, latent * scale**2, noise * scale**2)


@dataclass(frozen=True)
class Categoricals:
    """A mixture over classes. Probabilities are averaged, never logits."""

    log_weights: Tensor  # (tasks, components), normalised
    log_probs: Tensor  # normalised over the last axis
    own_novelty: Tensor | None = None  # (tasks, rows), from a method that models unseen classes

    @classmethod
    def of_samples(cls, logits: Tensor) -> "Categoricals":
        """Equally likely whole functions."""
        return cls(equal_weights(logits), logits.log_softmax(-1))

    @cached_property
    def log_mean(self) -> Tensor:
        """Log of the predicted probabilities, (tasks, rows, *target_shape, classes)."""
        return (self.log_probs + aligned(self.log_weights, self.log_probs)).logsumexp(1)

    @property
    def entropy(self) -> Tensor:
        return _entropy(self.log_mean)

    @property
    def aleatoric(self) -> Tensor:
        return _mixed(self.log_weights, _entropy(self.log_probs))

    @property
    def epistemic(self) -> Tensor:
        return (self.entropy - self.aleatoric).clamp(min=0)

    @property
    def novelty(self) -> Tensor:
        """Higher where a row more likely belongs to none of the classes."""
        return 1 - self.log_mean.amax(-1).exp() if self.own_novelty is None else self.own_novelty

    def component_log_probs(self, y: Tensor) -> Tensor:
        return _at_labels(self.log_probs, y[:, None].expand(self.log_probs.shape[:-1]))

    def log_prob(self, y: Tensor) -> Tensor:
        """0 where `y` is -1, an unlabelled pixel."""
        return _at_labels(self.log_mean, y)

    def widened(self, factor: Tensor) -> "Categoricals":
        """Each component at temperature `factor` (tasks,)."""
        log_probs = (self.log_probs / aligned(factor, self.log_probs)).log_softmax(-1)
        return Categoricals(self.log_weights, log_probs, self.own_novelty)

    def exported(self) -> "Categoricals":
        """The same distribution, in float64 on the CPU."""
        log_weights, log_probs = (
            p.cpu().double().log_softmax(-1) for p in (self.log_weights, self.log_probs)
        )
        novelty = None if self.own_novelty is None else self.own_novelty.cpu().double()
        return Categoricals(log_weights, log_probs, novelty)


Predictive = Gaussians | Categoricals


def join_rows(parts: Sequence[Predictive]) -> Predictive:
    """Predictions of successive rows, from one state, as one prediction."""
    first = parts[0]
    if len(parts) == 1:
        return first

    def joined(name: str, axis: int = 2) -> Tensor:
        return torch.cat([getattr(part, name) for part in parts], axis)

    if isinstance(first, Gaussians):
        return Gaussians(first.log_weights, joined("means"), joined("latent"), joined("noise"))
    novelty = None if first.own_novelty is None else joined("own_novelty", 1)
    return Categoricals(first.log_weights, joined("log_probs"), novelty)


def first_rows(whole: Predictive, count: int) -> Predictive:
    if isinstance(whole, Gaussians):
        return Gaussians(
            whole.log_weights, *(p[:, :, :count] for p in (whole.means, whole.latent, whole.noise))
        )
    return Categoricals(whole.log_weights, whole.log_probs[:, :, :count], whole.novelty[:, :count])
