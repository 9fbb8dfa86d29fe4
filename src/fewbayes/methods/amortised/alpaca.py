"""ALPaCA (Harrison, Sharma and Pavone 2018): Bayesian linear heads on learnt features.

A network gives each head a prior mean and a few features, whose weights are standard normal. Adapting solves
each head for the examples in closed form, and weighs the heads by their evidence.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Episodes, Problem, Rows
from fewbayes.core.episodes import EpisodeShape, Family, Tasks
from fewbayes.core.randomness import Noise, Stream, torch_generator
from fewbayes.inference.linear_heads import HeadWeights, LowRankGaussians, noise_variance
from fewbayes.inference.softmax_heads import LowRankLogits
from fewbayes.likelihoods.base import Predictive
from fewbayes.methods.amortised.feature_model import FeatureMethod, FeatureModel
from fewbayes.methods.base import Context, State, Traits
from fewbayes.methods.settings import within
from fewbayes.networks.features import embedded
from fewbayes.training.loop import Schedule

# The defaults were chosen on the validation tasks of experiments/meta_learning/exact_posteriors.py.
_DENSE_WIDTHS = (64, 64, 64)
_TRAINING_DRAWS = 4  # of each head's weights, for classes; a budget of time


@dataclass(frozen=True, kw_only=True)
class ALPaCA(FeatureMethod):
    """A mixture of Bayesian linear models on learnt features: near the exact posterior, and quick to train.

    The paper has one head, which `heads=1` gives, and is for numbers only. For classes, each head is a
    softmax regression with a Gaussian posterior.

    Attributes:
        hidden: The built-in network's widths: (64, 64, 64) smooth units, or (64, 64, 64, 64) filters.
        heads: The number of linear models: by default 16, or 1 for a pool of classes.
        rank: The number of features of each: by default 4, or 64 for a pool of classes.
        samples: For classes, the number of functions to predict with, shared among the heads.
    """

    name = "alpaca"
    _traits = Traits(new_classes=True, any_ways=True, no_examples=True, shaped_inputs=True)

    learning_rate: float = within(1e-2, 0)
    heads: int | None = within(None, 1, 1024, whole=True)
    rank: int | None = within(None, 1, 1024, whole=True)
    samples: int = within(128, 1, 10_000)

    def _build(self, problem: Problem) -> "HeadsModel":
        is_flat = self.hidden is None and len(problem.input_shape) == 1
        method = replace(self, hidden=_DENSE_WIDTHS) if is_flat else self
        return ClassHeadsModel(method, problem) if problem.classes else NumberHeadsModel(method, problem)


class HeadsModel(FeatureModel):
    """At each row, a head has `own_outputs` numbers that state its prior, and then its features."""

    def __init__(self, method: ALPaCA, problem: Problem, own_outputs: int) -> None:
        super().__init__(method, problem, smooth=True)
        heads, rank = (1, 64) if problem.new_classes else (16, 4)
        self.heads, self.rank = method.heads or heads, method.rank or rank
        self.outputs = nn.Linear(self.width, self.heads * (own_outputs + self.rank), dtype=problem.dtype)
        self.log_shares = nn.Parameter(torch.zeros(self.heads, dtype=problem.dtype))
        self.floats_per_row += 4 * self.outputs.out_features

    def parts(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The heads' log weights, and their own outputs and features (tasks, heads, rows, ...)."""
        outputs = self.outputs(features).unflatten(2, (self.heads, -1)).transpose(1, 2)
        own, factors = outputs.split([outputs.shape[3] - self.rank, self.rank], dim=3)
        return self.log_shares.log_softmax(0).expand(len(features), -1), own, factors

    @abstractmethod
    def solved(self, examples: Rows, context: Context) -> State:
        """`HeadWeights` by name, and whatever else predicting needs, from the examples' features."""

    def adapt(self, examples: Rows, context: Context) -> State:
        features, statistics = embedded(self.features, examples)
        return self.solved(features, context) | {"statistics": statistics}

    def schedule(self, tasks: Tasks, shape: EpisodeShape) -> Schedule:
        schedule = super().schedule(tasks, shape).steadied()
        if isinstance(tasks, Family):
            return schedule.unwatched(schedule.steps)
        # A few dozen tasks are overfitted within a hundred steps, and rare checks would step past the best.
        return replace(schedule, check_every=20, patience=15)


class NumberHeadsModel(HeadsModel):
    def __init__(self, method: ALPaCA, problem: Problem) -> None:
        super().__init__(method, problem, own_outputs=2)

    def _prior(self, features: Tensor) -> LowRankGaussians:
        log_weights, own, factors = self.parts(features)
        return LowRankGaussians(log_weights, own[..., 0], factors, noise_variance(own[..., 1]))

    def loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        support, query, _ = self.features_of(episodes, noise)
        mixture = self._prior(torch.cat([support.x, query.x], dim=1)).given(support)
        return -query.average(mixture.marginals().log_prob(query.y)).mean()

    def solved(self, examples: Rows, context: Context) -> State:
        return self._prior(examples.x).solved(examples)._asdict()

    def _at(self, state: State, x: Tensor) -> LowRankGaussians:
        return self._prior(self.features(x, statistics=state["statistics"])).under(HeadWeights.of(state))

    def predict(self, state: State, x: Tensor) -> Predictive:
        return self._at(state, x).marginals()

    def draw(self, state: State, x: Tensor, count: int, seed: int) -> Tensor:
        return self._at(state, x[None]).draw(count, torch_generator(seed, Stream.DRAWS))


class ClassHeadsModel(HeadsModel):
    """New classes have no learnt offsets, since their indices mean nothing."""

    def __init__(self, method: ALPaCA, problem: Problem) -> None:
        super().__init__(method, problem, own_outputs=0 if problem.new_classes else problem.classes)
        self._draws = -(-method.samples // self.heads)
        self.floats_per_row += 4 * self.heads * max(self._draws, _TRAINING_DRAWS) * problem.classes

    def _prior(self, features: Tensor, classes: int) -> LowRankLogits:
        log_weights, own, factors = self.parts(features)
        offsets = own.new_zeros(*own.shape[:3], classes) if self.problem.new_classes else own
        return LowRankLogits(log_weights, offsets, factors)

    def _normals(self, weights: HeadWeights, draws: int, noise: Noise) -> Tensor:
        """In mirrored pairs, whose first-order errors cancel."""
        tasks, heads, *size = weights.mean.shape
        half = noise.normal((tasks, heads, -(-draws // 2), *size), weights.mean)
        return torch.cat([half, -half], dim=2)

    def loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        support, query, _ = self.features_of(episodes, noise)
        weights = self._prior(support.x, self.problem.classes).solved(support)
        normals = self._normals(weights, _TRAINING_DRAWS, noise)
        predictive = self._prior(query.x, self.problem.classes).sampled(weights, normals)
        return -query.average(predictive.log_prob(query.y)).mean()

    def solved(self, examples: Rows, context: Context) -> State:
        weights = self._prior(examples.x, context.classes).solved(examples)
        return weights._asdict() | {"normals": self._normals(weights, self._draws, Noise(context.run.seed))}

    def predict(self, state: State, x: Tensor) -> Predictive:
        features = self.features(x, statistics=state["statistics"])
        return self._prior(features, state["mean"].shape[3]).sampled(HeadWeights.of(state), state["normals"])
