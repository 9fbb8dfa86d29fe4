"""The rivals that enter each situation. Each learns from rows, and gives a predictor of one task.

They are told the kind of target: amounts and counts are also tried as logarithms, and quantiles are
clipped to possible values, and rounded if the target is whole.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV

from benchmarks.helpers.forecasters import FORECASTERS
from benchmarks.tables.accuracy.cheap_rivals import last_value, random_intercepts, smoothing
from benchmarks.tables.accuracy.features import season_length, targets
from benchmarks.tables.accuracy.mixed_models import mixed_model
from benchmarks.tables.accuracy.quantile_forest import quantile_forest
from benchmarks.tables.accuracy.situations import SITUATIONS, Predictor
from benchmarks.tables.accuracy.tables import Table

Learner = Callable[[pd.DataFrame, Table], Predictor]
FEWEST_LABELS_TO_FORECAST = 8


def forecasting(forecaster: Callable, train: pd.DataFrame, table: Table) -> Predictor:
    """Forecast every task from its targets alone. A very short one is left to `last_value`."""
    pasts = {task: targets(rows) for task, rows in train.groupby(train.columns[0])}
    pasts = {task: y for task, y in pasts.items() if len(y) >= FEWEST_LABELS_TO_FORECAST}
    horizon = table.rows[table.time].nunique() - train[table.time].nunique()
    forecasts = forecaster(list(pasts.values()), season_length(table), horizon) if pasts else []
    found, fallback = dict(zip(pasts, forecasts, strict=True)), last_value(train, table)

    def predict(labelled: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
        task = rows.iloc[0, 0]
        return (
            found[task][np.arange(len(rows)).clip(max=horizon - 1)]
            if task in found
            else fallback(labelled, rows)
        )

    return predict


def told_the_kind(learner: Learner, logged: bool, train: pd.DataFrame, table: Table) -> Predictor:
    target, values = train.columns[-1], table.rows.iloc[:, -1]
    shift = 0 if values.min() > 0 else values[values > 0].min()
    ends = {"number": (None, None), "scale": (values.min(), values.max())}.get(table.kind, (0, None))

    def transformed(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(**{target: np.log(targets(rows) + shift)}) if logged else rows

    inner = learner(transformed(train), table)

    def predict(labelled: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
        quantiles = inner(transformed(labelled), rows)
        quantiles = np.clip(np.exp(quantiles.clip(max=100)) - shift if logged else quantiles, *ends)
        return quantiles.round() if values.dtype.kind == "i" else quantiles

    return predict


def rivals(table: Table, cheap: bool) -> dict[str, tuple[Learner, tuple[str, ...]]]:
    """Each rival that suits the table, with the situations that it enters."""
    linear = partial(RidgeCV, np.logspace(-2, 4, 7))
    forest = partial(ExtraTreesRegressor, 20, min_samples_leaf=5, random_state=0)
    entrants = {
        "linear, random intercepts": (partial(random_intercepts, linear), SITUATIONS),
        "forest, random intercepts": (partial(random_intercepts, forest), SITUATIONS),
        "last value": (last_value, ("start", "future")),
        "Holt-Winters": (smoothing, ("future",)),
    }
    if not cheap:
        entrants |= {
            "linear mixed model": (partial(mixed_model, "intercepts"), SITUATIONS),
            "splines, random slopes": (partial(mixed_model, "slopes"), SITUATIONS),
            "splines, Gaussian process": (partial(mixed_model, "process"), SITUATIONS),
            "quantile forest": (quantile_forest, SITUATIONS),
            **{name: (partial(forecasting, each), ("future",)) for name, each in FORECASTERS.items()},
        }
    scales = {"": False} | ({", logged": True} if table.kind in ("amount", "count") else {})
    return {
        name + suffix: (partial(told_the_kind, learner, logged), situations)
        for name, (learner, situations) in entrants.items()
        for suffix, logged in scales.items()
    }
