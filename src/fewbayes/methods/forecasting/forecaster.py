"""The forecaster: fitted to a panel once, then asked about any tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from fewbayes.likelihoods.support import Support
from fewbayes.methods.forecasting.backtests import run_backtests
from fewbayes.methods.forecasting.blend import Blend, Forecasts
from fewbayes.methods.forecasting.calendar import Calendar
from fewbayes.methods.forecasting.clock import Clock
from fewbayes.methods.forecasting.closures import Closures
from fewbayes.methods.forecasting.columns import baseline_and_outcomes, shared_variances
from fewbayes.methods.forecasting.effect_fitting import fit_effects
from fewbayes.methods.forecasting.effects import Effects, Link
from fewbayes.methods.forecasting.forecast import KNOTS, Forecast
from fewbayes.methods.forecasting.mixing import censored, mixed, with_effects
from fewbayes.methods.forecasting.series import Array, Panel, starts
from fewbayes.methods.forecasting.shocks import since_launch
from fewbayes.methods.forecasting.storage import packed, unpacked
from fewbayes.methods.forecasting.view import History, View
from fewbayes.methods.forecasting.warp import Warp
from fewbayes.methods.forecasting.widths import Widths

MOST_TASKS, MOST_ROWS = 400, 40_000  # to learn from
TASKS_AT_ONCE = 100
ROWS_AT_ONCE = 10_000  # each takes about 20 kB while it is forecast
VIEWS = ((0, 1), (-1, 0))


class Setting(NamedTuple):
    """What is known of a panel besides its rows."""

    is_date: bool = False
    support: Support = Support()
    categories: Sequence[tuple[int, int]] = ()  # the start and width of each run of one-hot columns
    holidays: str | None = None


@dataclass(frozen=True)
class Forecaster:
    """It holds what tasks have in common, and none of their rows."""

    clock: Clock
    window: int  # how many of a task's last times are looked at
    smallest: float  # a small value of the target, which keeps the size of a task of zeros finite
    calendar: Calendar
    closures: Closures
    effects: Effects | None
    together: Array
    views: tuple[View, ...]
    blend: Blend
    low: float

    @classmethod
    def fit(cls, panel: Panel, setting: Setting, seed: int = 0) -> Self:
        rng = np.random.default_rng(seed)
        panel = panel.in_order()
        clock = Clock.fit(panel, setting.is_date)
        cycles = clock.periods[clock.periods < np.ptp(clock.steps(panel.time))]
        window = int(np.clip(5 * cycles.max(initial=0), 400, 2000))
        panel = _affordable_part(since_launch(panel).latest(1.5 * window), rng).filled()
        calendar = Calendar.fit(panel.time, clock.step, setting.holidays) if setting.is_date else Calendar.without_dates()
        own = panel.x.shape[1]
        panel = _dated(panel, clock, calendar)
        varies = np.diff(panel.x, axis=0)[~starts(panel.task)[1:]].any(0)
        closures = Closures.fit(panel, np.flatnonzero(varies[:own]), own + np.flatnonzero(calendar.may_close), own)
        panel = panel.take(~closures.of(panel, panel.take(slice(0))).labels)
        warps = Warp.suiting(panel.y, *setting.support.ends)
        link = Link(warps[-1].low == 0 and warps[-1].high is None, setting.support.step)
        widths = calendar.widths
        runs = [*setting.categories, *zip(own + np.cumsum(widths) - widths, widths)]
        effects = fit_effects(panel, link, clock.periods, runs, sum(widths)) if varies.any() and EFFECTS else None
        together = shared_variances(effects, panel) if effects else np.zeros(0)
        if effects:
            panel = baseline_and_outcomes(effects, clock.periods, together, panel, panel.take(slice(0)), window)[0]
        panel = panel._replace(x=panel.x[:, :0])
        sizes = abs(panel.y[panel.y != 0])
        smallest = float(np.quantile(sizes, 0.02 if panel.y.min() >= 0 else 0.9)) / 2 if len(sizes) else 1.0
        warps = Warp.suiting(panel.y, *setting.support.ends)
        kinds = [(warps[w], bool(k)) for w, k in VIEWS]

        def refit_and_forecast(known: Panel, rows: Panel) -> Forecasts:
            history = History.of(known, window, smallest)
            return _forecasts([View.fit(history, *kind, clock.periods)[0] for kind in kinds], history, rows)

        history = History.of(panel, window, smallest)
        views, steps = zip(*(View.fit(history, *kind, clock.periods) for kind in kinds), strict=True)
        widths = Widths.untested(len(panel.y) - int(panel.task[-1]) - 1, len(np.unique(panel.time)))
        blend = Blend.untested(tuple(view.warp for view in views), widths)
        task, place = np.nonzero(np.any(steps, 0))
        if tests := run_backtests(panel, (task, history.cells.series(panel.y).time[task, place]), refit_and_forecast, rng):
            blend = blend.tested(tests)
        return cls(clock, window, smallest, calendar, closures, effects, together, views, blend, max(setting.support.ends[0], -1e300))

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
        history, rows = since_launch(history).filled().latest(self.window), rows._replace(task=task)
        quantiles, shares, ahead = (
            np.empty((len(task), len(KNOTS))),
            np.empty((2, 3, len(task))),
            np.empty(len(task)),
        )
        for first in range(0, len(tasks), TASKS_AT_ONCE):
            wanted = np.flatnonzero((first <= task) & (task < first + TASKS_AT_ONCE))
            known = history.take(slice(*np.searchsorted(history.task, [first, first + TASKS_AT_ONCE])))
            for chosen in np.split(wanted, range(ROWS_AT_ONCE, len(wanted), ROWS_AT_ONCE)):
                panels = (_dated(each._replace(task=each.task - first), self.clock, self.calendar) for each in (known, rows.take(chosen)))
                quantiles[chosen], shares[..., chosen], ahead[chosen] = self._forecast_some(*panels)
        return Forecast(quantiles, ahead > self.blend.checked + 0.5, task, self.clock.steps(rows.time), ahead, *shares)

    def _forecast_some(self, known: Panel, rows: Panel) -> tuple[Array, Array, Array]:
        closed = self.closures.of(known, rows)
        known = known.take(~closed.labels)
        if self.effects:
            known, outcomes = baseline_and_outcomes(self.effects, self.clock.periods, self.together, known, rows, self.window)
        forecasts = _forecasts(self.views, History.of(known, self.window, self.smallest), rows)
        quantiles, shares = self.blend.quantiles(forecasts)
        if self.effects:
            quantiles, shares = with_effects(quantiles, shares, outcomes, self.effects.link)
        quantiles = censored(quantiles, self.low)
        return mixed(quantiles.reshape(len(rows.y), -1, len(KNOTS)), closed.chance), shares, forecasts.ahead

    def summary(self) -> list[str]:
        return []

    def stored(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        tensors: dict[str, Tensor] = {}
        return packed(self, "forecaster", tensors), tensors

    @classmethod
    def restore(cls, header: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        return unpacked(cls, header, tensors)

EFFECTS = True
def _dated(panel: Panel, clock: Clock, calendar: Calendar) -> Panel:
    return panel._replace(time=clock.steps(panel.time), x=np.hstack([panel.x, calendar.columns(panel.time)]))


def _affordable_part(panel: Panel, rng: np.random.Generator) -> Panel:
    """As many tasks, drawn at random, as are worth the time."""
    order = rng.permutation(panel.task[-1] + 1)[:MOST_TASKS]
    count = max(np.searchsorted(np.cumsum(np.bincount(panel.task)[order]), MOST_ROWS), 10)
    return panel.take(np.isin(panel.task, order[:count])).in_order()


def _forecasts(views: Sequence[View], history: History, rows: Panel) -> Forecasts:
    rows = rows._replace(time=np.maximum(rows.time, history.last[rows.task] + 1e-3))
    moments = [view.forecast(history, rows) for view in views]
    return Forecasts.of(moments, rows.time - history.last[rows.task], history.largest[rows.task])
