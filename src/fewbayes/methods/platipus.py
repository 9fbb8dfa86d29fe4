"""PLATIPUS, or probabilistic MAML (Finn, Xu and Levine 2018).

A task's starting weights are drawn from p = N(μ − γₚ ⊙ ∇L_S(μ), σ²), then adapted as in MAML. Training
draws them instead from q = N(μ − γ_q ⊙ ∇L_Q(μ), v), which sees the queries, and pays κ KL(q ‖ p).
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fewbayes.data.batches import Episodes, Problem, Rows
from fewbayes.inference.inner_loop import InnerLoop
from fewbayes.inference.mean_field import MeanField
from fewbayes.inference.randomness import Noise
from fewbayes.methods.base import Context, State
from fewbayes.methods.gradient import GradientModel, LearntStepsMethod, repeated, steadiest
from fewbayes.methods.maml import TRAITS
from fewbayes.methods.settings import within


@dataclass(frozen=True, kw_only=True)
class PLATIPUS(LearntStepsMethod):
    """MAML from sampled starting weights, so that ambiguous examples give different networks.

    Attributes:
        kl_weight: κ, on the KL summed over weights, beside the log-likelihood summed over queries.
            With 1 the loss is a variational bound. Less lets q use more of the queries' labels.
        initial_std: Of p and q before training.
        samples: Networks to predict with. Training takes one.
    """

    name = "platipus"
    _traits = TRAITS

    kl_weight: float = within(0.5, 0)
    initial_std: float = within(0.03, 1e-12, 1e3)
    samples: int = within(20, 1, 10_000)

    def _build(self, problem: Problem) -> "PLATIPUSModel":
        return PLATIPUSModel(self, problem)


class GuidedGaussian(nn.Module):
    """A Gaussian about the network's weights after one step, of learnt length, on some rows."""

    def __init__(self, size: int, std: float, dtype: torch.dtype) -> None:
        super().__init__()
        self.log_variance = nn.Parameter(torch.full((1, size), 2 * math.log(std), dtype=dtype))
        self.log_step = nn.Parameter(torch.zeros(1, size, dtype=dtype))  # relative to the inner loop's

    def forward(self, loop: InnerLoop, rates: Tensor, rows: Rows) -> MeanField:
        centre = loop.network.weights()
        step = rates * self.log_step.exp()
        return MeanField(
            torch.addcmul(centre, step, loop.gradient(centre, rows), value=-1), self.log_variance
        )


class PLATIPUSModel(GradientModel):
    def __init__(self, method: PLATIPUS, problem: Problem) -> None:
        super().__init__(method, problem, copies=method.samples)
        self._kl_weight = method.kl_weight
        self.given_support = GuidedGaussian(self.network.size, method.initial_std, problem.dtype)
        self.given_query = GuidedGaussian(self.network.size, method.initial_std, problem.dtype)

    def loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        support, query, _ = episodes
        loop, rates = self.inner_loop(), self.step_sizes.flat(query.x)
        p, q = self.given_support(loop, rates, support), self.given_query(loop, rates, query)
        outputs = loop.outputs(q.sample(noise.normal(q.mean.shape, q.mean)), support, query.x)
        fit = query.average(self.likelihood.log_prob(outputs, query.y, support.mask.sum(1)))
        return (self._kl_weight * q.kl(p).sum(1) / query.mask.sum(1).clamp(min=1) - fit).mean()

    def adapt(self, examples: Rows, context: Context) -> State:
        loop, rates = self.inner_loop(context), self.step_sizes.flat(examples.x)
        support_loss = loop.loss(examples)

        def loss_at(weights: Tensor | None) -> Tensor:
            return support_loss(self.network(examples.x, weights, mask=examples.mask))

        limit = 2 * loss_at(None) + 1
        mean = steadiest(
            lambda shrink: self.given_support(loop, shrink * rates, examples).mean,
            lambda weights: loss_at(weights) <= limit,
        )
        standard = Noise(context.run.seed).normal((len(mean), self.copies, self.network.size), mean)
        starts = MeanField(mean[:, None], self.given_support.log_variance).sample(standard).flatten(0, 1)
        return self.state(self.steadily(loop, starts, repeated(examples, self.copies)), examples, context)
