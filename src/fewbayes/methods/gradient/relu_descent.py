"""The inner loop of a narrow ReLU perceptron, with its meta-gradient written out too.

Such a loop is many small operations, and autograd's bookkeeping costs as much as they do. A step
W′ = W − α ⊙ G(W) sends a gradient V in W′ back to V + H·(−α ⊙ V), where H is the Hessian of the
support loss. That product is the derivative of the step's own two passes in the direction −α ⊙ V
(Pearlmutter 1994), and a ReLU adds nothing to it but its mask.

Each layer's input gets a last unit that is always 1, which makes the bias one more row of weights.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, bmm
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from fewbayes.methods.gradient.support_loss import ClosedFormLoss
from fewbayes.networks.base import Parts

_where_active = torch.ops.aten.threshold_backward.default


class _Pass(NamedTuple):
    """Forward through the layers, and back. Each field has one tensor for each layer."""

    weights: Sequence[Tensor]  # (entries, inputs, outputs)
    inputs: Sequence[Tensor]
    slopes: Sequence[Tensor]
    gradients: Sequence[Tensor]
    transposed_weights: dict[int, Tensor]  # kept, because at this size even a transpose is a cost
    transposed_inputs: Sequence[Tensor]


def adapted_outputs(
    parts: Parts,
    rates: Sequence[float | Tensor],
    steps: int,
    loss: ClosedFormLoss,
    examples: Tensor,
    x: Tensor,
) -> Tensor:
    """Outputs (entries, rows, outputs) at `x`, after `steps` steps on `examples`. Neither gets a gradient."""
    moves = []
    for first in range(0, len(parts), 2):
        weight, (weight_rate, bias_rate) = parts[first], rates[first : first + 2]
        make = _moves if isinstance(weight_rate, Tensor) else _fixed_moves
        hidden = first + 2 < len(parts)
        moves.append(make(weight_rate, bias_rate, weight.shape[1:], hidden, weight.dtype, weight.device))
    return _Descent.apply(loss, steps, examples, x, len(moves), *moves, *parts)


def _moves(
    weight_rate: float | Tensor,
    bias_rate: float | Tensor,
    shape: torch.Size,
    hidden: bool,
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    """A layer's −α, laid out as its joined weights are."""
    weight, bias = (torch.as_tensor(rate, dtype=dtype, device=device) for rate in (weight_rate, bias_rate))
    return -_joined(weight.expand(shape), bias.expand(shape[0]), hidden)


_fixed_moves = lru_cache(maxsize=32)(_moves)


def _joined(weight: Tensor, bias: Tensor, hidden: bool) -> Tensor:
    """(..., inputs + 1, outputs). A hidden layer gets one more output, of zeros, for the next unit input."""
    joined = torch.cat([weight.mT, bias.unsqueeze(-2)], dim=-2)
    return pad(joined, (0, 1)) if hidden else joined


def _forward(x: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    """Each layer's input, then the outputs."""
    values = [x]
    for weight in weights[:-1]:
        values.append(bmm(values[-1], weight).relu_())
    return [*values, bmm(values[-1], weights[-1])]


def _backward(weights: Sequence[Tensor], inputs: Sequence[Tensor], slope: Tensor) -> _Pass:
    slopes, transposed_weights, transposed_inputs = [slope], {}, [each.mT for each in inputs]
    for layer in range(len(weights) - 1, 0, -1):
        transposed_weights[layer] = weights[layer].mT
        slopes.insert(0, _where_active(bmm(slopes[0], transposed_weights[layer]), inputs[layer], 0))
    gradients = list(map(bmm, transposed_inputs, slopes))
    return _Pass(weights, inputs, slopes, gradients, transposed_weights, transposed_inputs)


class _Descent(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, loss: ClosedFormLoss, steps: int, examples: Tensor, x: Tensor, layers: int, *tensors: Tensor
    ) -> Tensor:
        """`tensors` are each layer's −α, then each layer's weight and bias."""
        moves, parts, weights = tensors[:layers], tensors[layers:], []
        for layer in range(layers):
            hidden = layer + 1 < layers
            joined = _joined(parts[2 * layer], parts[2 * layer + 1], hidden)
            if hidden:
                joined[:, -1, -1].fill_(1)
            weights.append(joined.expand(len(x), -1, -1))
        ctx.loss, ctx.moves, ctx.steps = loss, moves, []
        ctx.shared = [len(weight) == 1 for weight in parts[::2]]
        ctx.learns_rates = any(move.requires_grad for move in moves)
        examples = pad(examples, (0, 1), value=1)
        for _ in range(steps):
            *inputs, outputs = _forward(examples, weights)
            step = _backward(weights, inputs, loss.slope(outputs))
            ctx.steps.append((step if ctx.learns_rates else step._replace(gradients=()), outputs))
            weights = list(map(torch.addcmul, weights, step.gradients, moves))
        *ctx.inputs, outputs = _forward(pad(x, (0, 1), value=1), weights)
        ctx.weights = weights
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        totals = _backward(ctx.weights, ctx.inputs, slope).gradients
        by_move = [torch.zeros_like(each) for each in totals] if ctx.learns_rates else []
        for step, outputs in reversed(ctx.steps):
            if ctx.learns_rates:
                for into, total, gradient in zip(by_move, totals, step.gradients, strict=True):
                    into.addcmul_(total, gradient)
            _add_hessian_product(totals, list(map(torch.mul, totals, ctx.moves)), step, outputs, ctx.loss)
        rate_totals = [each.sum(0) for each in by_move] if ctx.learns_rates else [None] * len(totals)
        by_part: list[Tensor] = []
        for layer, (total, shared) in enumerate(zip(totals, ctx.shared, strict=True), 1):
            total = (total.sum(0, keepdim=True) if shared else total).mT
            total = total[:, :-1] if layer < len(totals) else total
            by_part += total[..., :-1], total[..., -1]
        return None, None, None, None, None, *rate_totals, *by_part


def _add_hessian_product(
    totals: Sequence[Tensor], direction: list[Tensor], step: _Pass, outputs: Tensor, loss: ClosedFormLoss
) -> None:
    """A name that ends in `_change` is that value's derivative as the weights move in `direction`."""
    weights, inputs, slopes, _, transposed_weights, transposed_inputs = step
    input_changes, change = {}, bmm(inputs[0], direction[0])
    for layer in range(1, len(weights)):
        input_changes[layer] = _where_active(change, inputs[layer], 0)
        change = bmm(inputs[layer], direction[layer]).baddbmm_(input_changes[layer], weights[layer])
    slope_change = loss.slope_change(outputs, change)
    for layer in range(len(weights) - 1, 0, -1):
        totals[layer].baddbmm_(transposed_inputs[layer], slope_change)
        totals[layer].baddbmm_(input_changes[layer].mT, slopes[layer])
        change = bmm(slope_change, transposed_weights[layer]).baddbmm_(slopes[layer], direction[layer].mT)
        slope_change = _where_active(change, inputs[layer], 0)
    totals[0].baddbmm_(transposed_inputs[0], slope_change)
