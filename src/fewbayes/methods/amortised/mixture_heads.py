"""A neural process's last layers: mixtures whose components are distributions over whole functions.

A component's weight belongs to the task, not to a row. So the mixture says how rows go together, and its
joint likelihood can tell uncertainty about the function from noise.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Rows
from fewbayes.inference.linear_heads import LowRankGaussians, noise_variance
from fewbayes.likelihoods.base import Predictive
from fewbayes.likelihoods.categorical import Categoricals


class Classifiers(NamedTuple):
    """In a component, rows' classes are independent."""

    log_weights: Tensor  # (tasks, components)
    log_probs: Tensor  # (tasks, components, rows, classes)

    def marginals(self) -> Predictive:
        return Categoricals(self.log_weights, self.log_probs)

    def joint_log_prob(self, rows: Rows) -> Tensor:
        each = self.marginals().component_log_probs(rows.y)
        return (self.log_weights + (each * rows.mask[:, None]).sum(2)).logsumexp(1)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        return self.log_probs[0, self.marginals().pick_components(count, generator)]


class NumberHead(nn.Module):
    """Each component is a Bayesian linear model on features from attention, solved exactly for the examples.

    Attention alone takes many thousands of steps to become as precise as that.
    """

    def __init__(self, width: int, components: int, rank: int) -> None:
        super().__init__()
        self.target_width, self._rank = 1, rank
        self.weights, self.outputs = nn.Linear(width, components), nn.Linear(width, components * (2 + rank))

    def encoded(self, y: Tensor) -> Tensor:
        return y[..., None]

    def forward(self, task: Tensor, rows: Tensor, examples: Rows, x: Tensor) -> LowRankGaussians:
        outputs = self.outputs(rows).unflatten(2, (-1, 2 + self._rank)).transpose(1, 2)
        means, raw_noise, factors = outputs.split([1, 1, self._rank], dim=3)
        noise = noise_variance(raw_noise[..., 0])
        prior = LowRankGaussians(self.weights(task), means[..., 0], factors / self._rank, noise)
        return prior.given(examples)


class ClassHead(nn.Module):
    """Nearby examples vote for their class. Attention alone takes thousands of steps to find that out."""

    def __init__(self, width: int, components: int, classes: int, features: int) -> None:
        super().__init__()
        self.target_width = classes
        self.weights, self.outputs = nn.Linear(width, components), nn.Linear(width, components * classes)
        self.log_relevance = nn.Parameter(torch.full((features,), -math.log(max(features, 1)) / 2))
        self.log_vote = nn.Parameter(torch.tensor(1.0))

    def encoded(self, y: Tensor) -> Tensor:
        return nn.functional.one_hot(y, self.target_width).to(self.log_vote.dtype)

    def forward(self, task: Tensor, rows: Tensor, examples: Rows, x: Tensor) -> Classifiers:
        at, seen = (rows * self.log_relevance.exp() for rows in (x, examples.x))
        distances = at.square().sum(2)[..., None] - 2 * at @ seen.mT + seen.square().sum(2)[:, None]
        closeness = (-distances.clamp(min=0)).exp() * examples.mask[:, None]
        votes = self.log_vote.exp() * (closeness @ self.encoded(examples.y)).log1p()
        logits = self.outputs(rows[:, seen.shape[1] :]).unflatten(2, (-1, self.target_width)).transpose(1, 2)
        return Classifiers(self.weights(task).log_softmax(1), (logits + votes[:, None]).log_softmax(3))
