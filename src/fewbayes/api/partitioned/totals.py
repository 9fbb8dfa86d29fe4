"""Totals of a table in partitions. Sums are added draw by draw, which keeps the error that tasks share."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from fewbayes.api.filling import Asked, beside
from fewbayes.api.fitted import Fitted
from fewbayes.api.partitioned.filling import empty_rows, filling_job
from fewbayes.api.partitioned.job import Batch
from fewbayes.api.partitioned.shipping import Shipment
from fewbayes.api.parts import TotalPart
from fewbayes.api.predicted_rows import PredictedRows
from fewbayes.api.prediction import Prediction
from fewbayes.api.sums import GroupSums, common_support, draws_for
from fewbayes.core.episodes import Indices
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.partitions.layout import KEY, ROW, Layout, by_position, unpacked
from fewbayes.data.partitions.lazy import PLACE, LazyFrame, gathered, mapped, placed
from fewbayes.data.partitions.partitioned_table import Keys, name_keys, place_of
from fewbayes.likelihoods.support import Support

# The key of a batch's first task. Sums are added in that order, so that they round alike in every run.
_FIRST_TASK = "first task"
_NO_COUNTS = pd.DataFrame({"rows": np.zeros(0, np.int64)})


def totals(fitted: Fitted, data: Any, asked: Asked, horizon: int | None, by: Sequence[str]) -> LazyFrame:
    """As `asked` of `Prediction.total`, beside the names of the groups."""
    job, schema = filling_job(fitted, data, horizon), fitted.pipeline.table_schema.without_content()
    layout, count = job.tasks.layout, job.tasks.rows.npartitions
    by = list(dict.fromkeys(map(layout.table().header, by)))
    names = empty_rows(job)[by].reset_index(drop=True)
    like, no_sums = beside(names, asked.empty(())), _packed(names, 0, 0, np.zeros(0, object), "")
    blanks = job.tasks.mapped(partial(_blanks, schema, horizon or 0), job.reference, like=_NO_COUNTS)
    sums = job.mapped(partial(_sums, by, count), gathered(blanks), like=no_sums)
    supports = gathered(mapped(sums, _supports, like=_supports(no_sums)))
    answer = partial(_answered, layout, by, asked, like)
    rows = mapped(placed(sums, count, [_FIRST_TASK]), answer, supports, job.model, like=like)
    return mapped(gathered(rows), partial(_in_order, layout, by), job.model, like=like)


def _blanks(
    schema: TableSchema, horizon: int, layout: Layout, rows: pd.DataFrame, reference: pd.DataFrame
) -> pd.DataFrame:
    """How many rows are to be predicted, by which `draws_for` goes."""
    table = layout.table(rows, reference)
    names = schema.tasks(table)
    tasks = min(len(table), 1) if names is None else len(pd.unique(names))
    return pd.DataFrame({"rows": [(~schema.target_column.read(table).labelled).sum() + tasks * horizon]})


def _packed(names: pd.DataFrame, place: Any, first: Any, sums: Any, support: str) -> pd.DataFrame:
    return by_position(names).assign(**{PLACE: place, _FIRST_TASK: first}, sums=sums, support=support)


def _sums(
    by: list[str], partitions: int, batches: Iterator[Batch], blanks: pd.DataFrame
) -> Iterator[pd.DataFrame]:
    """A row for each group of each batch, with its `GroupSums` as bytes."""
    for rows, packed in batches:
        if rows.labelled.all():
            continue
        prediction, schema = rows.predict_blanks(), rows.fitted.pipeline.table_schema
        prediction._check_has_total()
        group, names = prediction._rows.groups(by or None)
        sums = torch.column_stack(prediction._sums(group, draws_for(int(blanks["rows"].sum())))).numpy()
        firsts = rows.given(np.flatnonzero(~rows.labelled)[np.unique(group, return_index=True)[1]])
        place = place_of(_group_keys(schema, firsts, by), partitions)
        support = json.dumps(astuple(prediction._support_of_sums))
        yield _packed(names.cells, place, packed[KEY].iloc[0], list(map(bytes, sums)), support)


def _group_keys(schema: TableSchema, rows: Table, by: list[str]) -> Keys:
    """A time counts by its value, since it may be spelt in several ways."""
    time = rows.header(schema.time.name) if schema.time else None
    return name_keys(rows, [name for name in by if name != time], *[schema.times(rows)] * (time in by))


def _supports(sums: pd.DataFrame) -> pd.DataFrame:
    return sums[["support"]].drop_duplicates()


def _groups(layout: Layout, by: list[str], rows: pd.DataFrame, shipment: Shipment) -> tuple[Indices, Table]:
    cells = unpacked(by_position(rows.iloc[:, : len(by)]).assign(**{ROW: 0}), layout.empty[by])
    names = Table(cells, layout.name, layout.options)
    return PredictedRows(names, shipment.opened().pipeline).groups(by or None)


def _answered(
    layout: Layout,
    by: list[str],
    asked: Asked,
    like: pd.DataFrame,
    sums: pd.DataFrame,
    supports: pd.DataFrame,
    shipment: Shipment,
) -> pd.DataFrame:
    if not len(sums):
        return like
    group, names = _groups(layout, by, sums, shipment)
    values = torch.from_numpy(np.stack([np.frombuffer(each) for each in sums["sums"]]))
    total = GroupSums(values[:, :-2], values[:, -2], values[:, -1]).by(group)
    support = common_support(Support(*json.loads(each)) for each in supports["support"])
    part = TotalPart.of(total, support, lambda count, _: total.drawn.T[:count])
    added = asked.of(Prediction([part], PredictedRows(names)))
    return pd.concat([names.cells, added], axis=1).set_axis(like.columns, axis=1)


def _in_order(layout: Layout, by: list[str], rows: pd.DataFrame, shipment: Shipment) -> pd.DataFrame:
    return rows.iloc[_groups(layout, by, rows, shipment)[0].argsort()].reset_index(drop=True)
