"""A Gaussian over the inputs of each class, from which rows like the earlier ones can be made up.

Its covariance is that of factor analysis: the leading principal directions, and a variance for each input.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.core.randomness import seeded_globally

# Budgets of memory, for one class.
_MOST_DIRECTIONS = 32
_MOST_FLOATS = 2**18


class ClassSummaries(NamedTuple):
    counts: Tensor  # (classes,); of the rows that are summarised
    means: Tensor  # (classes, inputs)
    variances: Tensor  # (classes, inputs); in all, with what the directions explain
    directions: Tensor  # (classes, directions, inputs); each as long as its standard deviation

    @classmethod
    def empty(cls, x: Tensor) -> "ClassSummaries":
        """Of no classes, for rows like `x`."""
        inputs = x.shape[1:].numel()
        rank = min(_MOST_DIRECTIONS, inputs, _MOST_FLOATS // max(inputs, 1))
        return cls(*(x.new_zeros(0, *shape) for shape in ((), (inputs,), (inputs,), (rank, inputs))))

    def plus(self, x: Tensor, y: Tensor, classes: int) -> "ClassSummaries":
        """With these rows too.

        One distinct row would be its own mean, so it starts no summary. Two could be read from their mean
        and spread, so they leave only their mean.
        """
        grown = (torch.cat([part, part.new_zeros(classes - len(part), *part.shape[1:])]) for part in self)
        counts, means, variances, directions = grown
        for label in y.unique().tolist():
            rows, old = x[y == label].flatten(1), counts[label].clone()
            distinct = 3 if old else _distinct_up_to_three(rows)
            if distinct == 1:
                continue
            mean, total = rows.mean(0), old + len(rows)
            shift = (mean - means[label]) * (old * len(rows) / total).sqrt()
            counts[label], means[label] = total, means[label].lerp(mean, len(rows) / total)
            if distinct > 2:
                deviations = torch.cat([rows - mean, shift[None]])
                variances[label] = (old * variances[label] + deviations.square().sum(0)) / total
                scatter = torch.cat([old.sqrt() * directions[label], deviations]) / total.sqrt()
                directions[label] = _leading(scatter, directions.shape[1])
        return ClassSummaries(counts, means, variances, directions)

    def drawn(self, labels: Tensor, generator: torch.Generator) -> Tensor:
        """A flat row for each of `labels`. A mean is unsure too, by the usual variance over its count."""
        usual = self.counts @ self.variances / self.counts.sum()
        unexplained = (self.variances - self.directions.square().sum(1)).clamp(min=0)
        rank, inputs = self.directions.shape[1:]
        normals = torch.randn(len(labels), rank + inputs, generator=generator, dtype=usual.dtype).to(usual)
        along, rows = normals.split([rank, inputs], 1)
        for label in labels.unique().tolist():
            own, std = labels == label, (unexplained[label] + usual / self.counts[label]).sqrt()
            rows[own] = self.means[label] + std * rows[own] + along[own] @ self.directions[label]
        return rows


def _distinct_up_to_three(rows: Tensor) -> int:
    distinct = 0
    while len(rows) and distinct < 3:
        rows, distinct = rows[(rows != rows[0]).any(1)], distinct + 1
    return distinct


def _leading(scatter: Tensor, rank: int) -> Tensor:
    """The `rank` rows whose sums of products are nearest to those of `scatter`."""
    with seeded_globally(0):
        _, lengths, vectors = torch.svd_lowrank(scatter.cpu(), min(2 * rank, *scatter.shape))
    return (vectors * lengths).T[:rank].to(scatter)
