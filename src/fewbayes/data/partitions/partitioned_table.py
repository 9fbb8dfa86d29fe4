"""A table in partitions: as it was given, and with all rows of each task brought together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import dask.dataframe
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from fewbayes.core.errors import InputError
from fewbayes.core.keyed_normals import keys_of
from fewbayes.data.cells.limits import MOST_CELLS, MOST_ROWS, check_size
from fewbayes.data.cells.spelling import MISSING_WORDS
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.columns.timeline import Timeline
from fewbayes.data.files.summary_rows import without_summaries
from fewbayes.data.partitions.layout import KEY, ORDER, PART, Layout, packed
from fewbayes.data.partitions.lazy import PLACE, LazyFrame, mapped, merged, numbered, placed
from fewbayes.data.partitions.reports import Reports, current_client

Keys = NDArray[np.int64]

# These are budgets of memory, which `benchmarks.speed.cluster` measures. A usual partition is one batch.
PARTITION_ROWS, _BATCH_ROWS, _BATCH_CELLS = 500_000, 700_000, MOST_CELLS // 10


@dataclass(frozen=True)
class PartitionedTable:
    rows: LazyFrame  # packed
    layout: Layout
    reports: Reports
    _arranged: dict[tuple[str, ...], "TaskPartitions"] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, data: Any) -> "PartitionedTable":
        if isinstance(data, cls):
            return data
        if not isinstance(data, dask.dataframe.DataFrame):
            raise InputError(
                f"Of Dask's collections, only a DataFrame is a table, not a {type(data).__name__}."
            )
        check_size("The DataFrame", 0, len(data.columns))
        parts = tuple(f"the DataFrame's partition {number}" for number in range(data.npartitions))
        layout, reports = Layout(data._meta, "the DataFrame", parts), Reports.new()
        work = reports.reporting(partial(_pack, layout), data.npartitions)
        return cls(numbered(data, work, like=packed(layout.empty, 0, 0)), layout, reports)

    @property
    def npartitions(self) -> int:
        return self.rows.npartitions

    def by_task(self, columns: Sequence[str], target: str, is_kept: bool = False) -> "TaskPartitions":
        """Without task `columns`, all rows come together. What `is_kept` is not moved a second time."""
        empty, client = self.layout.table(), current_client()
        columns, target = tuple(empty.header(name) for name in columns), empty.header(target)
        if columns in self._arranged:
            return self._arranged[columns]
        count = max(self.npartitions, sum(client.nthreads().values()) if client else 1)  # so that none idles
        like = self.rows._meta.assign(**{KEY: np.int64(0), PLACE: 0})
        keyed = mapped(self.rows, partial(_keyed, self.layout, columns, count), like=like)
        no_tasks = _census(self.layout, target, like)
        census = mapped(keyed, partial(_census, self.layout, target), like=no_tasks)
        census = merged(census, partial(_merged_census, self.layout, bool(columns)))
        rows = placed(keyed, count, [KEY, ORDER])
        if is_kept:
            rows, census = dask.persist(rows, census)
            self._arranged[columns] = TaskPartitions(rows, census, self.layout, self.reports)
        return TaskPartitions(rows, census, self.layout, self.reports)


@dataclass(frozen=True)
class TaskPartitions:
    """Each partition holds whole tasks. All tasks are in the order of their keys."""

    rows: LazyFrame
    census: LazyFrame  # one partition, with each task's `KEY` and `rows`, and whether it is `labelled`
    layout: Layout
    reports: Reports

    def mapped(self, work: Callable[..., Any], *shared: Any, like: pd.DataFrame) -> LazyFrame:
        """`work(layout, rows, *shared)` for each partition, with a report."""
        reporting = self.reports.reporting(partial(work, self.layout), self.rows.npartitions)
        return mapped(self.rows, reporting, *shared, like=like)


def name_keys(table: Table, columns: Sequence[str], *further: NDArray[Any]) -> Keys:
    """A hash of each row's names in those columns, in any case, and of any `further` numbers."""
    hashes = [pd.util.hash_array(each) for each in further]
    for words in map(table.words, columns):
        names = np.array([word.casefold() for word in words.distinct], object)
        hashes.append(pd.util.hash_array(names, categorize=False)[words.codes])
    return np.broadcast_to(keys_of(*hashes) >> np.uint64(1), len(table)).astype(np.int64)


def place_of(keys: Keys, partitions: int) -> Keys:
    """Each partition takes one range of keys."""
    return (keys >> 32) * partitions >> 31


def task_sizes(schema: TableSchema, table: Table, keys: Keys, horizon: int) -> "pd.Series[int]":
    """By key, about how many rows a task has once its absent steps and its horizon are added."""
    sizes = pd.Series(keys).value_counts().sort_index()
    if schema.time and schema.time.steps and table.has(schema.time.name):
        line = Timeline.of(schema, table).without_far_rows()
        end = line.whole.time[line.whole.labelled].max(initial=-np.inf)
        steps = (end - pd.Series(line.time).groupby(keys[line.rows]).min()) / schema.time.steps.length
        sizes = sizes.clip(lower=steps.clip(0, MOST_ROWS).astype(int).reindex(sizes.index, fill_value=0))
    return sizes + horizon


def batches(
    layout: Layout, rows: pd.DataFrame, reference: pd.DataFrame, schema: TableSchema, horizon: int = 0
) -> Iterator[tuple[Table, pd.DataFrame]]:
    """A partition's tasks, some at a time: as a table that refers to the reference, and packed."""
    if not len(rows):
        return
    table, keys = layout.table(rows, reference), rows[KEY].to_numpy()
    sizes = task_sizes(schema, table, keys, horizon)
    most = min(_BATCH_ROWS, _BATCH_CELLS // max(schema.width, len(table.headers)))
    firsts = np.unique((sizes.cumsum() - sizes) // most, return_index=True)[1]
    for first, last in pairwise([*keys.searchsorted(sizes.index[firsts]), len(rows)]):
        yield table.take(np.arange(first, last)), rows.iloc[first:last]


def _pack(layout: Layout, cells: pd.DataFrame, number: int) -> pd.DataFrame:
    table = without_summaries(Table(cells, layout.parts[number]))
    return packed(table.cells, number, number)


def _keyed(layout: Layout, columns: Sequence[str], partitions: int, rows: pd.DataFrame) -> pd.DataFrame:
    keys = name_keys(layout.table(rows), columns)
    return rows.assign(**{KEY: keys, PLACE: place_of(keys, partitions)})


def _census(layout: Layout, target: str, rows: pd.DataFrame) -> pd.DataFrame:
    """The labels are not read, since how to read them is not yet known."""
    cells = layout.table(rows).series(target)
    labelled = cells.notna()
    if infer_dtype(cells) == "string":
        labelled &= ~cells.str.strip().str.lower().isin(MISSING_WORDS)
    tasks = rows[[KEY, PART]].assign(rows=1, labelled=labelled.to_numpy(bool))
    return _by_key(tasks)


def _by_key(census: pd.DataFrame) -> pd.DataFrame:
    return census.groupby(KEY, as_index=False).agg({"rows": "sum", "labelled": "max", PART: "min"})


def _merged_census(layout: Layout, has_tasks: bool, census: pd.DataFrame) -> pd.DataFrame:
    census = _by_key(census)
    most = min(MOST_ROWS, MOST_CELLS // layout.empty.shape[1])
    if len(large := census[census["rows"] > most]):
        found = f"A task that begins in {layout.parts[large[PART].iloc[0]]}" if has_tasks else layout.name
        advice = (
            "Check the task column, or keep only the task's latest rows."
            if has_tasks
            else "Only a table of tasks, under the default method, can be divided."
        )
        raise InputError(f"{found} has more than {most:,} rows, the limit for one task. {advice}")
    return census


def with_column(table: PartitionedTable, name: str) -> PartitionedTable:
    """With an empty column of that name, if it has none yet."""
    if table.layout.table().has(name):
        return table
    layout = replace(table.layout, empty=table.layout.empty.assign(**{name: np.nan}))
    add = partial(_with_empty_column, table.layout.empty.shape[1])
    return PartitionedTable(mapped(table.rows, add, like=add(table.rows._meta)), layout, table.reports)


def _with_empty_column(position: int, rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.copy(deep=False)
    rows.insert(position, str(position), np.nan)
    return rows
