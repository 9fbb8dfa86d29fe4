"""The losses that an inner loop descends, with their derivatives in the network's outputs."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from fewbayes.core.batches import Rows, aligned
from fewbayes.inference.losses import class_log_prob


class SupportLoss(ABC):
    """A loss over each entry's real rows.

    Args:
        classes: Only the first so many logits count; 0 for all of them.
        summed: Add over rows and the target's elements, instead of averaging.
        balanced: Each of the `classes` that has rows weighs the same, however many it has.
    """

    def __init__(self, rows: Rows, classes: int = 0, *, summed: bool = False, balanced: bool = False) -> None:
        self._y, self._classes = rows.y, classes
        share = aligned(rows.mask, rows.y).expand_as(rows.y)
        share = (share if rows.y.is_floating_point() else share & (rows.y >= 0)).to(rows.x.dtype)
        share = _balanced(share, rows.y, classes) if balanced else share
        self._share = share if summed else share / aligned(share.flatten(1).sum(1).clamp(min=1), share)

    def __call__(self, outputs: Tensor) -> Tensor:
        """Each entry's loss (entries,), which is 0 if it has no rows."""
        return (self._by_element(outputs) * self._share).flatten(1).sum(1)

    @abstractmethod
    def _by_element(self, outputs: Tensor) -> Tensor: ...

    @abstractmethod
    def slope(self, outputs: Tensor) -> Tensor:
        """The loss's gradient in `outputs`."""

    def curvature_factor(self, outputs: Tensor, signs: Tensor) -> Tensor:
        """For a summed loss: v such that each row's vvᵀ, averaged over random `signs`, is its curvature.

        This version gives the empirical Fisher information.
        """
        return self.slope(outputs)


class ClosedFormLoss(SupportLoss):
    @abstractmethod
    def slope_change(self, outputs: Tensor, change: Tensor) -> Tensor:
        """The derivative of `slope` as `outputs` move by `change`."""


class SquaredError(ClosedFormLoss):
    """The squared error. Beyond `huber_delta` it is linear, as in Huber's loss, so steps cannot diverge."""

    def __init__(self, rows: Rows, huber_delta: float | None = None, **options: Any) -> None:
        super().__init__(rows, **options)
        self._huber_delta, self._curvature = huber_delta, 2 * self._share

    def _by_element(self, outputs: Tensor) -> Tensor:
        error = outputs - self._y
        limited = self._limited(error)
        return limited * (2 * error - limited)

    def slope(self, outputs: Tensor) -> Tensor:
        return self._limited(outputs - self._y) * self._curvature

    def slope_change(self, outputs: Tensor, change: Tensor) -> Tensor:
        if self._huber_delta is not None:
            change = change * ((outputs - self._y).abs() <= self._huber_delta)
        return change * self._curvature

    def curvature_factor(self, outputs: Tensor, signs: Tensor) -> Tensor:
        return self._curvature.sqrt() * signs

    def _limited(self, error: Tensor) -> Tensor:
        return error if self._huber_delta is None else error.clamp(-self._huber_delta, self._huber_delta)


class CrossEntropy(ClosedFormLoss):
    def _by_element(self, outputs: Tensor) -> Tensor:
        return -class_log_prob(outputs[..., : self._classes or None], self._y)

    def slope(self, outputs: Tensor) -> Tensor:
        is_label = torch.arange(outputs.shape[-1], device=outputs.device) == self._y[..., None]
        return (self._probs(outputs) - is_label.to(outputs.dtype)) * self._share[..., None]

    def slope_change(self, outputs: Tensor, change: Tensor) -> Tensor:
        probs = self._probs(outputs)
        return probs * (change - (probs * change).sum(-1, keepdim=True)) * self._share[..., None]

    def curvature_factor(self, outputs: Tensor, signs: Tensor) -> Tensor:
        probs = self._probs(outputs)
        signed = probs.sqrt() * signs
        return (signed - probs * signed.sum(-1, keepdim=True)) * self._share[..., None].sqrt()

    def _probs(self, logits: Tensor) -> Tensor:
        if 0 < self._classes < logits.shape[-1]:
            absent = torch.arange(logits.shape[-1], device=logits.device) >= self._classes
            logits = logits.masked_fill(absent, -torch.inf)
        return logits.softmax(-1)


def _balanced(real: Tensor, y: Tensor, classes: int) -> Tensor:
    """Rows' weights (entries, rows), with the same total as `real`, and the same for each class present."""
    y = y.clamp(0, classes - 1)
    counts = real.new_zeros(len(real), classes).scatter_add(1, y, real)
    usual = counts.sum(1, keepdim=True) / (counts > 0).sum(1, keepdim=True).clamp(min=1)
    return real * usual / counts.gather(1, y).clamp(min=1)
