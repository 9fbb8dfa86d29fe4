"""From the labelled rows of related tasks to all that a prior holds."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fewbayes.api import warm_start
from fewbayes.api.auto import choice as auto
from fewbayes.api.auto.challenge import challenger
from fewbayes.api.examples import Examples, TaskRows
from fewbayes.api.fitted import Fitted
from fewbayes.api.forecasting import ForecastRouter
from fewbayes.api.outliers import screened_pipeline
from fewbayes.api.storage import plain_settings, tensors_of
from fewbayes.api.summary import held_out_lines, kind_lines, sample_lines
from fewbayes.core.episodes import Family, Groups, Tasks
from fewbayes.core.errors import InputError
from fewbayes.core.lazy_rows import LazyRows
from fewbayes.core.precision import full_precision
from fewbayes.core.tensor_file import digest
from fewbayes.core.threads import one_thread_in_numpy_too
from fewbayes.data.labels import classes_in
from fewbayes.data.stages.screening import note_outliers
from fewbayes.data.stages.target_coding import TargetCoding
from fewbayes.data.task_sources import task_source
from fewbayes.data.training_data import TrainingData
from fewbayes.inference.calibration import Calibration, Trial
from fewbayes.methods.base import Memory, Method, Model
from fewbayes.methods.episodic import TASKS_PER_STEP
from fewbayes.methods.forecasting import Forecaster, Panel
from fewbayes.training.history import History
from fewbayes.training.interruption import make_interruptible
from fewbayes.training.processes import join_team
from fewbayes.training.run import Run

_USUAL_ROWS = 10  # the most examples of an episode, and its queries, as most methods have them by default
# Where removing the outliers leaves less than this share of the labels' spread, they have swayed the choice
# of kind and scale, and those are chosen again. A higher share would more often cost a second fit.
_SPREAD_LEFT = 0.9
# A judgement. A family is endless, but were it weighed so, no list of tasks could count beside it.
_FAMILY_WORTH = 100


class Trained(NamedTuple):
    fitted: Fitted
    data: TrainingData  # the rows that were believed
    tasks: Tasks
    trials: Sequence[Trial]


def learn_prior(
    data: TrainingData, method: Method, run: Run, ways: int | None, start: Fitted | None, may_replace: bool
) -> Fitted:
    """With `may_replace`, another method takes its place if that proves better on held-out tasks."""
    if data.schema.kind == "regression" and data.task is None:
        raise InputError(
            "A numeric target needs related tasks: name the task column, or pass a list of (x, y) tasks. "
            "For one task, use `adapt`. If the labels are a pool's classes, pass kind='classification'."
        )
    trained = _trained(data, method, run, ways, start)
    has_outliers = data.schema.kind == "regression" and len(trained.data.y) < len(data.y)
    if not start and has_outliers and trained.data.y.std() < _SPREAD_LEFT * data.y.std():
        trained = _trained(trained.data, method, _afresh(run), ways, None)
    if may_replace and not (data.is_qualified or data.sampled_from):
        with learning(trained.fitted.model, run):
            winner = challenger(trained.fitted, trained.tasks, trained.trials, replace(run, history=None))
        if winner:
            trained = _trained(trained.data, winner, _afresh(run), ways, None)
    fitted = _checked_on_held_out(trained.fitted, trained.data, trained.trials)
    if fitted.model.remembers:
        # A family has had all the steps that its method plans, which may be more than a list would get.
        steps = len(fitted.history["step"]) if data.family and run.steps is None else run.steps
        asked = Run(steps=steps, tasks_per_step=run.tasks_per_step, shots=run.shots, queries=run.queries)
        count = task_count(trained.tasks)
        with learning(fitted.model, run):
            tensors = fitted.model.remember(trained.tasks, count, run, None)
        fitted = replace(fitted, memory=Memory(count, asked, tensors))
    if isinstance(trained.tasks, Groups) and (fitted.memory or fitted.model.has_shared_posterior):
        fitted = replace(fitted, seen_tasks=torch.from_numpy(data.task_hashes))
    return fitted


def task_count(tasks: Tasks) -> int:
    """Of tasks or classes, by which an update weighs those of different times."""
    return _FAMILY_WORTH if isinstance(tasks, Family) else len(tasks)


def _afresh(run: Run) -> Run:
    return replace(run, checkpoint=None, history=run.history and History(run.history.callback))


def _trained(data: TrainingData, method: Method, run: Run, ways: int | None, start: Fitted | None) -> Trained:
    method = warm_start.method_after(start, method) if start else method
    pipeline, data = screened_pipeline(data, method, run.seed, is_related=True, ways=ways)
    if start:
        pipeline = warm_start.pipeline_of(start, method, pipeline)
    auto.check_suits(method, pipeline.problem, related=True)
    tasks = task_source(data, pipeline, run.shots)
    fitted = Fitted.untrained(method, pipeline, Run(run.seed, device=run.device, permissions=run.permissions))
    if start:
        fitted.model.start_from(start.model)
    make_interruptible(fitted.model)
    fingerprint = _fingerprint(data, fitted, run) if run.checkpoint else ""
    run = replace(run, fingerprint=fingerprint, shared=join_team(run.device))
    with learning(fitted.model, run):
        trials = fitted.model.learn(tasks, run)
    fitted = replace(fitted, history=run.history.columns() if run.history else {})
    return Trained(fitted, data.rows(~noted_outliers(fitted, data)), tasks, trials)


def noted_outliers(fitted: Fitted, data: TrainingData) -> NDArray[np.bool_]:
    """The rows that the model has just taken for outliers, each of which is named in a note."""
    if fitted.model.outlying_rows is None or data.family:
        return np.zeros(len(data.y), bool)
    is_outlier = fitted.model.outlying_rows.numpy()
    note_outliers(data.schema, np.flatnonzero(is_outlier), data.y, data.where)
    return is_outlier


@contextmanager
def learning(model: Model, run: Run) -> Iterator[None]:
    """Sets the threads and the precision that suit this model's steps."""
    rows = (run.shots[1] if run.shots else _USUAL_ROWS) + (run.queries or _USUAL_ROWS)
    ways = model.problem.classes if model.problem.new_classes else 1
    is_large = model.gains_by_threads(rows * ways * (run.tasks_per_step or TASKS_PER_STEP))
    with (
        nullcontext() if is_large else one_thread_in_numpy_too(),
        nullcontext() if model.learns_despite_rounding else full_precision(),
    ):
        yield


@one_thread_in_numpy_too()
def _checked_on_held_out(fitted: Fitted, data: TrainingData, trials: Sequence[Trial]) -> Fitted:
    calibration = Calibration.learn(trials, widen=not fitted.method._traits.self_calibrating)
    held_out = ((calibration.apply(each.predictive, each.shots), each.y, each.mask) for each in trials)
    target = fitted.pipeline.target
    if not data.is_limit.any():  # Limits would hide how often a value occurs
        target = target.matching_frequencies(data.rates, int(data.task_numbers.max()) + 1, held_out)
    unit = "a class" if fitted.pipeline.problem.new_classes else "a task"
    summary = (
        *data.schema.describe(),
        *kind_lines(target, data),
        f"Fitted {fitted.method.name} on {data.extent}.",
        *sample_lines(fitted.model),
        *held_out_lines(trials, calibration, target, unit),
    )
    pipeline = fitted.pipeline.using(TargetCoding(target))
    return replace(fitted, pipeline=pipeline, calibration=calibration, summary=summary)


def with_router(fitted: Fitted, data: TrainingData) -> Fitted:
    """With a forecaster for the rows that come after a task's labels."""
    router = ForecastRouter.learn(training_history(fitted, data), fitted.pipeline, fitted.run.seed)
    lines = router.forecaster.summary() if router and isinstance(router.forecaster, Forecaster) else ()
    return replace(fitted, router=router, summary=(*fitted.summary, *lines))


def training_history(fitted: Fitted, data: TrainingData) -> Panel | None:
    assert data.table is not None
    examples = Examples(fitted.pipeline.apply(data.table), data.y, data.table, data.task)
    return TaskRows(fitted, examples).history


def _fingerprint(data: TrainingData, fitted: Fitted, run: Run) -> str:
    """A hash of all that decides the result of training, which the device and the processes do not."""
    method, pipeline, tensors = fitted.method, fitted.pipeline, tensors_of(fitted.model)
    numbers = [run.seed, run.steps, run.tasks_per_step, run.shots, run.queries]
    text = json.dumps([method.name, plain_settings(method), pipeline.stored({}), numbers])
    x, task = pipeline.training_inputs(data), torch.from_numpy(data.task_numbers)
    y = pipeline.labels.encode(data.y, classes_in(data.y) if pipeline.problem.classes else (), x)
    # A Dataset may augment its items at random, so it is known by its labels alone.
    inputs = {} if isinstance(x, LazyRows) else {"x": x}
    return digest(text, inputs | {"y": y, "task": task} | tensors)
