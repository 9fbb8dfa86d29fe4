"""The encoder's description of each patch. A large image is described window by window."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fewbayes.methods.segmentation.boxes import Box, Size, covering
from fewbayes.methods.segmentation.canvas import Canvas
from fewbayes.methods.segmentation.filters import opponent_colours

# From pixels (1 or 3, rows, columns), with black at 0 and white at 1, and a grid, to features (*grid, width).
Encode = Callable[[Tensor, Size], Tensor]

_MOST_AT_ONCE = 37**2  # patches; DINOv2 was trained on images of up to this many
_WINDOW_SIDE, _WINDOW_OVERLAP = 32, 6  # as a budget of time: the overlap costs half as much again
_WINDOWS_KEPT = 1024  # a budget of memory; the windows of two rows of tiles of all but the widest images


class Patches(NamedTuple):
    features: Tensor  # (rows, columns, width)
    colours: Tensor  # (3, rows, columns), the mean of each

    @classmethod
    def of(cls, pixels: Tensor, canvas: Canvas, grid: Size, encode: Encode) -> "Patches":
        """From standardised pixels of that canvas."""
        black, white = canvas.lighting.ends
        colours = functional.interpolate((pixels - canvas.tint)[None], grid, mode="bilinear", antialias=True)
        return cls(encode((pixels - black) / (white - black), grid), opponent_colours(colours[0]))

    @classmethod
    def in_window(cls, canvas: Canvas, window: Box, encode: Encode) -> "Patches":
        return cls.of(canvas.part(window.on_grid(canvas.grid, canvas.size)), canvas, window.size, encode)


def windows(grid: Size, overlap: int = _WINDOW_OVERLAP) -> list[Box]:
    if grid[0] * grid[1] <= _MOST_AT_ONCE:
        return [Box.whole(grid)]
    return list(covering(grid, _WINDOW_SIDE, overlap))


class PatchMaps:
    """Maps (..., rows, columns) over all of an image's patches, of which only the parts asked for are made.

    Where windows overlap, one fades into the next, so that no seam shows.
    """

    def __init__(self, canvas: Canvas, encode: Encode, maps_of: Callable[[Patches], Tensor]) -> None:
        self._windows = windows(canvas.grid)
        self._maps = lru_cache(_WINDOWS_KEPT)(
            lambda window: maps_of(Patches.in_window(canvas, window, encode))
        )

    def part(self, box: Box) -> Tensor:
        sums, weights = None, torch.zeros(box.size)
        for window in self._windows:
            if all((shared := window.overlap(box)).size):
                inside, here = shared.within(window), shared.within(box)
                maps, weight = self._maps(window), torch.outer(*map(_fading, window.size))[inside]
                sums = maps.new_zeros(*maps.shape[:-2], *box.size) if sums is None else sums
                sums[..., *here] += maps[..., *inside] * weight
                weights[here] += weight
        assert sums is not None
        return sums / weights


def _fading(length: int) -> Tensor:
    places = torch.arange(length) + 0.5
    return (places.minimum(length - places) / _WINDOW_OVERLAP).clamp(max=1)
