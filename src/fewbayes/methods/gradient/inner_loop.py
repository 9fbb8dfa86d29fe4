"""Gradient descent on each entry's own examples, all entries at once, and differentiable.

φ₀ = θ, and φₖ₊₁ = φₖ − α ⊙ ∇L(φₖ) (Finn, Abbeel and Levine 2017).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fewbayes.core.batches import Rows, aligned
from fewbayes.methods.gradient.relu_descent import adapted_outputs
from fewbayes.methods.gradient.support_loss import ClosedFormLoss, SupportLoss
from fewbayes.networks.affine import descended
from fewbayes.networks.base import Network, Parts, flattened
from fewbayes.networks.dense import Dense
from fewbayes.networks.masks import Masks

# A step size for each of a network's tensors: a number, or a tensor that broadcasts against it.
Rates = Sequence[float | Tensor]
NARROW = 8192  # with more weights than this, low-rank steps are faster than a written-out meta-gradient
_RETRY_SCALES = (0.3, 0.1, 1e-2, 1e-4, 1e-8)  # shorter steps for those that diverge; each costs a whole loop


@dataclass(frozen=True)
class InnerLoop:
    """Starting weights are (entries, size) or (1, size), or None for the network's own.

    Attributes:
        loss: Makes the loss to descend from some rows, and takes `summed`.
        first_order: Treat each step as a constant when differentiating.
        masks: Dropout during the steps.
        jitter: Gives, at each step, something (entries, size) to add to the gradient.
    """

    network: Network
    steps: int
    rates: Rates
    loss: Callable[..., SupportLoss]
    first_order: bool = False
    masks: Masks | None = None
    jitter: Callable[[], Tensor] | None = None

    def losses(self, weights: Tensor | None, rows: Rows) -> Tensor:
        """Each entry's loss on `rows`, (entries,)."""
        return self.loss(rows)(self.network(rows.x, weights, mask=rows.mask))

    def gradient(self, weights: Tensor, rows: Rows) -> Tensor:
        """The gradient of the loss on `rows`, (entries, size)."""
        return flattened(self.gradient_by_part(self.network.parts(weights), rows))

    def gradient_by_part(self, parts: Parts, rows: Rows) -> Parts:
        return self._gradient(parts, rows, self.loss(rows))

    def adapt(self, start: Tensor | None, support: Rows) -> Tensor:
        """The adapted weights, (entries, size)."""
        return flattened(self._descend(self.network.parts(start), support)).expand(len(support.x), -1)

    def adapt_safely(self, start: Tensor | None, support: Rows) -> Tensor:
        """`adapt`, but an entry whose steps diverge, as on an outlier, takes shorter ones."""
        return backtracked(
            lambda scale: replace(self, rates=[scale * rate for rate in self.rates]).adapt(start, support),
            lambda weights: self.losses(weights, support),
            self.losses(start, support),
        )

    def outputs(self, start: Tensor | Parts | None, support: Rows, x: Tensor) -> Tensor:
        """The adapted network's outputs at `x`, normalised by the support. Faster than through `adapt`."""
        network, parts = self.network, self.network.parts(start)
        if isinstance(network, Dense) and not x.requires_grad and self._is_narrow_relu(network, support):
            loss = self.loss(
                support._replace(y=support.y[..., None]) if support.y.is_floating_point() else support
            )
            if isinstance(loss, ClosedFormLoss):
                examples, x = (network.flat_rows(rows, parts) for rows in (support.x, x))
                return network.shaped(adapted_outputs(parts, self.rates, self.steps, loss, examples, x))
        by_layer = not any(isinstance(rate, Tensor) and rate.ndim for rate in self.rates)
        if isinstance(network, Dense) and by_layer and self.steps and not self.jitter:
            return self._dense_outputs(network, parts, support, x)
        parts = self._descend(parts, support)
        if not network.normalises:
            return network(x, parts)
        mask = torch.cat([support.mask, support.mask.new_zeros(x.shape[:2])], dim=1)
        return network(torch.cat([support.x, x], dim=1), parts, mask=mask)[:, support.x.shape[1] :]

    def _is_narrow_relu(self, network: Dense, support: Rows) -> bool:
        plain = self.steps and not (self.first_order or self.masks or self.jitter or support.x.requires_grad)
        return bool(plain) and network.is_relu_stack and network.size <= NARROW and support.y.ndim == 2

    def _dense_outputs(self, network: Dense, parts: Parts, support: Rows, x: Tensor) -> Tensor:
        """The same steps, without ever forming a gradient in the weights."""
        loss, examples = self.loss(support), network.flat_rows(support.x, parts)
        layers = network.steppable(parts, examples, self.steps, self.rates)
        for _ in range(self.steps):
            with self._order():
                tape = network.tape(examples, layers, self.masks)
                pairs = network.inputs_and_slopes(tape, layers, loss.slope(network.shaped(tape.values[-1])))
            if self.first_order:  # an output kept from the last step is still tracked
                pairs = [(inputs.detach(), slopes) for inputs, slopes in pairs]
            steps = zip(layers, pairs, self.rates[::2], self.rates[1::2], strict=True)
            layers = [
                layer.stepped(*pair, weight_rate, bias_rate) for layer, pair, weight_rate, bias_rate in steps
            ]
        return network.shaped(network.tape(network.flat_rows(x, parts), layers, None).values[-1])

    def _order(self) -> torch.set_grad_enabled:
        return torch.set_grad_enabled(torch.is_grad_enabled() and not self.first_order)

    def _gradient(self, parts: Parts, rows: Rows, loss: SupportLoss) -> Parts:
        with self._order():
            outputs, pull_back = self.network.vjp_by_part(rows.x, parts, rows.mask, self.masks)
            return pull_back(loss.slope(outputs))

    def _descend(self, parts: Parts, support: Rows) -> Parts:
        loss = self.loss(support)
        for _ in range(self.steps):
            gradients = self._gradient(parts, support, loss)
            if self.jitter:
                gradients = list(map(torch.add, gradients, self.network.parts(self.jitter())))
            parts = list(map(descended, parts, gradients, self.rates))
        return parts


def backtracked(
    attempt: Callable[[float], Tensor], loss: Callable[[Tensor], Tensor], before: Tensor
) -> Tensor:
    """Each entry's first `attempt(scale)`, as the scale falls, whose losses are not far above `before`."""
    result = attempt(1.0)
    for scale in _RETRY_SCALES:
        stable = (loss(result) <= 2 * before + 1).view(len(result), -1).all(1)
        if stable.all():
            break
        result = torch.where(aligned(stable, result), result, attempt(scale))
    return result


def repeated(rows: Rows, count: int) -> Rows:
    """Each task `count` times in a row, which is the order of entries for particles and samples."""
    return rows if count == 1 else Rows(*(tensor.repeat_interleave(count, 0) for tensor in rows))
