"""A prior that has seen further tasks too, without the earlier ones at hand."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from fewbayes.api.fitted import Fitted
from fewbayes.api.population import check_has_shared_posterior
from fewbayes.api.preparation import with_layout
from fewbayes.api.prior_learning import believed_rows, extent, learning, with_outlook
from fewbayes.core.errors import InputError, listing
from fewbayes.core.feedback import inform, note
from fewbayes.core.wording import counted
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.duplicates import duplicate_rows
from fewbayes.data.columns.feature_choice import CONSTANT
from fewbayes.data.columns.features import Category
from fewbayes.data.columns.roles import Roles
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.files.reading import is_table, open_table
from fewbayes.data.preprocessor import Preprocessor
from fewbayes.data.task_sources import groups_of, task_source
from fewbayes.data.training_data import TrainingData, read_training_data
from fewbayes.inference.calibration import Calibration
from fewbayes.methods.base import Growth
from fewbayes.training.history import History


def updated(before: Fitted, tasks: Any) -> Fitted:
    check_has_shared_posterior(before, "take in further tasks")
    preprocessor, growth, data = _read(before.preprocessor, tasks, before.run.seed)
    seen = _with_new_tasks(before, data)
    x = preprocessor.training_inputs(data)
    preprocessor = preprocessor.for_labels(data.y, x, data.where)
    source = task_source(data, preprocessor, None) if data.family else groups_of(data, preprocessor, x)
    run = before.run.restricted_to(data.permissions)
    fitted, history = Fitted.untrained(before.method, preprocessor, run), History()
    with learning(fitted.model, run):
        trials = fitted.model.learn_more(before.model, growth, source, replace(run, history=history))
        calibration = before.calibration.joined(Calibration.learn(trials, widen=False))
    line = f"Updated with {extent(data)}."
    believed_rows(fitted, data)  # which names the others
    inform(line)
    fitted = replace(
        before,
        model=fitted.model,
        preprocessor=_with_last_time(preprocessor, data),
        run=run,
        calibration=calibration,
        summary=(*before.summary, line),
        history=history.columns(),
        seen_tasks=seen,
    )
    # The forecaster cannot go on learning, so it is that of whichever brought more tasks.
    if (
        before.outlook
        and before.seen_tasks is not None
        and len(seen) > 2 * len(before.seen_tasks)
        and not data.is_qualified
    ):
        refitted = with_outlook(fitted.using(replace(fitted.preprocessor, later_features=())), data)
        return refitted if refitted.outlook else fitted
    return fitted


def _read(old: Preprocessor, tasks: Any, seed: int) -> tuple[Preprocessor, Growth, TrainingData]:
    schema, same = old.schema, torch.arange(old.problem.features)
    if isinstance(schema, TableSchema) != is_table(tasks):
        form = "a table" if isinstance(schema, TableSchema) else "a list of (x, y) tasks"
        raise InputError(f"The prior was not fitted on data of this form; pass {form}.")
    if not isinstance(schema, TableSchema):
        data = read_training_data(tasks, Roles(kind=old.problem.kind), seed, related=True)
        if data.task is None or data.x.shape[1:] != old.problem.input_shape:
            raise InputError(f"Pass a list of (x, y) tasks whose x has {old.problem.features} columns.")
        return old, Growth(same, same[:0], same[:0]), data
    table = open_table(tasks)
    for name in schema.task_columns:
        table.header(name)  # which refuses a table without it
    _note_unused_columns(schema, table)
    labelled = table.take(schema.targets(table).labelled)
    preprocessor, growth = _grown(old, schema, labelled) if len(labelled) else (old, Growth(same, same, same))
    data = read_training_data(
        table,
        Roles(kind=None if old.may_count else schema.kind),
        seed,
        related=True,
        known=preprocessor.schema,
    )
    assert data.table is not None
    preprocessor = replace(preprocessor, schema=data.schema)
    return preprocessor, growth, data.rows(~duplicate_rows(schema, data.table)) if old.screens else data


def _grown(old: Preprocessor, before: TableSchema, table: Table) -> tuple[Preprocessor, Growth]:
    """With a feature for each further level of a category. Beside an embedding, features stay as they are."""
    if before.source != "table":
        same = torch.arange(old.problem.features)
        return old, Growth(same, same[:0], same[:0])
    features = tuple(each.grown(table) if isinstance(each, Category) else each for each in before.features)
    schema = replace(before, features=features, _noted=set())
    moved, added, siblings = list[int](), list[int](), list[int]()
    for was, now in zip(before.spans().values(), schema.spans().values(), strict=True):
        moved += now[: len(was)]
        added += now[len(was) :]
        siblings += [was.start] * (len(now) - len(was))
    problem = replace(old.problem, input_shape=(old.problem.input_shape[0] + len(added),))
    preprocessor = replace(
        old,
        schema=schema,
        problem=with_layout(problem, schema),
        powers=old.powers and replace(old.powers, columns=[moved[at] for at in old.powers.columns]),
        imputation=old.imputation and old.imputation.placed(moved, schema.width),
        later_features=(*(moved[at] for at in old.later_features), *added),
    )
    return preprocessor, Growth(*(torch.tensor(each, dtype=torch.int64) for each in (moved, added, siblings)))


def _note_unused_columns(schema: TableSchema, table: Table) -> None:
    for name, reason in schema.left_out:
        if reason == CONSTANT and table.has(name) and len(table.words(name).distinct) > 1:
            note(f"Column {name!r} never varied in the first fit, and is left out. To use it, fit again.")


def _with_new_tasks(before: Fitted, data: TrainingData) -> torch.Tensor:
    """The hashes of all tasks, unless one would count twice."""
    seen = torch.zeros(0, dtype=torch.int64) if before.seen_tasks is None else before.seen_tasks
    hashes = seen[:0] if data.family else torch.from_numpy(data.task_hashes)
    if (is_known := torch.isin(hashes, seen).numpy()).any():
        names = data.schema.tasks(data.table) if data.table and isinstance(data.schema, TableSchema) else None
        known = (np.arange(len(hashes)) if names is None else pd.unique(names))[is_known].tolist()
        raise InputError(
            f"The prior has already seen {counted(len(known), 'task')} of {data.name} ({listing(known, 4)}), "
            "which would count twice. Leave out their rows or, if they are other tasks, rename them. "
            "Further rows of a known task belong in `adapt` or `predict`, or in a new fit."
        )
    return torch.cat([seen, hashes])


def _with_last_time(preprocessor: Preprocessor, data: TrainingData) -> Preprocessor:
    if preprocessor.last_time is None or not (data.table and isinstance(data.schema, TableSchema)):
        return preprocessor
    latest = np.fmax.reduce(data.schema.times(data.table), initial=preprocessor.last_time)
    return replace(preprocessor, last_time=float(latest))
