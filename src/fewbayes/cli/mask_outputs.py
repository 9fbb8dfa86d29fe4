"""The folder that `predict` writes for images: labels, uncertainty, areas and a page. Import it late."""

import bisect
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count
from pathlib import Path

from PIL import Image

from fewbayes.api.filling import beside
from fewbayes.api.masks.posterior import MaskPosterior
from fewbayes.api.masks.prediction import area_row, area_table, byte_maps
from fewbayes.cli.options import check_output
from fewbayes.cli.results import write_results
from fewbayes.core.atomic import check_writable, make_folder, replacing
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform, note, progress
from fewbayes.core.wording import counted
from fewbayes.data.columns.image_rows import ImageRows
from fewbayes.data.files.writing import is_table_path
from fewbayes.methods.segmentation.areas import AreaTally
from fewbayes.methods.segmentation.tiles import Tile
from fewbayes.plots.overlays import Preview, preview, write_overlay_page

_FOLDERS, _TABLE, _PAGE = ("labels", "uncertainty"), "areas.csv", "index.html"
_MOST_SHOWN = 500  # images on the page, as a budget of its size: about 30 MB


def _folder(output: Path | None) -> Path | None:
    """None where only the table is asked for."""
    return None if output is None or is_table_path(output) else output.expanduser()


def _names(images: ImageRows) -> list[str]:
    """An image's stem, so that a label image can serve as its mask. Stems that repeat are numbered."""
    stems = [Path(each).stem for each in images.images]
    own, taken, names = {each.casefold() for each in stems}, set(), []
    for stem in stems:
        numbered = (each for n in count(2) if (each := f"{stem}-{n}").casefold() not in own)
        name = next(each for each in chain([stem], numbered) if each.casefold() not in taken)
        taken.add(name.casefold())
        names.append(f"{name}.png")
    return names


def check_output_folder(output: Path | None, images: ImageRows, inputs: Sequence[Path]) -> None:
    """Refuse, before any work, a folder that cannot be written, or that would mix results with inputs."""
    if (folder := _folder(output)) is None:
        check_output(output, *inputs)
        return
    if not folder.is_dir():
        if folder.exists() or folder.suffix.lower() in (
            ".png",
            ".jpg",
            ".tif",
            ".tiff",
            ".html",
            ".fewbayes",
        ):
            raise InputError(f"{output} names a file, and the results fill a folder. Name one, such as out/.")
        check_writable(folder)
        return
    check_writable(folder / _TABLE)
    used = {_identity(each) for each in inputs} - {None}
    inner = [folder / each for each in _FOLDERS]
    files = [each / name for each in inner for name in _names(images)]
    for path in (folder, *inner, folder / _TABLE, folder / _PAGE, *files):
        if _identity(path) in used:
            raise InputError(
                f"The results would go to {path}, which this command reads. Choose another folder."
            )


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for all the names of one file, through links and on disks that ignore case."""
    path = path.expanduser()
    return ((status := path.stat()).st_dev, status.st_ino) if os.path.exists(path) else None


def write_outputs(posterior: MaskPosterior, images: ImageRows, output: Path | None, level: float) -> None:
    """Each image is written as it is done. A failure leaves the table and the page of those before it."""
    model, folder, names = posterior._model, _folder(output), _names(images)
    permissions, legend = images.permissions & posterior._permissions, model.legend
    rows: list[list[float]] = []
    least_sure: list[tuple[Preview, list[float]]] = []
    for each in (folder, *(folder / inner for inner in _FOLDERS)) if folder else ():
        make_folder(each, permissions)
    try:
        with progress("Segmenting", 100 * len(images)) as advance:
            for row, name in enumerate(names):
                pixels, tally = images.pixels(row), AreaTally(model.segmenter.head)
                tiles = _tallied(model.tiles(pixels), tally, advance, pixels.shape[0] * pixels.shape[1])
                labels, entropy = byte_maps(pixels.shape[:2], tiles)
                areas = area_row(tally, level)
                if folder:
                    for inner, image in zip(
                        _FOLDERS, (legend.image(labels), Image.fromarray(entropy)), strict=True
                    ):
                        with replacing(folder / inner / name, permissions) as file:
                            image.save(file, compress_level=1)
                    shown = preview(images.images[row], tally.quality, pixels, labels, entropy, legend.tints)
                    bisect.insort(least_sure, (shown, areas[1:]))
                    del least_sure[_MOST_SHOWN:]
                rows.append(areas)
    finally:
        if rows and (folder or len(rows) == len(images)):
            table = area_table(rows, model, images).round({"quality": 3})
            if folder:
                table["label_image"] = [f"{_FOLDERS[0]}/{name}" for name in names[: len(rows)]]
                write_overlay_page(
                    folder / _PAGE,
                    permissions,
                    least_sure,
                    legend.classes,
                    legend.tints,
                    level,
                    len(rows),
                    f"{model.summary} {model.caveat}",
                )
            cells = images.table.cells.iloc[: len(rows)].drop(columns=images.mask_column or [])
            write_results(beside(cells, table), folder / _TABLE if folder else output, permissions)
            if len(rows) < len(images):
                note(f"Only {len(rows):,} of the {len(images):,} images are done, and are in {output}.")
    place = f", and wrote {output}." if output else "."
    inform(
        f"Segmented {counted(len(rows), 'image')}{place}"
        + (f" Open {folder / _PAGE} to check them." if folder else "")
    )


def _tallied(
    tiles: Iterable[Tile], tally: AreaTally, advance: Callable[[float], None], pixels: int
) -> Iterator[Tile]:
    for tile in tiles:
        tally.add(tile)
        yield tile
        advance(100 * math.prod(tile.box.size) / pixels)
