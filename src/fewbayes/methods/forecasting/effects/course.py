"""What unknown columns add to a task is a series too, and is forecast as one.

So a price stays near its last value, and the weather keeps its season. The model is learnt from the effect of
all columns together, and its priors are weak, since any few of them may be the unknown ones.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fewbayes.methods.forecasting.season import Season
from fewbayes.methods.forecasting.series import Array, Cells, Indices, Panel, Series, starts
from fewbayes.methods.forecasting.state_space import WINDOW, StateSpace
from fewbayes.methods.forecasting.volatility import Volatility

SCENARIOS = 20  # one for each twentieth, which is what a 90% interval leaves at either end
VAGUE = Volatility(float(np.log(0.03)), 0.0, np.zeros(2), 0.2)  # of a step, as a share of the series' range


@dataclass(frozen=True)
class Course:
    season: Season
    state_space: StateSpace

    @classmethod
    def fit(cls, series: Series, periods: Array) -> Self:
        series = _in_its_range(series)[0]
        season = Season.fit(series, periods)
        state_space = StateSpace.fit(season.belief(series).removed_from(series))
        # A promotion that has just run does not make the next more likely, so the latest errors have no say.
        return cls(
            replace(season, volatility=VAGUE),
            replace(state_space, volatility=VAGUE, usual_scale_weight=WINDOW),
        )

    def scenarios(self, series: Series, task: Indices, time: Array) -> tuple[Array, Array]:
        """(rows, SCENARIOS), with a forecast's mean and variance and the past's shape; and the variances."""
        series, scale = _in_its_range(series)
        season, lowest = self.season.belief(series), series.values.min(1)
        series = season.removed_from(series).last(WINDOW)
        ahead = np.maximum(time - series.time[task, -1], 1e-3)
        mean, variances = self.state_space.belief(series).forecast(task, ahead)
        ordered = np.sort(np.where(series.seen, series.values, np.inf))
        places = series.seen.sum(1, keepdims=True) * (np.arange(SCENARIOS) + 0.5) / SCENARIOS
        shape = np.take_along_axis(ordered, places.astype(int), 1)
        shape = (shape - shape.mean(1, keepdims=True)) / (shape.std(1, keepdims=True) + 1e-9)
        drawn = (mean + season.at(task, time))[:, None] + np.sqrt(variances.sum(0))[:, None] * shape[task]
        # Beyond the range that was seen an effect grows as a logarithm, so that its mean stays finite.
        inside = np.clip(drawn, lowest[task, None], lowest[task, None] + 1)
        drawn = inside + np.sign(drawn - inside) * np.log1p(abs(drawn - inside))
        return drawn * scale[task, None], variances * scale[task] ** 2


def by_row(panel: Panel, values: Array) -> Series:
    """Rows of one task and time are spread over their step, since their columns may well differ."""
    cell = np.cumsum(starts(panel.task) | starts(panel.time)) - 1
    later_rows = np.cumsum(np.bincount(cell))[cell] - 1 - np.arange(len(cell))
    spread = panel._replace(time=panel.time - later_rows / np.bincount(cell)[cell], y=values).in_order()
    return Cells(spread, len(cell)).series(spread.y)


def _in_its_range(series: Series) -> tuple[Series, Array]:
    scale = np.ptp(series.values, axis=1)
    return series.holding(series.values / np.where(scale > 0, scale, 1)[:, None]), scale
