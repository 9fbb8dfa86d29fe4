"""Softmax regression with a standard normal prior on its weights, for many small tasks at once.

The mode is W = Φᵀa, with one coefficient a per example and class, so the work depends on the number of
examples and not on that of features. Tensors are (tasks, rows, features) and (tasks, rows, classes).
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fewbayes.inference.losses import ABSENT_LOGIT

_MOST_STEPS = 500  # a safeguard: the searches end when they reach about the precision of their numbers


def _gram(features: Tensor) -> Callable[[Tensor], Tensor]:
    """Multiplication of (tasks, any, rows) by ΦΦᵀ, which is formed only while it is the smaller matrix."""
    if features.shape[1] > 2 * features.shape[2]:
        return lambda values: values @ features @ features.mT
    gram = features @ features.mT
    return lambda values: values @ gram


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((1, 2), keepdim=True)


def _absent(members: Tensor) -> Tensor:
    """A logit offset that keeps classes with no examples out of the softmax."""
    return (members.sum(1, keepdim=True) == 0) * members.new_tensor(ABSENT_LOGIT)


def mode(features: Tensor, members: Tensor) -> Tensor:
    """The most probable weights (tasks, features, classes), by conjugate gradients.

    `members` is one-hot, times the weight of the row in the likelihood: 0 for padding.
    """
    # Classes go ahead of rows here, which makes the sums over them several times faster.
    gram, logits, members = _gram(features), _absent(members).mT, members.mT.contiguous()
    row_weights = members.sum(1, keepdim=True)
    real = row_weights.sign()
    tiny, tolerance = torch.finfo(members.dtype).tiny, torch.finfo(members.dtype).eps ** 1.2
    coefficients, direction, moved, last_descent = (torch.zeros_like(members) for _ in range(4))
    logits, last_size = coefficients + logits, members.new_ones(len(members), 1, 1)
    for _ in range(_MOST_STEPS):
        probs = logits.softmax(1)
        expected = row_weights * probs
        descent = members - expected - coefficients
        descent_moved = gram(descent)
        size = _dot(descent, descent_moved)
        unsettled = size > tolerance * _dot(coefficients, logits).clamp(min=tiny)
        if not unsettled.any():
            break
        momentum = ((size - _dot(last_descent, descent_moved)) / last_size).clamp(min=0)
        direction, moved = descent.addcmul(momentum, direction), descent_moved.addcmul(momentum, moved)
        centred = moved - (probs * moved).sum(1, keepdim=True)
        newton = _dot(descent, moved) / _dot(moved, direction.addcmul(expected, centred)).clamp(min=tiny)
        # Curvature grows at most exponentially with the change in the logits, so this step cannot overshoot.
        reach = (centred * real).abs().amax((1, 2), keepdim=True).clamp(min=1e-10)
        step = torch.where(unsettled, newton.sign() * (reach * newton.abs()).log1p() / reach, 0)
        coefficients, logits = coefficients.addcmul(step, direction), logits.addcmul(step, moved)
        last_descent, last_size = descent, torch.where(unsettled, size, torch.inf)
    return (coefficients @ features).mT


def laplace_deviations(
    features: Tensor, members: Tensor, weights: Tensor, prior_noise: Tensor, row_noise: Tensor
) -> Tensor:
    """Draws from N(0, H⁻¹), H being the whole Hessian at `weights`: (tasks, features, draws, classes).

    Each is a draw from the prior, `prior_noise` (features, draws, classes), corrected by the examples with
    `row_noise` (rows, draws, classes). With diag(p) − ppᵀ = RRᵀ, it is ξ + ΦᵀR(I + RᵀΦΦᵀR)⁻¹(η − RᵀΦξ).
    """
    gram, shape = _gram(features), row_noise.shape[1:]
    probs = (features @ weights + _absent(members)).softmax(2)[:, :, None]
    sqrt_probs = (members.sum(2)[..., None, None] * probs).sqrt()

    def factor(values: Tensor) -> Tensor:
        return (sqrt_probs * values - probs * (sqrt_probs * values).sum(3, keepdim=True)).flatten(2)

    def factor_transposed(flat: Tensor) -> Tensor:
        values = flat.unflatten(2, shape)
        return sqrt_probs * (values - (probs * values).sum(3, keepdim=True))

    def dot(first: Tensor, second: Tensor) -> Tensor:
        return (first * second).sum((1, 3), keepdim=True)

    residual = row_noise * sqrt_probs.sign() - factor_transposed(features @ prior_noise.flatten(1))
    solution, direction, size = torch.zeros_like(residual), residual, dot(residual, residual)
    enough = size * torch.finfo(size.dtype).eps ** 1.3
    for _ in range(_MOST_STEPS):
        if not (unsettled := size > enough).any():
            break
        moved = direction + factor_transposed(gram(factor(direction).mT).mT)
        step = torch.where(unsettled, size / dot(direction, moved), 0)
        solution, residual = solution + step * direction, residual - step * moved
        last_size, size = size, dot(residual, residual)
        direction = residual + torch.where(unsettled, size / last_size, 0) * direction
    return prior_noise + (features.mT @ factor(solution)).unflatten(2, shape)
