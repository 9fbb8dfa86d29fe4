"""Reading one mask: which values it holds, and where."""

import re
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageOps

from fewbayes.core.errors import InputError
from fewbayes.data.files.pixels import single_page

MOST_MASK_CLASSES = 40  # a judgement: Cityscapes has 34, and smoothed edges give more
TRANSPARENT = "transparent"
_LARGEST_NUMBER = 2**16 - 1  # that a PNG holds


class MaskValue(NamedTuple):
    """What marks a class. An entry of a palette has both a number and a colour."""

    number: int | None
    colour: str | None  # "#rrggbb", "#rrggbbaa" or "transparent"

    @classmethod
    def parse(cls, given: object) -> "MaskValue":
        """A number; or a colour, as a name, as "#rrggbb", or as red, green and blue."""
        text = ",".join(map(str, given)) if isinstance(given, tuple | list | np.ndarray) else str(given)
        text = re.sub(r"\s", "", text).lower()
        if re.fullmatch(r"-?\d+(\.0*)?", text) and isinstance(given, str | Real):
            return cls(int(float(text)), None)
        text = f"rgb({text.strip('()')})" if re.fullmatch(r"\(?\d+,\d+,\d+\)?", text) else text
        try:
            return cls(None, _name(_rgba(text)))
        except ValueError:
            raise InputError(
                f"unlabelled is {given!r}; pass a number such as 255, a colour such as '#ff0000' or 'black', "
                f"or '{TRANSPARENT}'."
            ) from None

    @property
    def look(self) -> str:
        """Its colour on a screen. A number is a grey."""
        assert self.colour or self.number is not None
        return self.colour or "#" + f"{self.number:02x}" * 3

    @property
    def rgba(self) -> tuple[int, ...]:
        return _rgba(self.look)


class MaskFile(NamedTuple):
    path: str
    codes: NDArray[Any]  # (rows, columns)
    values: dict[int, MaskValue]  # of each code that occurs


def read_mask(path: str) -> MaskFile:
    with single_page(path) as image:
        is_jpeg = image.format in ("JPEG", "MPO")
        ImageOps.exif_transpose(image, in_place=True)
        has_numbers = image.mode == "P" or (len(image.getbands()) == 1 and image.mode != "1")
        codes = np.asarray(image) if has_numbers else np.asarray(image.convert("RGBA")).view("<u4")[..., 0]
        codes = codes.astype(codes.dtype.newbyteorder("="), copy=False)
        if not has_numbers:
            codes = np.where(codes >> 24, codes, 0)  # what cannot be seen has no colour
        found = np.sort(pd.unique(codes.ravel()))
        _check_values(path, found, is_jpeg)
        if not has_numbers:
            values = _of_colours(found)
        elif image.mode == "P":
            values = _of_palette(found, image)
        else:
            values = [MaskValue(int(each), None) for each in found]
    return MaskFile(path, codes, dict(zip(map(int, found), values, strict=True)))


def _check_values(path: str, found: NDArray[Any], is_jpeg: bool) -> None:
    if is_jpeg and len(found) > 2:
        raise InputError(
            f"The mask {path} holds {len(found):,} different values, as JPEG blurs them. "
            "Export it again from the drawing program, as a PNG."
        )
    if len(found) > MOST_MASK_CLASSES + 1:
        raise InputError(
            f"The mask {path} holds {len(found):,} different values, and each would be a class; the limit is "
            f"{MOST_MASK_CLASSES}. Smoothed edges, resizing and JPEG give such values: draw with a hard "
            "pencil, and save as a PNG. If each object has its own number, give all of one kind the same."
        )
    if found.dtype.kind == "f" and not (np.isfinite(found) & (found == found.round())).all():
        raise InputError(f"The mask {path} holds values that are not whole numbers. Give each class one.")
    if found.dtype != np.uint32 and found.max() > _LARGEST_NUMBER:
        raise InputError(
            f"The mask {path} holds {found.max():,.0f}; number its classes up to {_LARGEST_NUMBER:,}."
        )


def _of_colours(codes: NDArray[Any]) -> list[MaskValue]:
    """Greys that were saved in colour are still numbers."""
    colours = [tuple(int(code).to_bytes(4, "little")) for code in codes]
    if all(red == green == blue and alpha == 255 for red, green, blue, alpha in colours):
        return [MaskValue(colour[0], None) for colour in colours]
    return [MaskValue(None, _name(colour)) for colour in colours]


def _of_palette(numbers: NDArray[Any], image: Image.Image) -> list[MaskValue]:
    """A palette that does not tell the numbers apart is passed over."""
    image.apply_transparency()
    palette = image.getpalette("RGBA") or []
    colours = [_name(tuple(palette[4 * each : 4 * each + 4]) or (0, 0, 0, 255)) for each in map(int, numbers)]
    are_distinct = len(set(colours)) == len(colours)
    return [
        MaskValue(int(n), colour if are_distinct else None)
        for n, colour in zip(numbers, colours, strict=True)
    ]


def _name(rgba: tuple[int, ...]) -> str:
    return TRANSPARENT if not rgba[3] else "#" + bytes(rgba[: 3 if rgba[3] == 255 else 4]).hex()


def _rgba(colour: str) -> tuple[int, ...]:
    return (0, 0, 0, 0) if colour == TRANSPARENT else (*ImageColor.getrgb(colour), 255)[:4]
