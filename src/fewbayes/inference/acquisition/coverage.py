"""Choosing rows by the distances between inputs, where draws cannot say what a label would teach."""

import torch
from torch import Tensor

_LABELLED_AT_ONCE = 4096  # a budget of memory


class Coverage:
    """Greedy facility location: each pick most lowers the rows' squared distance to a labelled row.

    Args:
        x: (rows, *input_shape), both the candidates and the rows to be covered.
        weights: (rows,); how much each matters.
        labelled: (examples, *input_shape); there may be none.
    """

    def __init__(self, x: Tensor, weights: Tensor, labelled: Tensor) -> None:
        points = x.reshape(len(x), -1).float()
        centre = points.mean(0)
        points = points - centre
        self._distances = torch.cdist(points, points).square()
        self._nearest = self._distances.amax(1)
        for part in labelled.reshape(len(labelled), points.shape[1]).float().split(_LABELLED_AT_ONCE):
            if len(part):
                self._nearest = self._nearest.minimum(torch.cdist(points, part - centre).square().amin(1))
        self._weights = weights.float()

    @property
    def gain(self) -> Tensor:
        return (self._nearest - self._distances).clamp_(min=0) @ self._weights

    def observe(self, row: int) -> None:
        self._nearest = self._nearest.minimum(self._distances[row])
