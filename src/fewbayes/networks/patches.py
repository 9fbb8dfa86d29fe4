"""The patches of a convolution, as rows of a matrix, for channels-last images.

Taking patches is linear, and so is its gradient, which adds patches back into an image. Each is one
pass of `embedding_bag` over pixels, and each is the other's derivative, to any order.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

_FEWEST_CHANNELS_TO_LOOK_UP = 8  # with fewer, looking a pixel up costs more than copying it


class Window(NamedTuple):
    """A square kernel's side, its stride, and the zeros that pad the image."""

    side: int
    stride: int
    padding: int

    def count(self, length: int) -> int:
        """How many fit along an axis."""
        return (length + 2 * self.padding - self.side) // self.stride + 1


class _SparseSums(NamedTuple):
    """A matrix of zeros and ones: output i is the sum of the inputs `sources[starts[i]:starts[i + 1]]`."""

    sources: Tensor
    starts: Tensor


class _Summed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pixels: Tensor, sums: _SparseSums, transposed: _SparseSums) -> Tensor:
        ctx.sums = transposed, sums
        table = pixels.detach().contiguous()
        return embedding_bag(sums.sources, table, sums.starts, mode="sum", include_last_offset=True)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, None, None]:
        return _Summed.apply(slope, *ctx.sums), None, None


def patches(images: Tensor, window: Window) -> Tensor:
    """From (..., height, width, channels) to (..., patches down, patches across, side² × channels)."""
    *leading, height, width, channels = images.shape
    if channels < _FEWEST_CHANNELS_TO_LOOK_UP or not images.numel():
        return _windows(images, window, 0).flatten(-3)
    count = images.numel() // (height * width * channels)
    gathered = _Summed.apply(
        images.reshape(-1, channels), *_both_ways(count, height, width, window, images.device)
    )
    return gathered.view(*leading, window.count(height), window.count(width), window.side**2 * channels)


def _windows(images: Tensor, window: Window, outside: int) -> Tensor:
    side, stride, padding = window
    padded = pad(images, (0, 0, *[padding] * 4), value=outside)
    return padded.unfold(-3, side, stride).unfold(-3, side, stride).movedim(-3, -1)


@lru_cache(maxsize=48)
def _both_ways(
    count: int, height: int, width: int, window: Window, device: torch.device
) -> tuple[_SparseSums, _SparseSums]:
    pixel = _windows(torch.arange(height * width, device=device).view(height, width, 1), window, -1).flatten()
    inside = pixel >= 0
    pixels, places = pixel[inside], inside.nonzero()[:, 0]

    def for_all_images(sources: Tensor, inputs: int, sizes: Tensor) -> _SparseSums:
        shifted = sources + inputs * torch.arange(count, device=device)[:, None]
        return _SparseSums(shifted.flatten().int(), pad(sizes.repeat(count).cumsum(0), (1, 0)).int())

    return (
        for_all_images(pixels, height * width, inside),
        for_all_images(
            places[pixels.argsort(stable=True)], len(pixel), pixels.bincount(minlength=height * width)
        ),
    )
