"""Each pixel's surroundings: brightness, colour, edges and ridges, at several scales."""

import math

import numpy as np
import torch
from torch import Tensor

from fewbayes.core.errors import import_extra

# Standard deviations of the Gaussians, in pixels. Wider ones, up to 16, only repeated what the patches know,
# and held less well from one image to the next, in `benchmarks/masks/`.
_FINEST, _WIDEST = 0.5, 2
REACH = 4 * _WIDEST + 2  # of the widest Gaussian and two differences; pixels further away change nothing
COLOURS = 3  # the first responses are the pixel's brightness and its two opponent colours
OF_HUE = slice(1, 5)  # the responses to those two


def opponent_colours(pixels: Tensor) -> Tensor:
    """Brightness, red against green, and yellow against blue: (3, ...), from (1 or 3, ...)."""
    if len(pixels) == 1:
        return torch.cat([pixels, torch.zeros_like(pixels), torch.zeros_like(pixels)])
    red, green, blue = pixels
    return torch.stack(
        [(red + green + blue) / 3, (red - green) / 2, (red + green - 2 * blue) / math.sqrt(12)]
    )


def filter_responses(pixels: Tensor) -> Tensor:
    """(filters, rows, columns). None has a direction, so they are the same for an image that is turned."""
    brightness, *hues = opponent_colours(pixels)
    of_brightness = _bank(brightness, _FINEST, True).unflatten(0, (-1, 4))
    # Shapes are plain in the brightness. To look for them in the hues too would take three times as long.
    blurs = [*(_bank(each, 1, False) for each in hues), of_brightness[:, 0]]
    own = torch.stack([blurs[2][1], blurs[0][0], blurs[1][0]])  # each blurred by one pixel
    return torch.cat([own, *(each.diff(dim=0) for each in blurs), of_brightness[:, 1:].flatten(0, 1)])


def _bank(channel: Tensor, finest: float, with_shapes: bool) -> Tensor:
    """For each scale, the blurred image; and `with_shapes`, its gradient and two curvatures."""
    feature = import_extra("skimage.feature", "pretrained", "Segmenting images")
    rows, columns = channel.shape
    padded = np.pad(channel.numpy(), ((0, int(rows < 2)), (0, int(columns < 2))), "edge")  # for differences
    found = feature.multiscale_basic_features(
        padded, True, with_shapes, with_shapes, finest, _WIDEST, workers=torch.get_num_threads()
    )
    return torch.from_numpy(found[:rows, :columns]).permute(2, 0, 1)
