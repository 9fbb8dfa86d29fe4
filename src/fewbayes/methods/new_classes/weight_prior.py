"""Discriminative k-shot learning (Bauer et al. 2017): a Gaussian prior over a softmax's weights.

The weight vectors of a softmax over the base classes are taken as draws from N(μ, Σ), which is then the
prior for each new class's. μ is shared, so it cancels. Features are multiplied by a square root of Σ, which
makes the prior standard normal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from fewbayes.methods.base import State
from fewbayes.methods.new_classes.base_classes import BaseClasses
from fewbayes.methods.new_classes.method import ClassScoringMethod
from fewbayes.methods.new_classes.plda import isotropic_estimates, shrunk
from fewbayes.methods.new_classes.scorer import ClassScorer, DefaultWeights
from fewbayes.methods.new_classes.softmax_weights import laplace_deviations, mode
from fewbayes.methods.settings import one_of, within

# Prior variances of a typical row's logit.
_BASE_VARIANCE = 1000.0  # nearly flat, so that the base classes' weights show their own spread
_STATED_VARIANCE = 30.0  # with no base classes; the default weights were fitted with this value
# Budgets of time for the softmax over the base classes.
_MOST_BASE_CLASSES = 300
_MOST_BASE_LOGITS = 500_000


@dataclass(frozen=True, kw_only=True)
class WeightPrior(ClassScoringMethod):
    """Softmax regression on the examples, regularised by what the base classes' weights were like.

    Attributes:
        inference: "laplace" draws weights from a Gaussian with the full Hessian at the mode. "map" uses the
            mode alone, and has no epistemic uncertainty.
        shrinkage: How far Σ moves from the base weights' covariance to a scaled identity. 1 is the paper's
            isotropic prior; by default held-out classes choose.
        calibrate: Whether the mode's logits are reweighted so that probabilities hold; draws then spread
            about those, and Σ gives only the prior's shape. With False, probabilities are
            the plain MAP or Laplace ones.
    """

    name = "weight-prior"

    inference: Literal["laplace", "map"] = one_of("laplace", "map")
    shrinkage: float | None = within(None, 0.01, 1)
    calibrate: bool = True

    def _scorer(self) -> ClassScorer:
        return SoftmaxScorer(self.calibrate, self.shrinkage, self.inference == "laplace")


class SoftmaxScorer(ClassScorer):
    default_weights = DefaultWeights(
        classes=((2.95, 0.0), (1.15, 0.0), (-0.58, 0.0), (0.81, 5.54)),
        novelty=((-5.04, 2.58), (-1.94, -3.7), (2.05, 0.35), (-0.13, -7.02)),
        typical=((-3.24, 2.68), (5.98, -4.06), (0.23, -0.09), (5.98, -4.06)),
    )

    def __init__(self, calibrate: bool, shrinkage: float | None, laplace: bool) -> None:
        self.calibrate, self.averages_draws, self._laplace = calibrate, not calibrate, laplace
        self.options = [0.8, 1.0] if shrinkage is None else [shrinkage]

    def learn_prior(self, x: Tensor, y: Tensor, option: float) -> tuple[Tensor, State]:
        classes = min(int(y.max()) + 1, _MOST_BASE_CLASSES)
        rank = torch.arange(len(y), device=y.device) - torch.searchsorted(y, y)
        used = (y < classes) & (rank < _MOST_BASE_LOGITS // classes**2)
        scale = (_BASE_VARIANCE / x.square().sum(1).mean().clamp(min=1e-30)).sqrt()
        members = nn.functional.one_hot(y[used]).to(x)
        weights = scale * mode(scale * x[None, used], members[None])[0]
        offsets = (weights - weights.mean(1, keepdim=True)).double()
        variances, axes = torch.linalg.eigh(shrunk(offsets @ offsets.T / classes, option))
        factor = (axes * variances.clamp(min=0).sqrt()).to(x)
        if self.calibrate:
            # Calibration starts from the stated prior's logits, and Σ's own can be ten times smaller.
            factor = factor * (_STATED_VARIANCE / (x @ factor).square().sum(1).mean().clamp(min=1e-30)).sqrt()
        return factor, {}

    def revise_prior(
        self,
        transform: Tensor,
        prior: State,
        base: BaseClasses,
        x: Tensor,
        y: Tensor,
        alone: Callable[[], Tensor],
    ) -> tuple[Tensor, State]:
        """Σ is the mean of both sets' covariances of weights, by their degrees of freedom."""
        if not (freedom := int(y.max())):
            return transform, prior
        share = freedom / (freedom + base.counts.classes - 1)
        both = torch.cat([(1 - share) ** 0.5 * transform, share**0.5 * alone()], dim=1)
        axes, sizes, _ = torch.linalg.svd(both.double(), full_matrices=False)
        return (axes * sizes)[:, : transform.shape[1]].to(x), prior

    def condition(self, prior: State | None, features: Tensor, members: Tensor) -> State:
        if prior is not None:
            scale = features.new_ones(len(features), 1, 1)
            origin = 0 * scale
        else:
            origin, deviation, between = isotropic_estimates(features, members)
            scale = deviation * ((1 + between) * features.shape[2] / _STATED_VARIANCE).sqrt()
        examples = (features - origin) / scale
        state = {"origin": origin, "scale": scale, "weights": mode(examples, members)}
        return {**state, "examples": examples, "members": members} if self._laplace else state

    def scores(self, state: State, features: Tensor) -> Tensor:
        return ((features - state["origin"]) / state["scale"] @ state["weights"])[..., None]

    def deviations(self, state: State, features: Tensor, count: int, generator: torch.Generator) -> Tensor:
        tasks, width, classes = state["weights"].shape
        if not self._laplace:
            return features.new_zeros(tasks, count, features.shape[1], classes)
        # NumPy's stream has the same start whatever its length, so padding rows change nothing.
        rng = np.random.default_rng(generator.initial_seed())
        normal = rng.standard_normal((width + state["members"].shape[1], count, classes), np.float32)
        prior_noise, row_noise = torch.from_numpy(normal).to(features).tensor_split([width])
        shifts = laplace_deviations(
            state["examples"], state["members"], state["weights"], prior_noise, row_noise
        )
        moved = (features - state["origin"]) / state["scale"] @ shifts.flatten(2)
        return moved.unflatten(2, (count, classes)).transpose(1, 2)
