"""The ways to get a prior or a posterior: `fit`, `adapt` and `load`."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from fewbayes.api import preparation, warm_start
from fewbayes.api.auto import choice as auto
from fewbayes.api.auto.challenge import challenger
from fewbayes.api.fitted import Fitted
from fewbayes.api.forecasting import Outlook, panel_of
from fewbayes.api.posterior import Posterior, condition
from fewbayes.api.prior import Prior
from fewbayes.api.storage import Head, load_model, plain_settings, tensors_of
from fewbayes.api.summary import held_out_lines, kind_lines
from fewbayes.core.arguments import whole_number
from fewbayes.core.batches import Rows
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform, note
from fewbayes.core.model_path import check_model_path
from fewbayes.core.permissions import UNRESTRICTED
from fewbayes.core.precision import full_precision
from fewbayes.core.tensor_file import digest
from fewbayes.core.threads import one_thread_in_numpy_too
from fewbayes.data.columns.roles import Roles
from fewbayes.data.preprocessor import Examples, Inputs, classes_in
from fewbayes.data.task_sources import task_source
from fewbayes.data.training_data import TrainingData, read_training_data
from fewbayes.inference.calibration import Calibration, Trial
from fewbayes.likelihoods.torch_family import Family
from fewbayes.methods.base import Method, Model
from fewbayes.methods.episodic import TASKS_PER_STEP
from fewbayes.methods.registry import resolve
from fewbayes.training.history import Callback, History
from fewbayes.training.interruption import make_interruptible
from fewbayes.training.processes import choose_device, join_team
from fewbayes.training.run import Run

_USUAL_ROWS = 10  # the most examples of an episode, and its queries, as most methods have them by default


def fit(
    data: Any,
    *,
    target: str | None = None,
    task: str | Sequence[str] | None = None,
    time: str | None = None,
    text: str | None = None,
    image: str | None = None,
    encoder: str | None = None,
    prompt: str | None = None,
    ignore: str | Sequence[str] = (),
    categories: str | Sequence[str] = (),
    kind: str | None = None,
    bounds: tuple[float, float] | None = None,
    method: str | Method = "auto",
    seed: int = 0,
    steps: int | None = None,
    tasks_per_step: int | None = None,
    ways: int | None = None,
    shots: int | tuple[int, int] | None = None,
    queries: int | None = None,
    device: str | torch.device = "auto",
    compile: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    callback: Callback | None = None,
    start: Prior | None = None,
) -> Prior:
    """Learn what related tasks have in common.

    Args:
        data: A path or DataFrame; a list of (x, y) tasks; one (x, y) pool of classes; or a function
            from a `numpy.random.Generator` to one task's (x, y), whose first rows are the examples.
        target: The column to predict. Rows where it is empty are passed over.
        task: The column that says which task a row belongs to. Without it, the target's classes
            form a pool from which tasks are drawn, and the prior adapts to classes never seen.
            Several columns are nested, outermost first: `["school", "class"]`.
        time: The column that orders a task's rows: dates, periods or numbers. Rows after a task's
            last label are then forecast. It is inferred where one column clearly is that.
        text: A column of texts, to be embedded by `encoder`.
        image: A column of image paths, to be embedded by `encoder`.
        encoder: A Hugging Face model's name or folder, or "none" for raw pixels.
        prompt: Words to put before each text, for encoders that need them.
        ignore: Columns not to learn from.
        categories: Columns of numbers that are names, not quantities.
        kind: "regression" (any number), "amount", "count", "bounded", "rating" or "classification".
            By default, the kinds that fit a table's labels compete on held-out tasks.
        bounds: The lowest and the highest value of a bounded target or a rating.
        method: A name, or settings from `fewbayes.methods`.
        seed: The source of all randomness.
        steps: Take exactly this many training steps, instead of stopping by held-out tasks.
        tasks_per_step: Tasks in each training step.
        ways: Classes in each episode drawn from a pool.
        shots: Examples in each episode (of each class, in a pool): a number, or (fewest, most).
        queries: Rows scored in each episode (of each class, in a pool).
        device: "auto" uses a GPU where there is one.
        compile: Compile the training step, for methods that gain by it.
        checkpoint: A file to save progress in. The same call resumes from it.
        callback: Called after every training step with a dict of `step`, `loss` and, where one was
            taken, `held_out_loss`. Training stops if it returns True.
        start: A prior whose weights to go on from. The data is read and scaled as its data was, and
            the method is its method unless another is given.
    """
    history, earlier = History(callback), None if start is None else warm_start.opened(start)
    run = Run(
        seed=whole_number(seed, "seed", 0),
        steps=_optional(steps, "steps", 0),
        tasks_per_step=_optional(tasks_per_step, "tasks_per_step"),
        shots=_shot_range(shots),
        queries=_optional(queries, "queries"),
        device=choose_device(device),
        compile=compile,
        checkpoint=None if checkpoint is None else check_model_path(checkpoint, "checkpoint"),
        history=history,
    )
    chosen = _resolved(method) or (earlier.method if earlier else None)
    if chosen and chosen._likelihood is not None:
        kind = kind or "regression"  # whole numbers are then counts or the like, not classes
    roles = Roles(
        target, task, text, image, encoder, ignore, kind, time, bounds, categories, None, prompt, run.device
    )
    shrinks = chosen is None or chosen._network is None  # a user's own expects an input for each feature
    rows = read_training_data(
        data, roles, run.seed, True, shrinks, earlier.preprocessor.schema if earlier else None
    )
    run = run.restricted_to(rows.permissions & (earlier.run.permissions if earlier else UNRESTRICTED))
    # A checkpoint or a callback follows one training run, so `auto` then tries no second method.
    may_replace = chosen is None and checkpoint is None and callback is None
    chosen = chosen or auto.for_tasks(rows)
    rows, preprocessor = preparation.for_related_tasks(rows, chosen, _optional(ways, "ways", 2), run.seed)
    if earlier:
        preprocessor = warm_start.preprocessor_of(earlier, chosen, preprocessor)
    auto.check_suits(chosen, preprocessor.problem, related=True)
    tasks = task_source(rows, preprocessor, run.shots)
    fitted = Fitted.untrained(
        chosen, preprocessor, Run(run.seed, device=run.device, permissions=run.permissions)
    )
    if earlier:
        fitted.model.start_from(earlier.model)
    make_interruptible(fitted.model)
    fingerprint = _fingerprint(rows, fitted, run) if checkpoint else ""
    run = replace(run, fingerprint=fingerprint, shared=join_team(run.device))
    with _learning(fitted.model, run):
        trials = fitted.model.learn(tasks, run)
        winner = challenger(fitted, tasks, trials, replace(run, history=None)) if may_replace else None
    if winner:
        fitted, history = Fitted.untrained(winner, preprocessor, fitted.run), History(None)
        with _learning(fitted.model, run):
            trials = fitted.model.learn(tasks, replace(run, history=history))
    fitted = _checked_on_held_out(replace(fitted, history=history.columns()), rows, trials)
    if _forecasts(rows, chosen.name == auto.for_tasks(rows).name, time):
        fitted = _with_outlook(fitted, rows)
    inform("\n".join(fitted.summary))
    return Prior(fitted)


@contextmanager
def _learning(model: Model, run: Run) -> Iterator[None]:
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
    target = fitted.preprocessor.target.matching_frequencies(
        data.y, 1 if data.task is None else int(data.task.max()) + 1, held_out
    )
    unit = "a class" if fitted.preprocessor.problem.new_classes else "a task"
    summary = (
        *data.schema.describe(),
        *kind_lines(target, data),
        f"Fitted {fitted.method.name} on {_extent(data)}.",
        *held_out_lines(trials, calibration, target, unit),
    )
    preprocessor = replace(fitted.preprocessor, target=target)
    return replace(fitted, preprocessor=preprocessor, calibration=calibration, summary=summary)


def _with_outlook(fitted: Fitted, data: TrainingData) -> Fitted:
    assert data.table is not None
    assert data.task is not None
    labelled = panel_of(fitted.preprocessor.read(data.table), data.task, data.y)
    outlook = Outlook.learn(labelled, fitted.preprocessor, fitted.run.seed)
    lines = outlook.forecaster.summary() if outlook and outlook.forecaster else ()
    return replace(fitted, outlook=outlook, summary=(*fitted.summary, *lines))


def adapt(
    examples: Any = None,
    *,
    target: str | None = None,
    time: str | None = None,
    classes: Sequence[Any] | Mapping[Any, str] | None = None,
    text: str | None = None,
    image: str | None = None,
    encoder: str | None = None,
    prompt: str | None = None,
    ignore: str | Sequence[str] = (),
    categories: str | Sequence[str] = (),
    kind: str | None = None,
    bounds: tuple[float, float] | None = None,
    method: str | Method = "auto",
    seed: int = 0,
    steps: int | None = None,
    device: str | torch.device = "auto",
    head: Head = None,
) -> Posterior:
    """Learn one task from a stated prior, with no related tasks.

    Args:
        examples: A path, a DataFrame or an (x, y) pair. The other arguments are those of `fit`.
        classes: The classes of a text task: names, or a dict from each name to its description.
            A class may have no examples, and with these `examples` may be left out.
        head: This task's name, for continual methods that give each task its own head.
    """
    run = Run(whole_number(seed, "seed", 0), _optional(steps, "steps", 0), device=choose_device(device))
    chosen = _resolved(method)
    roles = Roles(
        target,
        None,
        text,
        image,
        encoder,
        ignore,
        kind,
        time,
        bounds,
        categories,
        classes,
        prompt,
        run.device,
    )
    rows = read_training_data(examples, roles, run.seed, related=False, shrinks=chosen is None)
    inform("\n".join(rows.schema.describe()))
    return learn_one_task(rows, chosen, run, head, _forecasts(rows, chosen is None, time))


def learn_one_task(
    data: TrainingData, method: Method | None, run: Run, head: Head = None, forecasts: bool = False
) -> Posterior:
    """From a stated prior. Without a method, `auto` picks one."""
    data, preprocessor = preparation.for_one_task(data, method, run.seed)
    for line in kind_lines(preprocessor.target, data):
        inform(line)
    inputs = Inputs(preprocessor.training_inputs(data))
    if data.table and forecasts:
        inputs = preprocessor.read(data.table)._replace(x=inputs.x)
    calibration = Calibration.none()
    if method is None:
        y = preprocessor.y(data.y, preprocessor.own_classes(data.y) if preprocessor.problem.classes else ())
        method, calibration = auto.for_one_task(preprocessor, Rows.of_one_task(inputs.x, y), run)
    auto.check_suits(method, preprocessor.problem, related=False)
    outlook = Outlook() if forecasts else None
    fitted = replace(Fitted.untrained(method, preprocessor, run), calibration=calibration, outlook=outlook)
    return condition(fitted, None, Examples(inputs, data.y, data.table), head)


def _forecasts(data: TrainingData, is_default_method: bool, time: str | None) -> bool:
    """Whoever names a method gets that method's predictions, unless they also name the time."""
    return (
        data.time is not None and data.schema.kind == "regression" and (is_default_method or time is not None)
    )


def load(
    path: str | os.PathLike[str],
    *,
    network: nn.Module | None = None,
    likelihood: Family | None = None,
    device: str | torch.device = "auto",
) -> Prior | Posterior:
    """Open a saved prior or posterior. Nothing in the file is run.

    Args:
        network: For a model made with your own module: a module of the same shape. It is not changed.
        likelihood: For a model made with your own likelihood: that function.
    """
    fitted, belief = load_model(path, network, likelihood, choose_device(device))
    return Posterior(fitted, belief) if belief else Prior(fitted)


def _resolved(method: str | Method) -> Method | None:
    if method == "auto":
        return None
    chosen = resolve(method)
    if chosen._network is not None and getattr(chosen, "hidden", None) is not None:
        note("hidden sizes the built-in network, so beside network= it has no effect.")
    return chosen


def _optional(value: int | None, name: str, least: int = 1) -> int | None:
    return None if value is None else whole_number(value, name, least)


def _shot_range(shots: int | tuple[int, int] | None) -> tuple[int, int] | None:
    if shots is None:
        return None
    ends = shots if isinstance(shots, tuple | list) else (shots, shots)
    if len(ends) != 2:
        raise InputError(f"shots is {shots!r}; pass a number, or (fewest, most).")
    fewest = whole_number(ends[0], "shots", 0)
    return fewest, whole_number(ends[1], "shots", max(fewest, 1))


def _fingerprint(data: TrainingData, fitted: Fitted, run: Run) -> str:
    """Of all that decides the result of training; not of the device or the number of processes."""
    method, preprocessor = fitted.method, fitted.preprocessor
    numbers = [run.seed, run.steps, run.tasks_per_step, run.shots, run.queries]
    text = json.dumps([method.name, plain_settings(method), preprocessor.stored()[0], numbers])
    classes = classes_in(data.y) if data.schema.kind == "classification" else ()
    tensors = {"x": preprocessor.training_inputs(data), "y": preprocessor.y(data.y, classes)}
    if data.task is not None:
        tensors["task"] = torch.from_numpy(data.task)
    return digest(text, tensors | tensors_of(fitted.model))


def _extent(data: TrainingData) -> str:
    if data.family:
        return "a family of tasks"
    if data.task is None:
        return f"{len(data.y):,} labelled rows of {len(classes_in(data.y)):,} classes"
    return f"{len(data.y):,} labelled rows of {data.task.max() + 1:,} tasks"
