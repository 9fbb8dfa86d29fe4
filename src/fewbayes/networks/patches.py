"""The 3×3 patches of a stride-2 convolution, as rows of a matrix, for channels-last images.

Taking patches is linear, and so is its gradient, which adds patches back into an image. Each is one
pass of `embedding_bag` over pixels, and each is the other's derivative, to any order.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad


class _Sums(NamedTuple):
    """A matrix of zeros and ones: output i is the sum of the inputs `sources[starts[i]:starts[i + 1]]`."""

    sources: Tensor
    starts: Tensor


class _Summed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pixels: Tensor, sums: _Sums, transposed: _Sums) -> Tensor:
        ctx.sums = transposed, sums
        table = pixels.detach().contiguous()
        return embedding_bag(sums.sources, table, sums.starts, mode="sum", include_last_offset=True)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, None, None]:
        return _Summed.apply(slope, *ctx.sums), None, None


def patches(images: Tensor) -> Tensor:
    """From (..., height, width, channels) to (..., ⌈height/2⌉, ⌈width/2⌉, 9 × channels), zero-padded."""
    *leading, height, width, channels = images.shape
    if channels < 8 or not images.numel():  # too little in a pixel to be worth looking up
        return _windows(images, 0).flatten(-3)
    count = images.numel() // (height * width * channels)
    gathered = _Summed.apply(images.reshape(-1, channels), *_both_ways(count, height, width, images.device))
    return gathered.view(*leading, (height + 1) // 2, (width + 1) // 2, 9 * channels)


def _windows(images: Tensor, outside: int) -> Tensor:
    return pad(images, (0, 0, 1, 1, 1, 1), value=outside).unfold(-3, 3, 2).unfold(-3, 3, 2).movedim(-3, -1)


@lru_cache(maxsize=48)
def _both_ways(count: int, height: int, width: int, device: torch.device) -> tuple[_Sums, _Sums]:
    pixel = _windows(torch.arange(height * width, device=device).view(height, width, 1), -1).flatten()
    inside = pixel >= 0
    pixels, places = pixel[inside], inside.nonzero()[:, 0]

    def for_all_images(sources: Tensor, inputs: int, sizes: Tensor) -> _Sums:
        shifted = sources + inputs * torch.arange(count, device=device)[:, None]
        return _Sums(shifted.flatten().int(), pad(sizes.repeat(count).cumsum(0), (1, 0)).int())

    return (
        for_all_images(pixels, height * width, inside),
        for_all_images(places[pixels.argsort(stable=True)], len(pixel), pixels.bincount()),
    )
