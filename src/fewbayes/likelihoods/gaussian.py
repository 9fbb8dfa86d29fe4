"""Unrestricted numbers, predicted by mixtures of Gaussians."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.batches import aligned
from fewbayes.likelihoods.base import (
    CorrelatedNormals,
    Distribution,
    Numeric,
    Predictive,
    Target,
    equal_weights,
    mixed,
)
from fewbayes.metrics import Floats, crps_by_row

# The widening is fitted to the coverage of these central intervals. The one that is most used counts most.
_LEVELS, _LEVEL_WEIGHTS = (0.8, 0.9, 0.95), (0.25, 0.5, 0.25)
_PINBALL_SHARPNESS = 30  # The loss's corner is rounded over about 3% of a width, so that it has a gradient.
_STRETCH_LIMITS = 1e-3, 1e3  # These keep the loss finite for a label on the mean, or far from it.
_MOST_NEWTON_STEPS = 100  # Even plain bisection would reach float64's precision in fewer.
_CONSTANT_SPREAD = 1e-4  # A target that never varied is given this share of its value as its spread.


@cache
def _hermite(count: int) -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


def normal_nodes(count: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The Gauss-Hermite nodes for a standard normal, and weights that add up to 1."""
    nodes, weights = _hermite(count)
    return like.new_tensor(nodes), like.new_tensor(weights)


@dataclass(frozen=True)
class Gaussians(Numeric):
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
        return mixed(self.log_weights, self.means)

    @property
    def epistemic(self) -> Tensor:
        return mixed(self.log_weights, self.latent + (self.means - self.mean[:, None]).square())

    @property
    def aleatoric(self) -> Tensor:
        return mixed(self.log_weights, self.noise)

    @cached_property
    def scales(self) -> Tensor:
        """Each component's standard deviation, noise included."""
        return (self.latent + self.noise).sqrt()

    def component_log_probs(self, y: Tensor) -> Tensor:
        z = (y[:, None] - self.means) / self.scales
        return -0.5 * (z.square() + math.log(2 * math.pi)) - self.scales.log()

    def cdf(self, y: Tensor) -> Tensor:
        return mixed(self.log_weights, torch.special.ndtr((y[:, None] - self.means) / self.scales))

    def prob_below(self, y: Tensor) -> Tensor:
        return self.cdf(y)

    def quantile(self, levels: Tensor) -> Tensor:
        """Finds them by Newton's method, inside a shrinking bracket."""
        means, scales, z = self.means[..., None], self.scales[..., None], torch.special.ndtri(levels)
        each = means + scales * z
        low, high, guess = each.amin(1), each.amax(1), mixed(self.log_weights, each)
        tolerance = torch.finfo(guess.dtype).eps ** 0.75
        for _ in range(_MOST_NEWTON_STEPS):
            standard = (guess[:, None] - means) / scales
            excess = mixed(self.log_weights, torch.special.ndtr(standard)) - levels
            settled = excess.abs() <= tolerance * torch.minimum(levels, 1 - levels).sqrt()
            if settled.all():
                break
            density = mixed(self.log_weights, (-0.5 * standard.square()).exp() / scales)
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

    def widening_loss(self, y: Tensor) -> Callable[[Tensor], Tensor]:
        """The pinball loss of the log of the stretch at which each level's interval would just reach `y`."""
        levels = self.means.new_tensor(_LEVELS)
        reach = self.quantile(torch.cat([1 - levels, 1 + levels]) / 2) - self.mean[..., None]
        below, above = reach.chunk(2, dim=-1)
        error = (y - self.mean)[..., None]
        needed = (
            (error / torch.where(error < 0, below, above)).abs().nan_to_num(1).clamp(*_STRETCH_LIMITS).log()
        )

        def loss(factor: Tensor) -> Tensor:
            gap = needed - aligned(factor.log(), needed)
            pinball = torch.nn.functional.softplus(gap, beta=_PINBALL_SHARPNESS) - (1 - levels.to(gap)) * gap
            return pinball @ gap.new_tensor(_LEVEL_WEIGHTS)

        return loss

    @property
    def functions(self) -> Tensor:
        return self.means

    @property
    def is_finite(self) -> bool:
        return bool(torch.isfinite(self.means + self.scales).all())

    def crps(self, y: Tensor) -> Tensor:
        parts = self.means, self.scales.square(), y, self.log_weights.exp()
        tasks = zip(*(part.numpy() for part in parts), strict=True)
        return torch.from_numpy(np.stack([crps_by_row(*task) for task in tasks]))

    def sample(
        self, count: int, generator: torch.Generator, normals: CorrelatedNormals | None = None
    ) -> Tensor:
        if normals is None:
            picked = self.pick_components(count, generator)
            return torch.normal(self.means[0, picked], self.scales[0, picked], generator=generator)
        # Components are ordered by width, so that tasks with the same score are wide together.
        order = self.scales[0].flatten(1).mean(1).argsort(stable=True)
        reached = self.log_weights[0, order].exp().cumsum(0)[:-1]
        picked = order[torch.searchsorted(reached, torch.special.ndtr(normals.width))]
        drawn = self.means[0, picked] + self.noise[0, picked].sqrt() * normals.noise
        return drawn + self.latent[0, picked].sqrt() * normals.latent if self.latent.any() else drawn

    def pooled(self, versions: int) -> "Gaussians":
        average = super().pooled(versions)
        spread = self.means.unflatten(2, (-1, versions)).var(3, correction=0)
        return replace(average, noise=average.noise + spread)

    def map_rows(self, change: Callable[..., Tensor], *others: "Gaussians") -> "Gaussians":
        parts = zip(*((each.means, each.latent, each.noise) for each in (self, *others)), strict=True)
        return Gaussians(self.log_weights, *(change(*part) for part in parts))

    def rescaled(self, centre: float, scale: float) -> "Gaussians":
        """The distribution of centre + scale·y."""
        return Gaussians(
            self.log_weights, centre + scale * self.means, self.latent * scale**2, self.noise * scale**2
        )


@dataclass(frozen=True)
class Regression(Target):
    """coded = (value − centre) / scale."""

    kind = "regression"
    coded_as = "regression"
    held_out_wording = "mean absolute error {error:.3g}, 90% intervals cover {covered:.0%}"

    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, values: NDArray[Any]) -> Self:
        """Standardises the target. One that never varied in three rows or more is expected to stay put."""
        centre, spread = float(values.mean(dtype=float)), float(values.std(dtype=float))
        if spread <= 1e-13 * abs(centre):
            spread = (_CONSTANT_SPREAD if len(values) > 2 else 1.0) * (abs(centre) or 1.0)
        return cls(centre, spread)

    @classmethod
    def candidates(cls, values: NDArray[Any], bounds: tuple[float, float] | None, stated: bool) -> list[Self]:
        return [cls.of(values)]

    def rescaled(self, centre: float, scale: float) -> Self:
        """The same target, whose coded values are (the present ones − centre) / scale."""
        return replace(self, centre=self.centre + self.scale * centre, scale=self.scale * scale)

    @property
    def unit(self) -> float:
        return self.scale

    def encode(self, values: NDArray[Any], classes: Sequence[Any], dtype: torch.dtype) -> Tensor:
        return torch.tensor((np.asarray(values, float) - self.centre) / self.scale, dtype=dtype)

    def decode(self, predictive: Predictive) -> Distribution:
        assert isinstance(predictive, Gaussians)
        return predictive.exported().rescaled(self.centre, self.scale)

    def decode_functions(self, drawn: Tensor) -> NDArray[np.float64]:
        return super().decode_functions(drawn) * self.scale + self.centre

    def calibrated(self, drawn: Tensor, factor: float, predict: Callable[[], Predictive]) -> Tensor:
        if factor == 1:
            return drawn
        predictive = predict()
        assert isinstance(predictive, Numeric)
        return predictive.mean + factor * (drawn - predictive.mean)

    def held_out_scores(self, predictive: Predictive, y: Tensor) -> dict[str, Tensor]:
        assert isinstance(predictive, Numeric)
        return {"error": predictive.error(y) * self.scale, "covered": (predictive.cdf(y) - 0.5).abs() <= 0.45}
