"""What an analyst would try first. Each learns from rows, and gives a predictor of one task.

They are told the kind of target: amounts and counts are also tried as logarithms, and quantiles are
clipped to possible values, and rounded if the target is whole.
"""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold, cross_val_predict

from benchmarks.tables.accuracy.situations import LEVELS, SITUATIONS, Predictor
from benchmarks.tables.accuracy.tables import Table

Learner = Callable[[pd.DataFrame, Table], Predictor]


def season_length(table: Table) -> int:
    if not table.time or table.rows[table.time].dtype.kind != "M":
        return 1
    days = np.median(np.diff(np.unique(table.rows[table.time])) / np.timedelta64(1, "D"))
    return 7 if days == 1 else max(round(365.25 / days), 1)


def encoder(train: pd.DataFrame, table: Table) -> Callable[[pd.DataFrame], np.ndarray]:
    """Numbers standardised, categories as indicators, and a date as a trend and a season."""
    columns, season = train.columns[1:-1], season_length(table)
    levels = {name: train[name].unique() for name in columns if train[name].dtype.kind not in "ifM"}

    def raw(rows: pd.DataFrame) -> np.ndarray:
        parts = [rows[name].to_numpy()[:, None] == np.asarray(seen) for name, seen in levels.items()]
        for values in (rows[name] for name in columns if name not in levels):
            if values.dtype.kind == "M":
                phase = values.dt.dayofweek if season == 7 else values.dt.month
                parts.append(phase.to_numpy()[:, None] == np.arange(13))
                values = (values - pd.Timestamp(0)).dt.days
            parts.append(values.to_numpy(float))
        return np.column_stack(parts).astype(float)

    known = raw(train)
    centre, scale = known.mean(0), np.where(known.std(0) > 0, known.std(0), 1)
    return lambda rows: (raw(rows) - centre) / scale


def random_intercepts(regression: Callable[[], object], train: pd.DataFrame, table: Table) -> Predictor:
    """One regression for all tasks, and a shrunken offset for each. Variances come from held-out tasks."""
    encode, task, y = encoder(train, table), train.iloc[:, 0].to_numpy(), train.iloc[:, -1].to_numpy(float)
    x, folds = encode(train), GroupKFold(min(3, len(set(task))))
    residuals = pd.Series(y - cross_val_predict(regression(), x, y, groups=task, cv=folds)).groupby(task)
    within, between = residuals.var().mean(), np.mean(residuals.mean() ** 2)
    model = regression().fit(x, y)

    def predict(labelled: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
        fitted = model.predict(np.vstack([encode(labelled), encode(rows)]))
        variance = 1 / (1 / between + len(labelled) / within)
        offset = variance * np.sum(labelled.iloc[:, -1].to_numpy() - fitted[: len(labelled)]) / within
        return fitted[len(labelled) :, None] + offset + np.sqrt(variance + within) * norm.ppf(LEVELS)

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
    slope_rate, damping = slope_rate * level_rate, 0.95

    def predict(labelled: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
        y, length = labelled.iloc[:, -1].to_numpy(float), season_length(table)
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
        return mean[:, None] + np.sqrt(variance)[:, None] * norm.ppf(LEVELS)

    return predict


def told_the_kind(learner: Learner, logged: bool, train: pd.DataFrame, table: Table) -> Predictor:
    target, values = train.columns[-1], table.rows.iloc[:, -1]
    shift = 0 if values.min() > 0 else values[values > 0].min()
    ends = {"number": (None, None), "scale": (values.min(), values.max())}.get(table.kind, (0, None))

    def transformed(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(**{target: np.log(rows[target] + shift)}) if logged else rows

    inner = learner(transformed(train), table)

    def predict(labelled: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
        quantiles = inner(transformed(labelled), rows)
        quantiles = np.clip(np.exp(quantiles) - shift if logged else quantiles, *ends)
        return quantiles.round() if values.dtype.kind == "i" else quantiles

    return predict


def rivals(table: Table) -> dict[str, tuple[Learner, tuple[str, ...]]]:
    """Each rival that suits the table, with the situations that it enters."""
    linear = partial(RidgeCV, np.logspace(-2, 4, 7))
    forest = partial(ExtraTreesRegressor, 20, min_samples_leaf=5, random_state=0)
    plain = {
        "linear, random intercepts": (partial(random_intercepts, linear), SITUATIONS),
        "forest, random intercepts": (partial(random_intercepts, forest), SITUATIONS),
        "last value": (last_value, ("start", "future")),
        "Holt-Winters": (smoothing, ("future",)),
    }
    scales = {"": False} | ({", logged": True} if table.kind in ("amount", "count") else {})
    return {
        name + suffix: (partial(told_the_kind, learner, logged), situations)
        for name, (learner, situations) in plain.items()
        for suffix, logged in scales.items()
    }
