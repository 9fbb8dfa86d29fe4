"""Layers that read a row's target and that write one: a number, a vector or a picture."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

COARSEST = 4  # a picture is halved until its sides are at most this
SMALLEST_PICTURE = 2 * COARSEST  # a target with a shorter side is treated as a vector
CHANNELS = 16  # at half the picture's size; they double with each further halving
MOST_CHANNELS = 128  # a budget of memory


def elu_layers(*widths: int) -> nn.Sequential:
    """Linear layers from each width to the next, with an ELU between each two."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ELU()]
    return nn.Sequential(*layers[:-1])


def _pyramid(shape: Sequence[int]) -> list[tuple[int, int, int]]:
    """(channels, height, width) of a picture and of each halving of it; empty if `shape` is no picture."""
    if len(shape) not in (2, 3) or min(shape[-2:]) < SMALLEST_PICTURE:
        return []
    channels, height, width = (1, *shape)[-3:]
    levels = [(channels, height, width)]
    while max(height, width) > COARSEST:
        height, width = math.ceil(height / 2), math.ceil(width / 2)
        levels.append((min(CHANNELS * 2 ** (len(levels) - 1), MOST_CHANNELS), height, width))
    return levels


class TargetEncoder(nn.Module):
    """From targets (..., *shape) to vectors (..., `width`). Only pictures are changed."""

    def __init__(self, shape: Sequence[int], picture_width: int) -> None:
        super().__init__()
        levels = _pyramid(shape)
        self._axes, self.width = len(shape), picture_width if levels else math.prod(shape)
        self._row = levels[0] if levels else (self.width,)
        self.layers = nn.Sequential()
        for finer, coarser in pairwise(levels):
            self.layers.extend([nn.Conv2d(finer[0], coarser[0], 3, stride=2, padding=1), nn.ELU()])
        if levels:
            self.layers.extend([nn.Flatten(), nn.Linear(math.prod(levels[-1]), picture_width)])

    def forward(self, y: Tensor) -> Tensor:
        leading = y.shape[: y.ndim - self._axes]
        return self.layers(y.reshape(math.prod(leading), *self._row)).view(*leading, self.width)


class TargetDecoder(nn.Module):
    """From vectors (..., width) to (..., *shape), through transposed convolutions for a picture."""

    def __init__(self, shape: Sequence[int], width: int) -> None:
        super().__init__()
        self._shape, levels = tuple(shape), _pyramid(shape)[::-1]
        self.floats_per_row = 4 * width + math.prod(shape) + 2 * sum(math.prod(level) for level in levels)
        self.layers = elu_layers(width, width, math.prod(levels[0] if levels else shape))
        if levels:
            self.layers.append(nn.Unflatten(1, levels[0]))
        for coarser, finer in pairwise(levels):
            kernel = (4 - finer[1] % 2, 4 - finer[2] % 2)  # 3 gives an odd side
            self.layers.extend([nn.ELU(), nn.ConvTranspose2d(coarser[0], finer[0], kernel, 2, padding=1)])

    def forward(self, hidden: Tensor) -> Tensor:
        return self.layers(hidden.flatten(0, -2)).reshape(*hidden.shape[:-1], *self._shape)
