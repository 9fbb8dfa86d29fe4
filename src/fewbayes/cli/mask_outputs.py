"""The folder that `predict` writes for images: labels, uncertainty, areas and a page. Import it late."""

import bisect
import os
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from fewbayes.api.masks.model import MaskModel
from fewbayes.cli.results import write_results
from fewbayes.core.atomic import check_writable, make_folder, replacing
from fewbayes.core.errors import InputError
from fewbayes.methods.segmentation.lighting import Pixels
from fewbayes.plots.overlays import Preview, preview, write_overlay_page

_LABELS, _UNCERTAINTY, _TABLE, _PAGE = "labels", "uncertainty", "areas.csv", "index.html"
_FILE_SUFFIXES = (".png", ".jpg", ".tif", ".tiff", ".html", ".fewbayes")
# Each file of ours has one of these near its start. No other is replaced: `labels` may be a data set's own.
_MARKS, _MARKED_BYTES = (
    {".png": b"Software\0fewbayes", ".csv": b"label_image", ".html": b'class="overlays"'},
    2**16,
)
_MOST_SHOWN = 500  # images on the page, as a budget of its size


class ResultFolder:
    def __init__(self, path: Path, images: Sequence[str], inputs: Sequence[Path]) -> None:
        """Refuse, before any work, a folder that cannot be written, or in which something would be lost."""
        self.path, self._images, self._names = path.expanduser(), images, _names(images)
        self.page = self.path / _PAGE
        self._least_sure: list[tuple[Preview, list[float]]] = []
        if not self.path.is_dir() and (self.path.exists() or self.path.suffix.lower() in _FILE_SUFFIXES):
            raise InputError(f"{path} names a file, and the results fill a folder. Name one, such as out/.")
        check_writable(self.page if self.path.is_dir() else self.path)
        used = {_identity(each.expanduser()) for each in inputs} - {None}
        files = [self.path / inner / name for inner in (_LABELS, _UNCERTAINTY) for name in self._names]
        for each in (*self._folders, *files, self.path / _TABLE, self.page):
            if _identity(each) in used:
                raise InputError(
                    f"The results would go to {each}, which this command reads. Choose another folder."
                )
            if each.is_file() and not _is_ours(each):
                raise InputError(
                    f"The results would replace {each}, which is not an earlier result. Name another folder."
                )

    @property
    def _folders(self) -> list[Path]:
        return [self.path, self.path / _LABELS, self.path / _UNCERTAINTY]

    def add(
        self,
        row: int,
        model: MaskModel,
        pixels: Pixels,
        maps: NDArray[np.uint8],
        areas: list[float],
        permissions: int,
    ) -> None:
        """Write one image's files, from its `byte_maps` and its `area_row`."""
        for folder in self._folders:
            make_folder(folder, permissions)
        (mark := PngInfo()).add_text("Software", "fewbayes")
        labels, entropy = maps
        for inner, image in {
            _LABELS: model.legend.image(labels),
            _UNCERTAINTY: Image.fromarray(entropy),
        }.items():
            with replacing(self.path / inner / self._names[row], permissions) as file:
                image.save(file, compress_level=1, pnginfo=mark)
        shown = preview(self._images[row], areas[0], pixels, labels, entropy, model.legend.tints)
        bisect.insort(self._least_sure, (shown, areas[1:]))
        del self._least_sure[_MOST_SHOWN:]

    def with_links(self, areas: pd.DataFrame) -> pd.DataFrame:
        return areas.assign(label_image=[f"{_LABELS}/{name}" for name in self._names[: len(areas)]])

    def finish(self, table: pd.DataFrame, model: MaskModel, level: float, permissions: int) -> None:
        write_results(table, self.path / _TABLE, permissions)
        classes, tints, summary = model.legend.classes, model.legend.tints, f"{model.summary} {model.caveat}"
        write_overlay_page(
            self.page, permissions, self._least_sure, classes, tints, level, len(table), summary
        )


def _names(images: Sequence[str]) -> list[str]:
    """An image's stem, so that a label image can serve as its mask. Stems that repeat are numbered."""
    stems = [Path(each).stem for each in images]
    own, taken, names = {each.casefold() for each in stems}, set(), []
    for stem in stems:
        numbered = (each for n in count(2) if (each := f"{stem}-{n}").casefold() not in own)
        name = next(each for each in chain([stem], numbered) if each.casefold() not in taken)
        taken.add(name.casefold())
        names.append(f"{name}.png")
    return names


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for all the names of one file, through links and on disks that ignore case."""
    return ((status := path.stat()).st_dev, status.st_ino) if os.path.exists(path) else None


def _is_ours(path: Path) -> bool:
    if path.suffix not in _MARKS or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return _MARKS[path.suffix] in file.read(_MARKED_BYTES)
