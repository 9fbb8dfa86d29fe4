"""The forecaster of series without other columns: its views, and the blend of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fewbayes.methods.forecasting.backtests import run_backtests
from fewbayes.methods.forecasting.blend import Blend, Forecasts
from fewbayes.methods.forecasting.series import LEAST_AHEAD, Panel
from fewbayes.methods.forecasting.view import LabelledSeries, View
from fewbayes.methods.forecasting.warp import Warp
from fewbayes.methods.forecasting.widths import Widths
from fewbayes.metrics import Floats

# A small value of the target is half this quantile of the sizes of its nonzero labels. Labels of either sign
# take a high one, since a level near zero then says nothing about how far they move.
SMALL_QUANTILE, SMALL_QUANTILE_IF_SIGNED = 0.02, 0.9


class Quantiles(NamedTuple):
    values: Floats  # (rows, KNOTS)
    shares: Floats  # (own or shared, 3, rows); of the variance, as a `Forecast` has them


@dataclass(frozen=True)
class BaselineForecaster:
    window: int  # how many of a task's last times are looked at
    smallest: float  # a small value of the target, which keeps the size of a task of zeros finite
    views: tuple[View, ...]
    blend: Blend

    @classmethod
    def fit(cls, panel: Panel, warp: Warp, periods: Floats, window: int, rng: np.random.Generator) -> Self:
        sizes = abs(panel.y[panel.y != 0])
        quantile = SMALL_QUANTILE if panel.y.min() >= 0 else SMALL_QUANTILE_IF_SIGNED
        smallest = float(np.quantile(sizes, quantile)) / 2 if len(sizes) else 1.0
        # One view is warped and shares a trend, and the other neither. All four pairings gained only 0.1%.
        kinds = (warp, True), (Warp(), False)

        def refit_and_forecast(known: Panel, rows: Panel) -> Forecasts:
            history = LabelledSeries.of(known, window, smallest)
            return _forecasts([view.as_of(history, periods) for view in views], history, rows)

        history = LabelledSeries.of(panel, window, smallest)
        views, steps = zip(*(View.fit(history, *kind, periods, rng) for kind in kinds), strict=True)
        widths = Widths.untested(len(panel.y) - len(history.last), len(np.unique(panel.time)))
        blend = Blend.untested(tuple(view.warp for view in views), widths)
        task, place = np.nonzero(np.any(steps, 0))
        times = history.cells.series(panel.y).time[task, place]
        tests = run_backtests(panel, (task, times), refit_and_forecast, rng)
        return cls(window, smallest, views, blend.tested(tests) if tests else blend)

    def forecast(self, known: Panel, rows: Panel) -> Quantiles:
        history = LabelledSeries.of(known, self.window, self.smallest)
        return Quantiles(*self.blend.quantiles(_forecasts(self.views, history, rows)))


def _forecasts(views: Sequence[View], history: LabelledSeries, rows: Panel) -> Forecasts:
    last = history.last[rows.task]
    rows = rows._replace(time=np.maximum(rows.time, last + LEAST_AHEAD))
    moments = [view.forecast(history, rows) for view in views]
    return Forecasts.of(moments, rows.time - last, history.largest[rows.task])
