"""Amortised Bayesian meta-learning (Ravi and Beatson 2019).

θ = (μ, σ) is the weights' prior, and also where each task's posterior q starts. A few gradient steps on

F(q) = −E_q Σ log p(y | x, φ) + κ KL(q ‖ N(μ, σ²))

over the examples adapt it. As published, training lowers F over examples and queries together. That charges
q for all spread, useful or not. So by default the first term is instead the loss of the prediction itself,
−Σ log E_q p(y | x, φ) over the queries. Either way R/T is added for T tasks, where
R = ½‖μ‖² + Σ [bτ − (a − 1) log τ] with τ = 1/σ², the Normal-Gamma hyperprior.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Episodes, Problem, Rows
from fewbayes.core.episodes import EpisodeShape, Family, Pool, Tasks
from fewbayes.core.randomness import Noise
from fewbayes.inference.calibration import Trial
from fewbayes.inference.mean_field import MeanField
from fewbayes.methods.base import Context, State
from fewbayes.methods.episodic import FAMILY_STEPS, TASKS_PER_STEP
from fewbayes.methods.gradient.initialisation import Initialisation
from fewbayes.methods.gradient.inner_loop import backtracked, repeated
from fewbayes.methods.gradient.model import GradientModel
from fewbayes.methods.gradient.settings import (
    STEP_SIZES,
    GradientMethod,
    check_gamma_prior,
)
from fewbayes.methods.gradient.variational_loop import VariationalLoop, mirrored
from fewbayes.methods.settings import one_of, within
from fewbayes.training.loop import Schedule
from fewbayes.training.run import Run


@dataclass(frozen=True, kw_only=True)
class ABML(GradientMethod):
    """A Gaussian over the weights, adapted to each task by a few steps of variational inference.

    `inner_lr` is here the step on F, which sums over examples, so MAML's value does not carry over.
    By default it is measured, and shrinks as the examples and their precision grow.

    Attributes:
        step_sizes: As for `MAML`.
        kl_weight: κ. With 1, F is the negative evidence lower bound. A weight can move only σ²/κ times
            its gradient, and classes have weak gradients: so by default 0.002 for numbers, 0.001 for classes.
        initial_std: σ before training.
        precision_prior: Shape a and rate b of the Gamma prior on each weight's precision.
        samples: The number of networks to predict with.
        training_samples: Networks that estimate F and its gradient. They come in mirrored pairs.
        query_samples: Networks whose mixture predicts the queries in training: by default 8 for numbers
            and 2 for classes. With 0, training lowers F over examples and queries, as published.
        natural_gradient: Take q's variances straight to where F is least, by the likelihood's curvature.
            With False they take the published gradient steps, under which they hardly adapt.
    """

    name = "abml"

    step_sizes: str | None = one_of(None, *STEP_SIZES)
    kl_weight: float | None = within(None, 0)
    initial_std: float = within(0.03, 1e-12, 1e3)
    precision_prior: tuple[float, ...] = within((1.0, 0.01), 0)
    samples: int = within(20, 1, 10_000)
    training_samples: int = within(2, 1, 10_000)
    query_samples: int | None = within(None, 0, 10_000, whole=True)
    natural_gradient: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_gamma_prior(self, "precision_prior")

    def _build(self, problem: Problem) -> "ABMLModel":
        return ABMLModel(self, problem)


class ABMLModel(GradientModel):
    training_steps = 800

    def __init__(self, method: ABML, problem: Problem) -> None:
        kl_weight, query_samples = (0.001, 2) if problem.classes else (0.002, 8)
        query_samples = query_samples if method.query_samples is None else method.query_samples
        copies = max(method.samples, method.training_samples, query_samples)
        super().__init__(method, problem, Initialisation.point(method, problem), method.step_sizes, copies)
        self._kl_weight = kl_weight if method.kl_weight is None else method.kl_weight
        self._precision_prior = method.precision_prior
        self._samples, self._training_samples = method.samples, method.training_samples
        self._query_samples, self._natural_gradient = query_samples, method.natural_gradient
        self._task_count = math.inf
        start = 2 * math.log(method.initial_std)
        self.log_variance = nn.Parameter(torch.full((1, self.network.size), start, dtype=problem.dtype))

    @property
    def training_copies(self) -> int:
        return max(self._training_samples, self._query_samples)

    def prior(self) -> MeanField:
        return MeanField(self.network.weights(), self.log_variance)

    def hyperprior_penalty(self) -> Tensor:
        (mean, log_variance), (shape, rate) = self.prior(), self._precision_prior
        each = mean.square() / 2 + rate * torch.exp(-log_variance) + (shape - 1) * log_variance
        return self.network.where_used(each, 0).sum()

    def posterior(
        self, support: Rows, noise: Noise, context: Context | None = None, scale: float = 1
    ) -> MeanField:
        """q after the inner steps, (tasks, size), with steps `scale` times as long as usual."""
        prior, shots = self.prior(), support.mask.sum(1)
        log_variances = self.likelihood.log_variances(shots)
        weight = (
            prior.mean.new_ones(len(shots), 1) if log_variances is None else torch.exp(-log_variances) / 2
        )
        rate = scale * self.step_sizes.flat(prior.mean)
        if self.settings.inner_lr is None:
            rate = rate / (weight * shots[:, None].clamp(min=1) * math.prod(self.problem.target_shape))
        options = self._kl_weight, self._training_samples, self._natural_gradient
        return VariationalLoop(self.inner_loop(context), rate, weight, *options).run(prior, support, noise)

    def free_energy(self, q: MeanField, support: Rows, rows: Rows, noise: Noise) -> Tensor:
        """F (tasks,) over `rows`, which begin with `support`."""
        count = self._training_samples
        own, weights = repeated(rows, count), _sampled(q, noise, count)
        normalising = own.mask & (
            torch.arange(own.mask.shape[1], device=own.x.device) < support.mask.shape[1]
        )
        outputs = self.network(own.x, weights, mask=normalising)
        expected = self.likelihood.log_prob_with_support(outputs, rows, support).mean(1)
        return self._kl_weight * q.kl(self.prior()).sum(1) - expected

    def predictive_energy(self, q: MeanField, support: Rows, query: Rows, noise: Noise) -> Tensor:
        """F (tasks,) over the queries, with the mean over networks inside each row's logarithm."""
        count = self._query_samples
        parts, own = self.network.parts(_sampled(q, noise, count)), repeated(support, count)
        statistics = self.network.statistics(own.x, own.mask, parts)
        x = self.likelihood.inputs(support, query.x).repeat_interleave(count, 0)
        outputs = self.network(x, parts, statistics=statistics)
        each = self.likelihood.row_log_probs(outputs, query, support)
        return self._kl_weight * q.kl(self.prior()).sum(1) - (each.logsumexp(1) - math.log(count)).sum(1)

    def outer_loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        support, query, _ = episodes
        rows = query if self._query_samples else support.joined(query)
        energy = self.predictive_energy if self._query_samples else self.free_energy
        total = energy(self.posterior(support, noise), support, rows, noise).mean()
        return (total + self.hyperprior_penalty() / self._task_count) / rows.mask.shape[1]

    def learn(self, tasks: Tasks, run: Run) -> list[Trial]:
        # A family has endless tasks, so count those that training will see.
        steps = run.steps or (FAMILY_STEPS if isinstance(tasks, Family) else self.training_steps)
        self._task_count = steps * (run.tasks_per_step or TASKS_PER_STEP)
        return super().learn(tasks, run)

    def schedule(self, tasks: Tasks, shape: EpisodeShape) -> Schedule:
        if not isinstance(tasks, Family):
            count = math.comb(len(tasks), shape.ways) if isinstance(tasks, Pool) else len(tasks)
            self._task_count = min(max(count, 1), self._task_count)
        return super().schedule(tasks, shape)

    def adapted(self, examples: Rows, context: Context) -> State:
        seed, own = context.run.seed, repeated(examples, self._samples)
        loop = self.inner_loop(context)

        def networks(q: MeanField) -> Tensor:
            return _sampled(q, Noise(seed, 1), self._samples).unflatten(0, (-1, self._samples))

        def loss(weights: Tensor) -> Tensor:
            return loop.losses(weights.flatten(0, 1), own).view(-1, self._samples).mean(1)

        prior = MeanField(*(part.expand(len(examples.x), -1) for part in self.prior()))
        weights = backtracked(
            lambda scale: networks(self.posterior(examples, Noise(seed), context, scale)),
            loss,
            loss(networks(prior)),
        )
        return self.state(weights.flatten(0, 1), examples, context)


def _sampled(q: MeanField, noise: Noise, count: int) -> Tensor:
    """(tasks × count, size), task by task."""
    return MeanField(*(part[:, None] for part in q)).sample(mirrored(noise, q.mean, count)).flatten(0, 1)
