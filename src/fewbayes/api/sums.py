"""Sums over groups of predicted rows. Those of different tasks add up, draw by draw, to those of all."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewbayes.core.episodes import Indices
from fewbayes.likelihoods.support import Support
from fewbayes.likelihoods.total import Total

_VALUES_FOR_A_TOTAL = 20_000_000  # drawn, as a budget of time
# These many draws place the ends of a total's 90% interval to within 0.09 and 0.03 standard deviations.
_FEWEST_DRAWS, _MOST_DRAWS = 512, 4096


def draws_for(rows: int) -> int:
    """How many draws the totals of so many rows rest on."""
    return int(np.clip(_VALUES_FOR_A_TOTAL // rows, _FEWEST_DRAWS, _MOST_DRAWS))


class GroupSums(NamedTuple):
    drawn: Tensor  # (groups, draws)
    mean: Tensor  # (groups,)
    noise: Tensor  # (groups,); the rows' variances that more labels would leave

    def by(self, group: Indices) -> "GroupSums":
        return GroupSums(*(summed(each, group) for each in self))

    def distribution(self, support: Support) -> Total:
        share = (1 - self.noise / self.drawn.var(1)).nan_to_num().clamp(0, 1)
        return Total.of(self.drawn.T, self.mean, share, support)


def summed(values: Tensor, group: Indices) -> Tensor:
    """Over the rows of each group, along the first axis."""
    sums = values.new_zeros(int(group.max()) + 1, *values.shape[1:])
    return sums.index_add_(0, torch.from_numpy(group), values)


def common_support(supports: Iterable[Support]) -> Support:
    """That of sums of sums, which are any numbers unless their parts agree."""
    distinct = set(supports)
    return distinct.pop() if len(distinct) == 1 else Support()
