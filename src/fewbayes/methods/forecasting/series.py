"""Rows of many tasks, as they come and as padded series."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from fewbayes.core.episodes import Indices
from fewbayes.metrics import Floats

Mask = NDArray[np.bool_]

RECENT = 14  # A task's present level is the median of so many labels, which is two weeks of days.
LEAST_AHEAD = 1e-3  # A forecast looks at least so many steps ahead, so that its variance is positive.


class Panel(NamedTuple):
    """Rows in any order. Inside this package they are sorted, tasks count from 0, and time is in steps."""

    task: Indices
    time: Floats
    y: Floats
    x: Floats  # (rows, features), standardised; NaN where unknown

    def take(self, rows: NDArray[Any] | slice) -> "Panel":
        return Panel(self.task[rows], self.time[rows], self.y[rows], self.x[rows])

    def in_order(self) -> "Panel":
        ordered = self.take(np.lexsort((self.time, self.task)))
        return ordered._replace(task=np.cumsum(starts(ordered.task)) - 1)

    @property
    def last_rows(self) -> Indices:
        """The last row of each task, in a sorted panel."""
        return np.cumsum(np.bincount(self.task)) - 1

    def latest(self, count: float) -> "Panel":
        """The rows of each task's last `count` times, in a sorted panel."""
        number = np.cumsum(starts(self.time))
        return self.take(np.flatnonzero(number[self.last_rows][self.task] - number < count))

    def filled(self) -> "Panel":
        """A sorted panel, with an unknown value taken from the task's last known one, or its next."""
        if not np.isnan(self.x).any():
            return self
        x, places = self.x, np.arange(len(self.x))[:, None]
        before = np.maximum.accumulate(np.where(np.isnan(x), 0, places))
        after = np.minimum.accumulate(np.where(np.isnan(x), len(x) - 1, places)[::-1])[::-1]
        for source in (before, after):
            same_task = self.task[source] == self.task[:, None]
            x = np.where(np.isnan(x) & same_task, np.take_along_axis(self.x, source, 0), x)
        return self._replace(x=np.nan_to_num(x))


def starts(keys: NDArray[Any]) -> Mask:
    """Where each run of equal keys begins."""
    return np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)]


@dataclass(frozen=True)
class Series:
    """One row for each task, ending in the last column. A short task repeats its first entry on the left."""

    time: Floats  # (tasks, length)
    values: Floats  # (tasks, length)
    seen: Mask  # (tasks, length); False in the padding
    size: Floats  # (tasks,); the logarithm of the target's recent magnitude

    @classmethod
    def single(cls, time: Floats, values: Floats) -> Self:
        return cls(time[None], values[None], np.ones((1, len(time)), bool), np.zeros(1))

    @property
    def gaps(self) -> Floats:
        return changes(self.time)

    def holding(self, values: Floats) -> Self:
        return replace(self, values=values)

    def take(self, tasks: NDArray[Any]) -> Self:
        return type(self)(self.time[tasks], self.values[tasks], self.seen[tasks], self.size[tasks])

    def last(self, length: int) -> Self:
        return type(self)(self.time[:, -length:], self.values[:, -length:], self.seen[:, -length:], self.size)

    def recent_median(self) -> Floats:
        recent = self.last(RECENT)
        ordered, count = np.sort(np.where(recent.seen, recent.values, np.inf)), recent.seen.sum(1)
        tasks = np.arange(len(count))
        return (ordered[tasks, (count - 1) // 2] + ordered[tasks, count // 2]) / 2


class SeriesLayout:
    """Lays a sorted panel out as series. The rows of one task and time share a cell."""

    def __init__(self, panel: Panel, window: int) -> None:
        self._first_rows = np.flatnonzero(starts(panel.task) | starts(panel.time))
        self._rows = np.diff(self._first_rows, append=len(panel.task))
        lengths = np.bincount(panel.task[self._first_rows])[:, None]
        back = np.arange(min(lengths.max(), window))[::-1]
        self._places = np.cumsum(lengths)[:, None] - 1 - np.minimum(back, lengths - 1)
        self._time, self._seen = panel.time[self._first_rows][self._places], back < lengths

    def means(self, values: Floats) -> Floats:
        """Each cell's mean, (tasks, length, ...), of `values` (rows, ...)."""
        if len(values) > len(self._rows):
            values = (np.add.reduceat(values, self._first_rows).T / self._rows).T
        return values[self._places]

    def series(self, values: Floats, size: Floats | None = None) -> Series:
        return Series(
            self._time, self.means(values), self._seen, np.zeros(len(self._time)) if size is None else size
        )

    def scatter(self, values: Floats) -> float:
        """The variance of rows about the means of their cells."""
        means = np.add.reduceat(values, self._first_rows) / self._rows
        return float(np.mean((values - np.repeat(means, self._rows)) ** 2))


def group_sums(group: Indices, values: Floats | Mask) -> Floats:
    """Each group's sum, (groups, ...), of `values` (rows, ...)."""
    sums = torch.zeros(group.max(initial=-1) + 1, *values.shape[1:], dtype=torch.float64)
    return sums.index_add_(0, torch.tensor(group), torch.tensor(values, dtype=torch.float64)).numpy()


def changes(values: Floats) -> Floats:
    """Each entry less the one before it, along axis 1; zero for the first."""
    differences = np.zeros_like(values)
    np.subtract(values[:, 1:], values[:, :-1], out=differences[:, 1:])
    return differences


def smoothed(values: Floats, rate: Floats | float) -> Floats:
    """Exponential averages along axis 1, which start at the first entry. Each task may have its own rate."""
    rates = np.reshape(rate, (-1, *[1] * (values.ndim - 1)))
    sums, kept, reach = rates * (values - values[:, :1]), 1 - rates, 1
    # Each pass doubles the reach of every entry's sum.
    while reach < values.shape[1] and abs(kept).max() > 1e-15:
        sums[:, reach:] += kept * sums[:, :-reach]
        kept, reach = kept**2, 2 * reach
    return values[:, :1] + sums


def innovations(values: Floats, rate: Floats | float) -> Floats:
    """Each entry less the exponential average of those before it."""
    found = np.zeros_like(values)
    np.subtract(values[:, 1:], smoothed(values, rate)[:, :-1], out=found[:, 1:])
    return found


def log_gamma(values: Floats | float) -> Floats:
    """Uses PyTorch's function, because SciPy is slow to import and a saved model forecasts without it."""
    return torch.tensor(values, dtype=torch.float64).lgamma().numpy()
