"""Gradient descent on each entry's own examples, all entries at once, and differentiable.

φ₀ = θ, and φₖ₊₁ = φₖ − α ⊙ ∇L(φₖ) (Finn, Abbeel and Levine 2017).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fewbayes.data.batches import Rows
from fewbayes.inference.likelihoods import SupportLoss
from fewbayes.networks.base import Network, Parts, flattened
from fewbayes.networks.masks import Masks

# A step size for each of a network's tensors: a number, or a tensor that broadcasts against it.
Rates = Sequence[float | Tensor]


@dataclass(frozen=True)
class InnerLoop:
    """Starting weights are (entries, size) or (1, size), or None for the network's own.

    Attributes:
        first_order: Treat each step as a constant when differentiating.
        classes, largest_error: As for `SupportLoss`.
        masks: Dropout during the steps.
        jitter: Gives, at each step, something (entries, size) to add to the gradient.
    """

    network: Network
    steps: int
    rates: Rates
    first_order: bool = False
    classes: int = 0
    largest_error: float | None = None
    masks: Masks | None = None
    jitter: Callable[[], Tensor] | None = None

    def loss(self, support: Rows) -> SupportLoss:
        return SupportLoss(support, self.classes, largest_error=self.largest_error)

    def gradient(self, weights: Tensor, rows: Rows) -> Tensor:
        """Of the loss on `rows`, (entries, size)."""
        return flattened(self._gradient(self.network.parts(weights), rows, self.loss(rows)))

    def adapt(self, start: Tensor | None, support: Rows) -> Tensor:
        """The adapted weights, (entries, size)."""
        return flattened(self._descend(self.network.parts(start), support)).expand(len(support.x), -1)

    def outputs(self, start: Tensor | None, support: Rows, x: Tensor) -> Tensor:
        """The adapted network's outputs at `x`, normalised by the support. Faster than through `adapt`."""
        parts = self._descend(self.network.parts(start), support)
        return self.network(x, parts, statistics=self.network.statistics(support.x, support.mask, parts))

    def _gradient(self, parts: Parts, rows: Rows, loss: SupportLoss) -> Parts:
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.first_order):
            outputs, pull_back = self.network.vjp_by_part(rows.x, parts, rows.mask, self.masks)
            return pull_back(loss.slope(outputs))

    def _descend(self, parts: Parts, support: Rows) -> Parts:
        loss = self.loss(support)
        for _ in range(self.steps):
            gradients = self._gradient(parts, support, loss)
            if self.jitter:
                gradients = list(map(torch.add, gradients, self.network.parts(self.jitter())))
            parts = list(map(_stepped, parts, gradients, self.rates))
        return parts


def _stepped(weight: Tensor, gradient: Tensor, rate: float | Tensor) -> Tensor:
    if isinstance(rate, Tensor):
        return torch.addcmul(weight, gradient, rate, value=-1)
    return torch.add(weight, gradient, alpha=-rate)
