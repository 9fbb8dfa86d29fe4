"""Batched matrix products whose gradients are laid out as their operands are.

Those of `bmm` are always row by row, so the gradient of a transposed operand has to be transposed
in memory before it can be added to another. That took a fifth of a convolutional step.
"""

from typing import Any

import torch
from torch import Tensor

LARGE = 50_000  # on a smaller operand, a Python call in the backward pass costs more than the transpose


def is_large(*operands: Tensor) -> bool:
    return any(operand.numel() >= LARGE for operand in operands)


def product(left: Tensor, right: Tensor) -> Tensor:
    return _Product.apply(left, right) if is_large(left, right) else torch.bmm(left, right)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return torch.bmm(left, right)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, Tensor | None]:
        def laid_out(like: Tensor, first: Tensor, second: Tensor) -> Tensor:
            transposed = like.stride(-1) != 1
            return _Product.apply(second.mT, first.mT).mT if transposed else _Product.apply(first, second)

        left, right = ctx.saved_tensors
        return (
            laid_out(left, slope, right.mT) if ctx.needs_input_grad[0] else None,
            laid_out(right, left.mT, slope) if ctx.needs_input_grad[1] else None,
        )
