"""Folds of a task's own examples, which calibrate it where no held-out classes can."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fewbayes.core.folds import assign_folds

_FOLDS = 5  # the customary number, with which each refit keeps four fifths of the examples
_ENOUGH_HELD_OUT = 200  # a budget of time: each fold is a refit, so no more are made once they hold this many


def example_folds(members: Tensor) -> tuple[Tensor, Tensor]:
    """The rows that each fold holds out (folds, rows), and which of those are real. No class is emptied."""
    spare = (members @ members.sum(0) > 1).nonzero()[:, 0]
    # Classes go in order of first appearance, so that their numbering does not matter.
    spare = spare[members.argmax(0)[members[spare].argmax(1)].argsort(stable=True)]
    fold = torch.from_numpy(assign_folds(np.arange(len(spare)), _FOLDS))
    parts = [spare[fold == number] for number in fold.unique()]
    rows = pad_sequence(parts[: math.ceil(_ENOUGH_HELD_OUT / len(parts[0]))], True, padding_value=-1)
    return rows.clamp(min=0), rows >= 0
