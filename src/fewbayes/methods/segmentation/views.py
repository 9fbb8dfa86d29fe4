"""What is kept of an example: a few views of it, each with its patches and a sample of its pixels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from fewbayes.methods.segmentation.boxes import Size
from fewbayes.methods.segmentation.canvas import Canvas, divided
from fewbayes.methods.segmentation.filters import REACH, filter_responses
from fewbayes.methods.segmentation.lighting import Labels
from fewbayes.methods.segmentation.patches import Encode, Patches, windows

BLOCKS_ON_A_SIDE = 4  # a judgement: a block of seven patches each way is wider than most errors
_MOST_WINDOWS = 12  # of a large example, as a budget of time
_SAMPLED_PIXELS = 5000  # of a view, as a budget of size
_FULL_SHARE = 0.25  # a stroke through a patch, which covers about this much, tells as much as a mask of it
# Judgements of how much lighting differs after it is taken out: standard deviations, for standardised pixels.
_GAIN, _CURVE, _TINT, _OFFSET = 0.2, 0.1, 0.1, 0.3


class Pose(NamedTuple):
    patch_side: float  # over the usual one
    is_mirrored: bool = False
    is_transposed: bool = False


_POSES = (Pose(1), Pose(1.25, is_mirrored=True), Pose(0.85), Pose(1.1, is_transposed=True))


@dataclass(frozen=True)
class MaskedView:
    """A window of an example, at one size and in one lighting."""

    image: int  # the example's number
    patches: Patches
    shares: Tensor  # (rows, columns, classes): what each patch's labelled pixels are
    weights: Tensor  # (rows, columns): how much each patch counts
    blocks: Tensor  # (rows, columns): a block's patches are held out, and weighted, together
    places: Tensor  # (pixels, 2): across and down, from -1 to 1
    responses: Tensor  # (pixels, filters)
    labels: Tensor  # (pixels,)
    pixel_weights: Tensor  # (pixels,): they undo the sampling, which favours rare classes

    def relabelled(self, positions: Tensor, classes: int) -> "MaskedView":
        """For a longer list of classes, in which the old ones have these `positions`."""
        shares = self.shares.new_zeros(*self.weights.shape, classes).index_copy_(2, positions, self.shares)
        return replace(self, shares=shares, labels=positions[self.labels])

    def at_pixels(self, maps: Tensor, mode: str = "bilinear") -> Tensor:
        """(pixels, ...), from maps (..., rows, columns) over the patches."""
        flat = maps.reshape(1, -1, *maps.shape[-2:]).float()
        found = functional.grid_sample(flat, self.places[None, None], mode, "border", align_corners=False)
        return found[0, :, 0].T.reshape(-1, *maps.shape[:-2])


def labelled_shares(views: Sequence[MaskedView]) -> Tensor:
    """For each example, the share of its views' patches that its mask touches."""
    images = torch.tensor([view.image for view in views])
    shares = torch.stack([(view.weights > 0).float().mean() for view in views])
    return images.bincount(shares) / images.bincount()


def views_of(
    canvas: Canvas,
    labels: Labels,
    classes: int,
    image: int,
    earlier: int,
    encode: Encode,
    generator: torch.Generator,
) -> Iterator[MaskedView]:
    """`labels` is -1 where the mask says nothing, and `earlier` is the number of views that there are."""
    parts = windows(canvas.grid, 0)
    marks = [labels[part.on_grid(canvas.grid, canvas.own_size).slices] for part in parts]
    for place, weight in _chosen(marks, classes, generator):
        # Made-up variety matters while there is little real variety.
        poses = _POSES[: 4 if earlier < 16 else 2 if earlier < 32 else 1]
        earlier += len(poses)
        box = parts[place].on_grid(canvas.grid, canvas.size)
        around = box.grown(REACH, canvas.size)
        cover = _cover(marks[place], classes, box.size)
        blocks = _blocks(functional.adaptive_avg_pool2d(cover, parts[place].size))
        for pose in poses:
            pixels = canvas.part(around)
            if pose is not poses[0]:
                pixels = _relit(pixels, generator)
            grid = divided(parts[place].size, pose.patch_side)
            patches = Patches.of(pixels[:, *box.within(around)], canvas, grid, _posed(encode, pose))
            shares = functional.adaptive_avg_pool2d(cover, grid)
            weights = (shares.sum(0) / _FULL_SHARE).clamp(max=1) * weight / len(poses)
            rows, columns, drawn, pixel_weights = _sampled(cover, generator)
            yield MaskedView(
                image,
                Patches(patches.features.half(), patches.colours),
                functional.normalize(shares, 1, 0).permute(1, 2, 0),
                weights,
                functional.interpolate(blocks[None, None].float(), grid, mode="nearest-exact")[0, 0].long(),
                torch.stack([(columns + 0.5) / box.size[1], (rows + 0.5) / box.size[0]], 1) * 2 - 1,
                filter_responses(pixels - canvas.tint)[:, *box.within(around)][:, rows, columns].T.half(),
                drawn,
                pixel_weights * weights.sum() * pose.patch_side**2,
            )


def _chosen(marks: list[Labels], classes: int, generator: torch.Generator) -> list[tuple[int, float]]:
    """The windows to learn from, which favour rare classes; and weights that undo the favour."""
    counts = torch.tensor(
        np.array([np.bincount(each[each >= 0], minlength=classes) for each in marks])
    ).double()
    shares = functional.normalize(counts, 1, 0)
    if (labelled := counts.any(1).nonzero()[:, 0]).numel() <= _MOST_WINDOWS:
        return [(place, 1.0) for place in labelled.tolist()]
    chances = (_MOST_WINDOWS * shares.sum(1) / shares.sum()).clamp(max=1)
    chances[shares[:, counts.any(0)].argmax(0)] = 1  # no class is left out
    places = (torch.rand(len(marks), generator=generator) < chances).nonzero()[:, 0]
    weights = 1 / chances[places]
    return list(zip(places.tolist(), (weights / weights.mean()).tolist(), strict=True))


def _cover(marks: Labels, classes: int, size: Size) -> Tensor:
    """The share of each working pixel that each class has, (classes, rows, columns)."""
    each_class = (torch.from_numpy(marks == label)[None].float() for label in range(classes))
    return torch.cat([functional.adaptive_avg_pool2d(each, size) for each in each_class])


def _blocks(shares: Tensor) -> Tensor:
    """Each patch's block. Every class is cut up by itself, so that a small one is not held out whole."""
    is_labelled, commonest = shares.any(0).numpy(), shares.argmax(0).numpy()
    blocks = np.zeros(commonest.shape, np.int64)
    for label in np.unique(commonest[is_labelled]):
        places = np.argwhere(is_labelled & (commonest == label))
        for row, strip in enumerate(np.array_split(places, BLOCKS_ON_A_SIDE)):
            strip = strip[strip[:, 1].argsort(kind="stable")]
            for column, block in enumerate(np.array_split(strip, BLOCKS_ON_A_SIDE)):
                blocks[tuple(block.T)] = row * BLOCKS_ON_A_SIDE + column
    nearest = ndimage.distance_transform_edt(~is_labelled, return_distances=False, return_indices=True)
    return torch.from_numpy(blocks[tuple(nearest)])


def _posed(encode: Encode, pose: Pose) -> Encode:
    """The encoder is shown the image in that pose, and its features are turned back."""
    if pose.is_mirrored:
        return lambda pixels, grid: encode(pixels.flip(2), grid).flip(1)
    if pose.is_transposed:
        return lambda pixels, grid: encode(pixels.mT, grid[::-1]).transpose(0, 1)
    return encode


def _relit(pixels: Tensor, generator: torch.Generator) -> Tensor:
    gain, curve, offset, *tint = torch.randn(6, generator=generator).tolist()
    relit = math.exp(_GAIN * gain) * (pixels + _CURVE * curve * ((1 + pixels.square()).sqrt() - math.sqrt(2)))
    if not (pixels == pixels[0]).all():
        relit = relit * (1 + _TINT * torch.tensor(tint)[:, None, None])
    return relit + _OFFSET * offset


def _sampled(cover: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Rows, columns, labels, and weights that add up to 1. A class's count goes by the root of its area."""
    areas = cover.sum((1, 2))
    counts = (min(_SAMPLED_PIXELS, cover[0].numel()) * functional.normalize(areas.sqrt(), 1, 0)).ceil().long()
    drawn = [
        torch.multinomial(each.flatten(), count, True, generator=generator)
        for each, count in zip(cover, counts.tolist(), strict=True)
        if count
    ]
    labels, places = torch.repeat_interleave(counts), torch.cat(drawn)
    return places // cover.shape[2], places % cover.shape[2], labels, (areas / areas.sum() / counts)[labels]
