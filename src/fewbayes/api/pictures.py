"""What the picture of predicted numbers shows: each task's labels and intervals, along a suitable axis."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from fewbayes.api.predicted_rows import PredictedRows
from fewbayes.core.errors import InputError
from fewbayes.core.wording import joined
from fewbayes.data.cells.spelling import spelling
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.calendar_steps import as_timestamps
from fewbayes.data.columns.features import Date, Number
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.plots.by_task import intervals_by_task
from fewbayes.plots.estimates import ranked
from fewbayes.plots.predictions import axis_of

_MOST_SCATTER = 0.05  # in predicted standard deviations; by judgement, what a chart would not show


def numbers_by_task(
    frame: pd.DataFrame, rows: PredictedRows, x: str | ArrayLike | None, level: float
) -> Figure:
    """`frame` holds the columns of `Prediction.to_frame`."""
    schema, table, frame = rows.schema, rows.given, frame.reset_index(drop=True)
    if schema is None or not isinstance(table, Table):
        cells = table.cells if isinstance(table, Table) else table
        return _alone(frame, axis_of(cells, x), "prediction", level)
    frame = frame.assign(task=_task_names(schema, table))
    numbers = {each.name: each for each in schema.features if isinstance(each, Number)}
    if x is None:
        axis = numbers.get(schema.time.name) if schema.time else _followed(numbers.values(), table, frame)
    elif not isinstance(x, str) or (axis := numbers.get(x)) is None:
        return _alone(frame, axis_of(table.cells, x), schema.target, level)
    shown = frame.assign(x=_along(axis, schema, table)) if axis else frame
    if isinstance(labelled := rows.labelled, Table):
        known = pd.DataFrame({"task": _task_names(schema, labelled), "y": schema.targets(labelled).values})
        shown = pd.concat([shown, known.assign(x=_along(axis, schema, labelled)) if axis else known])
    elif labelled is not None and axis and schema.time and axis.name == schema.time.name:
        history = pd.DataFrame({"x": labelled.time, "y": labelled.y})
        shown = pd.concat([shown, history]).assign(task=frame["task"][0])
    if isinstance(axis, Date):
        shown["x"] = pd.to_datetime(shown["x"], unit="D").dt.round("s")
    shown, name = shown.reset_index(drop=True), axis.name if axis else None
    return intervals_by_task(shown, target=schema.target, x=name, task=schema.task, level=level)


def totals(frame: pd.DataFrame, groups: PredictedRows, level: float) -> Figure:
    """Totals by time are drawn along it, and others are ranked by size."""
    table, rows = groups.given, groups.summed
    assert isinstance(table, Table)
    assert rows is not None
    heading, time = f"Total {rows.target or ''}".strip(), rows.schema.time if rows.schema else None
    if time and table.headers == [time.name]:
        x = as_timestamps(time.read(table)) if time.is_date else time.read(table)
        return intervals_by_task(frame.assign(x=x), target=heading, x=time.name, level=level)
    names = [", ".join(map(spelling, row)) or "all rows" for row in table.cells.to_numpy(object).tolist()]
    by = f" by {joined(table.headers)}" if table.headers else ""
    return ranked(frame[["prediction", "lower", "upper"]].set_axis(names), heading + by, level)


def _alone(frame: pd.DataFrame, x: pd.Series | None, target: str, level: float) -> Figure:
    if x is None:
        return intervals_by_task(frame, target=target, level=level)
    if len(x) != len(frame):
        raise InputError(f"x has {len(x)} values; pass one for each of the {len(frame)} rows.")
    return intervals_by_task(frame.assign(x=x), target=target, x=str(x.name), level=level)


def _task_names(schema: TableSchema, table: Table) -> np.ndarray:
    names = schema.tasks(table)
    return np.full(len(table), "") if names is None else names


def _along(axis: Number, schema: TableSchema, table: Table) -> np.ndarray:
    return schema.times(table) if schema.time and axis.name == schema.time.name else axis.read(table)


def _followed(numbers: Iterable[Number], table: Table, frame: pd.DataFrame) -> Number | None:
    """The only number or date that varies within tasks, if the predictions follow it alone."""
    varying = [
        each for each in numbers if pd.Series(each.read(table)).groupby(frame["task"]).nunique().max() > 1
    ]
    if len(varying) != 1:
        return None
    scatter = frame["prediction"].groupby([frame["task"], varying[0].read(table)]).std().fillna(0)
    return varying[0] if scatter.mean() <= _MOST_SCATTER * frame["std"].mean() else None
