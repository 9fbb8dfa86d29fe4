"""Which tasks share a step, in a table that mixes series such as daily and monthly ones."""

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.data.columns.timeline import Timeline

_SAME_STEP_RATIO = 1.15  # gaps within this ratio are one step; it is just above the 31 / 28 of months
REGULAR_SHARE = 2 / 3  # of a task's gaps must be one step; business days, with about 4 in 5, then pass
# The thresholds below are judgements.
_FEWEST_GAPS = 3  # equal gaps that show a task's step
_MANY_IRREGULAR = 0.1  # if a larger share of tasks is irregular, some will have a few equal gaps by chance
_FEWEST_AMONG_IRREGULAR = 12  # the equal gaps that are then needed


def step_groups(line: Timeline) -> Indices:
    """(tasks,): a number that tasks with one step share. A task that shows no step joins the majority."""
    own, gaps = line.usual_gaps, line.count(line.gaps > 0)
    agreeing = line.count(is_same_step(line.gaps, own[line.task]))
    is_regular = agreeing >= REGULAR_SHARE * gaps
    is_noisy = (~is_regular).sum() > _MANY_IRREGULAR * len(own)
    is_regular &= agreeing >= (_FEWEST_AMONG_IRREGULAR if is_noisy else _FEWEST_GAPS)
    group = np.zeros(len(own), np.int64)
    if not is_regular.any():
        return group
    steps = np.unique(own[is_regular])
    starts = np.r_[True, steps[1:] > _SAME_STEP_RATIO * steps[:-1]]
    group[is_regular] = starts.cumsum()[steps.searchsorted(own[is_regular])]
    sizes = np.bincount(group[is_regular])
    step, others = steps[starts][sizes.argmax() - 1], line.gaps[~is_regular[line.task] & (line.gaps > 0)]
    lengths, counts = np.unique(others.round(9), return_counts=True)
    if not len(others) or sizes.max() >= (~is_regular).sum() or is_same_step(lengths[counts.argmax()], step):
        group[~is_regular & ~(own * _SAME_STEP_RATIO < step)] = sizes.argmax()
    return group


def is_same_step(gaps: np.ndarray, step: np.ndarray | float) -> np.ndarray:
    return (gaps < step * _SAME_STEP_RATIO) & (step < gaps * _SAME_STEP_RATIO)
