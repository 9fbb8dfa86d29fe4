"""Predicting an image tile by tile, so that its size does not set the memory needed."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from fewbayes.core.precision import single_precision
from fewbayes.likelihoods.categorical import Categoricals
from fewbayes.methods.segmentation.boxes import Box, Enlargement, covering
from fewbayes.methods.segmentation.canvas import Canvas
from fewbayes.methods.segmentation.filters import REACH, filter_responses
from fewbayes.methods.segmentation.head import DRAWS, SegmentationHead
from fewbayes.methods.segmentation.patch_scores import GUIDE_REACH, guided
from fewbayes.methods.segmentation.patches import Encode, Patches, PatchMaps

_TILE_SIDE = 1024  # in the image's own pixels
_VALUES_IN_A_TILE = 2_000_000  # working pixels times classes, as a budget of memory
_ROWS_AT_ONCE = 32  # whose scores are enlarged together, as a budget of memory


@dataclass(frozen=True)
class Tile:
    box: Box  # of the image's own pixels
    weights: Tensor  # (components,)
    components: Tensor  # their probabilities (components, classes, rows, columns), at the working resolution
    enlargement: Enlargement | None  # from that to the box, where they differ

    @property
    def areas(self) -> Tensor:
        """How many of the box's pixels each working pixel stands for."""
        return self.enlargement.areas if self.enlargement else torch.ones(self.box.size)

    @property
    def working_probs(self) -> Tensor:
        return torch.tensordot(self.weights, self.components, 1)

    @property
    def probs(self) -> Tensor:
        """(classes, rows, columns) of the box. The other maps are (rows, columns)."""
        return self._enlarged(self.working_probs)

    @property
    def label(self) -> Tensor:
        return self.probs.max(0).indices

    @property
    def entropy(self) -> Tensor:
        return torch.special.entr(self.probs).sum(0)

    @property
    def epistemic(self) -> Tensor:
        mixture = Categoricals(self.weights.log()[None], self.components.log().permute(0, 2, 3, 1)[None])
        return self._enlarged(mixture.epistemic[0])

    def _enlarged(self, maps: Tensor) -> Tensor:
        return self.enlargement(maps) if self.enlargement else maps


def predicted_tiles(head: SegmentationHead, canvas: Canvas, encode: Encode) -> Iterator[Tile]:
    """Each stage gets all the surroundings that it can reach, so the tiling does not change the result."""

    def maps_of(patches: Patches) -> Tensor:
        return torch.cat([patches.colours, head.scorer(patches.features).flatten(0, 1)])

    patch_maps, reduction = PatchMaps(canvas, encode, maps_of), canvas.own_size[0] / canvas.size[0]
    side = min(_TILE_SIDE, int(reduction * (_VALUES_IN_A_TILE / head.classes) ** 0.5))
    for box in covering(canvas.own_size, side):
        working, enlargement = box, None
        if canvas.size != canvas.own_size:
            working = box.on_grid(canvas.own_size, canvas.size).grown(1, canvas.size)
            enlargement = Enlargement.between(working, canvas.size, box, canvas.own_size)
        yield Tile(box, head.weights, _components(head, canvas, patch_maps, working), enlargement)


@single_precision()
def _components(head: SegmentationHead, canvas: Canvas, patch_maps: PatchMaps, box: Box) -> Tensor:
    patches = box.on_grid(canvas.size, canvas.grid).grown(GUIDE_REACH + 1, canvas.grid)
    colours, scores = patch_maps.part(patches).tensor_split([3])
    maps = guided(scores.unflatten(0, (DRAWS, -1)), colours)
    around = box.grown(REACH, canvas.size)
    responses = filter_responses(canvas.part(around) - canvas.tint)[:, *box.within(around)]
    down, across = Enlargement.between(patches, canvas.grid, box, canvas.size)
    widened = maps @ across.T
    strips = zip(down.split(_ROWS_AT_ONCE), responses.split(_ROWS_AT_ONCE, 1), strict=True)
    found = [head.probs((rows @ widened).flatten(-2), own.flatten(1)) for rows, own in strips]
    return torch.cat(found, 2).unflatten(2, box.size)
