"""One view of a panel: warped target = loading × (shared path + own season + remainder)."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fewbayes.methods.forecasting.direct import DirectRegression
from fewbayes.methods.forecasting.season import Season
from fewbayes.methods.forecasting.series import Array, Cells, Mask, Panel, Series
from fewbayes.methods.forecasting.shared_path import SharedPath
from fewbayes.methods.forecasting.shocks import without_shocks
from fewbayes.methods.forecasting.state_space import StateSpace
from fewbayes.methods.forecasting.volatility import Volatility
from fewbayes.methods.forecasting.warp import Warp


class History(NamedTuple):
    """The labelled rows, with what every view needs of them."""

    rows: Panel
    cells: Cells
    size: Array  # (tasks,)
    largest: Array  # (tasks,)
    last: Array  # (tasks,); the time of the last label
    active: Array  # (tasks,); the share of labels that are not zero

    @classmethod
    def of(cls, rows: Panel, window: int, smallest: float) -> Self:
        cells = Cells(rows, window)
        sizes = cells.series(abs(rows.y))
        size = np.log(sizes.recent_median() + smallest)
        active = (np.bincount(rows.task, rows.y != 0) + 1) / (np.bincount(rows.task) + 1)
        return cls(rows, cells, size, sizes.values.max(1), sizes.time[:, -1], active)


class Moments(NamedTuple):
    """One view's forecasts, on its warped scale."""

    centre: Array  # (rows,)
    own: Array  # (3, rows): variances of the state, of shocks to come, and of noise
    shared: Array  # (3, rows)
    evidence: Array  # (rows,); the log density of the task's labels, in the target's units


@dataclass(frozen=True)
class View:
    warp: Warp
    loading_power: float
    path: SharedPath
    season: Season
    state_space: StateSpace
    regression: DirectRegression
    scatter: float  # the variance among rows of one task and time

    @classmethod
    def fit(
        cls, history: History, warp: Warp, shares_trend: bool, periods: Array, rng: np.random.Generator
    ) -> tuple[Self, Mask]:
        """Also returns where the series have steps, as (tasks, length)."""
        rows, cells = history.rows, history.cells
        # On the plain scale a large task feels more of the shared path; a warp sees to that itself.
        power = max(Volatility.fit(cells.series(rows.y, history.size)).exponent, 0.0) * warp.is_identity
        values = warp(rows.y) / np.exp(power * history.size)[rows.task]
        series = cells.series(values, history.size)
        path = SharedPath.fit(series, history.active, periods, shares_trend)
        series = series.holding(series.values - path.at(series.time))
        season = Season.fit(series, periods)
        series = season.belief(series).removed_from(series)
        calm = without_shocks(series, Volatility.fit(series), history.active)
        state_space = StateSpace.fit(calm.series)
        regression = DirectRegression.fit(calm.series, state_space.volatility.of(calm.series), rng)
        return cls(warp, power, path, season, state_space, regression, cells.scatter(values)), calm.steps

    def as_of(self, history: History, periods: Array) -> Self:
        """For a backtest. Only the path is fitted again, since the rest is too few numbers to overfit."""
        series = self._series(history)
        return replace(
            self,
            path=SharedPath.fit(
                series, history.active, periods, bool(np.isfinite(self.path.task_counts).all())
            ),
        )

    def _series(self, history: History) -> Series:
        loading = np.exp(self.loading_power * history.size)
        return history.cells.series(self.warp(history.rows.y) / loading[history.rows.task], history.size)

    def forecast(self, history: History, rows: Panel) -> Moments:
        task, last, loading = rows.task, history.last[rows.task], np.exp(self.loading_power * history.size)
        series = self._series(history)
        series = series.holding(series.values - self.path.at(series.time))
        season = self.season.belief(series)
        calm = without_shocks(season.removed_from(series), self.state_space.volatility, history.active)
        belief = self.state_space.belief(calm.series)
        remainder, own = belief.forecast(task, rows.time - last)
        volatility = self.state_space.volatility.of(calm.series)
        direct = self.regression.predict(calm.series, volatility, task, rows.time - last)
        # The regression aims at a median, which is zero for a series that mostly is, whatever its mean.
        remainder += self.regression.share * history.active[task] ** 2 * (direct - remainder)
        own[0] += calm.variance[task]
        own[2] += season.variance[task] + self.scatter
        # The Jacobian takes the density to the target's units, so that views can be compared.
        # A warp earns nothing by stretching the zeros, which have a probability and no density.
        labels = np.where(history.rows.y == 0, history.largest[history.rows.task], history.rows.y)
        slopes = history.cells.means(np.log(self.warp.slope(labels))) - np.log(loading)[:, None]
        # A task is one of the crowd behind the path, which flatters the fit by that share of the variance.
        slopes += np.log1p(-1 / np.maximum(self.path.crowd_at(series.time), 2)) / 2
        evidence = belief.evidence + np.vecdot(belief.recency, slopes[:, -belief.recency.shape[1] :])
        return Moments(
            (remainder + self.path.at(rows.time) + season.at(task, rows.time)) * loading[task],
            own * self.path.borrowed_error(rows.time) * loading[task] ** 2,
            self.path.variances_at(last, rows.time) * loading[task] ** 2,
            evidence[task],
        )
