"""Tasks that show what is true of a table as soon as one task has it: its last date, a class, a repeated row.

A trait is a reason with a value. Its witness is the task with the lowest key that has it, which is in the
even sample anyway if the trait is common. Of each reason, only the values at both ends are kept.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.errors import InputError
from fewbayes.core.note_filters import silenced
from fewbayes.data.cells.limits import MOST_CLASSES
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.duplicates import AlikeRows
from fewbayes.data.columns.feature_choice import CONSTANT, EMPTY
from fewbayes.data.columns.features import MOST_LEVELS, Category
from fewbayes.data.columns.groups import filled_rows
from fewbayes.data.columns.step_groups import is_same_step, step_classes
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.columns.time_zones import winter_offsets
from fewbayes.data.columns.timeline import TASKS_PER_MISTAKE, Timeline
from fewbayes.data.partitions.layout import KEY, Layout
from fewbayes.data.partitions.partitioned_table import Keys, name_keys

NO_WITNESSES = pd.DataFrame(
    {"reason": pd.array([], "string"), "value": np.zeros(0), KEY: np.zeros(0, np.int64), "ends": 0}
)
_SEVERAL = 10  # at each end, where a rule asks for more than one case before it acts
_MOST_TIMES = 10_000  # at each end; together they are over two years of hours
_FEW_LABELS = 20  # more than any task needs in order to be forecast


class Trait(NamedTuple):
    reason: str
    rows: NDArray[Any]  # that have it, as positions or as a mask
    values: Any = 0.0  # of those rows
    ends: int = 1  # how many of the lowest values need a witness, and of the highest


def witnesses(schema: TableSchema, layout: Layout, rows: pd.DataFrame, sample: pd.DataFrame) -> pd.DataFrame:
    """Those of one partition. Its notes are left to the work that follows."""
    if not len(rows):
        return NO_WITNESSES
    table, keys, found = layout.table(rows, sample), rows[KEY].to_numpy(), [NO_WITNESSES]
    with silenced():
        for reason, chosen, values, ends in _traits(schema.with_own_notes(), table, keys):
            cases = pd.DataFrame({"value": values, KEY: keys[chosen]}).astype({"value": float})
            cases = cases.groupby("value", as_index=False).min()
            found.append(fewest_witnesses(cases.assign(reason=reason, ends=ends)))
    return pd.concat(found, ignore_index=True).astype(NO_WITNESSES.dtypes)


def fewest_witnesses(found: pd.DataFrame) -> pd.DataFrame:
    found = found.sort_values(["reason", "value", KEY]).drop_duplicates(["reason", "value"])
    by_reason = found.groupby("reason")
    return found[np.minimum(by_reason.cumcount(), by_reason.cumcount(ascending=False)) < found["ends"]]


def _traits(schema: TableSchema, table: Table, keys: Keys) -> Iterator[Trait]:
    values, labelled = schema.target_column.read(table)
    yield Trait("blank", ~labelled)
    if schema.kind == "regression":
        yield Trait("label", labelled, values[labelled])
        yield Trait("zero", labelled & (values == 0))
        yield Trait("fraction", labelled & (values % 1 != 0))
        yield Trait("limit", schema.sides(table) != 0)
    else:
        yield Trait("class", labelled, name_keys(table, [schema.target])[labelled], MOST_CLASSES)
    if alike := AlikeRows.of(schema, table):
        copies = alike.rows[alike.earlier > 0]
        yield Trait("duplicate", copies, keys[copies], _SEVERAL)
    for feature in schema.features:
        yield Trait(f"empty {feature.name}", labelled & feature.empties(table))
        if isinstance(feature, Category):
            yield Trait(
                f"level {feature.name}", labelled, name_keys(table, [feature.name])[labelled], MOST_LEVELS
            )
    for name, why in schema.left_out:
        if why in (CONSTANT, EMPTY) and table.has(name):
            with suppress(InputError):  # lists and the like
                yield Trait(f"level {name}", labelled, name_keys(table, [name])[labelled], _SEVERAL)
    if schema.time:
        yield from _traits_in_time(schema, table, keys)


def _traits_in_time(schema: TableSchema, table: Table, keys: Keys) -> Iterator[Trait]:
    line = Timeline.of(schema, table)
    sample, task = line.whole.without_far_rows(), line.table_tasks
    # Were there more of these, a few mistyped dates would pass for a period of their own.
    ends = max(1, sample.task_count // (3 * TASKS_PER_MISTAKE))
    yield Trait("time", line.rows, line.time, ends)
    yield Trait("time of a label", line.rows[line.labelled], line.time[line.labelled], ends)
    kinds = pd.DataFrame({"step": step_classes(line), "zone": winter_offsets(line)}).iloc[line.task]
    for kind, own in kinds.groupby(["step", "zone"]).indices.items():
        yield Trait(f"time of {np.array(kind, np.int64)}", line.rows[own], line.time[own])
    for reason, has in [
        ("repeat", line.is_repeat),
        ("gap", (line.gaps > 0) & ~is_same_step(line.gaps, line.usual_gaps[line.task])),
    ]:
        yield Trait(reason, line.rows[has], keys[line.rows[has]], _SEVERAL)
    yield Trait("labels", np.arange(len(table)), line.count(line.labelled).clip(max=_FEW_LABELS)[task])
    is_followed = np.r_[line.labelled[1:] & (np.diff(line.task) == 0), False][: len(line)]
    yield Trait("blank before a label", line.rows[~line.labelled & is_followed])
    yield Trait("no time", np.isnan(schema.times(table)))
    named = set(map(table.header, filter(table.has, (schema.target, line.column.name, *schema.task_columns))))
    for name in set(table.headers) - named:
        yield Trait(f"varying {name}", filled_rows(table, name, task)[1][task])
    if line.column.absent == "zero":
        yield from _traits_of_absent_steps(schema, table, line, sample)


def _traits_of_absent_steps(
    schema: TableSchema, table: Table, line: Timeline, sample: Timeline
) -> Iterator[Trait]:
    """An absent step takes a column's value from other tasks at that time, if they always agree on it."""
    within = line.take(
        (line.time >= sample.time.min(initial=np.inf)) & (line.time <= sample.time.max(initial=-np.inf))
    )
    yield Trait("every time", within.rows, within.time, _MOST_TIMES)
    times, firsts = np.unique(sample.time, return_index=True)
    within = within.take(np.isin(within.time, times))
    counterparts = sample.rows[firsts[times.searchsorted(within.time)]]
    for name in filter(table.has, (*(each.name for each in schema.features), *schema.grouping_columns)):
        differs = name_keys(table, [name])[within.rows] != name_keys(table.whole, [name])[counterparts]
        yield Trait(f"own {name}", within.rows[differs])
