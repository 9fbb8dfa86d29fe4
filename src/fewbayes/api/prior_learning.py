"""From the labelled rows of related tasks to all that a prior holds."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from fewbayes.api import preparation, warm_start
from fewbayes.api.auto import choice as auto
from fewbayes.api.auto.challenge import challenger
from fewbayes.api.fitted import Fitted
from fewbayes.api.forecasting import Outlook, series_of
from fewbayes.api.slips import note_slips
from fewbayes.api.storage import plain_settings, tensors_of
from fewbayes.api.summary import held_out_lines, kind_lines
from fewbayes.core.episodes import Tasks
from fewbayes.core.precision import full_precision
from fewbayes.core.tensor_file import digest
from fewbayes.core.threads import one_thread_in_numpy_too
from fewbayes.core.wording import counted
from fewbayes.data.labels import classes_in
from fewbayes.data.task_sources import task_source
from fewbayes.data.training_data import TrainingData
from fewbayes.inference.calibration import Calibration, Trial
from fewbayes.methods.base import Method, Model
from fewbayes.methods.episodic import TASKS_PER_STEP
from fewbayes.methods.forecasting import Forecaster
from fewbayes.training.history import History
from fewbayes.training.interruption import make_interruptible
from fewbayes.training.processes import join_team
from fewbayes.training.run import Run

_USUAL_ROWS = 10  # the most examples of an episode, and its queries, as most methods have them by default
_SPREAD_LEFT = 0.9  # with less of the labels' spread left, slips have had a say in the kind and the scale


class Trained(NamedTuple):
    fitted: Fitted
    data: TrainingData  # the rows that were believed
    tasks: Tasks
    trials: Sequence[Trial]


def learn_prior(
    data: TrainingData, method: Method, run: Run, ways: int | None, start: Fitted | None, may_replace: bool
) -> Fitted:
    """With `may_replace`, another method may prove better."""
    trained = _trained(data, method, run, ways, start)
    if not start and slips_mattered(data, trained.data):
        trained = _trained(trained.data, method, _afresh(run), ways, None)
    if may_replace and not data.is_qualified:
        with learning(trained.fitted.model, run):
            winner = challenger(trained.fitted, trained.tasks, trained.trials, replace(run, history=None))
        if winner:
            trained = _trained(trained.data, winner, _afresh(run), ways, None)
    fitted = _checked_on_held_out(trained.fitted, trained.data, trained.trials)
    if fitted.model.has_shared_posterior and not data.family:
        fitted = replace(fitted, seen_tasks=torch.from_numpy(data.task_hashes))
    return fitted


def _afresh(run: Run) -> Run:
    return replace(run, checkpoint=None, history=run.history and History(run.history.callback))


def _trained(data: TrainingData, method: Method, run: Run, ways: int | None, start: Fitted | None) -> Trained:
    data, preprocessor = preparation.for_related_tasks(data, method, ways, run.seed)
    if start:
        preprocessor = warm_start.preprocessor_of(start, method, preprocessor)
    auto.check_suits(method, preprocessor.problem, related=True)
    tasks = task_source(data, preprocessor, run.shots)
    fitted = Fitted.untrained(
        method, preprocessor, Run(run.seed, device=run.device, permissions=run.permissions)
    )
    if start:
        fitted.model.start_from(start.model)
    make_interruptible(fitted.model)
    fingerprint = _fingerprint(data, fitted, run) if run.checkpoint else ""
    run = replace(run, fingerprint=fingerprint, shared=join_team(run.device))
    with learning(fitted.model, run):
        trials = fitted.model.learn(tasks, run)
    fitted = replace(fitted, history=run.history.columns() if run.history else {})
    return Trained(fitted, believed_rows(fitted, data), tasks, trials)


def believed_rows(fitted: Fitted, data: TrainingData) -> TrainingData:
    """Without those that the model has just taken for slips, which are named."""
    if fitted.model.outlying_rows is None or data.family:
        return data
    wild = fitted.model.outlying_rows.numpy()
    note_slips(fitted.preprocessor, np.flatnonzero(wild), data.y, data.where)
    return data.rows(~wild)


def slips_mattered(given: TrainingData, believed: TrainingData) -> bool:
    """To how labels are coded, which was settled before the model could tell them."""
    is_numeric = given.schema.kind == "regression"
    return is_numeric and len(believed.y) < len(given.y) and believed.y.std() < _SPREAD_LEFT * given.y.std()


@contextmanager
def learning(model: Model, run: Run) -> Iterator[None]:
    """With the threads and the precision that suit this model's steps."""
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
    target = fitted.preprocessor.target
    if not data.is_limit.any():  # which would hide how often a value occurs
        target = target.matching_frequencies(data.rates, int(data.task_numbers.max()) + 1, held_out)
    unit = "a class" if fitted.preprocessor.problem.new_classes else "a task"
    summary = (
        *data.schema.describe(),
        *kind_lines(target, data),
        f"Fitted {fitted.method.name} on {extent(data)}.",
        *held_out_lines(trials, calibration, target, unit),
    )
    preprocessor = replace(fitted.preprocessor, target=target)
    return replace(fitted, preprocessor=preprocessor, calibration=calibration, summary=summary)


def with_outlook(fitted: Fitted, data: TrainingData) -> Fitted:
    outlook = Outlook.learn(series_of(data, fitted.preprocessor), fitted.preprocessor, fitted.run.seed)
    lines = outlook.forecaster.summary() if outlook and isinstance(outlook.forecaster, Forecaster) else ()
    return replace(fitted, outlook=outlook, summary=(*fitted.summary, *lines))


def _fingerprint(data: TrainingData, fitted: Fitted, run: Run) -> str:
    """Of all that decides the result of training; not of the device or the number of processes."""
    method, preprocessor = fitted.method, fitted.preprocessor
    numbers = [run.seed, run.steps, run.tasks_per_step, run.shots, run.queries]
    text = json.dumps([method.name, plain_settings(method), preprocessor.stored()[0], numbers])
    classes, x = (
        classes_in(data.y) if data.schema.kind == "classification" else (),
        preprocessor.training_inputs(data),
    )
    tensors = {"x": x, "y": preprocessor.y(data.y, classes, x)}
    if data.task is not None:
        tensors["task"] = torch.from_numpy(data.task)
    return digest(text, tensors | tensors_of(fitted.model))


def extent(data: TrainingData) -> str:
    if data.family:
        return "a family of tasks"
    if data.task is None:
        return f"{len(data.y):,} labelled rows of {len(classes_in(data.y)):,} classes"
    return f"{len(data.y):,} labelled rows of {counted(int(data.task.max()) + 1, 'task')}"
