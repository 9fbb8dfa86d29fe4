"""Modules whose tensors are all computed from data, so that their shapes are known only then."""

import copy
from typing import Self

import torch
from torch import Tensor, nn


class Buffers(nn.Module):
    """Each annotated `Tensor` is a buffer, empty until it is given. A model file stores them by name."""

    def __init__(self, **given: Tensor) -> None:
        super().__init__()
        for name, kind in type(self).__annotations__.items():
            if kind is Tensor:
                self.register_buffer(name, given.get(name, torch.zeros(0)))

    def replaced(self, **changes: Tensor) -> Self:
        changed = copy.copy(self)
        changed._buffers = {**self._buffers, **changes}
        return changed
