"""Classes from latent Gaussian processes: one log odds for two classes, else one logit a class.

Each label is replaced by a Gaussian observation of the latent values, and these are refined
by damped Newton steps. Unlike Laplace's method, the steps see probabilities moderated by the
remaining variance, which keeps one or two labels from being over-trusted.
"""

import math

import torch
from torch import Tensor

from fewbayes.likelihoods.gaussian import normal_nodes
from fewbayes.methods.gp.task_process import TaskSolver

_DAMPING = 0.8  # Each step moves the observations only so far, since all labels step at once.
# A label that was thought impossible has no curvature, so a full Newton step would overshoot.
_LONGEST_STEP, _LEAST_CURVATURE = 3.0, 1e-3  # The step is in moderated log odds.
# Training has looser limits, since a limit on the step biases the variances that it learns.
_LONGEST_TRAINING_STEP, _LEAST_TRAINING_PRECISION = 15.0, 1e-5
_LEAST_VARIANCE_LEFT = 0.2  # One label leaves at least this share of its latent value's variance.

_NODES = 5  # of the Gauss-Hermite rule; each is a component of the prediction, and so costs memory
_FEW_CLASSES = 8  # Up to here there are two nodes for each class, whose memory grows as the square.
_WIDEST_EXPLORED = 7.0  # So few nodes would leave steps in a logit of more variance than this.
_AXIS_NODE_SQUARED = 3  # The outer nodes of the three-point Gauss-Hermite rule lie at ±√3.
_LEAD_SHARPNESS = 3  # The leading class is chosen softly, so that predictions do not jump when it changes.


def _moderation(variance: Tensor) -> Tensor:
    """The factor on a Gaussian logit that gives its mean probability, by the probit approximation."""
    return (1 + math.pi / 8 * variance).rsqrt()


def _hits(y: Tensor, mean: Tensor) -> Tensor:
    """1 where a label (tasks, rows) is of a latent's class, as (tasks, latents, rows)."""
    latents = mean.shape[-2]
    return (y[:, None] == (torch.arange(latents, device=y.device)[:, None] if latents > 1 else 1)).to(mean)


@torch.no_grad()
def gaussian_observations(
    solver: TaskSolver, mean: Tensor, variance: Tensor, y: Tensor, mask: Tensor, iterations: int
) -> tuple[Tensor, Tensor]:
    """The precisions and values that stand for the labels `y` (tasks, rows). Gradients hold them fixed.

    `mean` and `variance` are the prior's, (..., tasks, latents, rows).
    """
    hit, mask = _hits(y, mean), mask[:, None]
    centre, precision, natural_mean = mean, torch.zeros_like(mean), torch.zeros_like(mean)
    for iteration in range(iterations):
        if iteration:
            shift, variance = solver.estimate(precision * mask, natural_mean / precision - mean)
            centre = mean + shift
        probs, moderation = _chances(centre, variance)
        curvature = torch.maximum(probs * (1 - probs), (hit - probs).abs() / _LONGEST_STEP)
        curvature = (moderation * curvature).clamp(min=_LEAST_CURVATURE)
        rate = _DAMPING if iteration else 1.0
        precision = precision.lerp(curvature, rate)
        natural_mean = natural_mean.lerp(curvature * centre + hit - probs, rate)
    return precision * mask, natural_mean / precision


def propagated_observations(
    solver: TaskSolver, mean: Tensor, y: Tensor, mask: Tensor, iterations: int
) -> tuple[Tensor, Tensor]:
    """Like `gaussian_observations`, but by expectation propagation, which also suits learning the kernel.

    The gradient of their evidence is that of the labels' own (Rasmussen and Williams 2006, section 5.5.2).
    """
    hit, mask, least = _hits(y, mean), mask[:, None], _LEAST_TRAINING_PRECISION
    precision, natural_mean = torch.full_like(mean, least), least * mean
    for _ in range(iterations):
        shift, variance = solver.left_out(precision * mask, natural_mean / precision - mean)
        probs, moderation = _chances(mean + shift, variance)
        slope = moderation * (hit - probs)
        curvature = moderation.square() * torch.maximum(
            probs * (1 - probs), (hit - probs).abs() / _LONGEST_TRAINING_STEP
        )
        own = (curvature / (1 - variance * curvature).clamp(min=_LEAST_VARIANCE_LEFT)).clamp(min=least)
        precision = precision.lerp(own, _DAMPING)
        natural_mean = natural_mean.lerp(own * (mean + shift) + slope * (1 + variance * own), _DAMPING)
    return precision, natural_mean / precision


def _chances(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """The classes' probabilities, and the factor by which the variance moderated each logit."""
    if mean.shape[-2] == 1:
        moderation = _moderation(variance)
        return (mean * moderation).sigmoid(), moderation
    logits, moderation = _moderated_logits(mean, variance)
    return logits.softmax(-2), moderation


def node_logits(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """Logits (..., nodes, rows, classes) and log weights (nodes,), from moments (..., latents, rows).

    With few classes, the nodes move each logit up and down in turn. With many, that would take too
    much memory, and they follow the leading class alone. Variance that they leave out flattens the gaps.
    """
    mean, variance = mean.mT[..., None, :, :], variance.mT[..., None, :, :]
    # The nodes explore a smooth minimum of the variance and its limit. The rest moderates the logits.
    latents, explored = mean.shape[-1], variance / (1 + (variance / _WIDEST_EXPLORED) ** 4) ** 0.25
    spread, rest = (explored + 1e-12).sqrt(), variance - explored
    nodes, weights = normal_nodes(_NODES, mean)
    nodes, log_weights = nodes[:, None, None], weights.log()
    if latents == 1:
        return as_logits((mean + spread * nodes) * _moderation(rest)), log_weights
    if latents <= _FEW_CLASSES:
        axes = math.sqrt(_AXIS_NODE_SQUARED) * torch.eye(latents).to(mean)[:, None]
        moved = (mean + spread * torch.cat([axes, -axes])).mT
        logits = _moderated_logits(moved, (variance - explored * _AXIS_NODE_SQUARED / latents).mT)[0].mT
        return logits, mean.new_full((2 * latents,), -math.log(2 * latents))
    lead = (_LEAD_SHARPNESS * mean).softmax(-1)
    moved = mean + lead * spread * nodes
    unmoved = variance - explored * lead.square() + (variance * lead * (1 - lead)).sum(-1, keepdim=True)
    return (moved - (lead * moved).sum(-1, keepdim=True)) * _moderation(unmoved), log_weights


def drawn_logits(mean: Tensor, variance: Tensor, errors: Tensor) -> Tensor:
    """Logits (draws, rows, classes) from (draws, latents, rows), with the chances that `node_logits` gives.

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
    """Logits (..., classes) from latent values (..., latents)."""
    return torch.cat([-latent, latent], dim=-1) / 2 if latent.shape[-1] == 1 else latent
