"""One view of a panel: warped target = loading × (shared path + own season + remainder)."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fewbayes.methods.forecasting.direct import DirectRegression
from fewbayes.methods.forecasting.season import Season
from fewbayes.methods.forecasting.series import Mask, Panel, Series, SeriesLayout
from fewbayes.methods.forecasting.shared_path import SharedPath
from fewbayes.methods.forecasting.shocks import without_shocks
from fewbayes.methods.forecasting.state_space import StateSpace
from fewbayes.methods.forecasting.volatility import Volatility
from fewbayes.methods.forecasting.warp import Warp
from fewbayes.metrics import Floats


class LabelledSeries(NamedTuple):
    """The labelled rows, with what every view needs of them."""

    rows: Panel
    cells: SeriesLayout
    size: Floats  # (tasks,)
    largest: Floats  # (tasks,)
    last: Floats  # (tasks,); the time of the last label
    nonzero_share: Floats  # (tasks,); the share of labels that are not zero

    @classmethod
    def of(cls, rows: Panel, window: int, smallest: float) -> Self:
        cells = SeriesLayout(rows, window)
        sizes = cells.series(abs(rows.y))
        size = np.log(sizes.recent_median() + smallest)
        nonzero_share = (np.bincount(rows.task, rows.y != 0) + 1) / (np.bincount(rows.task) + 1)
        return cls(rows, cells, size, sizes.values.max(1), sizes.time[:, -1], nonzero_share)


class Moments(NamedTuple):
    """One view's forecasts, on its warped scale."""

    centre: Floats  # (rows,)
    own: Floats  # (3, rows): variances of the state, of shocks to come, and of noise
    shared: Floats  # (3, rows)
    evidence: Floats  # (rows,); the log density of the task's labels, in the target's units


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
        cls,
        history: LabelledSeries,
        warp: Warp,
        shares_trend: bool,
        periods: Floats,
        rng: np.random.Generator,
    ) -> tuple[Self, Mask]:
        """Also returns where the series have steps, as (tasks, length)."""
        rows, cells = history.rows, history.cells
        # On the plain scale, a large task moves more with the shared path. A warp allows for that by itself.
        power = max(Volatility.fit(cells.series(rows.y, history.size)).exponent, 0.0) * warp.is_identity
        values = warp(rows.y) / np.exp(power * history.size)[rows.task]
        series = cells.series(values, history.size)
        path = SharedPath.fit(series, history.nonzero_share, periods, shares_trend)
        series = series.holding(series.values - path.at(series.time))
        season = Season.fit(series, periods)
        series = season.posterior(series).removed_from(series)
        cleaned = without_shocks(series, Volatility.fit(series), history.nonzero_share)
        state_space = StateSpace.fit(cleaned.series)
        regression = DirectRegression.fit(cleaned.series, state_space.volatility.of(cleaned.series), rng)
        return cls(warp, power, path, season, state_space, regression, cells.scatter(values)), cleaned.steps

    def as_of(self, history: LabelledSeries, periods: Floats) -> Self:
        """The view for a backtest. Only the path is fitted again, since the rest is too small to overfit."""
        series = self._series(history)
        return replace(
            self,
            path=SharedPath.fit(
                series, history.nonzero_share, periods, bool(np.isfinite(self.path.task_counts).all())
            ),
        )

    def _series(self, history: LabelledSeries) -> Series:
        loading = np.exp(self.loading_power * history.size)
        return history.cells.series(self.warp(history.rows.y) / loading[history.rows.task], history.size)

    def forecast(self, history: LabelledSeries, rows: Panel) -> Moments:
        task, last, loading = rows.task, history.last[rows.task], np.exp(self.loading_power * history.size)
        series = self._series(history)
        series = series.holding(series.values - self.path.at(series.time))
        season = self.season.posterior(series)
        cleaned = without_shocks(
            season.removed_from(series), self.state_space.volatility, history.nonzero_share
        )
        posterior = self.state_space.posterior(cleaned.series)
        remainder, own = posterior.forecast(task, rows.time - last)
        volatility = self.state_space.volatility.of(cleaned.series)
        direct = self.regression.predict(cleaned.series, volatility, task, rows.time - last)
        # The regression predicts a median, which understates the mean of a series that is mostly zero.
        remainder += self.regression.share * history.nonzero_share[task] ** 2 * (direct - remainder)
        own[0] += cleaned.variance[task]
        own[2] += season.variance[task] + self.scatter
        # The Jacobian takes the density to the target's units, so that views can be compared.
        # Zeros have a probability rather than a density, so a warp must gain nothing by stretching them.
        labels = np.where(history.rows.y == 0, history.largest[history.rows.task], history.rows.y)
        slopes = history.cells.means(np.log(self.warp.slope(labels))) - np.log(loading)[:, None]
        # The path was fitted to this task too, which flatters the fit by the task's share of the variance.
        slopes += np.log1p(-1 / np.maximum(self.path.task_counts_at(series.time), 2)) / 2
        evidence = posterior.evidence + np.vecdot(posterior.recency, slopes[:, -posterior.recency.shape[1] :])
        return Moments(
            (remainder + self.path.at(rows.time) + season.at(task, rows.time)) * loading[task],
            own * self.path.borrowed_error(rows.time) * loading[task] ** 2,
            self.path.variances_at(last, rows.time) * loading[task] ** 2,
            evidence[task],
        )
