"""Reading rows that are all of one task, for a posterior."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from fewbayes.api.examples import Examples
from fewbayes.api.fitted import Fitted
from fewbayes.core.errors import InputError, listing
from fewbayes.data.cells.spelling import folded, spelling
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.ambiguity import ambiguities, remembering
from fewbayes.data.columns.regular_table import regularised
from fewbayes.data.columns.schema import Schema
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.stages.pipeline import Inputs, Pipeline
from fewbayes.data.stages.shared_effects import SharedEffects
from fewbayes.data.training_data import is_nothing
from fewbayes.metrics import Floats


class OneTask(NamedTuple):
    examples: Examples
    names: Mapping[str, str] = {}  # the task's, in each task column that its rows have
    ambiguities: Mapping[str, str] = {}  # what a forecast from its rows would have to ask

    def remembered_by(self, fitted: Fitted) -> Fitted:
        return fitted.using(fitted.pipeline.reading(lambda schema: remembering(schema, self.ambiguities)))


def read_one_task(
    pipeline: Pipeline, data: Any, names: Mapping[str, str], earlier: Floats | None = None
) -> OneTask:
    """The labelled rows. `names` and the `earlier` times are those of a posterior that they are added to."""
    rows, problem = None if is_nothing(data) else pipeline.open(data, labelled=True), pipeline.problem
    if not rows:
        x = torch.zeros(0, *problem.input_shape, dtype=problem.dtype)
        return OneTask(Examples(Inputs(x), np.zeros((0, *problem.target_shape))))
    if not isinstance(rows, Table):
        reader: Schema = pipeline.schema
        (values, labelled), inputs = reader.targets(rows), pipeline.apply(rows)
        return OneTask(Examples(inputs if labelled.all() else inputs.rows(labelled), values[labelled]))
    schema = pipeline.table_schema
    check_one_task(schema, rows)
    regular = regularised(schema, rows, earlier)
    values, labelled = schema.targets(table := regular.believed)
    table = table if labelled.all() else table.take(labelled)
    inputs = pipeline.apply(placed_in(names, table, pipeline), has_labels=True)
    own = {name: spelling(rows.values(name)[0]) for name in schema.task_columns if rows.has(name)}
    return OneTask(
        Examples(inputs, values[labelled], table), own, ambiguities(schema, regular, pipeline.may_count)
    )


def check_one_task(schema: TableSchema, rows: Table) -> None:
    tasks = schema.tasks(rows)
    if tasks is not None and len(names := list(dict.fromkeys(tasks.tolist()))) > 1:
        raise InputError(
            f"The rows of {rows.name} come from {len(names):,} tasks ({listing(names, 3)}), and "
            "a posterior is about one. Pass one task's rows, or give the whole table to a prior: "
            "`Prior.fill`, or `fewbayes predict`."
        )


def placed_in(names: Mapping[str, str], rows: Table, pipeline: Pipeline) -> Table:
    """The rows as those of the task with these names, which they get where shared effects depend on them."""
    for column, own in names.items():
        found = rows.words(column).distinct if rows.has(column) else []
        if others := [name for name in found if name and folded(name) != folded(own)]:
            pipeline.note(
                f"This posterior is about the {column} {own!r}, and {rows.name} has rows of another task "
                f"({listing(others, 3)}). They are taken as rows of {own!r}. For several tasks, give the "
                "whole table to the prior."
            )
    has_effects = pipeline.stage(SharedEffects) or pipeline.problem.groupings
    absent = {column: own for column, own in names.items() if has_effects and not rows.has(column)}
    return rows.with_columns(absent) if absent else rows
