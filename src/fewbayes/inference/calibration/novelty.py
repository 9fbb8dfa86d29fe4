"""The distribution of novelty among rows of known classes, whose upper tail sets "none of these".

A distribution is kept as `LEVELS` evenly spaced quantiles of the log odds of novelty. It is learnt from
held-out classes where there are any, and otherwise revised from a task's own held-out examples.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

LEVELS = 400  # resolves false-alarm rates down to 0.25%; stored models have this many
_RIDGE = 1e-2  # keeps the regression solvable when the episodes have few shapes
_SMALLEST_STD = 1e-6  # keeps a division finite where all values are equal
# Judgements of how many held-out rows outweigh the expected centre, scale and shape of a distribution.
_ROWS_FOR_CENTRE = 2
_ROWS_FOR_SCALE = 10
_ROWS_FOR_SHAPE = 50
# With this many classes observed, a class with no held-out rows moves half as far as they do.
_CLASSES_FOR_OTHERS = 3
# Margins in standard deviations of novelty. With these, one-shot episodes of 2 to 20 base classes of the data
# behind `DefaultWeights` raise at most 1.4%, 6.3% and 18% false alarms when 1%, 5% and 20% are asked for.
_MARGIN_AT_CENTRE = 1.1
_MARGIN_IN_TAIL = 0.3


def quantiles(sample: Tensor) -> Tensor:
    """Evenly spaced quantiles, placed so that a new value falls among the top α of them α of the time."""
    levels = _levels(sample)
    return sample.quantile(((levels * (len(sample) + 1) - 1) / max(len(sample) - 1, 1)).clamp(0, 1))


def pooled_quantiles(each: Tensor) -> Tensor:
    """The quantiles of an even mixture, from those of its components (components, LEVELS)."""
    return each.flatten().sort().values.view(LEVELS, -1).mean(1)


def normal_quantiles(like: Tensor) -> Tensor:
    return torch.special.ndtri(_levels(like))


def _levels(like: Tensor) -> Tensor:
    return (torch.arange(LEVELS).to(like) + 0.5) / LEVELS


def fit_quantiles(terms: Sequence[Tensor], samples: Sequence[Tensor], start: Tensor) -> Tensor:
    """Coefficients (terms, LEVELS) that predict each sample's quantiles from its `terms`, near `start`."""
    design, observed = torch.stack(list(terms)), torch.stack([quantiles(sample) for sample in samples])
    ridge = _RIDGE * torch.eye(design.shape[1]).to(design)
    ridge[0, 0] = 0  # the first term is the intercept
    return start + torch.linalg.solve(design.T @ design + ridge, design.T @ (observed - design @ start))


def revised_quantiles(each_class: Tensor, counts: Tensor, observed: Tensor) -> Tensor:
    """The classes' expected quantiles (classes, LEVELS), pooled after moving to meet `observed` values.

    A class that gave few of the values moves less, unless many other classes gave them.
    """
    expected = pooled_quantiles(each_class)
    share = counts * (counts > 1) / counts[counts > 1].sum()
    from_others = 1 / (1 + _CLASSES_FOR_OTHERS * share.square().sum())
    gain = from_others + (1 - from_others) * (share * len(share)).clamp(max=1)
    return pooled_quantiles(each_class + gain[:, None] * (_shifted(expected, observed) - expected))


def cautious_quantiles(typical: Tensor, counts: Tensor) -> Tensor:
    """Quantiles of novelty, raised for data that scatters more than that which the defaults were fitted to.

    A class of one example gets the full margin. It falls as further examples show the class's scatter.
    """
    spread = typical.std().clamp(min=_SMALLEST_STD)
    margin = (_MARGIN_AT_CENTRE - (typical - typical.mean()) / spread / 2).clamp(min=_MARGIN_IN_TAIL)
    return typical + spread * margin * counts.clamp(min=1).reciprocal().mean()


def _shifted(expected: Tensor, observed: Tensor) -> Tensor:
    """The `expected` quantiles, with their centre, scale and shape moved towards the `observed` values."""
    rows, centre, scale = len(observed), expected.mean(), expected.std().clamp(min=_SMALLEST_STD)
    new_centre = centre.lerp(observed.mean(), rows / (rows + _ROWS_FOR_CENTRE))
    squares = (observed - new_centre).square().sum() + _ROWS_FOR_SCALE * scale.square()
    variance = squares / (rows - 1 + _ROWS_FOR_SCALE) * (1 + 1 / (rows + _ROWS_FOR_CENTRE))
    moved = new_centre + (expected - centre) * variance.sqrt() / scale
    return moved.lerp(quantiles(observed), rows / (rows + _ROWS_FOR_SHAPE))
