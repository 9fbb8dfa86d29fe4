"""A limit on the tensors that some code may make, for sizes that come from a file."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fewbayes.core.errors import InputError

_MAKERS = {
    torch.empty,
    torch.zeros,
    torch.ones,
    torch.full,
    torch.rand,
    torch.randn,
    torch.randint,
    torch.eye,
}
# Generous allowances. Building a model also makes copies of its weights, and a few rows to try it on.
_COPIES = 16
_SPARE = 2**25  # numbers, or 128 MiB of float32


class SizedLike(TorchFunctionMode):
    """Refuses to make far more numbers than a file holds.

    The meta device would serve, but its first arithmetic imports PyTorch's compiler, which takes seconds.
    """

    def __init__(self, numbers_held: int) -> None:
        super().__init__()
        self._held, self._made = numbers_held, 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in _MAKERS:
            given = [*args, *(kwargs or {}).values()]
            shape = next((each for each in given if isinstance(each, tuple | list)), args)
            self._made += math.prod((shape[0], shape[-1]) if func is torch.eye else shape)
            if self._made > _COPIES * self._held + _SPARE:
                raise InputError(
                    f"its settings ask for far more than the {self._held:,} weights in the file."
                )
        return func(*args, **(kwargs or {}))
