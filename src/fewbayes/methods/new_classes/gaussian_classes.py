"""A hierarchical Gaussian model of classes (PLDA; Ioffe 2006), with an exact posterior predictive."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fewbayes.methods.base import State
from fewbayes.methods.new_classes.base_classes import BaseClasses, ClassCounts
from fewbayes.methods.new_classes.method import ClassScoringMethod
from fewbayes.methods.new_classes.plda import ClassMeans, Scatter, isotropic_estimates
from fewbayes.methods.new_classes.scorer import ClassScorer, DefaultWeights
from fewbayes.methods.settings import within

# An embedding's features are correlated, so they are taken to give the evidence of this many independent
# ones. The default weights were fitted with this value, and depend on it.
_INDEPENDENT_FEATURES = 40


@dataclass(frozen=True, kw_only=True)
class GaussianClasses(ClassScoringMethod):
    """Each class is a Gaussian about a mean, and the means are Gaussian about a centre.

    Novelty is the probability that a row is of an unseen class and not of a known one, at even prior odds.

    Attributes:
        within_shrinkage: How far the covariance within classes moves towards a scaled identity, from 0
            to 1. By default held-out classes choose.
        between_shrinkage: The same for the covariance of the means. By default it falls as classes grow many.
        calibrate: Whether log densities are reweighted so that probabilities hold. With False, they are the
            model's exact ones, which on embeddings are far too sure.
    """

    name = "gaussian-classes"

    within_shrinkage: float | None = within(None, 0, 1)
    between_shrinkage: float | None = within(None, 0, 1)
    calibrate: bool = True

    def _scorer(self) -> ClassScorer:
        return GaussianScorer(self.calibrate, self.within_shrinkage, self.between_shrinkage)


class GaussianScorer(ClassScorer):
    prior_names = ("between",)
    default_weights = DefaultWeights(
        classes=((0.63, 0.0), (0.2, 0.0), (0.02, 0.0), (0.34, -0.13)),
        novelty=((-0.42, -0.51), (-0.12, -0.17), (0.1, 0.43), (-0.17, -0.07)),
        typical=((-3.03, 2.39), (2.42, -0.83), (1.4, -0.68), (2.42, -0.83)),
    )

    def __init__(self, calibrate: bool, within: float | None = None, between: float | None = None) -> None:
        self.calibrate, self._shrinkage = calibrate, (within, between)
        # What a scaled identity is worth as the covariance within classes, in rows for each feature.
        self.options = [10.0] if within is not None else [10.0, 3.0, 0.3]

    def _shrinkages(self, counts: ClassCounts, width: int, option: float) -> tuple[float, float]:
        within, between = self._shrinkage
        if within is None:
            within = option * width / (option * width + counts.freedom)
        if between is None:
            # The scaled identity is worth two classes, and one more for every five features.
            between = (width / 5 + 2) / (width / 5 + 1 + counts.classes)
        return within, between

    def learn_prior(self, x: Tensor, y: Tensor, option: float) -> tuple[Tensor, State]:
        shrinkages = self._shrinkages(ClassCounts.of(y.bincount()), x.shape[1], option)
        transform, variances = Scatter.of(x, y).diagonalise(*shrinkages)
        return transform, {"between": variances}

    def revise_prior(
        self,
        transform: Tensor,
        prior: State,
        base: BaseClasses,
        x: Tensor,
        y: Tensor,
        alone: Callable[[], Tensor],
    ) -> tuple[Tensor, State]:
        """The further classes' scatter gets the weight that it would have in one fit on all classes."""
        old, own = base.counts, ClassCounts.of(y.bincount())
        both, further = old.plus(own), Scatter.of(x @ transform, y)
        within, between = self._shrinkages(both, transform.shape[1], base.option)
        earlier = Scatter.diagonal(prior["between"], old.errors / old.classes)
        # The spread among all means is that within either set of classes, and that of the two sets' centres.
        apart = further.centre.outer(further.centre) * old.classes / both.classes
        among = further.between.nan_to_num(0) * (own.classes - 1) / own.classes + apart
        rotation, variances = further._replace(
            within=earlier.within.lerp(
                further.within.nan_to_num(0), (1 - within) * own.freedom / both.freedom
            ),
            between=earlier.between.lerp(among, (1 - between) * own.classes / (both.classes - 1)),
            mean_error=both.errors / both.classes,
        ).diagonalise(0, 0)
        return transform @ rotation, {"between": variances}

    def condition(self, prior: State | None, features: Tensor, members: Tensor) -> State:
        if prior is not None:
            ones = features.new_ones(len(features), 1, 1)
            origin, scale, between = 0 * ones, ones, prior["between"] * ones
        else:
            origin, scale, between = isotropic_estimates(features, members)
        sums = members.mT @ ((features - origin) / scale)
        return {"origin": origin, "scale": scale, "between": between, "sums": sums}

    def standardised(self, state: State, features: Tensor) -> Tensor:
        """Where the covariance within classes is the identity."""
        return (features - state["origin"]) / state["scale"]

    def _power(self, features: Tensor) -> float:
        return min(1, _INDEPENDENT_FEATURES / features.shape[2]) if self.calibrate else 1

    def scores(self, state: State, features: Tensor) -> Tensor:
        means = ClassMeans.given(state["sums"], state["counts"], state["between"])
        return self._power(features) * means.log_ratios(self.standardised(state, features))[..., None]

    def deviations(self, state: State, features: Tensor, count: int, generator: torch.Generator) -> Tensor:
        means = ClassMeans.given(state["sums"], state["counts"], state["between"])
        normal = torch.randn(means.mean.shape[1], count, features.shape[2], generator=generator).to(features)
        power = self._power(features) * state["sharpness"]
        return means.deviations(self.standardised(state, features), normal, power)
