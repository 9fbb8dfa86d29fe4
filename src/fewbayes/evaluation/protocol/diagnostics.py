"""Examples for the report of what the best method predicts for held-out tasks and classes."""

from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from fewbayes.core.episodes import Indices
from fewbayes.data.columns.features import Date, Number
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.training_data import TrainingData
from fewbayes.evaluation.protocol.fold_models import FoldModel
from fewbayes.evaluation.protocol.method_episodes import pool_labels
from fewbayes.evaluation.results.findings import ExampleRow, ExampleTask
from fewbayes.evaluation.results.scoring import LEVEL
from fewbayes.likelihoods.base import Distribution, NumericDistribution
from fewbayes.metrics import Floats

# How much the report can show and stay readable.
_TASKS_SHOWN = 4
_CURVES_PER_TASK = 12
_POINTS_PER_CURVE = 80
_HIDDEN_ROWS_PER_TASK = 40
_POOL_ROWS_SHOWN = 10
_SECONDS_PER_DAY = 86400


def example_tasks(model: FoldModel, shots: int, rng: np.random.Generator) -> list[ExampleTask]:
    fold = model.fold
    if model.splits.dataset.is_pool:
        return []
    _, firsts = np.unique(fold.groups, return_index=True)
    return [_example(model, episode, shots, rng) for episode in rng.permutation(firsts)[:_TASKS_SHOWN]]


@torch.no_grad()
def _example(model: FoldModel, episode: int, shots: int, rng: np.random.Generator) -> ExampleTask:
    splits, dataset, groups = model.splits, model.splits.dataset, model.fold.groups[episode]
    seen = model.fold.examples(shots)[episode]
    unseen = rng.permutation(np.setdiff1d(splits.grouped.rows_of(groups[0]), seen))
    rows = np.r_[seen, unseen[:_HIDDEN_ROWS_PER_TASK]]
    adapted = model.posterior(groups, seen)._adapted()
    x, y = model.inputs(rows), splits.grouped.y[rows].numpy()
    # The curves show the chance of the second of two classes, or of the commonest of more.
    shown = 1 if splits.classes <= 2 else int(splits.grouped.y.bincount().argmax())

    def curve(at: Tensor) -> Floats:
        own = adapted.predict(at[None])
        return cast(NumericDistribution, own).mean[0].numpy() if own.numeric else _chance(own, shown, len(at))

    if axis := _axis(dataset.data, rows, x):
        x_label, places, grid, points = axis
    else:
        order = curve(x).argsort(kind="stable")
        x_label, places = "Rows, in order of prediction", order.argsort() + 1
        grid, points = x[order], np.sort(places)
    y_label, band = dataset.target, None
    draws = adapted.fitted.pipeline.labels.decode_functions(
        adapted.functions(grid, _CURVES_PER_TASK, seed=0), grid
    )
    if dataset.numeric:
        ends = torch.tensor([1 - LEVEL, 1 + LEVEL]).double() / 2
        band = tuple(cast(NumericDistribution, adapted.predict(grid[None])).quantile(ends)[0].T.numpy())
    else:
        y_label, draws, y = f"Chance of {dataset.classes[shown]}", draws[..., shown], (y == shown) * 1.0
    labelled, hidden = (places[:shots], y[:shots]), (places[shots:], y[shots:])
    return ExampleTask(
        dataset.task_names[groups[0]], x_label, y_label, points, draws, curve(grid), band, labelled, hidden
    )


def _chance(predictive: Distribution, label: int, rows: int) -> Floats:
    return predictive.log_prob(torch.full((1, rows), label))[0].exp().numpy()


def _axis(data: TrainingData, rows: Indices, x: Tensor) -> tuple[str, Any, Tensor, Any] | None:
    """The horizontal axis, if the rows differ in only one column of numbers or dates.

    Returns the column's name, the rows' values in it, a grid of coded rows along it, and the grid's values.
    """
    if data.x.ndim != 2 or data.schema.source in ("text", "image") or not x.is_floating_point():
        return None
    names, centres, scales = data.schema.coded_columns()
    varying = np.flatnonzero(np.ptp(data.x[rows].astype(float), axis=0))
    if not len(varying):
        return None
    first, feature = varying[0], None
    if isinstance(data.schema, TableSchema):
        feature = next((each for each in data.schema.features if each.name == names[first]), None)
        if not isinstance(feature, Number):
            return None
    if varying[-1] >= first + (len(feature.coded()) if isinstance(feature, Date) else 1):
        return None
    values = data.x[rows, first] * scales[first] + centres[first]
    order = np.argsort(values)
    grid, points = x[order], values[order]
    if len(varying) == 1:
        grid = torch.lerp(grid[0], grid[-1], torch.linspace(0, 1, _POINTS_PER_CURVE, dtype=x.dtype)[:, None])
        points = np.linspace(points[0], points[-1], _POINTS_PER_CURVE)
    if isinstance(feature, Date):
        values, points = (
            np.round(days * _SECONDS_PER_DAY).astype("datetime64[s]") for days in (values, points)
        )
    return names[first], values, grid, points


def example_rows(model: FoldModel, shots: int) -> list[ExampleRow]:
    """A pool's rows from one episode, evenly spread from the surest to the least sure."""
    fold, dataset = model.fold, model.splits.dataset
    if not dataset.is_pool:
        return []
    rows, groups = fold.query[0, fold.mask[0]], fold.groups[0]
    prediction = model.posterior(groups, fold.examples(shots)[0])._predict(dataset.rows(rows), None)
    probability, guess = prediction.probs.max(1), prediction.label
    labels = pool_labels(model.splits, groups, rows)
    places = np.linspace(0, len(rows) - 1, min(_POOL_ROWS_SHOWN, len(rows))).round().astype(int)
    return [
        ExampleRow(_described(model, rows[i]), str(guess[i]), str(labels[i]), probability[i])
        for i in np.argsort(-probability)[places]
    ]


def _described(model: FoldModel, row: int) -> str:
    dataset = model.splits.dataset
    schema, table = dataset.data.schema, dataset.table
    if table is None or not isinstance(schema, TableSchema):
        return f"Row {row}"
    if schema.content_column is None:
        return table.where(row)
    cell = str(table.values(schema.content_column.name)[row])
    # A report is made to be passed on, so it names an image without the folders above its class.
    return "/".join(Path(cell).parts[-2:]) if schema.source == "image" else cell
