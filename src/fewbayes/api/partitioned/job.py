"""A prior and a table in partitions, ready for each batch of tasks to be taken as a table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from fewbayes.api.filling import TableRows, rows_to_fill
from fewbayes.api.fitted import Fitted
from fewbayes.api.outliers import needs_screening
from fewbayes.api.partitioned.shipping import Shipment, shipped
from fewbayes.api.partitioned.versions import check_cluster
from fewbayes.core.errors import InputError
from fewbayes.data.cells.limits import MOST_ROWS
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.horizon import check_horizon
from fewbayes.data.columns.schema import Targets
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.partitions.layout import Layout
from fewbayes.data.partitions.lazy import LazyFrame, mapped
from fewbayes.data.partitions.partitioned_table import PartitionedTable, TaskPartitions, batches
from fewbayes.data.partitions.reference import SAMPLE_ROWS, even_sample, reference


class Batch(NamedTuple):
    rows: TableRows
    packed: pd.DataFrame  # the rows that were given, without those of a horizon


@dataclass(frozen=True)
class Job:
    fitted: Fitted
    tasks: TaskPartitions
    reference: LazyFrame
    model: Any  # a delayed `Shipment`
    horizon: int | None

    @classmethod
    def of(
        cls,
        fitted: Fitted,
        data: Any,
        check: Callable[[Targets, Table], object],
        horizon: int | None = None,
    ) -> "Job":
        """`check` may refuse the table by its reference, before any batch is worked on."""
        pipeline, table = fitted.pipeline, PartitionedTable.of(data)
        if not isinstance(schema := pipeline.schema, TableSchema):
            raise InputError("This is for tables; with arrays, call `adapt` and `predict` for each task.")
        if pipeline.problem.new_classes:
            raise InputError(
                "Each task of this prior has classes of its own, so the result's columns cannot be known "
                "beforehand. Leave out --cluster, or call compute() on the DataFrame first."
            )
        if horizon is not None:
            check_horizon(schema, horizon)
        empty = table.layout.table()
        check_cluster()
        # Such a method's outliers are found by a fit to all the tasks at hand, so those must stay together.
        is_divisible = not needs_screening(fitted.method, pipeline, MOST_ROWS)
        tasks = table.by_task(
            [name for name in schema.task_columns if is_divisible and empty.has(name)], schema.target
        )
        rows = reference(tasks, even_sample(tasks, SAMPLE_ROWS), schema, SAMPLE_ROWS, horizon or 0)
        rows = mapped(rows, partial(_checked, table.layout, schema.without_content(), check), like=rows._meta)
        return cls(fitted, tasks, rows, shipped(replace(fitted, seen_tasks=None)), horizon)

    def mapped(
        self, work: Callable[..., Iterator[pd.DataFrame]], *shared: Any, like: pd.DataFrame
    ) -> LazyFrame:
        """For each partition, the frames that `work(batches, *shared)` yields."""
        of_partition = partial(_of_partition, work, self.horizon, like)
        return self.tasks.mapped(of_partition, self.reference, self.model, *shared, like=like)


def _checked(
    layout: Layout, schema: TableSchema, check: Callable[[Targets, Table], object], rows: pd.DataFrame
) -> pd.DataFrame:
    table = layout.table(rows)
    check(schema.target_column.read(table), table)
    return rows


def _of_partition(
    work: Callable[..., Iterator[pd.DataFrame]],
    horizon: int | None,
    like: pd.DataFrame,
    layout: Layout,
    rows: pd.DataFrame,
    reference: pd.DataFrame,
    shipment: Shipment,
    *shared: Any,
) -> pd.DataFrame:
    fitted = shipment.opened()
    schema = fitted.pipeline.table_schema
    ready = (
        Batch(rows_to_fill(fitted, table, horizon), packed)
        for table, packed in batches(layout, rows, reference, schema, horizon or 0)
    )
    frames = list(work(ready, *shared))
    return pd.concat(frames, ignore_index=True) if frames else like
