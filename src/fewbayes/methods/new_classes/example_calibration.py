"""What a task's own examples say about its calibration, where no held-out class can vouch for it."""

import torch
from torch import Tensor

from fewbayes.methods.new_classes.calibration import SoftmaxData, fit_weights, pooled_quantiles, quantiles

_FOLDS, _ENOUGH_HELD_OUT = 5, 200
_USUAL_DIMENSION = 100
_PRIOR_STD = 0.25
# How many held-out rows it takes to outweigh what was expected of a distribution's centre, scale and shape.
_ROWS_FOR_CENTRE, _ROWS_FOR_SCALE, _ROWS_FOR_SHAPE = 2, 10, 50
_CLASSES_FOR_OTHERS = 3
# In standard deviations of novelty. With these, one-shot episodes of 2 to 20 base classes of the four data
# sets behind `DefaultWeights` raise at most 1.4%, 6.3% and 18% false alarms when 1%, 5% and 20% are asked.
_MARGIN_AT_CENTRE, _MARGIN_IN_TAIL = 1.1, 0.3


def expected_inverse_temperature(one_of_each: Tensor) -> Tensor:
    """A factor on the logits, from one embedding of each class (classes, features).

    Classes that differ along few directions are confused more often: chance likeness falls as the root of
    their number. That is estimated from how far the examples are from a regular simplex (John's statistic).
    """
    dof = len(one_of_each) - 1
    centred = one_of_each - one_of_each.mean(0)
    if dof < 2 or not (total := centred.square().sum()) > 0:
        return one_of_each.new_ones(())
    sphericity = dof * (centred @ centred.T / total).square().sum() - 1
    dimension = (dof + 2 - 2 / dof) / (sphericity.clamp(min=0) + 1 / _USUAL_DIMENSION)
    return (dimension / _USUAL_DIMENSION).sqrt().clamp(0.5, 1.15)


def example_folds(members: Tensor) -> tuple[Tensor, Tensor]:
    """The rows that each fold holds out (folds, rows), and which of those are real. No class is emptied."""
    spare = (members @ members.sum(0) > 1).nonzero()[:, 0]
    # Classes go in order of first appearance, so that their numbering does not matter.
    spare = spare[members.argmax(0)[members[spare].argmax(1)].argsort(stable=True)]
    size = -(-len(spare) // _FOLDS)
    folds = min(_FOLDS, len(spare), -(-_ENOUGH_HELD_OUT // size))
    places = torch.arange(size * _FOLDS, device=members.device).view(size, _FOLDS).T[:folds]
    return spare[places.clamp(max=len(spare) - 1)], places < len(spare)


def fit_inverse_temperature(logits: Tensor, truth: Tensor, counts: Tensor) -> Tensor:
    """The most probable factor on held-out `logits` (rows, classes), under a prior about 1."""
    # Classes count alike in the rows to come, however many examples each has.
    row_weights = (counts[counts > 1].median() / counts[truth]).clamp(max=1)
    one = logits.new_ones(1)
    fitted = fit_weights([SoftmaxData(logits[..., None], truth, row_weights)], one, one / _PRIOR_STD**2)
    return fitted[0].clamp(min=0.02)


def revised_quantiles(each_class: Tensor, counts: Tensor, observed: Tensor) -> Tensor:
    """The classes' expected quantiles (classes, LEVELS), pooled after moving to meet `observed` values.

    A class that gave few of the values moves only as far as the others that did are many.
    """
    expected = pooled_quantiles(each_class)
    share = counts * (counts > 1) / counts[counts > 1].sum()
    from_others = 1 / (1 + _CLASSES_FOR_OTHERS * share.square().sum())
    gain = from_others + (1 - from_others) * (share * len(share)).clamp(max=1)
    return pooled_quantiles(each_class + gain[:, None] * (_shifted(expected, observed) - expected))


def cautious_quantiles(typical: Tensor, counts: Tensor) -> Tensor:
    """Quantiles of novelty, raised for data that scatters more than that which the defaults were fitted to.

    The margin is whole for a class of one example, and falls as its own examples show its scatter.
    """
    spread = typical.std().clamp(min=1e-6)
    margin = (_MARGIN_AT_CENTRE - (typical - typical.mean()) / spread / 2).clamp(min=_MARGIN_IN_TAIL)
    return typical + spread * margin * counts.clamp(min=1).reciprocal().mean()


def _shifted(expected: Tensor, observed: Tensor) -> Tensor:
    rows, centre, scale = len(observed), expected.mean(), expected.std().clamp(min=1e-6)
    new_centre = centre.lerp(observed.mean(), rows / (rows + _ROWS_FOR_CENTRE))
    squares = (observed - new_centre).square().sum() + _ROWS_FOR_SCALE * scale.square()
    variance = squares / (rows - 1 + _ROWS_FOR_SCALE) * (1 + 1 / (rows + _ROWS_FOR_CENTRE))
    moved = new_centre + (expected - centre) * variance.sqrt() / scale
    return moved.lerp(quantiles(observed), rows / (rows + _ROWS_FOR_SHAPE))
