"""How many of an image's pixels a patch covers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fewbayes.methods.segmentation.canvas import PATCH_SIDE, Canvas
from fewbayes.methods.segmentation.lighting import Labels, Lighting, Pixels
from fewbayes.methods.segmentation.patches import Encode, Patches, windows

_PATCHES = 800  # of an image whose classes are thick, as a budget of time
_LEAST_SIDE = PATCH_SIDE / 4  # a budget of time, and a judgement: to enlarge pixels further shows no more
_ALIKE = 1.5  # a judgement: sizes within this factor are read at one scale
_COMPARED = 4000  # of the examples' patches, as a budget of time


@dataclass(frozen=True)
class ImageScale:
    patch_side: float  # in the first example's own pixels
    extent: float  # the square root of its area

    @classmethod
    def of_example(cls, labels: Labels) -> "ImageScale":
        """A large image is reduced, but only until its thinnest class is one patch thick."""
        extent = _extent(labels.shape)
        side = min(extent / math.sqrt(_PATCHES), max(_thickness(labels), PATCH_SIDE))
        return cls(max(side, _LEAST_SIDE), extent)

    def canvas(
        self, pixels: Pixels, lighting: Lighting, examples: Sequence[Tensor], encode: Encode
    ) -> Canvas:
        """An image of another size may show more of the same, or the same in more pixels.

        It is read in the way that makes its patches most like those of the `examples`.
        """
        ratio = _extent(pixels.shape) / self.extent
        same_pixels = Canvas.of(pixels, self.patch_side, lighting)
        if 1 / _ALIKE <= ratio <= _ALIKE:
            return same_pixels
        known = torch.cat([each.flatten(0, 1) for each in examples])
        known = known[:: math.ceil(len(known) / _COMPARED)].float()

        def distance(canvas: Canvas) -> float:
            parts = windows(canvas.grid)
            features = Patches.in_window(canvas, parts[len(parts) // 2], encode).features.flatten(0, 1)
            return float(torch.cdist(features, known).amin(1).mean())

        same_view = Canvas.of(pixels, max(self.patch_side * ratio, _LEAST_SIDE), lighting)
        return min(same_pixels, same_view, key=distance)


def _extent(shape: tuple[int, ...]) -> float:
    return math.sqrt(shape[0] * shape[1])


def _thickness(labels: Labels) -> float:
    """Twice the area over the outline, for the thinnest class: a line's width, or about a disc's radius."""
    thinnest = math.inf
    for label in range(int(labels.max()) + 1):
        inside = labels == label
        outline = sum(np.count_nonzero(np.diff(inside, axis=axis)) for axis in (0, 1))
        thinnest = min(thinnest, 2 * np.count_nonzero(inside) / outline if outline else math.inf)
    return thinnest
