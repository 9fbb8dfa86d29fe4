"""What unknown columns add to a task is a series too, and is forecast as one.

So a price stays near its last value, and the weather keeps its season. The model is learnt from the effect of
all columns together, and its priors are weak, since any few of them may be the unknown ones.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.methods.forecasting.season import Season
from fewbayes.methods.forecasting.series import LEAST_AHEAD, Panel, Series, SeriesLayout, starts
from fewbayes.methods.forecasting.state_space import WINDOW, StateSpace
from fewbayes.methods.forecasting.volatility import Volatility
from fewbayes.metrics import Floats

SCENARIOS = 20  # Each stands for a twentieth, which is what a 90% interval leaves at either end.
# The prior expects a step of 3% of the series' range, and is worth only a fifth of one change.
VAGUE = Volatility(intercept=float(np.log(0.03)), exponent=0.0, sizes=np.zeros(2), strength=0.2)


@dataclass(frozen=True)
class UnknownEffect:
    season: Season
    state_space: StateSpace

    @classmethod
    def fit(cls, series: Series, periods: Floats) -> Self:
        series = _in_its_range(series)[0]
        season = Season.fit(series, periods)
        state_space = StateSpace.fit(season.posterior(series).removed_from(series))
        # A promotion that has just run makes the next no likelier, so recent errors get no extra weight.
        return cls(
            replace(season, volatility=VAGUE),
            replace(state_space, volatility=VAGUE, usual_scale_weight=WINDOW),
        )

    def scenarios(self, series: Series, task: Indices, time: Floats) -> tuple[Floats, Floats]:
        """Scenarios (rows, SCENARIOS) with a forecast's moments and the past's shape, and their variances."""
        series, scale = _in_its_range(series)
        season, lowest = self.season.posterior(series), series.values.min(1)
        series = season.removed_from(series).last(WINDOW)
        ahead = np.maximum(time - series.time[task, -1], LEAST_AHEAD)
        mean, variances = self.state_space.posterior(series).forecast(task, ahead)
        ordered = np.sort(np.where(series.seen, series.values, np.inf))
        places = series.seen.sum(1, keepdims=True) * (np.arange(SCENARIOS) + 0.5) / SCENARIOS
        shape = np.take_along_axis(ordered, places.astype(int), 1)
        shape = (shape - shape.mean(1, keepdims=True)) / (shape.std(1, keepdims=True) + 1e-9)
        drawn = (mean + season.at(task, time))[:, None] + np.sqrt(variances.sum(0))[:, None] * shape[task]
        # Beyond the range that was seen an effect grows as a logarithm, so that its mean stays finite.
        inside = np.clip(drawn, lowest[task, None], lowest[task, None] + 1)
        drawn = inside + np.sign(drawn - inside) * np.log1p(abs(drawn - inside))
        return drawn * scale[task, None], variances * scale[task] ** 2


def by_row(panel: Panel, values: Floats) -> Series:
    """`values` as series. A task's rows of one time are spread over the step, as their columns may differ."""
    cell = np.cumsum(starts(panel.task) | starts(panel.time)) - 1
    later_rows = np.cumsum(np.bincount(cell))[cell] - 1 - np.arange(len(cell))
    spread = panel._replace(time=panel.time - later_rows / np.bincount(cell)[cell], y=values).in_order()
    return SeriesLayout(spread, len(cell)).series(spread.y)


def _in_its_range(series: Series) -> tuple[Series, Floats]:
    scale = np.ptp(series.values, axis=1)
    return series.holding(series.values / np.where(scale > 0, scale, 1)[:, None]), scale
