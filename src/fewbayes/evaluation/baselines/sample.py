"""The training rows of a mixed model, with its fixed and its random terms."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fewbayes.core.episodes import Groups
from fewbayes.evaluation.baselines.trend import TrendTerms, task_means

# Larger tables are subsampled to these sizes, which bound a fit's time and memory.
_MOST_TASKS = 2000
_MOST_ROWS = 12_000
_MOST_PADDED_ROWS = 20 * _MOST_ROWS  # once every task is padded to the longest


@dataclass(frozen=True)
class MixedModelRows:
    """The training rows, or an even sample of a large table's, with their terms."""

    basis: TrendTerms
    sizes: list[int]  # of the blocks of terms
    x: Tensor
    terms: Tensor
    y: Tensor
    task: Tensor
    mask: Tensor  # (tasks, rows); where the rows above lie when padded

    @classmethod
    def of(cls, tasks: Groups, rng: np.random.Generator) -> "MixedModelRows":
        chosen = rng.permutation(len(tasks))[:_MOST_TASKS]
        sizes, each = tasks.sizes[chosen], int(tasks.sizes[chosen].max())
        while np.minimum(sizes, each).sum() > _MOST_ROWS or each * len(sizes) > _MOST_PADDED_ROWS:
            each = int(each * 0.9)
        rows, mask = tasks.sample(rng, chosen, each)
        x, task = tasks.x[rows[mask]].double(), mask.nonzero()[:, 0]
        basis = TrendTerms.of(x, task, rng)
        blocks = basis.blocks(x)
        widths = [block.shape[1] for block in blocks]
        return cls(basis, widths, x, torch.cat(blocks, 1), tasks.y[rows[mask]], task, mask)

    def padded(self, values: Tensor) -> Tensor:
        """`values` (rows, ...) laid out as (tasks, rows, ...), with zeros as padding."""
        table = values.new_zeros(*self.mask.shape, *values.shape[1:])
        table[self.mask] = values
        return table

    def varying_slopes(self, residuals: Tensor, most: int) -> list[int]:
        """The features whose slopes on `residuals` (rows, outputs) differ most by task, by a score test."""
        x, residuals = (each - task_means(each, self.task)[self.task] for each in (self.x, residuals))
        sizes = self.task.bincount()[:, None]
        spreads = sizes * task_means(x**2, self.task)
        scores = sum((sizes * task_means(x * each[:, None], self.task)) ** 2 for each in residuals.T)
        excess = (scores - residuals.var(0).sum() * spreads).sum(0) / spreads.norm(dim=0).clamp(min=1e-9)
        return [j for j in excess.argsort(descending=True).tolist() if spreads[:, j].max() > 1e-9][:most]


def random_terms(x: Tensor, slopes: list[int]) -> Tensor:
    return torch.cat([x.new_ones(*x.shape[:-1], 1), x[..., slopes]], -1).double()
