"""Choosing the few rows that a continual learner keeps."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

Rule = Literal["random", "k-centre"]


@dataclass(frozen=True)
class Coreset:
    size: int  # rows kept from each batch
    rule: Rule
    limit: int

    def kept(self, x: Tensor, old: int, rng: np.random.Generator) -> Tensor:
        """A mask of the rows to keep, where the first `old` of `x` were kept before."""
        picked = chosen_rows(x[old:], self.size, self.rule, rng)
        kept = torch.cat([picked.new_ones(old), picked])
        kept[kept.clone()] = chosen_rows(x[kept], self.limit, self.rule, rng)
        return kept


def chosen_rows(x: Tensor, count: int, rule: Rule, rng: np.random.Generator) -> Tensor:
    """A mask of `count` rows of `x`, or of all if there are no more."""
    mask = torch.full((len(x),), count >= len(x), device=x.device)
    if 0 < count < len(x):
        mask[k_centre(x, count) if rule == "k-centre" else rng.choice(len(x), count, False).tolist()] = True
    return mask


def k_centre(x: Tensor, count: int) -> list[int]:
    """Greedy k-centre: the first row, and then each time the row farthest from all that are chosen."""
    points = x.flatten(1) - x[0].flatten()  # so that large values do not swamp small distances
    lengths = points.square().sum(1)
    nearest, chosen = lengths.clone(), [0]
    while len(chosen) < count:
        nearest[chosen[-1]] = -torch.inf
        chosen.append(row := int(nearest.argmax()))
        nearest = torch.minimum(nearest, lengths - 2 * (points @ points[row]) + lengths[row])
    return chosen
