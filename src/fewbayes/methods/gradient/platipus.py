"""PLATIPUS, or probabilistic MAML (Finn, Xu and Levine 2018).

A task's starting weights are drawn from p = N(μ − γₚ ⊙ ∇L_S(μ), σ²), then adapted as in MAML. Training
draws them instead from q = N(μ − γ_q ⊙ ∇L_Q(μ), v), which sees the queries, and pays κ KL(q ‖ p).
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Episodes, Problem, Rows
from fewbayes.core.randomness import Noise
from fewbayes.inference.mean_field import MeanField
from fewbayes.methods.base import Context, State
from fewbayes.methods.gradient.initialisation import Initialisation
from fewbayes.methods.gradient.inner_loop import InnerLoop, backtracked, repeated
from fewbayes.methods.gradient.model import GradientModel, row_counts
from fewbayes.methods.gradient.settings import (
    STEP_SIZES,
    GradientMethod,
)
from fewbayes.methods.settings import one_of, within
from fewbayes.networks.base import Parts, flattened

# γ at the start, as a share of the inner step size. A long one makes the KL flatten the network.
FIRST_STEP = 0.1


@dataclass(frozen=True, kw_only=True)
class PLATIPUS(GradientMethod):
    """MAML from sampled starting weights, so that ambiguous examples give different networks.

    Attributes:
        step_sizes: As for `MAML`.
        kl_weight: κ, on the KL summed over weights, beside the log-likelihood summed over queries.
            With 1 the loss is a variational bound. Less lets q use more of the queries' labels. By default
            it is 1 where the last layer is solved exactly, and otherwise 0.5.
        initial_std: The standard deviation of p and q before training.
        samples: The number of networks to predict with. Training takes one.
    """

    name = "platipus"

    step_sizes: str | None = one_of(None, *STEP_SIZES)
    kl_weight: float | None = within(None, 0)
    initial_std: float = within(0.03, 1e-12, 1e3)
    samples: int = within(20, 1, 10_000)

    def _build(self, problem: Problem) -> "PLATIPUSModel":
        return PLATIPUSModel(self, problem)


class GuidedGaussian(nn.Module):
    """A Gaussian about the network's weights after one step, of learnt length, on some rows."""

    def __init__(self, size: int, std: float, dtype: torch.dtype) -> None:
        super().__init__()
        self.log_variance = nn.Parameter(torch.full((1, size), 2 * math.log(std), dtype=dtype))
        self.log_step = nn.Parameter(torch.full((1, size), math.log(FIRST_STEP), dtype=dtype))

    def forward(self, loop: InnerLoop, rate: Tensor | float, rows: Rows) -> MeanField:
        centre = loop.network.weights()
        return MeanField(centre + flattened(self.shift(loop, rate, rows)), self.log_variance)

    def shift(self, loop: InnerLoop, rate: Tensor | float, rows: Rows) -> Parts:
        """The mean less the network's weights."""
        steps = loop.network.parts(-rate * self.log_step.exp())
        return list(map(torch.mul, loop.gradient_by_part(loop.network.parts(), rows), steps))


class PLATIPUSModel(GradientModel):
    training_steps = 1200

    def __init__(self, method: PLATIPUS, problem: Problem) -> None:
        super().__init__(
            method, problem, Initialisation.point(method, problem), method.step_sizes, method.samples
        )
        usual = 1.0 if self.exact_rank else 0.5
        self._kl_weight = usual if method.kl_weight is None else method.kl_weight
        self.given_support = GuidedGaussian(self.network.size, method.initial_std, problem.dtype)
        self.given_query = GuidedGaussian(self.network.size, method.initial_std, problem.dtype)

    @property
    def training_copies(self) -> int:
        return 2  # one sample, and the steps that guide it

    @property
    def _rate(self) -> Tensor | float:
        """The unit of γ. It leaves out the learnt step sizes, which the KL would otherwise shrink."""
        given = self.settings.inner_lr
        return self.step_sizes.chosen_rate if given is None else given

    def outer_loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        support, query, _ = episodes
        loop, rate, parts = self.inner_loop(), self._rate, self.network.parts
        # Weights cost more than rows here, so work tensor by tensor, and compute what tasks share once.
        p_shift, q_shift = (
            self.given_support.shift(loop, rate, support),
            self.given_query.shift(loop, rate, query),
        )
        zero = self.given_query.log_variance.new_zeros(())
        p, q = (MeanField(zero, each.log_variance) for each in (self.given_support, self.given_query))
        kl, start = q.kl(p).sum(), []
        standard = parts(noise.normal((len(query.x), self.network.size), zero))
        by_part = zip(parts(), p_shift, q_shift, parts(1 / p.std), parts(q.std), standard, strict=True)
        for centre, by_support, by_query, inverse_std, std, normal in by_part:
            distance = (by_query - by_support) * inverse_std
            kl = kl + distance[..., None].square().sum(tuple(range(1, distance.ndim + 1))) / 2
            start.append(torch.addcmul(by_query + centre, std, normal))
        outputs = loop.outputs(start, support, self.likelihood.inputs(support, query.x))
        fit = self.likelihood.log_prob(outputs, query, support)
        return ((self._kl_weight * kl[:, None] - fit) / row_counts(query)).mean()

    def adapted(self, examples: Rows, context: Context) -> State:
        loop = self.inner_loop(context)
        mean = backtracked(
            lambda scale: self.given_support(loop, scale * self._rate, examples).mean,
            lambda weights: loop.losses(weights, examples),
            loop.losses(None, examples),
        )
        standard = Noise(context.run.seed).normal((len(mean), self.copies, self.network.size), mean)
        starts = MeanField(mean[:, None], self.given_support.log_variance).sample(standard).flatten(0, 1)
        return self.state(loop.adapt_safely(starts, repeated(examples, self.copies)), examples, context)
