"""The distribution of each class's area in an image, and the IoU that its labels can be expected to have.

If pixels erred independently, an area would be known almost exactly. But a faint object is missed whole, and
outlines run wide throughout an image. So, in each draw of the head, the pixels are joined by a Gaussian
copula with one shared factor. That leaves each pixel's probability as it is.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from fewbayes.methods.segmentation.head import SegmentationHead
from fewbayes.methods.segmentation.tiles import Tile

_BINS, _WIDEST = 256, 16.0  # of the log odds; float32 cannot tell a probability beyond that from 1
_SHARED = ndtri((torch.arange(500).double() + 0.5) / 500)  # equally likely values of the shared factor


class AreaTally:
    """Histograms of an image's probabilities, which is all that its areas depend on."""

    def __init__(self, head: SegmentationHead) -> None:
        self._weights, classes = head.weights, head.classes
        self._correlation = head.trust.correlation
        self._counts = torch.zeros(len(self._weights), classes, _BINS + 1, dtype=torch.float64)
        self.expected, self._labelled, self._right, self._highest = torch.zeros(4, classes).double()

    def add(self, tile: Tile) -> None:
        areas, probs = tile.areas.flatten().double(), tile.working_probs.flatten(1)
        for counts, own in zip(self._counts.flatten(0, 1), tile.components.flatten(0, 1), strict=True):
            logits = own.flatten().logit().clamp_(-_WIDEST, _WIDEST)
            bins = logits.add_(_WIDEST).mul_(_BINS / (2 * _WIDEST)).round_().int()
            counts += torch.bincount(bins, areas, _BINS + 1)
        confidence, label = probs.max(0)
        self.expected += probs.double() @ areas
        self._labelled += torch.bincount(label, areas, len(probs))
        self._right += torch.bincount(label, areas * confidence, len(probs))
        self._highest = self._highest.maximum(probs.amax(1))

    def interval(self, level: float) -> Tensor:
        """(2, classes), in whole pixels."""
        quantiles = ndtri(torch.linspace(-_WIDEST, _WIDEST, _BINS + 1, dtype=torch.float64).sigmoid())
        shares = ndtr(
            (quantiles[:, None] - math.sqrt(self._correlation) * _SHARED) / math.sqrt(1 - self._correlation)
        )
        areas = (self._counts @ shares).transpose(0, 1).flatten(1)
        weights = self._weights.repeat_interleave(len(_SHARED))
        ends = [(1 - level) / 2, (1 + level) / 2]
        lower, upper = torch.tensor(np.quantile(areas, ends, 1, weights=weights, method="inverted_cdf"))
        return torch.stack([lower.floor(), upper.ceil().clamp(max=self.expected.sum().round())])

    @property
    def quality(self) -> float:
        """A class that no pixel is given counts by the chance that it is there: its highest probability."""
        ious = self._right / (self._labelled + self.expected - self._right).clamp(min=1e-9)
        counted = torch.where(self._labelled > 0, 1, self._highest)
        return float(counted @ ious / counted.sum())
