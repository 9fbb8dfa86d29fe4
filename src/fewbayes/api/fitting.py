"""The ways to get a prior or a posterior: `fit`, `adapt` and `load`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from fewbayes.api.auto import choice as auto
from fewbayes.api.examples import Examples
from fewbayes.api.fitted import Fitted
from fewbayes.api.forecasting import ForecastRouter
from fewbayes.api.large_datasets import batches_of
from fewbayes.api.outliers import screened_pipeline
from fewbayes.api.posterior import Posterior, condition
from fewbayes.api.prior import Prior
from fewbayes.api.prior_learning import learn_prior, learning, training_history, with_router
from fewbayes.api.storage import HeadName, load_model
from fewbayes.api.summary import kind_lines
from fewbayes.core.arguments import whole_number
from fewbayes.core.batches import Rows
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform, note
from fewbayes.core.model_path import OF_MASKS, check_model_path
from fewbayes.core.permissions import UNRESTRICTED
from fewbayes.core.tensor_file import read_tensor_file
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.ambiguity import refuse_if_ambiguous
from fewbayes.data.columns.regular_table import regularised
from fewbayes.data.columns.roles import Roles
from fewbayes.data.columns.schema_inference import infer_schema
from fewbayes.data.files.frames import is_partitioned
from fewbayes.data.stages.pipeline import Inputs
from fewbayes.data.training_data import TrainingData, own_classes, read_training_data, roles_among
from fewbayes.inference.calibration import Calibration
from fewbayes.likelihoods.torch_family import LikelihoodFunction
from fewbayes.methods.base import Method
from fewbayes.methods.registry import resolve
from fewbayes.training.history import Callback, History
from fewbayes.training.processes import choose_device
from fewbayes.training.run import Run

_WITH_MASKS = ("examples", "image", "mask", "unlabelled", "encoder", "seed", "device")  # of `adapt`


def fit(
    data: Any,
    *,
    target: str | None = None,
    task: str | Sequence[str] | None = None,
    time: str | None = None,
    holidays: str | None = None,
    absent: str | None = None,
    repeats: str | None = None,
    text: str | None = None,
    image: str | None = None,
    encoder: str | None = None,
    prompt: str | None = None,
    ignore: str | Sequence[str] = (),
    categories: str | Sequence[str] = (),
    kind: str | None = None,
    bounds: tuple[float, float] | None = None,
    exposure: str | None = None,
    trials: str | None = None,
    censored: str | None = None,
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
        data: A path or DataFrame, which may be Dask's; a list of (x, y) tasks; a pool of classes, as one
            (x, y) pair or as a `torch.utils.data.Dataset` of (x, y) items, which is read lazily; or a
            function from a `numpy.random.Generator` to one task's (x, y), whose first rows are the examples.
        target: The column to predict. Rows where it is empty are passed over.
        task: The column that says which task a row belongs to. Without it, the target's classes
            form a pool from which tasks are drawn, and the prior adapts to classes never seen.
            Several columns are nested, outermost first: `["school", "class"]`.
        time: The column that orders a task's rows: dates, periods or numbers. Rows after a task's
            last label are then forecast. It is inferred where one column clearly is that.
        holidays: The code of a country or of a part of one, such as "DE" or "US-CA". Forecasts allow
            for its public holidays.
        absent: What a step with no row means, between a task's first row and the table's last label:
            "zero" or "unknown".
        repeats: What several rows of one task and one time are: parts of one value ("sum"), or
            measurements of it ("mean").
        text: A column of texts, to be embedded by `encoder`.
        image: A column of image paths, to be embedded by `encoder`.
        encoder: A Hugging Face model's name or folder, or "none" for raw pixels.
        prompt: Words to put before each text, for encoders that need them.
        ignore: Columns not to learn from.
        categories: Columns of numbers that are names, not quantities.
        kind: "regression" (any number), "amount", "count", "bounded", "rating" or "classification".
            By default, the kinds that fit a table's labels compete on held-out tasks.
        bounds: The lowest and the highest value of a bounded target or a rating.
        exposure: A column to which a count or an amount is proportional, such as days at risk.
        trials: A column of trials. The target is the successes among them, or their share.
        censored: A true-or-false column: the real value is at least the one given. Target cells
            such as `<0.1` and `>500` are limits without it.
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

    Examples:
        >>> import numpy as np
        >>> import pandas as pd
        >>> import fewbayes
        >>> table = pd.DataFrame({"patient": np.repeat(list("abcdefgh"), 5), "dose": [0, 1, 2, 4, 8] * 8})
        >>> table["pulse"] = 70 - 2 * table["dose"] + np.random.default_rng(0).normal(0, 0.2, 40)
        >>> prior = fewbayes.fit(table, task="patient", target="pulse")
        >>> prior.fill(pd.DataFrame({"patient": ["z"], "dose": [5], "pulse": [None]}))["prediction"].round()
        0    60.0
        Name: prediction, dtype: float64
    """
    if not isinstance(start, Prior | None):
        raise InputError(
            f"start is a {type(start).__name__}; pass a Prior, from `fewbayes.fit` or `fewbayes.load`."
        )
    history, earlier = History(callback), start._fitted if start else None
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
    roles = roles_among(locals() | {"device": run.device})
    shrinks = chosen is None or chosen._network is None  # a user's own expects an input for each feature
    known, sample = earlier.pipeline.schema if earlier else None, None
    if is_partitioned(data):
        from fewbayes.api.partitioned.learning import TrainingSample

        sample = TrainingSample.drawn(data, roles, chosen, known)
    rows = read_training_data(sample.table if sample else data, roles, run.seed, True, shrinks, known)
    run = run.restricted_to(rows.permissions & (earlier.run.permissions if earlier else UNRESTRICTED))
    # A checkpoint or a callback follows one training run, so `auto` then tries no second method.
    may_replace = chosen is None and checkpoint is None and callback is None
    chosen = chosen or auto.for_tasks(rows)
    fitted = learn_prior(rows, chosen, run, _optional(ways, "ways", 2), earlier, may_replace)
    if _forecasts(rows, fitted.method.name == auto.for_tasks(rows).name, roles):
        fitted = with_router(fitted, rows)
    inform("\n".join(fitted.summary))
    return Prior(sample.completed(fitted) if sample else fitted)


def adapt(
    examples: Any = None,
    *,
    target: str | None = None,
    time: str | None = None,
    holidays: str | None = None,
    absent: str | None = None,
    repeats: str | None = None,
    classes: Sequence[Any] | Mapping[Any, str] | None = None,
    text: str | None = None,
    image: str | None = None,
    encoder: str | None = None,
    prompt: str | None = None,
    ignore: str | Sequence[str] = (),
    categories: str | Sequence[str] = (),
    kind: str | None = None,
    bounds: tuple[float, float] | None = None,
    exposure: str | None = None,
    trials: str | None = None,
    censored: str | None = None,
    method: str | Method = "auto",
    seed: int = 0,
    steps: int | None = None,
    device: str | torch.device = "auto",
    head: HeadName = None,
    mask: str | None = None,
    unlabelled: int | str | Sequence[int] | None = None,
) -> Posterior:
    """Learn one task from a stated prior, with no related tasks.

    Args:
        examples: A path, a DataFrame, an (x, y) pair or a Dataset of (x, y) items. The other arguments
            are those of `fit`.
        classes: The classes of a text task: names, or a dict from each name to its description.
            A class may have no examples, and with these `examples` may be left out.
        head: This task's name, for continual methods that give each task its own head.
        mask: A column of paths to label images, to segment the images in `image`. Each value or colour in
            them is a class. Rows where it is empty are passed over.
        unlabelled: The number or colour, in the masks, of pixels that have no class, as between scribbles.

    Examples:
        >>> import pandas as pd
        >>> import fewbayes
        >>> examples = pd.DataFrame({"grams": [7, 140, 9, 160, 8, 150], "fruit": ["cherry", "apple"] * 3})
        >>> fewbayes.adapt(examples, target="fruit").predict(pd.DataFrame({"grams": [145]})).label.tolist()
        ['apple']
    """
    if mask is not None:
        unused = {name: value for name, value in locals().items() if name not in _WITH_MASKS}
        _refuse_beside_masks(unused | {"method": None if method == "auto" else method})
        from fewbayes.api.masks.model import unlabelled_value  # these import SciPy, which tables do not need
        from fewbayes.api.masks.posterior import MaskPosterior
        from fewbayes.data.columns.image_rows import IMAGE, ImageRows

        images = ImageRows.open(examples, image or IMAGE, mask)
        return MaskPosterior.learn(images, unlabelled_value(unlabelled), encoder, seed, choose_device(device))
    if unlabelled is not None:
        raise InputError("unlabelled is a value in masks; name their column with mask=.")
    run = Run(whole_number(seed, "seed", 0), _optional(steps, "steps", 0), device=choose_device(device))
    chosen = _resolved(method)
    roles = roles_among(locals() | {"device": run.device})
    batches = batches_of(examples, chosen, run.seed)
    rows = read_training_data(next(batches), roles, run.seed, related=False, shrinks=chosen is None)
    inform("\n".join(rows.schema.describe()))
    posterior = _learn_one_task(rows, chosen, run, head, _forecasts(rows, chosen is None, roles))
    del rows  # so that one batch is in memory at a time
    for batch in batches:
        posterior = posterior.update(batch, head=head)
    return posterior


def _refuse_beside_masks(keywords: dict[str, Any]) -> None:
    for name, value in keywords.items():
        if value is not None and not (isinstance(value, tuple | list) and not value):
            raise InputError(f"{name}= is not for images with masks. Leave it out.")


def _learn_one_task(
    given: TrainingData, method: Method | None, run: Run, head: HeadName, forecasts: bool
) -> Posterior:
    """The posterior from a stated prior. Without a method, `auto` picks one."""
    # Only the method for grouped tables has a likelihood for exposures, trials and limits.
    method = method or (auto.for_tasks(given) if given.is_qualified else None)
    pipeline, data = screened_pipeline(given, method, run.seed, is_related=False)
    for line in kind_lines(pipeline.target, data):
        inform(line)
    x, calibration = pipeline.training_inputs(data), Calibration.none()
    if method is None:
        y = pipeline.labels.encode(
            data.y, own_classes(data.schema, data.y) if pipeline.problem.classes else (), x
        )
        method, calibration = auto.for_one_task(pipeline, Rows.of_one_task(x, y), run)
    if not given.is_qualified:
        auto.check_suits(method, pipeline.problem, related=False)
    fitted = Fitted.untrained(method, pipeline, run)
    fitted = replace(fitted, calibration=calibration, router=ForecastRouter() if forecasts else None)
    if given.is_qualified:
        with learning(fitted.model, run):
            fitted.model.learn_scales(pipeline.labels.groups(data.y, (), x, data.task_numbers), run)
    history = training_history(fitted, given) if forecasts else None
    return condition(fitted, None, Examples(Inputs(x), data.y, data.table), head, history=history)


def check_can_forecast(table: Table, roles: Roles, method: str, horizon: int | None) -> None:
    """Refuse an ambiguous table before the fitting, where its rows to predict are plainly forecasts."""
    is_table_of_numbers = not (roles.text or roles.image or roles.classes or table.is_image_folder)
    if not (is_table_of_numbers and (method == "auto" or _has_time_keywords(roles))):
        return
    schema = infer_schema(table, roles, shrink=True)
    regular = regularised(schema, table)
    if (line := regular.line) is None or schema.qualifiers.named or schema.sides(table).any():
        return
    if horizon or (line.time > line.time[line.labelled].max(initial=-np.inf)).any():
        refuse_if_ambiguous(schema, regular, roles.may_count)


def _has_time_keywords(roles: Roles) -> bool:
    return roles.time is not None or bool(roles.about_time)


def _forecasts(data: TrainingData, is_default_method: bool, roles: Roles) -> bool:
    """A user who names a method gets no forecaster, unless they also give a keyword about the time."""
    is_plain_series = data.time is not None and data.schema.kind == "regression" and not data.is_qualified
    return is_plain_series and (is_default_method or _has_time_keywords(roles))


def load(
    path: str | os.PathLike[str],
    *,
    network: nn.Module | None = None,
    likelihood: LikelihoodFunction | None = None,
    device: str | torch.device = "auto",
) -> Prior | Posterior:
    """Open a saved prior or posterior. Nothing in the file is run.

    Args:
        network: For a model made with your own module: a module of the same shape. It is not changed.
        likelihood: For a model made with your own likelihood: that function.

    Examples:
        >>> import tempfile
        >>> import fewbayes
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fewbayes.adapt(([1.0, 2.0, 3.0], [2.1, 3.9, 6.0])).save(f"{folder}/line.fewbayes")
        ...     fewbayes.load(f"{folder}/line.fewbayes")
        <Posterior: streaming-gp, from 3 examples>
    """
    place, (header, tensors) = choose_device(device), read_tensor_file(path, "model")
    if OF_MASKS in header:
        from fewbayes.api.masks.posterior import MaskPosterior

        _refuse_beside_masks({"network": network, "likelihood": likelihood})
        return MaskPosterior.restored(path, header, tensors, place)
    fitted, belief = load_model(path, header, tensors, network, likelihood, place)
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
