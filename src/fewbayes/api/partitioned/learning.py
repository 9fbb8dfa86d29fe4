"""Learning from a table in partitions: from its reference first, and then from the sums of all its tasks."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fewbayes.api.fitted import Fitted
from fewbayes.api.partitioned.shipping import Shipment, shipped
from fewbayes.api.partitioned.versions import check_cluster
from fewbayes.api.updating import check_can_update, task_hashes, updated, without_duplicates
from fewbayes.core.feedback import inform
from fewbayes.core.note_filters import silenced
from fewbayes.core.threads import one_thread_in_numpy_too
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.roles import Roles
from fewbayes.data.columns.schema_inference import checked_roles, infer_schema
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.partitions.layout import KEY, Layout
from fewbayes.data.partitions.lazy import LazyFrame, merged
from fewbayes.data.partitions.partitioned_table import PartitionedTable, TaskPartitions, batches, name_keys
from fewbayes.data.partitions.reference import LARGEST_SAMPLE, SAMPLE_ROWS, even_sample, reference
from fewbayes.data.stages.screening import note_outliers
from fewbayes.data.training_data import AnySchema, read_training_data
from fewbayes.methods.base import Method
from fewbayes.methods.gp.hierarchical import HierarchicalGP, HierarchicalGPModel
from fewbayes.methods.gp.learning import from_sums, sums_of
from fewbayes.methods.gp.trend_sums import KeyedSums

_NOTHING_SUMMED = pd.DataFrame({"summed": []}, dtype=object)


class _Contribution(NamedTuple):
    """What some tasks add to the prior."""

    sums: KeyedSums
    hashes: Tensor  # of their names
    rows: int

    def plus(self, other: "_Contribution") -> "_Contribution":
        return _Contribution(
            self.sums.plus(other.sums), torch.cat([self.hashes, other.hashes]), self.rows + other.rows
        )


@dataclass(frozen=True)
class TrainingSample:
    table: Table  # the reference, to be learnt from as any table is
    tasks: TaskPartitions
    packed: LazyFrame  # the same rows, where the workers have them

    @classmethod
    def drawn(
        cls, data: Any, roles: Roles, method: Method | None, known: AnySchema | None = None
    ) -> "TrainingSample":
        """A `known` schema, that of an earlier prior, takes the place of the `roles`."""
        check_cluster()
        table = PartitionedTable.of(data)
        if isinstance(known, TableSchema):
            columns, target = known.task_columns, known.target
        else:
            named = checked_roles(table.layout.table(), roles)[1]
            columns, (target,) = named["task"], named["target"]
        # Any other method learns from the sample alone, so it gets all the rows that memory allows.
        rows = SAMPLE_ROWS if isinstance(method, HierarchicalGP | None) else LARGEST_SAMPLE
        with table.reports.bar("Reading"):
            tasks = table.by_task(columns, target, is_kept=True)
            sample = even_sample(tasks, rows).persist()
            drawn, census = dask.compute(sample, tasks.census)
        if len(drawn) == census["rows"].sum() and not (roles.absent or known):  # zeros may outgrow a sample
            return cls(table.layout.table(drawn), tasks, sample)
        if not isinstance(known, TableSchema):
            with silenced():  # this schema only finds the witnesses, and the fit infers its own
                known = infer_schema(table.layout.table(drawn), roles, True, shrink=True)
        sample = reference(tasks, sample, known, rows)
        with table.reports.bar("Sampling"):
            drawn = (sample := sample.persist()).compute()
        labelled = census[KEY][census["labelled"]]
        sampled_from = 0 if labelled.isin(drawn[KEY]).all() else len(labelled)
        return cls(replace(table.layout.table(drawn), sampled_from=sampled_from), tasks, sample)

    def completed(self, fitted: Fitted, before: Fitted | None = None) -> Fitted:
        """The model that `table` made, perhaps by updating `before`, with the trend of all tasks."""
        model, old = fitted.model, before and before.model
        if not (self.table.sampled_from and isinstance(model, HierarchicalGPModel)):
            return fitted
        assert isinstance(old, HierarchicalGPModel | None)
        earlier = before.seen_tasks if before else None
        found = self.tasks.mapped(
            _summed, self.packed, shipped(replace(fitted, seen_tasks=earlier)), like=_NOTHING_SUMMED
        )
        with self.tasks.reports.bar("Summing"):
            (summed,) = merged(found, _added).compute()["summed"]
        with one_thread_in_numpy_too():
            trend = from_sums(model.on_cpu(), summed.sums, old.on_cpu() if old else None)
        count, hashes = len(summed.hashes), summed.hashes.sort().values
        extent = f"{summed.rows:,} labelled rows of {count:,} tasks"
        inform(line := f"The shared trend was then summed over all {extent}.")
        return replace(
            fitted,
            model=model.with_trend(trend, count + (int(old.tasks) if old else 0)),
            summary=(*fitted.summary, line),
            seen_tasks=hashes if earlier is None else torch.cat([earlier, hashes]),
        )


def updated_in_partitions(before: Fitted, data: Any) -> Fitted:
    check_can_update(before)
    if not isinstance(schema := before.pipeline.schema, TableSchema):
        return updated(before, data)  # which says what form the tasks need
    sample = TrainingSample.drawn(data, Roles(), before.method, schema)
    return sample.completed(updated(before, sample.table), before)


@one_thread_in_numpy_too()
def _summed(layout: Layout, rows: pd.DataFrame, reference: pd.DataFrame, shipment: Shipment) -> pd.DataFrame:
    fitted, found = shipment.opened(), []
    assert isinstance(fitted.model, HierarchicalGPModel)
    schema = fitted.pipeline.table_schema
    for table, _ in batches(layout, rows, reference, schema):
        if not schema.targets(table).labelled.any():
            continue
        data = read_training_data(table, Roles(kind=schema.kind), fitted.run.seed, True, known=schema)
        hashes, data = task_hashes(fitted, data)[1], without_duplicates(fitted.pipeline, data)
        pipeline = fitted.pipeline.for_labels(data.y, fitted.pipeline.training_inputs(data), data.where)
        sums, outliers = sums_of(fitted.model.on_cpu(), pipeline.training_groups(data))
        assert data.table is not None
        # The first fit has named the outliers of the reference.
        is_named = np.isin(name_keys(data.table, schema.task_columns), reference[KEY].unique())
        note_outliers(schema, np.flatnonzero(outliers.numpy() & ~is_named), data.y, data.where)
        found.append(_Contribution(sums, hashes, int((~outliers).sum())))
    return _added(pd.DataFrame({"summed": pd.Series(found, dtype=object)}))


def _added(found: pd.DataFrame) -> pd.DataFrame:
    total = [reduce(_Contribution.plus, found["summed"])] if len(found) else []
    return pd.DataFrame({"summed": pd.Series(total, dtype=object)})
