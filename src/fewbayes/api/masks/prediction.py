"""Maps of each image's classes and uncertainty, and a table of its areas."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.api.masks.model import MaskModel
from fewbayes.api.prediction import Prediction
from fewbayes.core.arguments import share
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import progress
from fewbayes.core.notebook import html_summary
from fewbayes.core.wording import counted
from fewbayes.data.columns.image_rows import ImageRows
from fewbayes.methods.segmentation.areas import AreaTally
from fewbayes.methods.segmentation.boxes import Size
from fewbayes.methods.segmentation.tiles import Tile

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BYTES_KEPT = 600_000_000  # of tiles, as a budget of memory
_PLOTTED = 6


class MaskPrediction(Prediction):
    """Maps that fit in the budget are kept. Any other is predicted again when it is asked for."""

    def __init__(self, model: MaskModel, images: ImageRows) -> None:
        self._model, self._images = model, images
        self._tallies: list[AreaTally] = []
        self._kept: dict[int, tuple[Size, list[Tile]]] = {}
        room = _BYTES_KEPT
        with progress("Segmenting", len(images)) as advance:
            for row in range(len(images)):
                (size, tiles), tally = self._tiles(row), AreaTally(model.segmenter.head)
                kept, left = list[Tile](), room
                for tile in tiles:
                    tally.add(tile)
                    left -= tile.components.nbytes
                    kept = [*kept, tile] if left >= 0 else []
                if kept:
                    self._kept[row], room = (size, kept), left
                self._tallies.append(tally)
                advance(1)

    def _tiles(self, row: int) -> tuple[Size, Iterable[Tile]]:
        if row in self._kept:
            return self._kept[row]
        pixels = self._images.pixels(row)
        return (pixels.shape[0], pixels.shape[1]), self._model.tiles(pixels)

    def __getattr__(self, name: str) -> NoReturn:
        """What only a table's rows have fails for want of its parts, and comes here."""
        raise AttributeError(
            "This is a prediction of masks; use classes, probs, label, entropy, epistemic, aleatoric, rows, "
            "to_frame or plot."
        )

    def __len__(self) -> int:
        return len(self._images)

    def __repr__(self) -> str:
        return f"<Prediction: {counted(len(self), 'image')}, {len(self.classes)} classes>"

    def _repr_html_(self) -> str:
        lines = ["Areas are in pixels. From lower to upper is a 90% interval."]
        return html_summary(
            f"Prediction of {counted(len(self), 'image')}", lines, self.to_frame(), index=True
        )

    @property
    def rows(self) -> pd.DataFrame:
        return self._images.table.cells.copy()

    @property
    def classes(self) -> NDArray[Any]:
        return self._model.legend.classes

    def _maps(self, of_tile: Callable[[Tile], Tensor | NDArray[Any]]) -> Any:
        def whole(row: int) -> NDArray[Any]:
            (size, tiles), found = self._tiles(row), None
            for tile in tiles:
                part = np.asarray(of_tile(tile))
                found = np.empty((*size, *part.shape[2:]), part.dtype) if found is None else found
                found[tile.box.slices] = part
            assert found is not None
            return found

        return ImageMaps(whole, range(len(self)))

    @property
    def probs(self) -> Any:
        return self._maps(lambda tile: tile.probs.permute(1, 2, 0))

    @property
    def label(self) -> Any:
        return self._maps(lambda tile: self._model.legend.compact_classes[tile.label.numpy()])

    @property
    def entropy(self) -> Any:
        return self._maps(lambda tile: tile.entropy)

    @property
    def epistemic(self) -> Any:
        return self._maps(lambda tile: tile.epistemic)

    @property
    def aleatoric(self) -> Any:
        return self._maps(lambda tile: (tile.entropy - tile.epistemic).relu())

    def label_set(self, level: float = 0.9, *, conformal: bool = False) -> NoReturn:
        self.__getattr__("label_set")

    def to_frame(
        self, level: float = 0.9, *, conformal: bool = False, reject: float | None = None
    ) -> pd.DataFrame:
        if conformal or reject is not None:
            raise InputError("conformal and reject are not for masks; leave them out.")
        return area_table(
            [area_row(each, share(level, "The level")) for each in self._tallies], self._model, self._images
        )

    def plot(self, x: Any = None, level: float = 0.9) -> "Figure":
        from fewbayes.plots.overlays import overlay_figure, preview  # Matplotlib takes a second to import

        least_sure = sorted(range(len(self)), key=lambda row: self._tallies[row].quality)[:_PLOTTED]
        if not least_sure:
            raise InputError("There are no images to draw.")
        legend, previews = self._model.legend, []
        for row in least_sure:
            pixels = self._images.pixels(row)
            labels, entropy = byte_maps(pixels.shape[:2], self._tiles(row)[1])
            path, quality = self._images.images[row], self._tallies[row].quality
            previews.append(preview(path, quality, pixels, labels, entropy, legend.tints))
        return overlay_figure(previews, legend.classes, legend.tints, len(self))


class ImageMaps(Sequence[NDArray[Any]]):
    """An array for each image, which is made when it is asked for."""

    def __init__(self, whole: Callable[[int], NDArray[Any]], rows: range) -> None:
        self._whole, self._rows = whole, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return ImageMaps(self._whole, self._rows[place])
        return self._whole(self._rows[operator.index(place)])

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return map(self._whole, self._rows)

    def __repr__(self) -> str:
        return f"<A map for each of {counted(len(self), 'image')}; take one with [0]>"


def byte_maps(size: tuple[int, ...], tiles: Iterable[Tile]) -> NDArray[np.uint8]:
    """Each pixel's position among the classes, and its entropy from 0 for none to 255 for the most."""
    maps = np.empty((2, *size), np.uint8)
    for tile in tiles:
        most = np.log(tile.components.shape[1])
        maps[:, *tile.box.slices] = tile.label.numpy(), (255 / most * tile.entropy).round().numpy()
    return maps


def area_row(tally: AreaTally, level: float) -> list[float]:
    areas = np.stack([tally.expected.round(), *tally.interval(level)], 1)
    return [tally.quality, *areas.ravel()]


def area_table(rows: list[list[float]], model: MaskModel, images: ImageRows) -> pd.DataFrame:
    """From `area_row` of the first so many images."""
    areas = [f"area_{name}{end}" for name in model.legend.classes for end in ("", "_lower", "_upper")]
    table = pd.DataFrame(rows, images.table.cells.index[: len(rows)], ["quality", *areas], float)
    return table.astype(dict.fromkeys(areas, np.int64))
