"""The forecaster: fitted to a panel once, then asked about any tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from fewbayes.methods.forecasting.backtests import run_backtests
from fewbayes.methods.forecasting.blend import Backtests, Blend, Forecasts
from fewbayes.methods.forecasting.clock import Clock
from fewbayes.methods.forecasting.columns import filled, varying
from fewbayes.methods.forecasting.decomposition import Decomposition, History
from fewbayes.methods.forecasting.forecast import KNOTS, Forecast
from fewbayes.methods.forecasting.series import Array, Panel
from fewbayes.methods.forecasting.storage import packed, unpacked
from fewbayes.methods.forecasting.warp import Warp
from fewbayes.methods.forecasting.widths import NORMAL_95, Widths

MOST_TASKS, MOST_ROWS = 400, 40_000  # to learn from
TASKS_AT_ONCE = 100
ROWS_AT_ONCE = 10_000  # each takes about 20 kB while it is forecast


@dataclass(frozen=True)
class Forecaster:
    """It holds what tasks have in common, and none of their rows."""

    clock: Clock
    window: int  # how many of a task's last times are looked at
    smallest: float  # a small value of the target, which keeps the size of a task of zeros finite
    views: tuple[Decomposition, ...]  # those that need no future values of the other columns come first
    blends: tuple[Blend, ...]  # of those views; and of all, if there are others
    coverage: float | None  # of 90% intervals in backtests

    @classmethod
    def fit(
        cls, panel: Panel, *, is_date: bool, bounds: tuple[float, float] = (-np.inf, np.inf), seed: int = 0
    ) -> Self:
        rng = np.random.default_rng(seed)
        panel = panel.in_order()
        clock = Clock.fit(panel, is_date)
        cycles = clock.periods[clock.periods < np.ptp(clock.steps(panel.time))]
        window = int(np.clip(5 * cycles.max(initial=0), 400, 2000))
        panel = _affordable_part(panel._replace(time=clock.steps(panel.time), x=filled(panel)), window, rng)
        sizes = abs(panel.y[panel.y != 0])
        smallest = float(np.quantile(sizes, 0.02 if panel.y.min() >= 0 else 0.9)) / 2 if len(sizes) else 1.0
        warps, columns = Warp.suiting(panel.y, *bounds), varying(panel)
        column_sets = [columns[:0], columns] if len(columns) else [columns]

        def fit_views(history: History) -> tuple[Decomposition, ...]:
            return tuple(
                Decomposition.fit(history, warp, used, clock.periods, rng)
                for used in column_sets
                for warp in warps
            )

        def refit_and_forecast(known: Panel, rows: Panel) -> Forecasts:
            history = History.of(known, window, smallest)
            return _forecasts(fit_views(history), history, rows)

        widths = Widths.untested(len(panel.y) - int(panel.task[-1]) - 1, len(np.unique(panel.time)))
        blends = [Blend.untested(tuple(warps * (1 + place)), widths) for place in range(len(column_sets))]
        if tests := run_backtests(panel, refit_and_forecast, rng):
            blends = [
                each.tested(tests._replace(forecasts=tests.forecasts.first(len(each.warps))))
                for each in blends
            ]
        views = fit_views(History.of(panel, window, smallest))
        return cls(
            clock, window, smallest, views, tuple(blends), _coverage(blends[-1], tests) if tests else None
        )

    @property
    def end(self) -> float:
        """The last time that it learnt from."""
        return self.clock.origin

    def forecast(self, history: Panel, rows: Panel) -> Forecast:
        """Each of `rows` lies after the last label of its task, which has at least one in `history`."""
        tasks, task = np.unique(rows.task, return_inverse=True)
        history = history.take(np.isin(history.task, tasks)).in_order()
        if len(np.unique(history.task)) < len(tasks):
            raise ValueError("Every task to forecast needs at least one label.")
        history = history._replace(time=self.clock.steps(history.time), x=filled(history))
        rows = rows._replace(task=task, time=self.clock.steps(rows.time))
        quantiles, shares, ahead = (
            np.empty((len(task), len(KNOTS))),
            np.empty((2, 3, len(task))),
            np.empty(len(task)),
        )
        for first in range(0, len(tasks), TASKS_AT_ONCE):
            wanted = np.flatnonzero((first <= task) & (task < first + TASKS_AT_ONCE))
            known = history.take(slice(*np.searchsorted(history.task, [first, first + TASKS_AT_ONCE])))
            for chosen in np.split(wanted, range(ROWS_AT_ONCE, len(wanted), ROWS_AT_ONCE)):
                panels = (each._replace(task=each.task - first) for each in (known, rows.take(chosen)))
                quantiles[chosen], shares[..., chosen], ahead[chosen] = self._forecast_some(*panels)
        return Forecast(quantiles, ahead > self.blends[0].checked + 0.5, task, rows.time, ahead, *shares)

    def _forecast_some(self, known: Panel, rows: Panel) -> tuple[Array, Array, Array]:
        """A row is forecast with the help of its other columns only if it has all that matter."""
        effects = self.views[-1].effects
        informed = np.isnan(rows.x[:, effects.columns]).sum(1) == 0
        blend = self.blends[-1 if informed.any() else 0]
        history = History.of(known, self.window, self.smallest)
        forecasts = _forecasts(self.views[: len(blend.warps)], history, rows)
        quantiles, shares = blend.quantiles(forecasts)
        if informed.any() and not informed.all():
            blind = self.blends[0].quantiles(forecasts.first(len(self.blends[0].warps)))
            quantiles, shares = (
                np.where(informed[:, None], quantiles, blind[0]),
                np.where(informed, shares, blind[1]),
            )
        return quantiles, shares, forecasts.ahead

    def summary(self) -> list[str]:
        cycles = [
            self.clock.in_words(period)
            for period in self.clock.periods
            if any(np.isclose(view.path.frequencies, 1 / period).any() for view in self.views)
        ]
        season = f"a season that repeats every {' and every '.join(cycles)}" if cycles else "no season"
        first = f"Forecasts go in steps of {self.clock.in_words(1)}, with {season}."
        if self.coverage is None:
            return [first, "There are too few times to check forecasts by backtests."]
        steps = max(round(self.blends[0].checked), 1)
        return [
            first,
            f"Their widths were set by backtests up to {steps} step{'s' * (steps != 1)} ahead, "
            f"in which 90% intervals then held {self.coverage:.0%}.",
        ]

    def stored(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        tensors: dict[str, Tensor] = {}
        return packed(self, "forecaster", tensors), tensors

    @classmethod
    def restore(cls, header: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        return unpacked(cls, header, tensors)


def _affordable_part(panel: Panel, window: int, rng: np.random.Generator) -> Panel:
    """The recent rows of as many tasks, drawn at random, as are worth the time."""
    new_time = np.cumsum(np.diff(panel.time, prepend=np.inf) != 0)
    last_rows = np.cumsum(np.bincount(panel.task)) - 1
    panel = panel.take(new_time[last_rows][panel.task] - new_time < 1.5 * window)
    order = rng.permutation(panel.task[-1] + 1)[:MOST_TASKS]
    count = max(np.searchsorted(np.cumsum(np.bincount(panel.task)[order]), MOST_ROWS), 10)
    return panel.take(np.isin(panel.task, order[:count])).in_order()


def _forecasts(views: Sequence[Decomposition], history: History, rows: Panel) -> Forecasts:
    rows = rows._replace(time=np.maximum(rows.time, history.last[rows.task] + 1e-3))
    candidates = [view.forecast(history, rows) for view in views]
    return Forecasts.of(candidates, rows.time - history.last[rows.task], history.largest[rows.task])


def _coverage(blend: Blend, tests: Backtests) -> float:
    quantiles = blend.quantiles(tests.forecasts)[0]
    ends = [[np.interp(score, KNOTS, row) for row in np.eye(len(KNOTS))] for score in (-NORMAL_95, NORMAL_95)]
    lower, upper = np.array(ends) @ quantiles.T
    return float(np.mean((lower <= tests.truth) & (tests.truth <= upper)))
