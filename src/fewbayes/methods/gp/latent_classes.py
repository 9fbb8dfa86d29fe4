"""Classes from latent Gaussian processes: one log odds for two classes, else one logit a class.

Each label is replaced by a Gaussian observation of the latent values, and these are refined
by damped Newton steps. Unlike Laplace's method, the steps see probabilities moderated by the
remaining variance, which keeps one or two labels from being over-trusted.
"""

import math

import numpy as np
import torch
from torch import Tensor

from fewbayes.methods.gp.task_process import Solver

_DAMPING = 0.8
_LONGEST_STEP = 3.0  # in moderated log odds
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_LOG_WEIGHTS = np.log(_WEIGHTS / _WEIGHTS.sum())
_FEW_CLASSES = 8


def _moderation(variance: Tensor) -> Tensor:
    return (1 + math.pi / 8 * variance).rsqrt()


@torch.no_grad()
def gaussian_observations(
    solver: Solver, mean: Tensor, variance: Tensor, y: Tensor, mask: Tensor, iterations: int
) -> tuple[Tensor, Tensor]:
    """The precisions and values that stand for the labels `y` (tasks, rows). Gradients hold them fixed.

    `mean` and `variance` are the prior's, (..., tasks, latents, rows).
    """
    latents, mask = mean.shape[-2], mask[:, None]
    wanted = torch.arange(latents, device=y.device)[:, None] if latents > 1 else 1
    hit = (y[:, None] == wanted).to(mean)
    centre, precision, natural_mean = mean, torch.zeros_like(mean), torch.zeros_like(mean)
    for iteration in range(iterations):
        if iteration:
            shift, variance = solver.estimate(precision * mask, natural_mean / precision - mean)
            centre = mean + shift
        if latents == 1:
            moderation = _moderation(variance)
            probs = (centre * moderation).sigmoid()
        else:
            logits, moderation = _moderated_logits(centre, variance)
            probs = logits.softmax(-2)
        # A label that was thought impossible has no curvature, and a full step would overshoot.
        curvature = torch.maximum(probs * (1 - probs), (hit - probs).abs() / _LONGEST_STEP)
        curvature = (moderation * curvature).clamp(min=1e-3)
        rate = _DAMPING if iteration else 1.0
        precision = precision.lerp(curvature, rate)
        natural_mean = natural_mean.lerp(curvature * centre + hit - probs, rate)
    return precision * mask, natural_mean / precision


def node_logits(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """Logits (..., nodes, rows, classes) and log weights (nodes,), from moments (..., latents, rows).

    With few classes, the nodes move each logit up and down in turn. With many, that would take too
    much memory, and they follow the leading class alone. Variance that they leave out flattens the gaps.
    """
    mean, variance = mean.mT[..., None, :, :], variance.mT[..., None, :, :]
    latents, spread = mean.shape[-1], (variance + 1e-12).sqrt()
    nodes, log_weights = mean.new_tensor(_NODES)[:, None, None], mean.new_tensor(_LOG_WEIGHTS)
    if latents == 1:
        return as_logits(mean + spread * nodes), log_weights
    if latents <= _FEW_CLASSES:
        axes = math.sqrt(3) * torch.eye(latents).to(mean)[:, None]
        moved = (mean + spread * torch.cat([axes, -axes])).mT
        logits = _moderated_logits(moved, variance.mT * (1 - 3 / latents))[0].mT
        return logits, mean.new_full((2 * latents,), -math.log(2 * latents))
    lead = (3 * mean).softmax(-1)  # soft, so that predictions do not jump where the lead changes hands
    moved = mean + lead * spread * nodes
    unmoved = variance * (1 - lead.square()) + (variance * lead * (1 - lead)).sum(-1, keepdim=True)
    return (moved - (lead * moved).sum(-1, keepdim=True)) * _moderation(unmoved), log_weights


def _moderated_logits(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    moderation = _moderation(variance + variance.mean(-2, keepdim=True))
    return (mean - mean.amax(-2, keepdim=True)) * moderation, moderation


def as_logits(latent: Tensor) -> Tensor:
    """(..., classes) from (..., latents)."""
    return torch.cat([-latent, latent], dim=-1) / 2 if latent.shape[-1] == 1 else latent
