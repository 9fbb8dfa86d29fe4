"""Forecasts of the training rows, from several past origins, by models fitted on what was known then."""

from collections.abc import Callable, Sequence

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.methods.forecasting.blend import BacktestRows, Forecasts
from fewbayes.methods.forecasting.series import Panel
from fewbayes.metrics import Floats

ORIGINS = (0.05, 0.15, 0.3)  # Each origin has this share of the labels after it.
# Backtests look ahead by this share of the history, or so many steps.
FURTHEST_SHARE, LEAST_FURTHEST = 0.3, 4
FEWEST_TIMES = 3  # before an origin; with fewer, there is no trend to continue
MOST_ROWS = 1500  # At most so many are forecast from one origin, which bounds the time of a fit.
HALF_LIFE_SHARE = 0.25  # An error's weight halves over this share of the history.


def run_backtests(
    panel: Panel,
    steps: tuple[Indices, Floats],
    forecast: Callable[[Panel, Panel], Forecasts],
    rng: np.random.Generator,
) -> BacktestRows | None:
    """`forecast` learns from its first panel and forecasts its second. Too short a history gives None.

    `steps` are the task and the time of each sudden step. No forecast is made across one, or before it has
    shown itself, since a step in one series must not widen the intervals of all.
    """
    times = np.unique(panel.time)
    # Origins are spaced by labels, so that one task that goes on alone does not draw them all.
    cuts = np.unique(np.searchsorted(times, np.quantile(panel.time, 1 - np.array(ORIGINS), method="lower")))
    furthest = max(FURTHEST_SHARE * np.ptp(times), LEAST_FURTHEST)
    parts = []
    for origin, cut in enumerate(cuts[cuts >= FEWEST_TIMES]):
        known = panel.time < times[cut]
        tasks = np.unique(panel.task[known])
        until, is_unseen = np.full(panel.task[-1] + 1, times[cut - 1] + furthest), steps[1] >= times[cut - 2]
        np.minimum.at(until, steps[0][is_unseen], steps[1][is_unseen] - 1e-6)
        later = np.flatnonzero(~known & np.isin(panel.task, tasks) & (panel.time <= until[panel.task]))
        if not len(later):
            continue
        rows = panel.take(np.sort(rng.permutation(later)[:MOST_ROWS]))
        forecasts = forecast(
            panel.take(known).in_order(), rows._replace(task=np.searchsorted(tasks, rows.task))
        )
        date = origin * len(times) + np.searchsorted(times, rows.time.round()).clip(max=len(times) - 1)
        weight = 0.5 ** ((times[-1] - rows.time) / np.ptp(times) / HALF_LIFE_SHARE)
        parts.append(BacktestRows(forecasts, rows.y, np.full(len(date), origin), date, rows.task, weight))
    return _joined(parts) if parts else None


def _joined(parts: Sequence[BacktestRows]) -> BacktestRows:
    forecasts, *others = zip(*parts, strict=True)
    joined = Forecasts(*(np.concatenate(each, axis=-1) for each in zip(*forecasts, strict=True)))
    return BacktestRows(joined, *(np.concatenate(each) for each in others))
