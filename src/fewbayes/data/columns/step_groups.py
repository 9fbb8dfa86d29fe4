"""Which tasks go in the same step, where a table has both daily and monthly series, say."""

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.data.columns.timeline import Timeline

SAME_STEP = 1.15  # the ratio within which two gaps are one step: months have from 28 to 31 days
REGULAR = 2 / 3  # the share of a task's gaps that are one step: among business days, three in four or more
# Equal gaps that show a task's step. Where many tasks are irregular, some will have a few by chance.
_FEWEST_GAPS, _FEWEST_AMONG_IRREGULAR, _MANY_IRREGULAR = 3, 12, 0.1


def step_groups(line: Timeline) -> Indices:
    """(tasks,); a number for each step. A task that shows no step of its own goes with most others."""
    own, gaps = line.usual_gaps, line.count(line.gaps > 0)
    agreeing = line.count(is_same_step(line.gaps, own[line.task]))
    is_regular = agreeing >= REGULAR * gaps
    is_noisy = (~is_regular).sum() > _MANY_IRREGULAR * len(own)
    is_regular &= agreeing >= (_FEWEST_AMONG_IRREGULAR if is_noisy else _FEWEST_GAPS)
    group = np.zeros(len(own), np.int64)
    if not is_regular.any():
        return group
    steps = np.unique(own[is_regular])
    starts = np.r_[True, steps[1:] > SAME_STEP * steps[:-1]]
    group[is_regular] = starts.cumsum()[steps.searchsorted(own[is_regular])]
    sizes = np.bincount(group[is_regular])
    step, others = steps[starts][sizes.argmax() - 1], line.gaps[~is_regular[line.task] & (line.gaps > 0)]
    lengths, counts = np.unique(others.round(9), return_counts=True)
    if not len(others) or sizes.max() >= (~is_regular).sum() or is_same_step(lengths[counts.argmax()], step):
        group[~is_regular & ~(own * SAME_STEP < step)] = sizes.argmax()
    return group


def is_same_step(gaps: np.ndarray, step: np.ndarray | float) -> np.ndarray:
    return (gaps < step * SAME_STEP) & (step < gaps * SAME_STEP)
