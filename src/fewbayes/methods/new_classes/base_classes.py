"""How much a prior over classes rests on. With that, it is the conjugate prior for further classes."""

from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.methods.base import State

MOST_ROWS_PER_CLASS = 200  # a budget of time
FEWEST_CLASSES_TO_HOLD_OUT = 6  # two folds, each with a two-way episode and one class outside it
# A judgement: beyond this many, the rows of one class say little more about how other classes vary.
_MOST_EFFECTIVE_ROWS = 30


class ClassCounts(NamedTuple):
    classes: float
    rows: float
    freedom: float  # the degrees of freedom of the covariance within classes
    errors: float  # the sum over classes of their mean's variance, as a multiple of that covariance
    tested: float  # the classes that were held out to calibrate on

    @classmethod
    def of(cls, sizes: Tensor) -> "ClassCounts":
        sizes, testable = sizes.double().clamp(max=MOST_ROWS_PER_CLASS), int((sizes > 1).sum())
        sums = (each.sum().item() for each in (sizes, sizes.clamp(max=_MOST_EFFECTIVE_ROWS) - 1, 1 / sizes))
        return cls._make([len(sizes), *sums, testable * (testable >= FEWEST_CLASSES_TO_HOLD_OUT)])

    def plus(self, other: "ClassCounts") -> "ClassCounts":
        return ClassCounts(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))


class BaseClasses(NamedTuple):
    counts: ClassCounts
    option: float  # of the prior, as held-out classes chose it

    @classmethod
    def restored(cls, saved: State) -> "BaseClasses":
        return cls(ClassCounts(*saved["counts"].tolist()), float(saved["option"]))

    def stored(self) -> State:
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in self._asdict().items()}
