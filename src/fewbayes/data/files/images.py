"""Opening a picture as it looks on screen: upright, opaque, 8-bit RGB."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fewbayes.core.errors import InputError

MOST_PIXELS = 80_000_000  # a budget of memory: 240 MB as 8-bit RGB
# Encoders enlarge the short side to a few hundred pixels, which would make a thin strip huge.
MOST_ELONGATION = 200
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
FORMAT_NAMES = "JPEG, PNG, WebP, TIFF, BMP, GIF, PPM or AVIF"
# A large JPEG decodes much faster at a reduced size, and this is more than encoders usually take in.
_AMPLE_SIZE = (1024, 1024)
# Cameras and scanners keep 12 bits in a file of 16. A picture has the least of these that holds its values.
GREY_DEPTHS = (12, 16)


def read_image(path: str | os.PathLike[str], depths: Sequence[int] = GREY_DEPTHS) -> Image.Image:
    """The first frame, turned as its EXIF tag says, with anything transparent laid on white."""
    with opened_image(path) as image:
        image.draft(None, _AMPLE_SIZE)
        return opaque(_eight_bit(ImageOps.exif_transpose(image), depths))


@contextmanager
def opened_image(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    """A picture within the limits, not yet decoded. Whatever goes wrong in decoding it names the file."""
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            # Given a path, Pillow maps a plain TIFF into memory, and scrambles one that has a rotation tag.
            open(path, "rb") as file,
            Image.open(file, formats=_FORMATS) as image,
        ):
            _check_size(path, *image.size)
            yield image
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise InputError(f"{path} has more than {MOST_PIXELS:,} pixels, the limit. Scale it down.") from None
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(
            f"{path} is not a readable image. Remove it, or save it as {FORMAT_NAMES}."
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} is not a readable image ({reason}). Replace or remove it.") from None


def read_image_at(
    paths: Sequence[str], position: int, where: Callable[[int], str], depths: Sequence[int] = GREY_DEPTHS
) -> Image.Image:
    """`read_image`, naming the row that a bad path came from."""
    try:
        return read_image(paths[position], depths)
    except InputError as error:
        raise InputError(f"{where(position)}: {error}") from None


def has_deep_greys(path: str) -> bool:
    """Whether the header says that greys have over 8 bits. It is False for an unreadable picture."""
    with (
        suppress(OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError),
        warnings.catch_warnings(action="ignore"),
        Image.open(path, formats=_FORMATS) as image,
    ):
        return image.mode.startswith("I")
    return False


def _check_size(path: str | os.PathLike[str], width: int, height: int) -> None:
    size = f"{path} is {width:,} by {height:,} pixels"
    if width * height > MOST_PIXELS:
        raise InputError(f"{size}, and the limit is {MOST_PIXELS:,} in all. Scale it down.")
    if max(width, height) > MOST_ELONGATION * min(width, height):
        raise InputError(f"{size}, and one side may be at most {MOST_ELONGATION} times the other. Crop it.")


def _eight_bit(image: Image.Image, depths: Sequence[int]) -> Image.Image:
    """Scale deep greys to 8 bits. Pillow would clip them at 255, which turns most pictures white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    # Values beyond the usual range of their type have no agreed white, so they set their own.
    whites = [1] if image.mode == "F" else [2**depth - 1 for depth in depths]
    black, white = min(values.min(), 0), next((each for each in whites if each >= values.max()), values.max())
    return Image.fromarray(np.rint((values - black) * (255 / (white - black))).astype(np.uint8))


def opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
