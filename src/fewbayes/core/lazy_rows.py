"""Rows that are read only when they are needed, so that they need not fit in memory together."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_VALUES_AT_ONCE = 2**22  # a budget of memory, for a pass over all rows

Values = TypeVar("Values", Tensor, NDArray[Any])


@dataclass(frozen=True)
class LazyRows:
    """Stands in for an array or a tensor. Indexing it picks rows, and reads none."""

    reader: Callable[[NDArray[np.int64]], Any]  # from positions (rows,) to values (rows, *row_shape)
    positions: NDArray[np.int64]  # of any shape
    row_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.positions.shape, *self.row_shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, chosen: Any) -> "LazyRows":
        return replace(self, positions=self.positions[chosen.numpy() if torch.is_tensor(chosen) else chosen])

    def changed(self, change: Callable[[Any], Any]) -> Any:
        """With `change` applied to rows as they are read. It must keep their shape."""
        return replace(self, reader=lambda positions: change(self.reader(positions)))

    def read(self) -> Any:
        return self.reader(self.positions.ravel()).reshape(self.shape)

    def to(self, device: torch.device | str) -> Tensor:
        return self.read().to(device)

    def split(self, size: int, dim: int = 0) -> Iterator[Any]:
        """As for a tensor, but each part is read when its turn comes."""
        for positions in np.split(self.positions, range(size, self.positions.shape[dim], size), dim):
            yield replace(self, positions=positions).read()


def in_memory(rows: Values) -> Values:
    return rows.read() if isinstance(rows, LazyRows) else rows


def each_part(rows: Values) -> Iterator[Values]:
    """All rows, in parts that fit in memory. Rows that are there already make one part."""
    if isinstance(rows, LazyRows):
        return rows.split(max(1, _VALUES_AT_ONCE // max(1, math.prod(rows.row_shape))))
    return iter([rows])
