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

_DAMPING = 0.8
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
                logits, moderation = _moderated_logits(centre, variance)
                probs = logits.softmax(-2)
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
    lead = (3 * mean).softmax(-1)  # soft, so that predictions do not jump where the lead changes hands
    moved = mean + lead * (variance + 1e-12).sqrt() * nodes
    unmoved = variance * (1 - lead.square()) + (variance * lead * (1 - lead)).sum(-1, keepdim=True)
    return (moved - (lead * moved).sum(-1, keepdim=True)) * _moderation(unmoved)


def log_predictive(mean: Tensor, variance: Tensor, y: Tensor) -> Tensor:
    """Log probability (..., tasks, rows) of `y` (tasks, rows), for training: moderated, without nodes."""
    if mean.shape[-2] == 1:
        return torch.nn.functional.logsigmoid((mean * _moderation(variance))[..., 0, :] * (2 * y - 1))
    log_probs = _moderated_logits(mean, variance)[0].log_softmax(-2)
    return log_probs.gather(-2, y[:, None].expand(*mean.shape[:-2], 1, -1))[..., 0, :]


def _moderated_logits(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    moderation = _moderation(variance + variance.mean(-2, keepdim=True))
    return (mean - mean.amax(-2, keepdim=True)) * moderation, moderation


def as_logits(latent: Tensor) -> Tensor:
    """(..., classes) from (..., latents)."""
    return torch.cat([-latent, latent], dim=-1) / 2 if latent.shape[-1] == 1 else latent
