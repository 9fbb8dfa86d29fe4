"""The steps at which a task has no row."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from fewbayes.core.errors import InputError
from fewbayes.data.cells.dates import MILLISECONDS_PER_DAY, WEEKS
from fewbayes.data.cells.limits import check_size
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.step_groups import REGULAR_SHARE, is_same_step, step_groups
from fewbayes.data.columns.steps import Steps, in_week_53, skips_week_53
from fewbayes.data.columns.time_zones import zone_groups
from fewbayes.data.columns.timeline import Timeline, nearest_among
from fewbayes.metrics import Floats

_STEPS_PER_OPEN_STEP = 5  # for an early check of size; a week's 168 hours are 4.2 times its 40 office hours
_LONGEST_STEP_IN_UTC = 1.5 / 24  # days; an hour, with room for rounding
_MOST_STEPS = 2**40  # far above the limit on rows, and small enough to sum without overflow
# The thresholds below are judgements.
_SAME_TIME = 0.1  # a time within this share of a step of one in the table is taken to be that one
_FEWEST_TO_OVERRULE = 6  # equal gaps that it takes to overrule the step of the training rows


def usual_steps(line: Timeline) -> Steps | None:
    """The steps that most tasks keep."""
    parts = list(by_steps(line))
    return max(parts, key=lambda each: len(np.unique(each[0].task)))[1] if parts else None


def by_steps(line: Timeline) -> Iterator[tuple[Timeline, Steps | None]]:
    """The rows of each group of tasks that share their steps, with those steps."""
    group, trained = step_groups(line)[line.task], line.column.steps
    in_reference = step_groups(line.reference)[line.reference.task] if line.reference else None
    for number in np.flatnonzero(np.bincount(group)):
        part = line.take(group == number)
        if in_reference is not None:
            part = replace(part, reference=line.whole.take(in_reference == number))
        gaps = part.whole.gaps[part.whole.gaps > 0]
        gaps = gaps if len(gaps) else np.diff(np.unique(part.whole.time))
        own = Steps.of(gaps, part.whole.time, line.column.is_date)
        if trained and own and not is_same_step(np.array(own.length), trained.length):
            agreeing = is_same_step(gaps, own.length).sum()
            # A longer step may also be the trained one, with most steps absent.
            needed = max(_FEWEST_TO_OVERRULE, REGULAR_SHARE * len(gaps) * (own.length > trained.length))
            yield part, own if agreeing >= needed else trained
        else:
            yield part, trained or own


def steps_skipped(line: Timeline, steps: Steps) -> NDArray[np.int64]:
    """How many steps have no row between each row and its task's next."""
    gaps = np.diff(_clock(line, steps), append=np.nan) * (np.diff(line.task, append=-1) == 0)
    return (np.nan_to_num(gaps / steps.length).round().clip(1, _MOST_STEPS) - 1).astype(np.int64)


def _clock(line: Timeline, steps: Steps) -> Floats:
    """The times in which steps stay equal when the clocks change: UTC up to an hour, and else local."""
    return line.instant if steps.length < _LONGEST_STEP_IN_UTC else line.time


def absent_steps(line: Timeline, table: Table) -> Timeline:
    """The steps with no row, from each task's first row to the table's last label.

    In `rows`, each has the position of the row before it.
    """
    found = [line.take(np.zeros(0, np.int64))]
    name = f"{table.name}, with its absent steps as zeros,"
    for part, steps in by_steps(line):
        if steps is None:
            if (part.gaps > 0).any():
                raise InputError(
                    f"The times in column {line.column.name!r} of {table.name} keep no regular step, so none "
                    "is absent. Round them to days or hours, or pass absent='unknown' or --absent unknown."
                )
            continue
        end = _clock(line.whole, steps)[line.whole.labelled].max(initial=-np.inf)
        to_end = (
            np.floor((end - _clock(part, steps)) / steps.length + _SAME_TIME)
            .clip(0, _MOST_STEPS)
            .astype(np.int64)
        )
        is_last = np.diff(part.task, append=-1) != 0
        counts = np.where(is_last, to_end, np.minimum(steps_skipped(part, steps), to_end))
        total = len(table) + sum(map(len, found))
        check_size(
            name, total + int(counts.sum(dtype=float)) // (_STEPS_PER_OPEN_STEP if steps.closed else 1), 1
        )
        before = part.take(np.repeat(np.arange(len(part)), counts))
        ahead = np.arange(len(before)) - np.repeat(counts.cumsum() - counts, counts) + 1
        times, instants = _moved(before, ahead, part.whole, steps)
        is_kept = steps.is_open(times)
        if line.column.order == WEEKS and skips_week_53(line.whole.time):
            is_kept &= ~in_week_53(times)
        found.append(replace(before, time=times, instant=instants, labelled=is_kept).take(is_kept))
        check_size(name, total + len(found[-1]), len(table.headers))
    return reduce(Timeline.joined, found)


def _moved(rows: Timeline, counts: NDArray[np.int64], line: Timeline, steps: Steps) -> tuple[Floats, Floats]:
    """The local times and instants that many steps later. The other rows show when the clocks changed."""
    times, offsets = steps.moved(rows.time, counts), rows.time - rows.instant
    if (
        _clock(line, steps) is line.instant
        and (line.time != line.instant).any()
        and not zone_groups(line).any()
    ):
        seen, firsts = np.unique(line.instant, return_index=True)
        latest = firsts[seen.searchsorted(times - offsets + _SAME_TIME * steps.length) - 1]
        changed = (line.time - line.instant)[latest]
        times, offsets = times - offsets + changed, changed
    times = as_in_table(times, line, steps)
    return times, times - offsets


def as_in_table(times: Floats, line: Timeline, steps: Steps) -> Floats:
    """Snap each time to a near one in the table, so that tasks agree despite rounding or weekends."""
    seen = np.unique(line.time)
    nearest = seen[nearest_among(seen, times)]
    rounded = (
        np.round(times * MILLISECONDS_PER_DAY) / MILLISECONDS_PER_DAY
        if line.column.is_date
        else times.round(9)
    )
    return np.where(abs(nearest - times) < _SAME_TIME * steps.length, nearest, rounded)
