"""The commands, for images with masks. This imports PyTorch, so import it late."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

from fewbayes.api.filling import beside
from fewbayes.api.masks.model import MaskModel
from fewbayes.api.masks.prediction import area_row, area_table, byte_maps
from fewbayes.cli.mask_job import MaskJob
from fewbayes.cli.mask_outputs import ResultFolder
from fewbayes.cli.options import Columns, Learning, MaskFlags, Reading, check_output
from fewbayes.cli.results import write_results
from fewbayes.core.atomic import locked
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform, is_first_process, note, progress
from fewbayes.core.wording import counted
from fewbayes.data.files.writing import check_table_path, is_table_path
from fewbayes.methods.segmentation.areas import AreaTally
from fewbayes.methods.segmentation.lighting import Pixels
from fewbayes.methods.segmentation.tiles import Tile


def predict_masks(job: MaskJob, output: Path | None, level: float) -> None:
    """Each image is written as it is done. A failure leaves the table and the page of those before it."""
    images, folder, rows = job.not_outlined(), None, list[list[float]]()
    if output and not is_table_path(output):
        folder = ResultFolder(output, images.images, job.inputs)
    else:
        check_output(output, *job.inputs)
    posterior = job.posterior()
    if not is_first_process():
        return
    model, permissions = posterior._model, images.permissions & posterior._permissions
    try:
        with progress("Segmenting", 100 * len(images)) as advance:
            for row in range(len(images)):
                pixels, tally = images.pixels(row), AreaTally(model.segmenter.head)
                maps = byte_maps(pixels.shape[:2], _tallied(model, pixels, tally, advance))
                areas = area_row(tally, level)
                if folder:
                    folder.add(row, model, pixels, maps, areas, permissions)
                rows.append(areas)
    finally:
        table = area_table(rows, model, images).round({"quality": 3})
        cells = images.table.cells.iloc[: len(rows)].drop(columns=images.mask_column or [])
        if folder and rows:
            folder.finish(beside(cells, folder.with_links(table)), model, level, permissions)
            if len(rows) < len(images):
                note(f"Only {len(rows):,} of the {len(images):,} images are done, and are in {output}.")
    if not folder:
        write_results(beside(cells, table), output, permissions)
    inform(f"Segmented {counted(len(rows), 'image')}" + (f", and wrote {output}." if output else "."))
    if folder:
        inform(f"Open {folder.page} to check the outlines.")


def _tallied(
    model: MaskModel, pixels: Pixels, tally: AreaTally, advance: Callable[[float], None]
) -> Iterator[Tile]:
    """The image's tiles, which advance the bar by 100 in all."""
    for tile in model.tiles(pixels):
        tally.add(tile)
        yield tile
        advance(100 * math.prod(tile.box.size) / pixels[..., 0].size)


def adapt_to_masks(job: MaskJob, output: Path) -> None:
    if job.saved:
        raise InputError("The model has already been adapted; add masks to it with `fewbayes update`.")
    job.learn().save(output)
    inform(f"Wrote {output}.")


def update_with_masks(
    file: Path, data: Path, output: Path, masks: MaskFlags, reading: Reading, device: str
) -> None:
    with locked(output):
        job = MaskJob(data, file, masks, Columns(), Learning(device=device), reading)
        if not job.rows.mask_column:
            raise InputError(f"Name the masks of the images in {data}, with --masks or --mask.")
        if (after := job.learn()) is job.saved:
            raise InputError(f"{file} has already learnt from each of these masks, so there are none to add.")
        after.save(output)
    inform(f"Wrote {output}.")


def suggest_masks(job: MaskJob, output: Path | None, n: int, strategy: str, seed: int) -> None:
    check_output(output, *job.inputs)
    check_table_path(output)
    pool = job.rows.take([row for row, mask in enumerate(job.rows.masks) if not mask])
    if not len(pool):
        raise InputError(f"Every image in {pool.table.name} has a mask, so there is none to suggest.")
    posterior = job.posterior()
    chosen = posterior._suggested(pool, n, strategy, seed)
    write_results(
        chosen.drop(columns=pool.mask_column or []), output, pool.permissions & posterior._permissions
    )
    if output:
        inform(f"Wrote {output}.")
