"""An image as the model sees it: at the working resolution, and with its lighting taken out."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fewbayes.methods.segmentation.boxes import Box, Size
from fewbayes.methods.segmentation.lighting import Lighting, Pixels

PATCH_SIDE = 14  # in pixels; DINOv2's, so that the working pixels are as fine as those that it sees
_LEAST_REDUCTION = 1.5  # a smaller one would blur thin things and save little


@dataclass(frozen=True)
class Canvas:
    pixels: Pixels  # at the working resolution
    own_size: Size
    grid: Size  # of patches
    lighting: Lighting

    @classmethod
    def of(cls, pixels: Pixels, patch_side: float, lighting: Lighting) -> "Canvas":
        """`patch_side` is in the image's own pixels."""
        own_size = pixels.shape[0], pixels.shape[1]
        if (reduction := patch_side / PATCH_SIDE) >= _LEAST_REDUCTION:
            pixels = _reduced(pixels, divided(own_size, reduction))
        return cls(pixels, own_size, divided(own_size, patch_side), lighting)

    @property
    def size(self) -> Size:
        return self.pixels.shape[0], self.pixels.shape[1]

    def part(self, box: Box) -> Tensor:
        """Standardised pixels (channels, rows, columns). The channels share a level, to keep the colours."""
        values = torch.from_numpy(self.pixels[box.slices].transpose(2, 0, 1).astype(np.float32, order="C"))
        return (values - self.lighting.means.mean()) / self.lighting.spread

    @property
    def tint(self) -> Tensor:
        """The whole image's cast of colour, in the units of `part`: (channels, 1, 1)."""
        means, spread, _ = self.lighting
        return torch.from_numpy((means - means.mean()) / spread).float()[:, None, None]


def divided(size: Size, by: float) -> Size:
    return max(1, round(size[0] / by)), max(1, round(size[1] / by))


def _reduced(pixels: Pixels, size: Size) -> Pixels:
    channels = (Image.fromarray(each.astype(np.float32)) for each in np.moveaxis(pixels, 2, 0))
    smaller = (each.resize(size[::-1], Image.Resampling.BICUBIC, reducing_gap=3) for each in channels)
    return np.stack(list(map(np.asarray, smaller)), 2)
