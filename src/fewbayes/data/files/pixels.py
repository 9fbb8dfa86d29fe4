"""Opening a picture to measure it: upright, at its own size, and with all its bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from fewbayes.core.errors import InputError, import_extra
from fewbayes.data.files.images import opaque, opened_image

_ORIENTATION = ExifTags.Base.Orientation


@contextmanager
def single_page(path: str) -> Iterator[Image.Image]:
    with opened_image(path) as image:
        # A phone's JPEG holds previews and depth maps beside the photograph.
        if image.format != "MPO" and (pages := getattr(image, "n_frames", 1)) > 1:
            raise InputError(f"{path} is a stack of {pages:,} pages. Save each page as an image of its own.")
        yield image


def read_pixels(path: str) -> NDArray[Any]:
    """(rows, columns, 1 or 3), in the file's own type of number."""
    with single_page(path) as image:
        if _has_deep_colours(image):
            return _deep_colours(path, image)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            values = np.asarray(image)
            if image.mode == "F" and not (is_number := np.isfinite(values)).all():
                values = np.where(is_number, values, values[is_number].min() if is_number.any() else 0)
            return values[..., None]
        is_plain = image.mode in ("L", "RGB") and not image.has_transparency_data
        return np.atleast_3d(np.asarray(image if is_plain else opaque(image)))


def is_turned(path: str) -> bool:
    """Whether its EXIF tag swaps its width and its height."""
    with opened_image(path) as image:
        return image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)


def _has_deep_colours(image: Any) -> bool:
    """Pillow would keep only their upper 8 bits, of which a 12-bit camera fills 4."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return max(image.tag_v2[ExifTags.Base.BitsPerSample]) > 8
    return image.format == "PNG" and ";16" in image.tile[0].args


def _deep_colours(path: str, image: Any) -> NDArray[Any]:
    codecs = import_extra("imagecodecs", "pretrained", "A colour image of 16 bits")
    try:
        values = codecs.imread(path, codec=image.format.lower())
    except RuntimeError as error:
        raise OSError(error) from None
    is_planar = image.format == "TIFF" and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
    channels = values if is_planar else np.moveaxis(values, 2, 0)
    orientation, upright = image.getexif().get(_ORIENTATION, 1), []
    for channel in map(Image.fromarray, channels[: 3 if len(channels) > 2 else 1]):
        channel.getexif()[_ORIENTATION] = orientation
        upright.append(np.asarray(ImageOps.exif_transpose(channel)))
    return np.stack(upright, 2)
