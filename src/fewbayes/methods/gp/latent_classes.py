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
_LONGEST_REACH, _LEAST_PRECISION = 15.0, 1e-5  # looser, since a bound on the step biases a learnt variance
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_LOG_WEIGHTS = np.log(_WEIGHTS / _WEIGHTS.sum())
_FEW_CLASSES, _WIDE = 8, 7.0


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
        probs, moderation = _chances(centre, variance)
        # A label that was thought impossible has no curvature, and a full step would overshoot.
        curvature = torch.maximum(probs * (1 - probs), (hit - probs).abs() / _LONGEST_STEP)
        curvature = (moderation * curvature).clamp(min=1e-3)
        rate = _DAMPING if iteration else 1.0
        precision = precision.lerp(curvature, rate)
        natural_mean = natural_mean.lerp(curvature * centre + hit - probs, rate)
    return precision * mask, natural_mean / precision


def propagated_observations(
    solver: Solver, mean: Tensor, y: Tensor, mask: Tensor, iterations: int
) -> tuple[Tensor, Tensor]:
    """As `gaussian_observations`, by expectation propagation, which also suits learning the kernel.

    The gradient of their evidence is that of the labels' own (Rasmussen and Williams 2006, section 5.5.2).
    """
    latents, mask = mean.shape[-2], mask[:, None]
    hit = (y[:, None] == (torch.arange(latents)[:, None] if latents > 1 else 1)).to(mean)
    precision, natural_mean = torch.full_like(mean, _LEAST_PRECISION), _LEAST_PRECISION * mean
    for _ in range(iterations):
        shift, variance = solver.left_out(precision * mask, natural_mean / precision - mean)
        probs, moderation = _chances(mean + shift, variance)
        slope = moderation * (hit - probs)
        curvature = moderation.square() * torch.maximum(
            probs * (1 - probs), (hit - probs).abs() / _LONGEST_REACH
        )
        own = (curvature / (1 - variance * curvature).clamp(min=0.2)).clamp(min=_LEAST_PRECISION)
        precision = precision.lerp(own, _DAMPING)
        natural_mean = natural_mean.lerp(own * (mean + shift) + slope * (1 + variance * own), _DAMPING)
    return precision, natural_mean / precision


def _chances(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """And the factor by which the variance moderated each logit."""
    if mean.shape[-2] == 1:
        return (mean * _moderation(variance)).sigmoid(), _moderation(variance)
    logits, moderation = _moderated_logits(mean, variance)
    return logits.softmax(-2), moderation


def node_logits(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """Logits (..., nodes, rows, classes) and log weights (nodes,), from moments (..., latents, rows).

    With few classes, the nodes move each logit up and down in turn. With many, that would take too
    much memory, and they follow the leading class alone. Variance that they leave out flattens the gaps.
    """
    mean, variance = mean.mT[..., None, :, :], variance.mT[..., None, :, :]
    # So few nodes would leave steps in a wide logit, so only a part of it moves them.
    latents, explored = mean.shape[-1], variance / (1 + (variance / _WIDE) ** 4) ** 0.25
    spread, rest = (explored + 1e-12).sqrt(), variance - explored
    nodes, log_weights = mean.new_tensor(_NODES)[:, None, None], mean.new_tensor(_LOG_WEIGHTS)
    if latents == 1:
        return as_logits((mean + spread * nodes) * _moderation(rest)), log_weights
    if latents <= _FEW_CLASSES:
        axes = math.sqrt(3) * torch.eye(latents).to(mean)[:, None]
        moved = (mean + spread * torch.cat([axes, -axes])).mT
        logits = _moderated_logits(moved, (variance - explored * 3 / latents).mT)[0].mT
        return logits, mean.new_full((2 * latents,), -math.log(2 * latents))
    lead = (3 * mean).softmax(-1)  # soft, so that predictions do not jump where the lead changes hands
    moved = mean + lead * spread * nodes
    unmoved = variance - explored * lead.square() + (variance * lead * (1 - lead)).sum(-1, keepdim=True)
    return (moved - (lead * moved).sum(-1, keepdim=True)) * _moderation(unmoved), log_weights


def drawn_logits(mean: Tensor, variance: Tensor, errors: Tensor) -> Tensor:
    """(draws, rows, classes) from (draws, latents, rows), with the very chances that `node_logits` gives.

    Log odds are drawn as they are. Of several logits, each row takes the node in its errors' direction.
    """
    if mean.shape[1] == 1:
        return as_logits((mean + errors).mT)
    (logits, log_weights), scores = node_logits(mean, variance), errors / variance.sqrt().clamp(min=1e-12)
    if mean.shape[1] <= _FEW_CLASSES:
        node = torch.cat([scores, -scores], 1).argmax(1)
    else:
        of_lead = torch.special.ndtr(scores.gather(1, mean.argmax(1, keepdim=True))[:, 0])
        node = torch.searchsorted(log_weights.exp().cumsum(0)[:-1], of_lead.contiguous())
    return logits.gather(1, node[:, None, :, None].expand(-1, -1, -1, logits.shape[-1]))[:, 0]


def _moderated_logits(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    moderation = _moderation(variance + variance.mean(-2, keepdim=True))
    return (mean - mean.amax(-2, keepdim=True)) * moderation, moderation


def as_logits(latent: Tensor) -> Tensor:
    """(..., classes) from (..., latents)."""
    return torch.cat([-latent, latent], dim=-1) / 2 if latent.shape[-1] == 1 else latent
