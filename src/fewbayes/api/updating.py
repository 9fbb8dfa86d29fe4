"""A prior that has seen further tasks too, without the earlier ones at hand."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from fewbayes.api.fitted import Fitted
from fewbayes.api.population import check_has_shared_posterior
from fewbayes.api.prior_learning import learning, noted_outliers, with_router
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
from fewbayes.data.stages.pipeline import Pipeline
from fewbayes.data.stages.screening import Screening
from fewbayes.data.stages.timing import Timing
from fewbayes.data.task_sources import task_source
from fewbayes.data.training_data import TrainingData, read_training_data
from fewbayes.inference.calibration import Calibration
from fewbayes.training.history import History


def updated(before: Fitted, tasks: Any) -> Fitted:
    check_has_shared_posterior(before, "take in further tasks")
    data = _read(before.pipeline, tasks, before.run.seed)
    earlier, seen = _task_hashes(before, data)
    pipeline, growth = before.pipeline.updated(data)
    x = pipeline.training_inputs(data)
    pipeline = pipeline.for_labels(data.y, x, data.where)
    if data.family:
        source = task_source(data, pipeline, None)
    else:
        source = pipeline.labels.groups(data.y, pipeline.classes, x, data.task_numbers)
    fitted = Fitted.untrained(before.method, pipeline, before.run.restricted_to(data.permissions))
    history = History()
    with learning(fitted.model, fitted.run):
        trials = fitted.model.learn_more(before.model, growth, source, replace(fitted.run, history=history))
        calibration = before.calibration.joined(Calibration.learn(trials, widen=False))
    noted_outliers(fitted, data)
    inform(line := f"Updated with {data.extent}.")
    fitted = replace(
        fitted,
        calibration=calibration,
        summary=(*before.summary, line),
        history=history.columns(),
        router=before.router,
        seen_tasks=torch.cat([earlier, seen]),
    )
    # The forecaster cannot go on learning, so it is that of whichever brought more tasks.
    if before.router and len(seen) > len(earlier) and not data.is_qualified:
        refitted = with_router(fitted.using(pipeline.using(Timing(pipeline.last_time))), data)
        return refitted if refitted.router else fitted
    return fitted


def _read(old: Pipeline, tasks: Any, seed: int) -> TrainingData:
    schema = old.schema
    if isinstance(schema, TableSchema) != is_table(tasks):
        form = "a table" if isinstance(schema, TableSchema) else "a list of (x, y) tasks"
        raise InputError(f"The prior was not fitted on data of this form; pass {form}.")
    if not isinstance(schema, TableSchema):
        data = read_training_data(tasks, Roles(kind=old.problem.kind), seed, related=True)
        if data.task is None or data.x.shape[1:] != old.problem.input_shape:
            raise InputError(f"Pass a list of (x, y) tasks whose x has {old.problem.features} columns.")
        return data
    table = open_table(tasks)
    for name in schema.task_columns:
        table.header(name)  # which refuses a table without it
    for name, reason in schema.left_out:
        if reason == CONSTANT and table.has(name) and len(table.words(name).distinct) > 1:
            note(f"Column {name!r} never varied in the first fit, and is left out. To use it, fit again.")
    roles = Roles(kind=None if old.may_count else schema.kind)
    data = read_training_data(table, roles, seed, related=True, known=_with_further_levels(schema, table))
    return data.rows(~duplicate_rows(schema, data.table)) if data.table and old.stage(Screening) else data


def _with_further_levels(schema: TableSchema, table: Table) -> TableSchema:
    """With a feature for each further level of a category. Beside an embedding, features stay as they are."""
    labelled = table.take(schema.targets(table).labelled)
    if schema.source != "table" or not len(labelled):
        return schema
    features = tuple(each.grown(labelled) if isinstance(each, Category) else each for each in schema.features)
    return replace(schema.with_own_notes(), features=features)


def _task_hashes(before: Fitted, data: TrainingData) -> tuple[torch.Tensor, torch.Tensor]:
    """Those of the earlier tasks and those of the further ones, unless one would count twice."""
    earlier = torch.zeros(0, dtype=torch.int64) if before.seen_tasks is None else before.seen_tasks
    hashes = earlier[:0] if data.family else torch.from_numpy(data.task_hashes)
    if (is_known := torch.isin(hashes, earlier).numpy()).any():
        names = data.schema.tasks(data.table) if data.table and isinstance(data.schema, TableSchema) else None
        known = (np.arange(len(hashes)) if names is None else pd.unique(names))[is_known].tolist()
        raise InputError(
            f"The prior has already seen {counted(len(known), 'task')} of {data.name} ({listing(known, 4)}), "
            "which would count twice. Leave out their rows or, if they are other tasks, rename them. "
            "Further rows of a known task belong in `adapt` or `predict`, or in a new fit."
        )
    return earlier, hashes
