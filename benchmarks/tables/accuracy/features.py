"""A table's columns as the numbers that rivals learn from."""

import numpy as np
import pandas as pd

from benchmarks.tables.accuracy.tables import Table


def season_length(table: Table) -> int:
    if not table.time or table.rows[table.time].dtype.kind != "M":
        return 1
    days = np.median(np.diff(np.unique(table.rows[table.time])) / np.timedelta64(1, "D"))
    return 7 if days == 1 else max(round(365.25 / days), 1)


def targets(rows: pd.DataFrame) -> np.ndarray:
    return rows[rows.columns[-1]].to_numpy(float)


def standardised(values: np.ndarray, train: pd.DataFrame) -> np.ndarray:
    known = values[train.index]
    return (values - known.mean(0)) / np.where(known.std(0) > 0, known.std(0), 1)


def numbers(train: pd.DataFrame, table: Table) -> pd.DataFrame:
    """The numeric columns and dates of every row of the table, standardised on `train`."""
    columns = {}
    for name in train.columns[1:-1]:
        values = table.rows[name]
        if values.dtype.kind in "ifM":
            values = (values - pd.Timestamp(0)).dt.days if values.dtype.kind == "M" else values
            columns[name] = standardised(values.to_numpy(float), train)
    return pd.DataFrame(columns, table.rows.index)


def indicators(train: pd.DataFrame, table: Table) -> np.ndarray:
    """For every row of the table, 0 or 1 for each category and each season that `train` has."""
    categories = table.rows[[name for name in train.columns[1:-1] if train[name].dtype.kind not in "ifM"]]
    if (season := season_length(table)) > 1:
        dates = table.rows[table.time].dt
        categories = categories.assign(_season=dates.dayofweek if season == 7 else dates.month)
    if categories.columns.empty:
        return np.zeros((len(categories), 0))
    flags = pd.get_dummies(categories.astype(str)).to_numpy(float)
    return flags[:, flags[train.index].any(0)]


def features(train: pd.DataFrame, table: Table) -> np.ndarray:
    """Numbers and indicators together, all standardised. Any rows' index gives their place in it."""
    return np.hstack([numbers(train, table), standardised(indicators(train, table), train)])
