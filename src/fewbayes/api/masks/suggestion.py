"""The strategies of `suggest`, for images to outline."""

import torch

from fewbayes.api.masks.model import MaskModel
from fewbayes.api.suggestion import check_strategy
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note, progress
from fewbayes.core.precision import full_precision
from fewbayes.core.randomness import Stream, torch_generator
from fewbayes.data.columns.image_rows import ImageRows, file_digest
from fewbayes.methods.segmentation.choosing import PatchSample, informative_images


@full_precision()
def suggested_images(
    model: MaskModel, images: ImageRows, n: int, strategy: str, seed: int
) -> tuple[list[int], list[float]]:
    """Rows, best first, and their scores. An example is never chosen, and nor is a copy of another row."""
    check_strategy(strategy)
    if strategy == "thompson":
        raise InputError("The strategy 'thompson' seeks a high target, and a mask has none. Choose another.")
    known, firsts = {each.image for each in model.examples}, dict[str, int]()
    for row, path in enumerate(images.images):
        firsts.setdefault(file_digest(path), row)
    if not (rows := [row for digest, row in firsts.items() if digest not in known]):
        raise InputError(f"{images.table.name} has no image that the model has not learnt from.")
    if len(rows) < n:
        note(f"{n:,} images were asked for, and only {len(rows):,} are new: all of them are ranked.")
    n, generator = min(n, len(rows)), torch_generator(seed, Stream.DRAWS)
    if strategy == "variance":
        picks = _least_variance(model, images, rows, n, generator)
    else:
        scores = (
            torch.rand(len(rows), generator=generator)
            if strategy == "random"
            else _uncertainties(model, images, rows, strategy)
        )
        picks = [
            (int(place), float(scores[place])) for place in scores.argsort(descending=True, stable=True)[:n]
        ]
    return [rows[place] for place, _ in picks], [score for _, score in picks]


def _least_variance(
    model: MaskModel, images: ImageRows, rows: list[int], n: int, generator: torch.Generator
) -> list[tuple[int, float]]:
    segmenter, encode, pool = model.segmenter, model.content.patches, []
    with progress("Looking at images", len(rows)) as advance:
        for row in rows:
            pool.append(
                PatchSample.of(
                    segmenter, segmenter.canvas(images.pixels(row), encode), encode, len(rows), generator
                )
            )
            advance(1)
    return informative_images(segmenter, pool, n)


def _uncertainties(model: MaskModel, images: ImageRows, rows: list[int], strategy: str) -> torch.Tensor:
    """Each image's mean over its pixels."""
    means = torch.zeros(len(rows))
    with progress("Segmenting", len(rows)) as advance:
        for place, row in enumerate(rows):
            for tile in model.tiles(pixels := images.pixels(row)):
                means[place] += (tile.entropy if strategy == "entropy" else tile.epistemic).sum() / pixels[
                    ..., 0
                ].size
            advance(1)
    return means
