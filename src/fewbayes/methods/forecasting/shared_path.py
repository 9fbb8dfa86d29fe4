"""What all tasks share on a date, and where that may go next."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fewbayes.methods.forecasting.season import Season, harmonics
from fewbayes.methods.forecasting.series import Array, Series
from fewbayes.methods.forecasting.shocks import without_shocks
from fewbayes.methods.forecasting.state_space import StateSpace
from fewbayes.methods.forecasting.volatility import Volatility

AHEAD = np.concatenate([np.arange(1.0, 16), np.geomspace(16, 1e5, 60)])
STEADINESS = 30  # one series has too few errors for its latest ones to say much about its scale
POPULATED = 1 / 3  # of the most tasks at any time; with fewer, the path is mostly their noise


@dataclass(frozen=True)
class SharedPath:
    """A season, and a trend that is known up to `end` and forecast from there."""

    time: Array  # the known times, and then AHEAD of the last
    trend: Array
    variances: Array  # (3, AHEAD), as of a state-space forecast
    task_counts: Array  # how many tasks stand behind each known time
    frequencies: Array
    amplitudes: Array

    @classmethod
    def fit(cls, tasks: Series, active: Array, periods: Array, has_trend: bool) -> Self:
        # SciPy is slow to import, and a saved model forecasts without it.
        from fewbayes.methods.forecasting.chaining import chained_changes

        time, crowd = _populated_times(tasks)
        path = Series.single(time, chained_changes(tasks, active, time, crowd))
        season = Season.fit(path, periods).belief(path)
        # Nothing tells a lone task from the path, so the task keeps all but the season.
        if has_trend and np.median(crowd) >= 2:
            trend, variances = _continued(season.removed_from(path), crowd, active)
        else:
            trend, variances = np.zeros(1 + len(AHEAD)), np.zeros((3, len(AHEAD)))
            time, crowd = time[-1:], np.full(1, np.inf)
        variances[2] += season.variance
        return cls(np.r_[time, time[-1] + AHEAD], trend, variances, crowd, season.frequencies, season.mean[0])

    @property
    def end(self) -> float:
        return float(self.time[len(self.task_counts) - 1])

    def at(self, time: Array) -> Array:
        return np.interp(time, self.time, self.trend) + harmonics(time, self.frequencies) @ self.amplitudes

    def variances_at(self, last: Array, time: Array) -> Array:
        """For tasks whose labels go up to `last`."""
        ahead = time - np.maximum(last, self.end)
        return np.array([np.interp(ahead, AHEAD, each) for each in self.variances]) * (ahead > 0)

    def crowd_at(self, time: Array) -> Array:
        """Infinite where the path has no trend."""
        return np.interp(time, self.time[: len(self.task_counts)], self.task_counts)

    def borrowed_error(self, time: Array) -> Array:
        """What a task's own variance grows by where the path is known, but only from a few other tasks."""
        return 1 + 2 * (time <= self.end) / self.crowd_at(time)


def _populated_times(tasks: Series) -> tuple[Array, Array]:
    """Whole steps that have labels, without the last ones if only stragglers reach them; and their counts."""
    time, crowd = np.unique(tasks.time[tasks.seen].round(), return_counts=True)
    length = np.flatnonzero(crowd >= min(POPULATED * crowd.max(), 5))[-1] + 1
    return time[:length], crowd[:length].astype(float)


def _continued(path: Series, crowd: Array, active: Array) -> tuple[Array, Array]:
    """The known values followed by their forecasts, and the variances of those."""
    populated = path.last(max(len(crowd) - int(np.argmax(crowd >= POPULATED * crowd.max())), 4))
    calm = without_shocks(populated, Volatility.fit(populated), active.mean(keepdims=True))
    belief = replace(StateSpace.fit(calm.series), usual_scale_weight=STEADINESS).belief(calm.series)
    mean, variances = belief.forecast(np.zeros(len(AHEAD), np.int64), AHEAD)
    variances[0] += calm.variance
    return np.r_[path.values[0], mean], variances
