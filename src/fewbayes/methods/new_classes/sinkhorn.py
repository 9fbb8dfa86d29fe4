"""Spreading calibrated class probabilities over the draws of a posterior, without moving their mean."""

import torch
from torch import Tensor

_ROUNDS = 8  # a budget of time; the last correction makes the mean exact after any number
_VALUES_AT_ONCE = 300_000  # about a megabyte, so that the rounds stay in the processor's cache
# Far enough above float32's smallest number that products of two such terms do not vanish.
_LEAST_LOG = -36.0


def draws_with_mean(log_probs: Tensor, deviations: Tensor) -> Tensor:
    """Log probabilities (tasks, draws, rows, classes) whose mean over draws is `log_probs`.

    Each draw's logits are `log_probs` (tasks, rows, classes), its own `deviations`, and an offset that all
    draws share, found by Sinkhorn's scaling. A last correction makes the mean exact (Altschuler, Weed
    and Rigollet 2017), so that a few draws cost no accuracy. Each row is treated alone.
    """
    size = max(16, _VALUES_AT_ONCE * deviations.shape[2] // max(deviations.numel(), 1))
    parts = zip(log_probs.split(size, 1), deviations.split(size, 2), strict=True)
    return torch.cat([_spread(*part) for part in parts], 2)


def _spread(log_probs: Tensor, deviations: Tensor) -> Tensor:
    # With draws and classes ahead of rows, every sum below runs over long contiguous stretches.
    wanted = log_probs.clamp(min=_LEAST_LOG).exp().mT[:, None].contiguous()
    deviations = deviations.mT.contiguous()
    probs = wanted * (deviations - deviations.amax(2, keepdim=True)).clamp(min=_LEAST_LOG / 2).exp()
    for _ in range(_ROUNDS):
        probs = probs / probs.sum(2, keepdim=True)
        probs = probs * (wanted / probs.mean(1, keepdim=True))
    probs = probs / probs.sum(2, keepdim=True).clamp(min=1)
    lacking = (1 - probs.sum(2, keepdim=True)).clamp(min=torch.finfo(probs.dtype).eps)
    owed = (wanted - probs.mean(1, keepdim=True)).clamp(min=0)
    probs = probs + lacking / lacking.mean(1, keepdim=True) * owed
    return probs.clamp(min=torch.finfo(probs.dtype).tiny).log().mT
