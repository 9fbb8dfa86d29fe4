"""What an analyst would try first. These rivals are quick, and need only scikit-learn."""

from collections.abc import Callable
from itertools import product

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, cross_val_predict

from benchmarks.helpers.quantiles import LEVELS, normal_quantiles
from benchmarks.tables.accuracy.features import features, season_length, targets
from benchmarks.tables.accuracy.situations import Predictor
from benchmarks.tables.accuracy.tables import Table


def random_intercepts(regression: Callable[[], object], train: pd.DataFrame, table: Table) -> Predictor:
    """One regression for all tasks, and a shrunken offset for each. Variances come from held-out tasks."""
    every_x, task, y = features(train, table), train.iloc[:, 0].to_numpy(), targets(train)
    x, folds = every_x[train.index], GroupKFold(min(3, len(set(task))))
    residuals = pd.Series(y - cross_val_predict(regression(), x, y, groups=task, cv=folds)).groupby(task)
    within, between = residuals.var().mean(), np.mean(residuals.mean() ** 2)
    fitted = regression().fit(x, y).predict(every_x)

    def predict(labelled: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
        variance = 1 / (1 / between + len(labelled) / within)
        offset = variance * np.sum(targets(labelled) - fitted[labelled.index]) / within
        return normal_quantiles(fitted[rows.index] + offset, variance + within)

    return predict


def last_value(train: pd.DataFrame, table: Table) -> Predictor:
    """The last label, plus the changes that all tasks have shown over as many rows."""
    series = train.iloc[:, -1].groupby(train.iloc[:, 0])
    changes = [series.diff(ahead).dropna() for ahead in range(1, min(series.size().max(), 200))]
    spreads = np.array([np.quantile(each, LEVELS) for each in changes])
    return lambda labelled, rows: (
        labelled.iloc[-1, -1] + spreads[np.arange(len(rows)).clip(max=len(spreads) - 1)]
    )


def smoothing(train: pd.DataFrame, table: Table) -> Predictor:
    """Damped Holt-Winters on one series, its rates chosen from a grid by one-step error."""
    grid = np.array(list(product((0.05, 0.2, 0.4, 0.7, 1), (0, 0.1, 0.4), (0.05, 0.25))))
    level_rate, slope_rate, season_rate = grid.T
    slope_rate, damping, period = slope_rate * level_rate, 0.95, season_length(table)

    def predict(labelled: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
        y, length = targets(labelled), period
        length = length if len(y) >= 2 * length else 1
        level, slope, squares = (
            np.full(len(grid), y[:length].mean()),
            np.zeros(len(grid)),
            np.zeros(len(grid)),
        )
        season = np.tile(y[:length, None] - y[:length].mean(), len(grid))
        for step in range(length, len(y)):
            error = y[step] - level - damping * slope - season[step % length]
            level, slope = level + damping * slope + level_rate * error, damping * slope + slope_rate * error
            season[step % length] += (length > 1) * season_rate * error
            squares += error**2
        best, ahead = squares.argmin(), np.arange(1, len(rows) + 1)
        damped = np.cumsum(damping**ahead)
        mean = level[best] + damped * slope[best] + season[(len(y) + ahead - 1) % length, best]
        carried = (level_rate[best] + slope_rate[best] * damped) ** 2
        variance = squares[best] / max(len(y) - length, 1) * (1 + np.cumsum(carried) - carried)
        return normal_quantiles(mean, variance)

    return predict
