"""Compiling a loss and its gradient into one program.

Tracing the two together, below autograd, leaves plain arithmetic. So gradients of gradients compile
too, which `torch.compile` alone refuses. PyTorch keeps the result on disk for later runs.
"""

from collections.abc import Callable, Sequence
from typing import Any, Generic

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate

from fewbayes.core.feedback import inform, note
from fewbayes.core.randomness import Noise
from fewbayes.networks.probing import tensors_in
from fewbayes.training.loop import Batch

CompiledStep = Callable[
    ..., Sequence[Any]
]  # every tensor that goes in -> the loss, then each gradient or None
Request = tuple[str, Sequence[int], Tensor]  # the name of a method of `Noise`, and its arguments
MOST_SHAPES = 8  # a budget of time: each shape of batch is compiled anew, and further ones run uncompiled
# Calls from C++ cost less than from Python, and these programs are mostly small calls.
_OPTIONS: dict[str, Any] = {"cpp_wrapper": True}


class _Relayed(Noise):
    """Passes each request for random numbers to `answer`."""

    def __init__(self, answer: Callable[[Request], Tensor]) -> None:
        self._answer = answer

    def normal(self, shape: Sequence[int], like: Tensor) -> Tensor:
        return self._answer(("normal", shape, like))

    def uniform(self, shape: Sequence[int], like: Tensor) -> Tensor:
        return self._answer(("uniform", shape, like))


class _WithGradients(torch.autograd.Function):
    """A loss whose gradients are known already."""

    @staticmethod
    def forward(ctx: Any, results: Sequence[Any], *weights: Tensor) -> Tensor:
        value, *ctx.gradients = results
        return value

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(None if gradient is None else gradient * scale for gradient in ctx.gradients)


class CompiledLoss(Generic[Batch]):
    """Equals `loss`, which must not branch on values. If compiling fails, it says so and runs `loss`."""

    def __init__(self, model: nn.Module, loss: Callable[[Batch, Noise], Tensor]) -> None:
        self._loss, self._failed = loss, False
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._fixed = [
            *model.buffers(),
            *(weight for weight in model.parameters() if not weight.requires_grad),
        ]
        self._programs: dict[tuple[torch.Size, ...], tuple[CompiledStep, list[Request]]] = {}

    def __call__(self, batch: Batch, noise: Noise) -> Tensor:
        leaves = [leaf.contiguous() for leaf in tensors_in(batch)]
        shapes = tuple(leaf.shape for leaf in leaves)
        if shapes not in self._programs and not self._failed and len(self._programs) < MOST_SHAPES:
            inform("Compiling the training step. The first time, this takes a minute or so.")
            try:
                self._programs[shapes] = self._compile(batch)
            except Exception as error:  # a compiler can fail in any way, and the plain loss still serves
                self._failed = True
                reason = f"{type(error).__name__}: {error}".splitlines()[0]
                note(
                    f"Training goes on uncompiled, with the same result, as compile=True failed ({reason}). "
                    "It needs a C++ compiler, such as g++, and Python's headers."
                )
        if shapes not in self._programs:
            return self._loss(batch, noise)
        program, requests = self._programs[shapes]
        with torch.no_grad():
            results = program(
                *self._weights, *self._fixed, *leaves, *(_drawn(noise, each) for each in requests)
            )
        return _WithGradients.apply(results, *self._weights)

    def _compile(self, batch: Batch) -> tuple[CompiledStep, list[Request]]:
        leaves = tensors_in(batch)
        requests: list[Request] = []
        samples: list[Tensor] = []

        def recorded(request: Request) -> Tensor:
            requests.append((*request[:2], request[2].new_zeros(0)))
            samples.append(_drawn(Noise(0), request))
            return samples[-1]

        self._loss(batch, _Relayed(recorded))
        own = [*self._weights, *self._fixed]

        def loss_and_gradients(*tensors: Tensor) -> Sequence[Any]:
            given = iter(tensors[len(own) :])
            traced: Any = map_aggregate(batch, lambda _: next(given))  # type: ignore[type-var]
            value = self._loss(traced, _Relayed(lambda _: next(given)))
            return value, *torch.autograd.grad(value, self._weights, allow_unused=True)

        inputs = [*own, *(leaf.clone(memory_format=torch.contiguous_format) for leaf in leaves), *samples]
        program = _compiled(make_fx(loss_and_gradients, _THIN_PRODUCTS)(*inputs))
        with torch.no_grad():
            program(*inputs)  # some faults show only when it runs
        return program, requests


def _thin_product(left: Tensor, right: Tensor) -> Any:
    """A product with a side of 1 as plain arithmetic, which fuses with its neighbours as a call cannot."""
    if 1 not in (*left.shape[-2:], right.shape[-1]):
        return NotImplemented
    if right.shape[-1] == 1:
        return (left * right.mT).sum(-1, keepdim=True)
    return (left[..., None] * right[..., None, :, :]).sum(-2)


def _thin_sum(start: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    """`baddbmm` would first copy `start`, where an addition is fused."""
    product = _thin_product(left, right)
    return beta * start + alpha * (left @ right if product is NotImplemented else product)


_THIN_PRODUCTS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.mm.default: _thin_product,
    torch.ops.aten.bmm.default: _thin_product,
    torch.ops.aten.addmm.default: _thin_sum,
    torch.ops.aten.baddbmm.default: _thin_sum,
    torch.ops.aten.baddbmm_.default: lambda start, *rest, **by: start.copy_(_thin_sum(start, *rest, **by)),
}


def _compiled(graph: torch.fx.GraphModule) -> CompiledStep:
    return torch.compile(graph, fullgraph=True, dynamic=False, options=_OPTIONS)


def _drawn(noise: Noise, request: Request) -> Tensor:
    kind, shape, like = request
    return getattr(noise, kind)(shape, like).contiguous()
