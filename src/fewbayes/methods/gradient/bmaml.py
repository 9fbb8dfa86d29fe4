"""Bayesian MAML (Yoon et al. 2018): particles that move together, by SVGD, under two outer losses."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Episodes, Problem, Rows
from fewbayes.core.errors import InputError
from fewbayes.core.randomness import Noise
from fewbayes.methods.base import Context, State
from fewbayes.methods.gradient.initialisation import Initialisation
from fewbayes.methods.gradient.inner_loop import backtracked, repeated
from fewbayes.methods.gradient.model import GradientModel, row_counts
from fewbayes.methods.gradient.settings import (
    MOST_STEPS,
    GradientMethod,
    check_gamma_prior,
)
from fewbayes.methods.gradient.stein_loop import Particles, SteinLoop
from fewbayes.methods.settings import within

_LARGEST_LOG_PRECISION = 30  # a precision beyond e³⁰, or below its inverse, has diverged


@dataclass(frozen=True, kw_only=True)
class BFA(GradientMethod):
    """Bayesian fast adaptation: minimises −log of the particles' mean likelihood of the queries.

    `inner_lr` is here SVGD's step on the summed log posterior, so MAML's value does not carry over.
    By default it is measured, and shrinks as the examples and their precision grow.

    Attributes:
        particles, last_layer: As for `EMAML`.
        prior_precision: λ of the weights' Gaussian prior, at the start. γ starts at 1, so 0.01 gives the
            published λ/γ. Every task pays this prior again, so the default is weaker. Near 1, BMAML can
            take everything for noise.
        precision_prior: Shape and rate of the Gamma prior on λ.
        noise_prior: The same for γ, the precision of the noise. Under an exact last layer, γ is learnt for
            all tasks, and the particles do not move it.
        even_share: The share of the loss that is instead each particle's own. With 0, as published,
            the best particle can take all the gradient and leave the others untrained.
    """

    name = "bfa"

    particles: int = within(5, 1, 1000)
    last_layer: bool = False
    prior_precision: float = within(1e-4, 1e-12, 1e12)
    precision_prior: tuple[float, ...] = within((2.0, 2.0), 0)
    noise_prior: tuple[float, ...] = within((1.0, 0.001), 0)
    even_share: float = within(0.2, 0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_gamma_prior(self, "precision_prior", "noise_prior")

    def _build(self, problem: Problem) -> "SteinModel":
        return SteinModel(self, problem, partial(mixture_loss, even_share=self.even_share))


@dataclass(frozen=True, kw_only=True)
class BMAML(GradientMethod):
    """Bayesian MAML: the adapted particles chase a leader, which goes on from them and sees the queries too.

    Its particles tend to agree with each other, so with `exact_rank=0` its uncertainty is mostly noise.

    Attributes:
        inner_lr, particles, last_layer, prior_precision, precision_prior, noise_prior: As for `BFA`.
        leader_steps: The leader's further steps.
    """

    name = "bmaml"

    particles: int = within(5, 1, 1000)
    last_layer: bool = False
    prior_precision: float = within(1e-4, 1e-12, 1e12)
    precision_prior: tuple[float, ...] = within((2.0, 2.0), 0)
    noise_prior: tuple[float, ...] = within((1.0, 0.001), 0)
    leader_steps: int = within(1, 1, MOST_STEPS)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_gamma_prior(self, "precision_prior", "noise_prior")
        if self.last_layer and (self.first_order or not self.inner_steps):
            raise InputError(
                "With last_layer=True, BMAML trains the shared layers only through the inner steps' "
                "second derivatives. Pass first_order=False and inner_steps of at least 1."
            )

    def _build(self, problem: Problem) -> "SteinModel":
        return SteinModel(self, problem, partial(chaser_loss, leader_steps=self.leader_steps))


class SteinModel(GradientModel):
    training_steps = 700

    def __init__(
        self, method: BFA | BMAML, problem: Problem, objective: Callable[["SteinModel", Rows, Rows], Tensor]
    ) -> None:
        particles = Initialisation.point(method, problem).as_particles(method.particles, method.last_layer)
        # Step sizes are fixed, because steps of zero would minimise the chaser loss.
        super().__init__(method, problem, particles, "fixed", method.particles)
        self._objective = objective
        self._gamma_priors = [method.precision_prior, method.noise_prior][: 1 + self.likelihood.adapts_noise]
        start = math.log(method.prior_precision)
        self.weight_log_precision = nn.Parameter(torch.full((self.copies,), start, dtype=problem.dtype))

    def stein_loop(self, context: Context | None = None) -> SteinLoop:
        """The loop of training or of prediction."""
        descent, priors = self.inner_loop(context), self.weight_log_precision.new_tensor(self._gamma_priors)
        scaled = self.settings.inner_lr is None
        return SteinLoop(descent, descent.rates[0], scaled, priors.T, self.likelihood.log_variances)

    def particles(self, support: Rows) -> Particles:
        tasks, log_variances = len(support.x), self.likelihood.log_variances(support.mask.sum(1))
        log_lambda = self.weight_log_precision.expand(tasks, -1)
        log_precisions = [log_lambda]
        if log_variances is not None and self.likelihood.adapts_noise:
            log_precisions.append(-log_variances)
        # At 0, unused layers add nothing to the prior or to the kernel.
        return Particles(self.network.where_used(self.start(tasks), 0), torch.stack(log_precisions, dim=2))

    def query_outputs(self, weights: Tensor, support: Rows, query: Rows) -> Tensor:
        """The outputs of particles (tasks, particles, size). Rows are given once for each particle."""
        parts = self.network.parts(weights.flatten(0, 1))
        statistics = self.network.statistics(support.x, support.mask, parts)
        return self.network(self.likelihood.inputs(support, query.x), parts, statistics=statistics)

    def outer_loss(self, episodes: Episodes, noise: Noise) -> Tensor:
        return self._objective(self, episodes.support, episodes.query)

    def adapted(self, examples: Rows, context: Context) -> State:
        loop, start = self.stein_loop(context), self.particles(examples)
        own, size = repeated(examples, self.copies), self.network.size

        def attempt(scale: float) -> Tensor:
            return torch.cat(replace(loop, rate=scale * loop.rate).run(start, own), dim=2)

        def losses(particles: Tensor) -> Tensor:
            each = loop.descent.losses(particles[..., :size].flatten(0, 1), own).view(-1, self.copies)
            return each.where(particles[..., -1].abs() < _LARGEST_LOG_PRECISION, math.nan)

        end = backtracked(attempt, losses, losses(torch.cat(start, dim=2)))
        state = self.state(end[..., :size].flatten(0, 1), examples, context)
        return state | {"log_variances": -end[..., -1]} if self.likelihood.adapts_noise else state


def mixture_loss(model: SteinModel, support: Rows, query: Rows, even_share: float) -> Tensor:
    own_support, own_query = repeated(support, model.copies), repeated(query, model.copies)
    end = model.stein_loop().run(model.particles(support), own_support)
    outputs = model.query_outputs(end.weights, own_support, own_query)
    each = model.likelihood.log_prob(outputs, query, support, -end.log_precisions[..., -1])
    mixed = each.logsumexp(1, keepdim=True) - math.log(model.copies)
    return -(torch.lerp(mixed, each.mean(1, keepdim=True), even_share) / row_counts(query)).mean()


def chaser_loss(model: SteinModel, support: Rows, query: Rows, leader_steps: int) -> Tensor:
    own_support, own_query = repeated(support, model.copies), repeated(query, model.copies)
    loop, start = model.stein_loop(), model.particles(support)
    # The distance must not move log γ: it would shrink by calling everything noise.
    log_lambda, log_gamma = start.log_precisions[..., :1], start.log_precisions[..., 1:].detach()
    chaser = loop.run(Particles(start.weights, torch.cat([log_lambda, log_gamma], dim=2)), own_support)
    leader, outputs, noise_moved = chaser_constants(
        model, start, chaser, own_support, own_query, leader_steps
    )
    distance = nn.functional.mse_loss(chaser.weights, leader, reduction="sum") / len(support.x)
    # A scaled step is as long as the rate, which would otherwise set the size of the gradient.
    loss = distance / loop.rate if loop.scaled else distance
    if model.likelihood.log_variances(support.mask.sum(1)) is None:
        return loss
    # Where γ starts is instead learnt from the queries' likelihood, which moves nothing else.
    fit = model.likelihood.log_prob(outputs, query, support, -start.log_precisions[..., -1] - noise_moved)
    return loss - (fit / row_counts(query)).mean()


@torch.no_grad()
def chaser_constants(
    model: SteinModel, start: Particles, chaser: Particles, support: Rows, query: Rows, leader_steps: int
) -> tuple[Tensor, Tensor, Tensor]:
    """What no gradient passes through: the leader's weights, the chaser's outputs, its rise in log γ."""
    held = Particles(*(part.detach() for part in chaser))
    leader = model.stein_loop().run(held, support.joined(query), leader_steps)
    moved = held.log_precisions[..., -1] - start.log_precisions[..., -1]
    return leader.weights, model.query_outputs(held.weights, support, query), moved
