"""A task's whole functions: draws from the prior, corrected at the examples (Wilson et al. 2020).

Tasks that are given the same `SharedNormals` get the same draws of the trend, so their errors go together.
"""

import torch
from torch import Tensor

from fewbayes.core.randomness import SharedNormals
from fewbayes.methods.base import State
from fewbayes.methods.gp.adaptation import (
    SCALE_NODES,
    SCALE_WEIGHTS,
    inducing_points,
    posterior_moments,
    process_at,
    scale_factors,
)
from fewbayes.methods.gp.kernels import waves_at
from fewbayes.methods.gp.latent_classes import as_logits, drawn_logits
from fewbayes.methods.gp.process_prior import Process, ProcessPrior
from fewbayes.methods.gp.task_process import LARGE_TASK, KernelInputs

_FREQUENCIES = 256  # of random Fourier features; more would match the kernel better, and take longer


def functions(
    prior: ProcessPrior, state: State, x: Tensor, shared: SharedNormals, generator: torch.Generator
) -> Tensor:
    """Implements `Model.draw`. The same generator state gives the same functions at any rows."""
    nodes = torch.multinomial(torch.tensor(SCALE_WEIGHTS), shared.count, True, generator=generator)
    member, process, mean, errors, _ = _drawn(prior, state, x, shared, generator, at_any_rows=True)
    if prior.problem.kind == "classification":
        return as_logits((mean + errors).mT)
    factors = scale_factors(state["degrees_of_freedom"][member, 0, 0], mean.new_tensor(SCALE_NODES))
    scale = state["scale"][member, 0] * factors.gather(1, nodes[:, None].to(mean.device))
    drawn = mean[:, 0] + errors[:, 0] * scale.sqrt()
    if (counting := prior.noise.counting(prior.problem, prior.problem.size_and_side(x)[0])) is None:
        return drawn
    # The mean of a log-normal is exp(μ + σ²/2), so half of the noise's variance is added behind a log link.
    return counting.expected(drawn + process.noise[member, 0, 0] * scale / 2 * (not counting.has_trials))


def jointly(
    prior: ProcessPrior, state: State, x: Tensor, shared: SharedNormals, generator: torch.Generator
) -> Tensor:
    """Implements `Model.draw_jointly`."""
    *_, mean, errors, variance = _drawn(prior, state, x, shared, generator, at_any_rows=False)
    if prior.problem.kind == "classification":
        return drawn_logits(mean, variance, errors)
    return (errors / variance.sqrt().clamp(min=1e-12))[:, 0]


def _drawn(
    prior: ProcessPrior,
    state: State,
    x: Tensor,
    shared: SharedNormals,
    generator: torch.Generator,
    at_any_rows: bool,
) -> tuple[Tensor, Process, Tensor, Tensor, Tensor]:
    """Each draw's member, the process, and the draws' means, errors and variances (draws, latents, rows)."""
    member = torch.multinomial(
        state["log_weights"][:, 0].softmax(0).cpu(), shared.count, True, generator=generator
    )
    process = process_at(prior, state, x[None])
    mean, variance = (part[member, 0] for part in posterior_moments(state, process))
    errors = torch.empty_like(mean)
    for each in member.unique().tolist():
        own = shared.of_draws(member == each)
        found = _deviations(state, process, each, prior.trend.normals, own, generator, at_any_rows)
        errors[member == each] = found.movedim(-1, 0)
    return member, process, mean, errors, variance


def _deviations(
    state: State,
    process: Process,
    member: int,
    coefficients: int,
    shared: SharedNormals,
    generator: torch.Generator,
    at_any_rows: bool,
) -> Tensor:
    """Draws (latents, rows, count) of one task's function less its posterior mean, at a scale of 1."""
    inducing, at = (
        KernelInputs(*(part[member, 0] for part in each)) for each in (inducing_points(state), process.points)
    )
    whitener, count = state["whitener"][member, 0], shared.count
    latents, known = len(whitener), whitener.shape[-1]

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(whitener)

    both = KernelInputs(*(torch.cat(pair, dim=1) for pair in zip(inducing, at, strict=True)))
    of_trend, own = both.features.tensor_split([coefficients], -1)
    prior = of_trend @ shared.dense(latents, coefficients).to(own) + own @ normal(
        latents, own.shape[-1], count
    )
    for keys, deviation in zip(both.levels[0].T, both.level_deviation.unbind(-1), strict=True):
        prior = prior + deviation[..., None] * shared.keyed(keys, latents).to(own)
    if at_any_rows or prior.shape[1] >= LARGE_TASK:
        # The curve is Matérn 3/2 and the drift Matérn 1/2, so their spectra have 3 and 1 degrees of freedom.
        terms = (3, both.smooth_position), (1, both.position[..., -1:])
        for amplitude, (degrees, place) in zip(both.amplitude.split(1, -1), terms, strict=False):
            drawn = waves_at(place[0].float(), degrees, latents * count, _FREQUENCIES, generator)
            prior = prior + amplitude * drawn.unflatten(0, (latents, count)).mT
    else:
        prior = prior + _root(both.stationary(both)) @ normal(*prior.shape)
    eye = torch.eye(whitener.shape[-2], dtype=whitener.dtype, device=whitener.device)
    noise = _root(eye - whitener @ inducing.covariance(inducing) @ whitener.mT) @ normal(
        latents, len(eye), count
    )
    return prior[:, known:] - at.covariance(inducing) @ (whitener.mT @ (whitener @ prior[:, :known] + noise))


def _root(covariance: Tensor) -> Tensor:
    """The symmetric square root. Unlike the eigenvectors alone, it hardly changes with rounding."""
    variances, axes = torch.linalg.eigh(covariance)
    return (axes * variances.clamp(min=0).sqrt()[..., None, :]) @ axes.mT
