"""The tasks that stand for a whole table: an even sample, and witnesses of what a sample may miss.

Every partition settles the steps, the last time and the like on these same tasks, by the code that settles
them for a table in memory. Which tasks they are follows from their names and rows alone, and not from how the
table was divided. A small table is its own reference.
"""

from functools import partial

import numpy as np
import pandas as pd

from fewbayes.core.note_filters import silenced
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.partitions.layout import KEY, ORDER, Layout
from fewbayes.data.partitions.lazy import LazyFrame, each_sorted, gathered, mapped, merged
from fewbayes.data.partitions.partitioned_table import TaskPartitions, task_sizes
from fewbayes.data.partitions.witnesses import NO_WITNESSES, fewest_witnesses, witnesses

# Over twice what the forecaster learns from, and five times what the default method's kernel does.
SAMPLE_ROWS = 100_000
LARGEST_SAMPLE = 1_000_000  # rows, as a budget of memory
_FEWEST_TASKS = 30  # as many as the kernel asks for, however long they are


def even_sample(tasks: TaskPartitions, rows: int) -> LazyFrame:
    """The packed rows of the tasks with the lowest keys, which are as good as drawn at random."""
    return _rows_of(tasks, mapped(tasks.census, partial(_first_tasks, rows), like=tasks.census._meta))


def reference(
    tasks: TaskPartitions, sample: LazyFrame, schema: TableSchema, rows: int, horizon: int = 0
) -> LazyFrame:
    """Packed rows, in one partition and in the table's order."""
    schema = schema.without_content()
    trim = partial(_trimmed, tasks.layout, schema, horizon, rows)
    sample = mapped(sample, trim, tasks.census, like=sample._meta)
    found = merged(tasks.mapped(partial(witnesses, schema), sample, like=NO_WITNESSES), fewest_witnesses)
    return _rows_of(tasks, mapped(found, _keys_of_both, sample, like=NO_WITNESSES[[KEY]]))


def _first_tasks(rows: int, census: pd.DataFrame) -> pd.DataFrame:
    """Tasks with labels are sampled apart from those without, which might crowd them out."""
    kinds = census["rows"].groupby(census["labelled"])
    before = kinds.cumsum() - census["rows"]
    return census[(before < rows) | ((kinds.cumcount() < _FEWEST_TASKS) & (before < LARGEST_SAMPLE))]


def _trimmed(
    layout: Layout, schema: TableSchema, horizon: int, rows: int, sample: pd.DataFrame, census: pd.DataFrame
) -> pd.DataFrame:
    """The census could not count the rows that absent steps and a horizon add."""
    with silenced():
        sizes = task_sizes(schema, layout.table(sample), sample[KEY].to_numpy(), horizon)
    sampled = census[census[KEY].isin(sizes.index)].assign(rows=sizes.to_numpy())
    return _of_tasks(sample, _first_tasks(rows, sampled))


def _keys_of_both(found: pd.DataFrame, sample: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({KEY: np.union1d(found[KEY], sample[KEY])})


def _rows_of(tasks: TaskPartitions, chosen: LazyFrame) -> LazyFrame:
    return each_sorted(gathered(mapped(tasks.rows, _of_tasks, chosen, like=tasks.rows._meta)), [ORDER])


def _of_tasks(rows: pd.DataFrame, chosen: pd.DataFrame) -> pd.DataFrame:
    # A partition that Dask reads back from disk is one buffer, which even its column names would keep alive.
    return rows[rows[KEY].isin(chosen[KEY])].set_axis(rows.columns.tolist(), axis=1)
