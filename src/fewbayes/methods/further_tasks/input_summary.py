"""A distribution over the inputs of a task, or of a class, that holds none of its rows.

It is a Gaussian copula with two levels. A row's normal scores are its group's offset plus a deviation of its
own, and each score is taken to its column's quantile.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.core.batches import Problem, Rows

# Budgets of size. Wide rows get fewer quantiles for each column.
_RANK = 8
_QUANTILES = 1024
_FEWEST_QUANTILES, _MOST_QUANTILES = 5, 33


class InputSummary(NamedTuple):
    quantiles: Tensor  # (levels, columns); evenly spaced, from the least value to the greatest
    is_discrete: Tensor  # (columns,); whether no value lies between two quantiles
    between: Tensor  # (rank + 1, columns); factors of the offsets' covariance, then the deviations left over
    within: Tensor  # the same, for a row about its group's offset

    @classmethod
    def of(cls, groups: Rows) -> "InputSummary":
        x, sizes = groups.x[groups.mask], groups.mask.sum(1)
        levels = min(max(_QUANTILES // max(x.shape[1], 1), _FEWEST_QUANTILES), _MOST_QUANTILES)
        ranked = x.sort(0).values
        quantiles = ranked[torch.linspace(0, len(x) - 1, levels).round().long()]
        is_discrete = (x == x.round()).all(0) | ((ranked.diff(dim=0) > 0).sum(0) < min(levels, len(x)) / 2)
        scores = _standardised(groups.x, x) * groups.mask[..., None]
        offsets = scores.sum(1) / sizes[:, None]
        within = (scores - offsets[:, None])[groups.mask] / max(len(x) - len(sizes), 1) ** 0.5
        # A group's mean also holds the error of its few rows, which is no part of its offset.
        observed = offsets.square().mean(0)
        true = (observed - within.square().sum(0) * sizes.reciprocal().mean()).clamp(min=0)
        between = offsets * (true / observed / len(sizes)).nan_to_num(0).sqrt()
        return cls(quantiles, is_discrete, _factors(between), _factors(within))

    def draw(self, groups: int, rows: int, problem: Problem, generator: torch.Generator) -> Tensor:
        """(groups, rows, columns)."""
        between, within = self.between.to(self.quantiles), self.within.to(self.quantiles)
        scores = _normal(between, (groups, 1), generator) + _normal(within, (groups, rows), generator)
        spread = (between.square().sum(0) + within.square().sum(0)).sqrt()
        share, last = torch.special.ndtr((scores / spread).nan_to_num(0)), len(self.quantiles) - 1
        place = torch.where(self.is_discrete, (share * last).round(), share * last).flatten(0, 1)
        below, above = (self.quantiles.gather(0, each.long()) for each in (place.floor(), place.ceil()))
        x = below.lerp(above, place.frac()).view_as(scores)
        for start, width in problem.categories:
            if width > 1:  # A row is of one level. A power 1 / p of a uniform wins with chance p.
                own = slice(start, start + width)
                chances = self.quantiles[:, own].mean(0).clamp(min=1 / len(self.quantiles))
                level = (share[..., own].log() / chances).argmax(2, keepdim=True)
                x[..., own] = (torch.arange(width) == level).to(x)
        return x

    def standardised(self, x: Tensor) -> Tensor:
        return _standardised(x, self.quantiles)


def _standardised(x: Tensor, sample: Tensor) -> Tensor:
    variance = (sample - (mean := sample.mean(0))).square().mean(0)
    return torch.where(sample.amax(0) > sample.amin(0), (x - mean) / variance.sqrt(), 0)


def _factors(rows: Tensor) -> Tensor:
    """A low-rank and a diagonal part of rowsᵀ rows, by subspace iteration. Half precision is ample."""
    leading = rows[torch.linspace(0, len(rows) - 1, min(_RANK, *rows.shape)).long()]
    for _ in range(_RANK):
        leading = torch.linalg.qr(rows @ leading.T).Q.T @ rows
    left = (rows.square().sum(0) - leading.square().sum(0)).clamp(min=0).sqrt()
    return torch.cat([leading, left[None]]).half()


def _normal(factors: Tensor, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    common, own = (
        torch.randn(*shape, size, generator=generator, dtype=factors.dtype)
        for size in (len(factors) - 1, factors.shape[1])
    )
    return common @ factors[:-1] + own * factors[-1]
