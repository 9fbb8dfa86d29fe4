"""Replacing, while any module runs, the operations that would be wrong or impossible per task."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from fewbayes.networks.normalisation import Normaliser
from fewbayes.networks.recurrent import CELLS, unrolled

# (the shape of a mask, the rate, the tensor to be masked) -> factors for that tensor
MaskSource = Callable[[Sequence[int], float, Tensor], Tensor]

# How many trailing axes one draw spans.
_DROPOUTS = {functional.dropout: 0, functional.dropout1d: 1, functional.dropout2d: 2, functional.dropout3d: 3}
_ATTENTION = (functional.scaled_dot_product_attention, functional.multi_head_attention_forward)


class Interception(TorchFunctionMode):
    """For one pass of a module in evaluation mode.

    Args:
        masks: None leaves dropout off.
        frozen: The `id` of the running mean of each batch norm that keeps its own statistics.
    """

    def __init__(self, normaliser: Normaliser, masks: MaskSource | None, frozen: Collection[int]) -> None:
        super().__init__()
        self._normaliser, self._masks, self._frozen = normaliser, masks, frozen

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.batch_norm and id(args[1]) not in self._frozen:
            return self._batch_norm(*args, **kwargs)
        if func in _DROPOUTS:
            return self._dropout(args[0], kwargs["p"], _DROPOUTS[func])
        if func in CELLS:
            return unrolled(CELLS[func], partial(self._dropout, spanned=0), *args)
        if func in _ATTENTION:
            with sdpa_kernel(SDPBackend.MATH):  # the fused kernels have no second derivative
                return func(*args, **kwargs)
        if func is functional.one_hot and args:
            return func(args[0].long(), *args[1:], **kwargs)  # rows arrive as floats
        return func(*args, **kwargs)

    def _dropout(self, x: Tensor, rate: float, spanned: int) -> Tensor:
        if self._masks is None or rate == 0:
            return x
        kept = max(x.ndim - spanned, 2) if spanned else x.ndim
        return x * self._masks((*x.shape[:kept], *[1] * (x.ndim - kept)), rate, x)

    def _batch_norm(
        self,
        x: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
        **_: Any,
    ) -> Tensor:
        values = x.movedim(1, -1)
        centred, variance = self._normaliser.centred(values.flatten(0, -2), running_mean, running_var)
        y = centred * (torch.rsqrt(variance + eps) * (1 if weight is None else weight))
        # Contiguous, as the module may go on to take a view.
        return (y if bias is None else y + bias).reshape(values.shape).movedim(-1, 1).contiguous()
