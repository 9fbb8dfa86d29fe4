"""Which images to outline next: those with patches like the ones that the whole pool is unsure of."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fewbayes.methods.segmentation.canvas import Canvas
from fewbayes.methods.segmentation.patches import Encode, Patches, windows
from fewbayes.methods.segmentation.segmenter import Segmenter

# Budgets of time and memory.
_WINDOWS = 4  # of a large image
_POOL_PATCHES, _FEWEST, _MOST = 64_000, 8, 256  # in all, and of an image
_COVERED = 4096
_LEAST_DOUBT = 0.01  # so that an image with no doubt still has a sample


class Doubts(NamedTuple):
    features: Tensor  # (patches, width), drawn in proportion to their doubt
    mean: float

    @classmethod
    def of(
        cls, segmenter: Segmenter, canvas: Canvas, encode: Encode, pool: int, generator: torch.Generator
    ) -> "Doubts":
        """A patch's doubt is the Gini impurity of its scores. `pool` is the number of images."""
        parts = windows(canvas.grid, 0)
        parts = parts[:: math.ceil(len(parts) / _WINDOWS)]
        features = torch.cat(
            [Patches.in_window(canvas, each, encode).features.flatten(0, 1) for each in parts]
        )
        shares = functional.normalize(
            segmenter.head.scorer(features[None]).mean(0)[:, 0].clamp(min=1e-6), 1, 0
        )
        doubt = 1 - shares.square().sum(0) + _LEAST_DOUBT
        count = min(max(_POOL_PATCHES // pool, _FEWEST), _MOST)
        return cls(
            features[torch.multinomial(doubt, count, True, generator=generator)].half(), float(doubt.mean())
        )


def covering_images(
    segmenter: Segmenter, pool: Sequence[Doubts], n: int, generator: torch.Generator
) -> list[tuple[int, float]]:
    """Greedy facility location. A pick's score is the share that it removes of the doubted patches' squared
    distance to a labelled one.
    """
    owners = torch.multinomial(
        torch.tensor([each.mean for each in pool]), _COVERED, True, generator=generator
    )
    places = torch.randint(len(pool[0].features), (_COVERED,), generator=generator)
    covered = torch.stack(
        [pool[owner].features[place] for owner, place in zip(owners, places, strict=True)]
    ).float()

    def distances(features: Tensor) -> Tensor:
        """To as many of these as an image of the pool has, so that the two can be compared."""
        drawn = torch.randperm(len(features), generator=generator)[: len(pool[0].features)]
        return torch.cdist(covered, features[drawn].float()).amin(1).square()

    nearest = torch.stack(
        [distances(view.patches.features[view.weights > 0]) for view in segmenter.views]
    ).amin(0)
    # An image's own patches say nothing of what it teaches about others.
    offered = torch.stack(
        [distances(each.features).masked_fill(owners == at, math.inf) for at, each in enumerate(pool)]
    )
    whole, is_taken, picks = nearest.sum().clamp(min=1e-9), torch.zeros(len(pool), dtype=torch.bool), []
    for _ in range(n):
        gain, pick = (nearest - offered).relu().sum(1).masked_fill(is_taken, -1).max(0)
        nearest, is_taken[pick] = nearest.minimum(offered[pick]).masked_fill(owners == pick, 0), True
        picks.append((int(pick), float(gain / whole)))
    return picks
