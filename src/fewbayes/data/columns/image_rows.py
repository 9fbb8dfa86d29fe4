"""Rows that are images to segment, some of them with masks: from a table, or from two folders."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.errors import InputError, listing, nearest
from fewbayes.core.permissions import permissions_from
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.content_column import paths_in
from fewbayes.data.files.frames import text_dtype
from fewbayes.data.files.image_folders import is_picture_name, pictures_in
from fewbayes.data.files.images import FORMAT_NAMES
from fewbayes.data.files.mask_files import MaskFile, read_mask
from fewbayes.data.files.parquet import parts_in
from fewbayes.data.files.pixels import is_turned, read_pixels, single_page
from fewbayes.data.files.reading import open_table

IMAGE, MASK = "image", "mask"  # the columns of a table that is made from folders


@dataclass(frozen=True)
class ImageRows:
    table: Table
    image_column: str
    mask_column: str | None

    @classmethod
    def open(cls, given: Any, image: str, mask: str | None = None) -> "ImageRows":
        """A table, a folder, or one or more paths. Each image's header is checked here."""
        if isinstance(given, list | tuple | pd.Series) and all(
            isinstance(each, str | os.PathLike) for each in given
        ):
            given = pd.DataFrame({image: pd.Series(given, dtype=object).map(os.fspath)})
        elif isinstance(given, str | os.PathLike) and holds_pictures(given):
            given = folder_table(given, None, image)
        table = open_table(given, every_row=True)
        rows = cls(table, table.header(image), None if mask is None else table.header(mask))
        if rows.image_column == rows.mask_column:
            raise InputError(f"The column {image!r} cannot hold both the images and their masks.")
        for row, path in enumerate(rows.images):
            if not path:
                raise InputError(f"{table.where(row)}: the image is empty. Give its path, or remove the row.")
            with rows._naming(row), single_page(path):
                pass
        return rows

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def images(self) -> list[str]:
        return self._paths(self.image_column)

    @cached_property
    def masks(self) -> list[str]:
        """'' for a row with none."""
        return self._paths(self.mask_column) if self.mask_column else [""] * len(self)

    def _paths(self, column: str) -> list[str]:
        return [each and os.path.expanduser(each) for each in paths_in(self.table, column)]

    @property
    def with_masks(self) -> list[int]:
        return [row for row, mask in enumerate(self.masks) if mask]

    @property
    def permissions(self) -> int:
        return self.table.permissions & permissions_from(*self.images, *self.masks)

    def take(self, rows: list[int]) -> "ImageRows":
        return ImageRows(self.table.take(rows), self.image_column, self.mask_column)

    def pixels(self, row: int) -> NDArray[Any]:
        with self._naming(row):
            return read_pixels(self.images[row])

    def mask(self, row: int) -> MaskFile:
        with self._naming(row):
            return read_mask(self.masks[row])

    def check_size(self, row: int, mask: MaskFile) -> None:
        (height, width), image, labels = self.pixels(row).shape[:2], self.images[row], mask.codes
        if labels.shape != (height, width):
            advice = "Draw the mask on the image at its full size."
            if labels.shape == (width, height) and is_turned(image):
                advice = "The image has an EXIF tag that turns it. Turn the mask as the image is seen."
            with self._naming(row):
                raise InputError(
                    f"The mask {self.masks[row]} is {labels.shape[1]:,} by {labels.shape[0]:,} pixels, and "
                    f"its image {image} is {width:,} by {height:,}. {advice}"
                )

    @contextmanager
    def _naming(self, row: int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if self.table.is_image_folder:
                raise
            raise InputError(f"{self.table.where(row)}: {error}") from None


def file_digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def holds_pictures(path: str | os.PathLike[str]) -> bool:
    """Whether it names a picture, or a folder that is not the parts of a table."""
    return not parts_in(place) if (place := Path(path).expanduser()).is_dir() else is_picture_name(path)


def folder_table(
    images: str | os.PathLike[str], masks: str | os.PathLike[str] | None, image: str = IMAGE
) -> Table:
    """A mask belongs to the image of the same stem, in upper or lower case."""
    if not (paths := pictures_in(images)):
        raise InputError(
            f"The folder {images} holds no images ({FORMAT_NAMES}). Those in subfolders do not count."
        )
    cells: dict[str, list[Any]] = {image: paths}
    if masks is not None:
        if not (drawn := pictures_in(masks)):
            raise InputError(
                f"The folder {masks} holds no masks. Outline one image, and save that under its name."
            )
        if os.path.samefile(os.path.dirname(paths[0]) or ".", os.path.dirname(drawn[0]) or "."):
            raise InputError(f"{masks} is the folder of the images. Keep the masks in a folder of their own.")
        owners = _owners(drawn, paths, images)
        cells[MASK] = [owners.get(each) for each in paths]
    table = Table(
        pd.DataFrame(cells, dtype=text_dtype()), str(images), path=Path(images), is_image_folder=True
    )
    return table.restricted_to(permissions_from(images, masks))


def _owners(masks: list[str], images: list[str], folder: str | os.PathLike[str]) -> dict[str, str]:
    """The mask of each image that has one."""
    alike, owners = defaultdict(list), dict[str, str]()
    for image in images:
        alike[Path(image).stem.casefold()].append(image)
    for mask in masks:
        stem = Path(mask).stem
        found = [each for each in alike[stem.casefold()] if Path(each).stem == stem] or alike[stem.casefold()]
        if not found:
            raise InputError(
                f"The mask {mask} has no image: none in {folder} is called {stem!r}. "
                f"{nearest(stem, (Path(each).stem for each in images))}"
            )
        if len(found) > 1:
            raise InputError(f"The mask {mask} could belong to any of {listing(found)}. Rename all but one.")
        if owners.setdefault(found[0], mask) != mask:
            raise InputError(
                f"The image {found[0]} has two masks, {owners[found[0]]} and {mask}. Remove one."
            )
    return owners
