"""The classes of a set of masks: from their values to positions, and back to a label image like them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fewbayes.core.errors import InputError
from fewbayes.data.files.mask_files import MOST_MASK_CLASSES, TRANSPARENT, MaskFile, MaskValue


@dataclass(frozen=True)
class Legend:
    values: tuple[MaskValue, ...] = ()  # in order of their numbers, or else of their colours

    @property
    def _has_numbers(self) -> bool:
        return all(each.number is not None for each in self.values)

    @property
    def classes(self) -> NDArray[Any]:
        if self._has_numbers:
            return np.array([each.number for each in self.values], np.int64)
        return np.array([each.look for each in self.values], object)

    @property
    def compact_classes(self) -> NDArray[Any]:
        """Numbers in the smallest type that holds them, as an image has them."""
        return (
            self.classes.astype(np.min_scalar_type(self.classes.max())) if self._has_numbers else self.classes
        )

    @property
    def tints(self) -> list[str | None]:
        """For a picture: each class's colour; "" where it has none; and None for a background."""
        is_clear = [each.number == 0 or each.look in ("#000000", TRANSPARENT) for each in self.values]
        return [
            None if clear else (each.colour or "")[:7]
            for each, clear in zip(self.values, is_clear, strict=True)
        ]

    def with_mask(self, mask: MaskFile, unlabelled: MaskValue | None) -> "Legend":
        own = labelled_values(mask, unlabelled).values()
        new = [each for each in own if _position(each, self.values) is None]
        numbers = {each.number: each for each in self.values if each.number is not None}
        for each in new:
            if each.number is not None and each.number < 0:
                raise InputError(
                    f"The mask {mask.path} holds {each.number}. If that is no class, give it as unlabelled."
                )
            if each.number in numbers:
                raise InputError(
                    f"The palette of {mask.path} shows {each.number} as {each.look}, and an earlier "
                    f"mask's as {numbers[each.number].look}. Save them with one palette, or in full colour."
                )
        if sorted([[each.number for each in own], list(numbers)], key=str) == [[0, 1], [0, 255]] and new:
            raise InputError(
                f"Of {mask.path} and the masks before it, some hold 0 and 1, and some 0 and 255. "
                "Give a class the same value in all of them."
            )
        values = (*self.values, *new)
        if len(values) > MOST_MASK_CLASSES:
            raise InputError(
                f"With {mask.path}, the masks hold {len(values)} different values, and the limit is "
                f"{MOST_MASK_CLASSES}. Give a class the same value in all of them."
            )
        by_number = Legend(values)._has_numbers
        if not by_number and any((each.number or 0) > 255 for each in values):
            raise InputError(
                f"With {mask.path}, the masks mix colours and numbers of 16 bits. Use one of the two."
            )
        return Legend(tuple(sorted(values, key=lambda each: (each.number or 0) if by_number else each.look)))

    def labels(self, mask: MaskFile, unlabelled: MaskValue | None) -> NDArray[np.int8]:
        """Each pixel's position among the classes, or -1."""
        labels = np.full(mask.codes.shape, -1, np.int8)
        for code, value in labelled_values(mask, unlabelled).items():
            position = _position(value, self.values)
            assert position is not None
            labels[mask.codes == code] = position
        return labels

    def image(self, labels: NDArray[np.uint8]) -> Image.Image:
        """Positions among the classes, as the masks would show them."""
        if self._has_numbers:
            numbers = self.compact_classes
            if numbers.dtype != np.uint8 or not any(each.colour for each in self.values):
                return Image.fromarray(numbers[labels])
        else:
            numbers = np.arange(len(self.values), dtype=np.uint8)
        palette = np.full((256, 4), (0, 0, 0, 255), np.uint8)
        palette[numbers] = [each.rgba for each in self.values]
        mode = "RGB" if (palette[:, 3] == 255).all() else "RGBA"
        image = Image.fromarray(numbers[labels])
        image.putpalette(palette[:, : len(mode)].tobytes(), mode)
        return image if self._has_numbers else image.convert(mode)


def labelled_values(mask: MaskFile, unlabelled: MaskValue | None) -> dict[int, MaskValue]:
    left_out = None if unlabelled is None else _position(unlabelled, tuple(mask.values.values()))
    return {code: value for place, (code, value) in enumerate(mask.values.items()) if place != left_out}


def _position(value: MaskValue, among: tuple[MaskValue, ...]) -> int | None:
    """One class may be saved as a number, as a colour, or in a palette.

    A bare number means that entry of a palette before it means that grey.
    """
    if value in among:
        return among.index(value)
    for place, each in enumerate(among):
        if value.number is not None and each.number == value.number and not (each.colour and value.colour):
            return place
    return next((place for place, each in enumerate(among) if each.look == value.look), None)
