"""A target under the user's own likelihood, predicted by mixtures of that family."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from fewbayes.core.batches import aligned
from fewbayes.core.randomness import seeded_globally
from fewbayes.likelihoods import torch_family
from fewbayes.likelihoods.base import Numeric, Predictive, Target, mixed
from fewbayes.likelihoods.torch_family import LikelihoodFunction, shape_of, unvalidated

# A bracket widens fourfold at most so many times. It is then halved to 2⁻⁴⁰, or 10⁻¹², of its width.
_MOST_WIDENINGS, _BISECTIONS = 100, 40


def log_density(distribution: Distribution, y: Tensor) -> Tensor:
    """The log density, in the shape of `y`. Elements that have a joint density share it equally."""
    joint = distribution.log_prob(y.reshape(shape_of(distribution)))
    together = math.prod(distribution.event_shape)
    return (joint / together)[..., None].expand(*joint.shape, together).reshape(y.shape)


@dataclass(frozen=True)
class FamilyMixture(Numeric):
    """Each component is `family` of one network's outputs. Calibration leaves it as it is."""

    log_weights: Tensor  # (tasks, components), normalised
    outputs: Tensor  # (tasks, components, rows, ...)
    family: LikelihoodFunction
    target_shape: tuple[int, ...]

    @property
    def _shape(self) -> tuple[int, ...]:
        return (*self.outputs.shape[:3], *self.target_shape)

    @cached_property
    def _components(self) -> Distribution:
        with unvalidated():
            return self.family(self.outputs.flatten(0, 2))

    @cached_property
    def _moments(self) -> list[Tensor]:
        with unvalidated():
            return [
                each.reshape(self._shape).to(self.outputs) for each in torch_family.moments(self._components)
            ]

    @property
    def functions(self) -> Tensor:
        return self._moments[0]

    @cached_property
    def mean(self) -> Tensor:
        return mixed(self.log_weights, self.functions)

    @property
    def epistemic(self) -> Tensor:
        return mixed(self.log_weights, (self.functions - self.mean[:, None]).square())

    @property
    def aleatoric(self) -> Tensor:
        return mixed(self.log_weights, self._moments[1])

    @property
    def is_finite(self) -> bool:
        return bool(self.outputs.isfinite().all() and self.mean.isfinite().all())

    def component_log_probs(self, y: Tensor) -> Tensor:
        y = y[:, None].expand(self._shape).reshape(shape_of(self._components))
        with unvalidated():
            possible = aligned(torch_family.is_possible(self._components, y), y) | y.isnan()
            # Some families index by the value, so an impossible one must not reach them.
            return (
                log_density(self._components, y.where(possible, 0))
                .where(possible, -math.inf)
                .view(self._shape)
            )

    def log_prob(self, y: Tensor) -> Tensor:
        together = math.prod(self._components.event_shape)
        each = together * self.component_log_probs(y)
        return (each + aligned(self.log_weights, each)).logsumexp(1) / together

    @cached_property
    def _cdf_of_components(self) -> Callable[[Tensor], Tensor]:
        return torch_family.cdf_of(self._components)

    def _cdf(self, values: Tensor) -> Tensor:
        """The distribution function at `values` (tasks, rows, *target_shape, some)."""
        each = values[:, None].expand(*self._shape, -1).movedim(-1, 0)
        with unvalidated():
            shares = self._cdf_of_components(each.reshape(len(each), *shape_of(self._components)))
        return mixed(self.log_weights, shares.reshape(each.shape).movedim(0, -1))

    def cdf(self, y: Tensor) -> Tensor:
        return self._cdf(y.expand_as(self.mean)[..., None])[..., 0]

    def prob_below(self, y: Tensor) -> Tensor:
        return self.cdf(y.ceil() - 1 if torch_family.is_discrete(self._components) else y)

    @torch.no_grad()
    def quantile(self, levels: Tensor) -> Tensor:
        """Finds them by bisection, in a bracket that first widens until it holds each level."""
        centre = self.mean[..., None].expand(*self.mean.shape, len(levels))
        reach = self.std.nan_to_num(1, 1).clamp(min=1e-30)[..., None].expand_as(centre)
        for _ in range(_MOST_WIDENINGS):
            holds = (self._cdf(centre - reach) < levels) & (self._cdf(centre + reach) >= levels)
            if holds.all():
                break
            reach = torch.where(holds, reach, 4 * reach)
        low, high, whole = centre - reach, centre + reach, torch_family.is_discrete(self._components)
        for _ in range(_BISECTIONS):
            if whole and (high - low < 0.5).all():
                break
            middle = (low + high) / 2
            reached = self._cdf(middle) >= levels
            low, high = torch.where(reached, low, middle), torch.where(reached, middle, high)
        return high.floor() if whole else high

    def conformal_interval(self, threshold: Tensor) -> tuple[Tensor, Tensor]:
        least, most = (
            torch.as_tensor(end).to(self.outputs).expand(shape_of(self._components)).reshape(self._shape)
            for end in torch_family.ends_of(self._components)
        )
        low, high = super().conformal_interval(threshold)
        return low.maximum(least.amin(1)), high.minimum(most.amax(1))

    def sample(self, count: int, generator: torch.Generator, normals: Any = None) -> Tensor:
        outputs = self.outputs[0, self.pick_components(count, generator)]
        with seeded_globally(int(torch.randint(2**62, (), generator=generator))), unvalidated():
            drawn = self.family(outputs.flatten(0, 1)).sample()
        return drawn.reshape(*outputs.shape[:2], *self.target_shape).to(outputs)

    def map_rows(self, change: Callable[..., Tensor], *others: "FamilyMixture") -> "FamilyMixture":
        return replace(self, outputs=change(self.outputs, *(other.outputs for other in others)))


@dataclass(frozen=True)
class AsGiven(Target):
    """A target that is neither scaled nor warped, since the user's likelihood is over its own values."""

    kind = "as-given"
    coded_as = "regression"
    held_out_wording = (
        "mean absolute error {error:.3g}, 90% intervals (your likelihood's own) cover {covered:.0%}"
    )

    def held_out_scores(self, predictive: Predictive, y: Tensor) -> dict[str, Tensor]:
        assert isinstance(predictive, Numeric)
        low, high = predictive.quantile(y.new_tensor([0.05, 0.95])).unbind(-1)
        return {"error": predictive.error(y), "covered": (low <= y) & (y <= high)}
