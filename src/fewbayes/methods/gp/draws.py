"""Whole functions from a task's posterior: draws from the prior, corrected at the examples (Wilson et al. 2020).

Tasks that are given the same `SharedNormals` get the same draws of the trend, so their errors go together.
"""

import torch
from torch import Tensor

from fewbayes.core.randomness import SharedNormals
from fewbayes.methods.base import State
from fewbayes.methods.gp.adaptation import inducing_points
from fewbayes.methods.gp.kernels import waves_at
from fewbayes.methods.gp.process_prior import Process
from fewbayes.methods.gp.task_process import LARGE_TASK, KernelInputs

_FREQUENCIES = 256


def deviations(
    state: State,
    process: Process,
    member: int,
    coefficients: int,
    shared: SharedNormals,
    generator: torch.Generator,
    at_any_rows: bool,
) -> Tensor:
    """(latents, rows, count); about one task's posterior mean, at a scale of 1.

    With `at_any_rows`, a generator's state gives the same functions whichever rows are asked for.
    """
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
    """The symmetric one, which rounding does not turn."""
    variances, axes = torch.linalg.eigh(covariance)
    return (axes * variances.clamp(min=0).sqrt()[..., None, :]) @ axes.mT
