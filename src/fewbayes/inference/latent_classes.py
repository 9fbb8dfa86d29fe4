"""Classes from latent Gaussian processes: one log odds for two classes, else one logit a class.

Each label is replaced by a Gaussian observation of the latent values, and these are refined
by damped Newton steps. Unlike Laplace's method, the steps see probabilities moderated by the
remaining variance, which keeps one or two labels from being over-trusted.
"""

import math

import numpy as np
import torch
from torch import Tensor

from fewbayes.inference.task_process import Conditioned, Solver

_DAMPING = 0.7
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
LOG_NODE_WEIGHTS = np.log(_WEIGHTS / _WEIGHTS.sum())


def _moderation(variance: Tensor) -> Tensor:
    return (1 + math.pi / 8 * variance).rsqrt()


def condition_on_labels(
    solver: Solver, mean: Tensor, variance: Tensor, y: Tensor, mask: Tensor, iterations: int
) -> Conditioned:
    """`mean` and `variance` are the prior's, (..., tasks, latents, rows); `y` and `mask` (tasks, rows).

    Only the last solve is differentiated, with the Gaussian observations held fixed.
    """
    latents, mask = mean.shape[-2], mask[:, None]
    wanted = torch.arange(latents, device=y.device)[:, None] if latents > 1 else 1
    hit = (y[:, None] == wanted).to(mean)
    with torch.no_grad():
        centre, precision, pulled = mean, torch.zeros_like(mean), torch.zeros_like(mean)
        for iteration in range(iterations):
            if iteration:
                shift, variance = solver.at_examples(
                    solver.condition(precision * mask, pulled / precision - mean)
                )
                centre = mean + shift
            if latents == 1:
                moderation = _moderation(variance)
                probs = (centre * moderation).sigmoid()
            else:
                moderation = _moderation(variance + variance.mean(-2, keepdim=True))
                probs = ((centre - centre.amax(-2, keepdim=True)) * moderation).softmax(-2)
            curvature = (moderation * probs * (1 - probs)).clamp(min=1e-3)
            rate = _DAMPING if iteration else 1.0
            precision = precision.lerp(curvature, rate)
            pulled = pulled.lerp(curvature * centre + hit - probs, rate)
    return solver.condition(precision * mask, pulled / precision - mean)


def node_logits(mean: Tensor, variance: Tensor) -> Tensor:
    """Logits (..., nodes, rows, classes) at quadrature nodes, from moments (..., latents, rows).

    The nodes follow the leading class's logit; the others' variance flattens their gaps to it.
    """
    mean, variance = mean.mT[..., None, :, :], variance.mT[..., None, :, :]
    nodes = mean.new_tensor(_NODES)[:, None, None]
    if mean.shape[-1] == 1:
        return as_logits(mean + (variance + 1e-12).sqrt() * nodes)
    top, leader = mean.max(-1, keepdim=True)
    gaps = (mean - top - (variance.gather(-1, leader) + 1e-12).sqrt() * nodes) * _moderation(variance)
    return gaps.masked_fill(torch.arange(mean.shape[-1], device=mean.device) == leader, 0)


def as_logits(latent: Tensor) -> Tensor:
    """(..., classes) from (..., latents)."""
    return torch.cat([-latent, latent], dim=-1) / 2 if latent.shape[-1] == 1 else latent
