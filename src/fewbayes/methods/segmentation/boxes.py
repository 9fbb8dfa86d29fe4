"""Parts of an image, and moving between its grids: its own pixels, the working pixels and the patches."""

import math
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

import torch
from torch import Tensor

Size = tuple[int, int]  # rows and columns


class Box(NamedTuple):
    rows: range
    columns: range

    @classmethod
    def whole(cls, size: Size) -> "Box":
        return cls(*map(range, size))

    @property
    def size(self) -> Size:
        return len(self.rows), len(self.columns)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.rows.start, self.rows.stop), slice(self.columns.start, self.columns.stop)

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """Where this box lies in an array that holds `outer`."""
        moved = (range(a.start - b.start, a.stop - b.start) for a, b in zip(self, outer, strict=True))
        return Box(*moved).slices

    def overlap(self, other: "Box") -> "Box":
        return Box(
            *(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(self, other, strict=True))
        )

    def grown(self, margin: int, size: Size) -> "Box":
        return Box(*(range(span.start - margin, span.stop + margin) for span in self)).overlap(
            Box.whole(size)
        )

    def on_grid(self, size: Size, other: Size) -> "Box":
        """The cells of a grid of size `other` that cover this part of a grid of `size`."""
        sides = zip(self, size, other, strict=True)
        return Box(*(range(span.start * new // old, -(-span.stop * new // old)) for span, old, new in sides))


def covering(size: Size, side: int, overlap: int = 0) -> Iterator[Box]:
    """The fewest boxes of at most `side` that cover a grid, row by row. They are of about one size."""

    def spans(length: int) -> list[range]:
        count = max(1, math.ceil((length - overlap) / (side - overlap)))
        starts = [(length - overlap) * each // count for each in range(count + 1)]
        return [range(start, stop + overlap) for start, stop in pairwise(starts)]

    return (Box(*pair) for pair in product(*map(spans, size)))


class Enlargement(NamedTuple):
    """Bilinear interpolation from a part of a coarse grid to a part of a fine one.

    Positions are those on the whole grids, so parts that are enlarged apart fit together exactly.
    """

    down: Tensor  # (fine rows, coarse rows)
    across: Tensor

    @classmethod
    def between(cls, coarse: Box, coarse_size: Size, fine: Box, fine_size: Size) -> "Enlargement":
        def shares(source: range, source_length: int, target: range, target_length: int) -> Tensor:
            centres = (torch.arange(target.start, target.stop).double() + 0.5) * source_length / target_length
            centres = (centres - 0.5).clamp(source.start, source.stop - 1)
            return (1 - (centres[:, None] - torch.arange(source.start, source.stop)).abs()).relu().float()

        return cls(*map(shares, coarse, coarse_size, fine, fine_size))

    def __call__(self, maps: Tensor) -> Tensor:
        return self.down @ (maps @ self.across.T)

    @property
    def areas(self) -> Tensor:
        """How many fine cells each coarse one stands for."""
        return torch.outer(self.down.sum(0), self.across.sum(0))
