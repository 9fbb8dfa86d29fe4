"""Which tasks share a step, in a table that mixes series such as daily and monthly ones."""

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.data.columns.timeline import Timeline, nearest_among

_SAME_STEP_RATIO = 1.15  # gaps within this ratio are one step; it is just above the 31 / 28 of months
REGULAR_SHARE = 2 / 3  # of a task's gaps must be one step; business days, with about 4 in 5, then pass
# The thresholds below are judgements.
_FEWEST_GAPS = 3  # equal gaps that show a task's step
_MANY_IRREGULAR = 0.1  # if a larger share of tasks is irregular, some will have a few equal gaps by chance
_FEWEST_AMONG_IRREGULAR = 12  # the equal gaps that are then needed


def step_groups(line: Timeline) -> Indices:
    """(tasks,): a number that tasks with one step share. A task that shows no step joins the majority."""
    whole = line.whole
    equal = _equal_gaps(whole)
    is_noisy = ((equal == 0) & (whole.count(whole.gaps > 0) > 0)).sum() > _MANY_IRREGULAR * len(equal)
    fewest = _FEWEST_AMONG_IRREGULAR if is_noisy else _FEWEST_GAPS
    own, is_regular = line.usual_gaps, equal >= fewest
    if not is_regular.any():
        return np.zeros(len(own), np.int64)
    steps = np.unique(whole.usual_gaps[is_regular])
    starts = np.r_[True, steps[1:] > _SAME_STEP_RATIO * steps[:-1]]
    sizes = np.bincount(starts.cumsum()[steps.searchsorted(whole.usual_gaps[is_regular])])
    step, others = steps[starts][sizes.argmax() - 1], whole.gaps[~is_regular[whole.task] & (whole.gaps > 0)]
    lengths, counts = np.unique(others.round(9), return_counts=True)
    are_joining = (
        not len(others) or sizes.max() >= (~is_regular).sum() or is_same_step(lengths[counts.argmax()], step)
    )
    return np.where(
        is_regular if whole is line else _equal_gaps(line) >= fewest,
        starts.cumsum()[nearest_among(steps, own)],
        sizes.argmax() * (are_joining & ~(own * _SAME_STEP_RATIO < step)),
    )


def _equal_gaps(line: Timeline) -> Indices:
    """(tasks,): how many of a task's gaps are its usual one; 0 if that is too small a share of them."""
    agreeing = line.count(is_same_step(line.gaps, line.usual_gaps[line.task]))
    return agreeing * (agreeing >= REGULAR_SHARE * line.count(line.gaps > 0))


def step_classes(line: Timeline) -> Indices:
    """(tasks,): a number that only tasks of one group can share, whatever other tasks their table has."""
    evidence = np.digitize(_equal_gaps(line), [_FEWEST_GAPS, _FEWEST_AMONG_IRREGULAR])
    length = np.nan_to_num(np.log(line.usual_gaps) / np.log(_SAME_STEP_RATIO)).round().astype(np.int64)
    return (3 * length + evidence) * (evidence > 0)


def is_same_step(gaps: np.ndarray, step: np.ndarray | float) -> np.ndarray:
    return (gaps < step * _SAME_STEP_RATIO) & (step < gaps * _SAME_STEP_RATIO)
