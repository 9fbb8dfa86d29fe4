"""A prior that has seen further tasks too, without the earlier ones at hand."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from fewbayes.api.fitted import Fitted
from fewbayes.api.outliers import find_outliers, needs_screening
from fewbayes.api.prior_learning import learning, noted_outliers, task_count, with_router
from fewbayes.api.summary import sample_lines
from fewbayes.core.errors import InputError, listing
from fewbayes.core.feedback import inform, note
from fewbayes.core.wording import counted
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.arrays import Arrays, ArraySchema
from fewbayes.data.columns.duplicates import duplicate_rows
from fewbayes.data.columns.feature_choice import CONSTANT
from fewbayes.data.columns.features import Category
from fewbayes.data.columns.roles import Roles
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.files.reading import is_table, open_table
from fewbayes.data.stages.pipeline import Pipeline
from fewbayes.data.stages.scaling import ColumnMoments, Scaling
from fewbayes.data.stages.screening import Screening
from fewbayes.data.stages.target_coding import TargetCoding
from fewbayes.data.stages.timing import Timing
from fewbayes.data.task_sources import further_source
from fewbayes.data.training_data import TrainingData, read_training_data
from fewbayes.inference.calibration import Calibration
from fewbayes.likelihoods.gaussian import Regression
from fewbayes.methods.base import Earlier, Memory, Method, Recoding
from fewbayes.methods.episodic import EpisodicModel
from fewbayes.metrics import Floats
from fewbayes.training.history import History


def updated(before: Fitted, tasks: Any) -> Fitted:
    check_can_update(before)
    data, memory = _read(before, tasks), before.memory or Memory()
    earlier_tasks, seen = task_hashes(before, data)
    pipeline, growth = before.pipeline.updated(data)
    pipeline, data = _for_labels(before.method, pipeline, data)
    any_ways = not isinstance(before.model, EpisodicModel)  # which would need whole episodes
    source = further_source(data, pipeline, any_ways, memory.run.shots)
    count, recoding = data.sampled_from or task_count(source), Recoding()
    share = count / (memory.tasks + count)
    if before.model.takes_recoding:
        pipeline, recoding = _rescaled(before.method, pipeline, data, share)
        source = further_source(data, pipeline, any_ways, memory.run.shots)
    fitted = Fitted.untrained(before.method, pipeline, before.run.restricted_to(data.permissions))
    earlier, history = Earlier(before.model, memory, growth, recoding), History()
    run = replace(memory.run, seed=fitted.run.seed, device=fitted.run.device, history=history)
    with learning(fitted.model, run):
        trials = fitted.model.learn_more(earlier, source, count, run)
        later = Calibration.learn(trials, widen=not before.method._traits.self_calibrating)
        if before.memory:
            tensors = fitted.model.remember(source, count, run, earlier)
            fitted = replace(fitted, memory=Memory(memory.tasks + count, memory.run, tensors))
    noted_outliers(fitted, data)
    lines = [f"Updated with {data.extent}.", *sample_lines(fitted.model)]
    inform("\n".join(lines))
    fitted = replace(
        fitted,
        calibration=before.calibration.joined(later, share),
        summary=(*before.summary, *lines),
        history=history.columns(),
        router=before.router,
        seen_tasks=torch.cat([earlier_tasks, seen]),
    )
    # The forecaster cannot go on learning, so it is that of whichever brought more tasks.
    if before.router and (data.sampled_from or len(seen)) > len(earlier_tasks) and not data.is_qualified:
        refitted = with_router(fitted.using(pipeline.using(Timing(pipeline.last_time))), data)
        return refitted if refitted.router else fitted
    return fitted


def check_can_update(fitted: Fitted) -> None:
    if fitted.memory or fitted.model.has_shared_posterior:
        return
    if fitted.model.remembers or fitted.method._traits.models_tables:
        raise InputError(
            "This prior was saved by an earlier release, which kept no posterior over what tasks share, "
            "so it cannot take in further tasks. Fit it again, on the earlier and the further tasks."
        )
    raise InputError(
        f"{fitted.method.name} keeps no posterior over what tasks share, so it cannot take in further tasks. "
        "Fit it again on all the tasks, or derive its model from EpisodicModel."
    )


def _for_labels(method: Method, pipeline: Pipeline, data: TrainingData) -> tuple[Pipeline, TrainingData]:
    """With a kind of target that holds the further labels, and without any outliers, as in `fit`."""
    if pipeline.problem.kind == "classification":
        return pipeline, data
    x = pipeline.training_inputs(data)
    pipeline = pipeline.for_labels(data.y, x, data.where)
    if needs_screening(method, pipeline, len(data.y)):
        data = data.rows(~find_outliers(pipeline, x, data.y, data.task_numbers, data.where))
    return pipeline, data


def _rescaled(
    method: Method, pipeline: Pipeline, data: TrainingData, share: float
) -> tuple[Pipeline, Recoding]:
    """Scaled as one fit on all the tasks would be, of which the further ones are that `share`."""

    def pooled(centre: Any, scale: Any, values: NDArray[Any]) -> tuple[Floats, Floats]:
        further = ColumnMoments.of(values)._replace(rows=share)
        _, centre, variance = ColumnMoments(1 - share, centre, scale**2).pooled(further)
        return centre, np.sqrt(variance)

    recoding, target = Recoding(), pipeline.target
    if isinstance(target, Regression) and method._scales_target:
        centre, scale = map(float, pooled(0, 1, target.encode(data.y, (), torch.float64).numpy().ravel()))
        recoding = recoding._replace(y_scale=1 / scale, y_shift=-centre / scale)
        pipeline = pipeline.using(TargetCoding(target.rescaled(centre, scale)))
    if old := pipeline.stage(Scaling):
        new = Scaling(*pooled(old.centre, old.scale, data.x))
        x_scale, x_shift = (
            torch.from_numpy(each) for each in (old.scale / new.scale, new.standardised(old.centre))
        )
        recoding, pipeline = recoding._replace(x_scale=x_scale, x_shift=x_shift), pipeline.using(new)
    return pipeline, recoding


def _read(before: Fitted, tasks: Any) -> TrainingData:
    old, seed = before.pipeline, before.run.seed
    schema, is_pool = old.schema, old.problem.new_classes
    arrays = (
        "an (x, y) pool of classes or a Dataset" if is_pool else "a list of (x, y) tasks or a task function"
    )
    form = "a table" if isinstance(schema, TableSchema) else arrays
    other_form = InputError(f"The prior was not fitted on data of this form; pass {form}.")
    if isinstance(schema, TableSchema) != is_table(tasks):
        raise other_form
    if not isinstance(schema, TableSchema):
        data = read_training_data(tasks, Roles(kind=old.problem.kind), seed, related=True)
        if data.family if is_pool else data.task is None:
            raise other_form
        assert isinstance(data.schema, ArraySchema)
        rows = Arrays(data.x, data.y, data.name, data.schema.fields)
        schema.inputs(rows), schema.targets(rows)  # which refuse other shapes
        return replace(data, schema=schema)
    table = open_table(tasks)
    for name in schema.task_columns:
        table.header(name)  # which refuses a table without it
    for name, reason in schema.left_out:
        if reason == CONSTANT and table.has(name) and len(table.words(name).distinct) > 1:
            note(f"Column {name!r} never varied in the first fit, and is left out. To use it, fit again.")
    roles = Roles(kind=None if old.may_count else schema.kind)
    # A network has an input for each feature, and no more can be added.
    known = (
        _with_further_levels(schema, table)
        if before.method._traits.models_tables
        else schema.with_own_notes()
    )
    data = read_training_data(table, roles, seed, related=True, known=known)
    return without_duplicates(old, data)


def without_duplicates(pipeline: Pipeline, data: TrainingData) -> TrainingData:
    """As the pipeline's first fit took its rows."""
    if not (data.table and pipeline.stage(Screening)):
        return data
    return data.rows(~duplicate_rows(pipeline.table_schema, data.table))


def _with_further_levels(schema: TableSchema, table: Table) -> TableSchema:
    """With a feature for each further level of a category. Beside an embedding, features stay as they are."""
    labelled = table.take(schema.targets(table).labelled)
    if schema.source != "table" or not len(labelled):
        return schema
    features = tuple(each.grown(labelled) if isinstance(each, Category) else each for each in schema.features)
    return replace(schema.with_own_notes(), features=features)


def task_hashes(before: Fitted, data: TrainingData) -> tuple[torch.Tensor, torch.Tensor]:
    """Those of the earlier tasks and those of the further ones, unless one would count twice."""
    earlier = torch.zeros(0, dtype=torch.int64) if before.seen_tasks is None else before.seen_tasks
    is_nameless = data.family or before.pipeline.problem.new_classes
    hashes = earlier[:0] if is_nameless else torch.from_numpy(data.task_hashes)
    if (is_known := torch.isin(hashes, earlier).numpy()).any():
        names = data.schema.tasks(data.table) if data.table and isinstance(data.schema, TableSchema) else None
        known = (np.arange(len(hashes)) if names is None else pd.unique(names))[is_known].tolist()
        raise InputError(
            f"The prior has already seen {counted(len(known), 'task')} of {data.name} ({listing(known, 4)}), "
            "which would count twice. Leave out their rows or, if they are other tasks, rename them. "
            "Further rows of a known task belong in `adapt` or `predict`, or in a new fit."
        )
    return earlier, hashes
