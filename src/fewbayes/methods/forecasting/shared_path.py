"""What all tasks share on a date, and where that may go next."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fewbayes.methods.forecasting.season import Season, harmonics
from fewbayes.methods.forecasting.series import Series
from fewbayes.methods.forecasting.shocks import without_shocks
from fewbayes.methods.forecasting.state_space import StateSpace
from fewbayes.methods.forecasting.volatility import Volatility
from fewbayes.metrics import Floats

# The trend is forecast for these steps ahead, and interpolated between them, as far as the longest horizon.
AHEAD = np.concatenate([np.arange(1.0, 16), np.geomspace(16, 1e5, 60)])
USUAL_SCALE_WEIGHT = 30  # One series has too few errors for its latest ones to say much about its scale.
POPULATED = 1 / 3  # With less than this share of the most tasks at any time, the path is mostly their noise.
ENOUGH_TASKS = 5  # So many are enough to carry the path on, however many there were before.
FEWEST_TIMES = 4  # The trend is forecast from at least so many.


@dataclass(frozen=True)
class SharedPath:
    """A season, and a trend that is known up to `end` and forecast from there."""

    time: Floats  # the known times, and then AHEAD of the last
    trend: Floats
    variances: Floats  # (3, AHEAD), as of a state-space forecast
    task_counts: Floats  # how many tasks stand behind each known time
    frequencies: Floats
    amplitudes: Floats

    @classmethod
    def fit(cls, tasks: Series, nonzero_share: Floats, periods: Floats, has_trend: bool) -> Self:
        # SciPy is slow to import, and a saved model forecasts without it.
        from fewbayes.methods.forecasting.chaining import chained_changes

        time, task_counts = _populated_times(tasks)
        path = Series.single(time, chained_changes(tasks, nonzero_share, time, task_counts))
        season = Season.fit(path, periods).posterior(path)
        # Nothing tells a lone task from the path, so the task keeps all but the season.
        if has_trend and np.median(task_counts) >= 2:
            trend, variances = _continued(season.removed_from(path), task_counts, nonzero_share)
        else:
            trend, variances = np.zeros(1 + len(AHEAD)), np.zeros((3, len(AHEAD)))
            time, task_counts = time[-1:], np.full(1, np.inf)
        variances[2] += season.variance
        return cls(
            np.r_[time, time[-1] + AHEAD], trend, variances, task_counts, season.frequencies, season.mean[0]
        )

    @property
    def end(self) -> float:
        return float(self.time[len(self.task_counts) - 1])

    def at(self, time: Floats) -> Floats:
        return np.interp(time, self.time, self.trend) + harmonics(time, self.frequencies) @ self.amplitudes

    def variances_at(self, last: Floats, time: Floats) -> Floats:
        """The variances (3, rows) at `time`, for tasks whose labels go up to `last`."""
        ahead = time - np.maximum(last, self.end)
        return np.array([np.interp(ahead, AHEAD, each) for each in self.variances]) * (ahead > 0)

    def task_counts_at(self, time: Floats) -> Floats:
        """How many tasks stand behind the path at these times. It is infinite if the path has no trend."""
        return np.interp(time, self.time[: len(self.task_counts)], self.task_counts)

    def borrowed_error(self, time: Floats) -> Floats:
        """The factor on a task's variance where the path is known, but only from a few other tasks."""
        return 1 + 2 * (time <= self.end) / self.task_counts_at(time)


def _populated_times(tasks: Series) -> tuple[Floats, Floats]:
    """The whole steps that have labels, and their counts. Last steps that few tasks reach are left out."""
    time, task_counts = np.unique(tasks.time[tasks.seen].round(), return_counts=True)
    length = np.flatnonzero(task_counts >= min(POPULATED * task_counts.max(), ENOUGH_TASKS))[-1] + 1
    return time[:length], task_counts[:length].astype(float)


def _continued(path: Series, task_counts: Floats, nonzero_share: Floats) -> tuple[Floats, Floats]:
    """The known values followed by their forecasts, and the variances of those."""
    populated = path.last(
        max(len(task_counts) - int(np.argmax(task_counts >= POPULATED * task_counts.max())), FEWEST_TIMES)
    )
    cleaned = without_shocks(populated, Volatility.fit(populated), nonzero_share.mean(keepdims=True))
    posterior = replace(StateSpace.fit(cleaned.series), usual_scale_weight=USUAL_SCALE_WEIGHT).posterior(
        cleaned.series
    )
    mean, variances = posterior.forecast(np.zeros(len(AHEAD), np.int64), AHEAD)
    variances[0] += cleaned.variance
    return np.r_[path.values[0], mean], variances
