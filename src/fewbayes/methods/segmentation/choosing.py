"""Which images to outline next: those that most reduce the variance of the other images' patch scores."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fewbayes.methods.segmentation.canvas import Canvas
from fewbayes.methods.segmentation.patch_scores import LEVEL, PRIOR_PRECISION
from fewbayes.methods.segmentation.patches import Encode, Patches, windows
from fewbayes.methods.segmentation.segmenter import Segmenter

# Budgets of time and memory.
_WINDOWS = 4  # of a large image
_POOL_PATCHES, _FEWEST = 128_000, 16  # that are kept in all, and of an image
_DIRECTIONS, _PATCHES_FOR_DIRECTIONS = 320, 4000  # the features' principal components, and their sample
_LEAST_DOUBT = 0.01  # a judgement: even an image with none may be wrong
_FEWEST_OF_A_CLASS = 20  # a judgement: fewer patches are more likely errors than a class to attend to


class PatchSample(NamedTuple):
    features: Tensor  # (patches, width)
    labels: Tensor  # (patches,), as they are predicted
    weight: float  # how many of the image's patches each stands for
    doubt: float  # the mean Gini impurity of their scores

    @classmethod
    def of(
        cls, segmenter: Segmenter, canvas: Canvas, encode: Encode, pool: int, generator: torch.Generator
    ) -> "PatchSample":
        """`pool` is the number of images to choose from."""
        parts = windows(canvas.grid, 0)
        parts = parts[:: math.ceil(len(parts) / _WINDOWS)]
        features = torch.cat(
            [Patches.in_window(canvas, each, encode).features.flatten(0, 1) for each in parts]
        )
        shares = functional.normalize(
            segmenter.head.scorer(features[None]).mean(0)[:, 0].clamp(min=1e-6), 1, 0
        )
        kept = torch.randperm(len(features), generator=generator)[: max(_POOL_PATCHES // pool, _FEWEST)]
        doubt = float(1 - shares.square().sum(0).mean()) + _LEAST_DOUBT
        return cls(features[kept].half(), shares.argmax(0)[kept], len(features) / len(kept), doubt)


def informative_images(segmenter: Segmenter, pool: Sequence[PatchSample], n: int) -> list[tuple[int, float]]:
    """Greedy picks, with scores: the share of the variance removed, times the image's relative doubt.

    The variance is that of the patches' regression, and each predicted class counts equally in it, as in the
    mean IoU. It does not depend on the labels, so it cannot tell that a doubtful image's are more surprising.
    """
    step = math.ceil(sum(len(each.features) for each in pool) / _PATCHES_FOR_DIRECTIONS)
    sample = torch.cat([each.features[::step] for each in pool]).float()
    centred = sample - (centre := sample.mean(0))
    length = centred.square().sum(1).mean().sqrt().clamp(min=1e-3)
    directions = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -_DIRECTIONS:] / length

    def inputs(features: Tensor) -> Tensor:
        return functional.pad((features.float() - centre) @ directions, (0, 1), value=LEVEL).double()

    def products(x: Tensor, weights: Tensor | float) -> Tensor:
        return (x.T * weights) @ x

    points = [inputs(each.features) for each in pool]
    counts = sum(each.weight * each.labels.bincount(minlength=segmenter.head.classes) for each in pool)
    importance = [
        each.weight / torch.as_tensor(counts).clamp(min=_FEWEST_OF_A_CLASS)[each.labels] for each in pool
    ]
    asked = sum(map(products, points, importance))
    precision = PRIOR_PRECISION * torch.eye(directions.shape[1] + 1).double()
    for view in segmenter.views:
        precision += products(inputs(view.patches.features.flatten(0, 1)), view.weights.flatten())

    usual_doubt = fmean(each.doubt for each in pool)

    def gain(place: int, covariance: Tensor) -> float:
        """An image's own patches are left out, as they say nothing of what it teaches about others."""
        after = torch.cholesky_inverse(
            torch.linalg.cholesky(precision + products(points[place], pool[place].weight))
        )
        others = asked - products(points[place], importance[place])
        return float(((covariance - after) * others).sum()) * pool[place].doubt / usual_doubt

    whole, picks = float((precision.inverse() * asked).sum()), dict[int, float]()
    for _ in range(n):
        covariance = precision.inverse()
        gains = {place: gain(place, covariance) / whole for place in range(len(pool)) if place not in picks}
        best = max(gains, key=gains.__getitem__)
        picks[best] = gains[best]
        precision += products(points[best], pool[best].weight)
    return list(picks.items())
