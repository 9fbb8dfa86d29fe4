"""Three views of a new class, weighted by how well they predict held-out classes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fewbayes.methods.base import State
from fewbayes.methods.new_classes.gaussian_classes import GaussianScorer
from fewbayes.methods.new_classes.method import ClassScoringMethod
from fewbayes.methods.new_classes.scorer import ClassScorer, DefaultWeights
from fewbayes.methods.new_classes.softmax_weights import mode

# Both are for vectors of length 1. The default weights were fitted with these values, and depend on them.
_WEIGHT_SCALE = 5.5  # gives a logit a prior variance of 30, as `WeightPrior` does
_KERNEL_CONCENTRATION = 10.0  # an example's vote falls by a factor of e for each 0.1 of cosine


@dataclass(frozen=True, kw_only=True)
class ClassBlend(ClassScoringMethod):
    """What `auto` uses for new classes of text, images and other vectors.

    A class's logit is a weighted sum of three scores: the log density of `GaussianClasses`; the logit of a
    softmax whose weights have a Gaussian prior, as in `WeightPrior`, wide along the axes on which base
    classes differ; and the row's nearness to single examples, which serves classes of several kinds.
    """

    name = "class-blend"

    def _scorer(self) -> ClassScorer:
        return BlendScorer(GaussianScorer(calibrate=True))


class BlendScorer(ClassScorer):
    default_weights = DefaultWeights(
        classes=(
            (0.11, 1.38, 0.67, 0.0),
            (0.15, 0.06, -0.03, 0.0),
            (-0.07, 0.0, 0.01, 0.0),
            (-0.04, 0.0, 0.05, 2.82),
        ),
        novelty=(
            (-0.29, -0.97, -0.35, 0.73),
            (-0.14, -0.18, 0.1, -1.26),
            (-0.02, 0.37, 0.48, -0.44),
            (-0.09, 0.03, -0.21, -0.74),
        ),
        typical=((-3.48, 2.68), (3.07, -1.23), (1.7, -0.89), (3.07, -1.23)),
    )

    def __init__(self, gaussian: GaussianScorer) -> None:
        self._gaussian, self.calibrate = gaussian, gaussian.calibrate
        self.options, self.prior_names = gaussian.options, gaussian.prior_names

    def learn_prior(self, x: Tensor, y: Tensor, option: float) -> tuple[Tensor, State]:
        return self._gaussian.learn_prior(x, y, option)

    def revise_prior(self, *arguments: Any, **keywords: Any) -> tuple[Tensor, State]:
        return self._gaussian.revise_prior(*arguments, **keywords)

    def deviations(self, state: State, features: Tensor, count: int, generator: torch.Generator) -> Tensor:
        return self._gaussian.deviations(state, features, count, generator)

    def _directions(self, state: State, features: Tensor) -> Tensor:
        """Unit vectors, in which each axis counts by how much classes differ along it."""
        between = state["between"].expand(-1, -1, features.shape[2])
        weighted = self._gaussian.standardised(state, features) * (between / (1 + between)).sqrt()
        # One more axis keeps a row's distance from the centre, which matters only where features are few.
        lift = 2 * (between.square().sum(2, keepdim=True) / between.sum(2, keepdim=True)).sqrt()
        return nn.functional.normalize(torch.cat([weighted, lift.expand(-1, features.shape[1], 1)], 2), dim=2)

    def condition(self, prior: State | None, features: Tensor, members: Tensor) -> State:
        state = self._gaussian.condition(prior, features, members)
        examples, counts = self._directions(state, features), members.sum(1, keepdim=True)
        # Every class gets the same weight in all, so that having more examples does not make one likelier.
        present = (counts > 0).sum(2, keepdim=True).clamp(min=1)
        usual = (counts.clamp(min=1).log().sum(2, keepdim=True) / present).exp()
        weights = _WEIGHT_SCALE * mode(_WEIGHT_SCALE * examples, members * usual / counts.clamp(min=1))
        labels = torch.where(members.any(2), members.argmax(2), members.shape[2])
        return {**state, "examples": examples, "labels": labels, "weights": weights}

    def scores(self, state: State, features: Tensor) -> Tensor:
        directions, counts = self._directions(state, features), state["counts"]
        kernel = (_KERNEL_CONCENTRATION * state["examples"] @ directions.mT).exp()
        # Padding has a label of its own, after the classes. A product sums in a fixed order, even on a GPU.
        members = state["labels"][:, None] == torch.arange(counts.shape[1], device=counts.device)[:, None]
        totals = members.to(kernel) @ kernel
        neighbours = (totals / counts.clamp(min=1)[..., None]).clamp(min=1e-6).log().mT
        others = torch.stack([directions @ state["weights"], neighbours], 3)
        return torch.cat([self._gaussian.scores(state, features), others], 3)
