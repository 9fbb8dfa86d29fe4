"""Saving and opening priors and posteriors. docs/model-file.md describes the format."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from torch import Tensor, nn

from fewbayes.api.adapted import Adapted
from fewbayes.api.fitted import Fitted
from fewbayes.api.forecasting import ForecastRouter
from fewbayes.core.allocation import SizedLike
from fewbayes.core.batches import Rows
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import is_first_process
from fewbayes.core.permissions import permissions_from
from fewbayes.core.randomness import seeded_globally
from fewbayes.core.records import restored, stored
from fewbayes.core.tensor_file import prefixed, under, write_tensor_file
from fewbayes.data.labels import Classes
from fewbayes.data.stages.pipeline import Pipeline
from fewbayes.inference.calibration import Calibration
from fewbayes.likelihoods.torch_family import LikelihoodFunction
from fewbayes.methods.base import Memory, Method, State
from fewbayes.methods.forecasting import Panel
from fewbayes.methods.registry import stored_class, stored_name
from fewbayes.migration.headers import upgraded
from fewbayes.networks.frozen import frozen_digest, frozen_weights, left_out
from fewbayes.training.run import Run

HeadName = str | int | None
_REMEMBERED = ("steps", "tasks_per_step", "shots", "queries")  # of a `Run`


@dataclass(frozen=True)
class Belief:
    """What a posterior holds beyond its prior."""

    state: State
    heads: dict[HeadName, Classes]  # in order of first use; a method without heads has one, None
    count: int  # of examples seen
    examples: tuple[Tensor, Tensor] | None  # coded, for methods that refit
    log_jacobian: float = 0.0  # from the density of the coded examples to that of the user's
    outliers: tuple[int, ...] = ()  # the examples that were set aside
    task: Mapping[str, str] = field(default_factory=dict)  # its name in each task column that was given
    history: Panel | None = None  # the labels by time, for forecasts


def plain_settings(method: Method) -> dict[str, Any]:
    """The settings as JSON can hold them: a user's module or likelihood is replaced by its name."""
    settings = {each.name: getattr(method, each.name) for each in fields(method)}
    if method._network is not None:
        settings["network"] = type(method._network).__name__
    if method._likelihood is not None:
        settings["likelihood"] = getattr(method._likelihood, "__name__", type(method._likelihood).__name__)
    return settings


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """Parameters and buffers. A tied weight comes once, under its first name."""
    return dict(model.named_parameters()) | dict(model.named_buffers())


def save_model(path: str | os.PathLike[str], fitted: Fitted, belief: Belief | None) -> None:
    if not is_first_process():
        return
    frozen = frozen_weights(fitted.model, fitted.method._network)
    weights = {name: weight for name, weight in tensors_of(fitted.model).items() if name not in frozen}
    tensors = prefixed("model", weights) | prefixed("calibration", vars(fitted.calibration))
    tensors |= prefixed("history", {} if belief else fitted.history)
    header: dict[str, Any] = {
        "method": stored_name(fitted.method),
        "settings": plain_settings(fitted.method),
        "coding": fitted.pipeline.stored(tensors),
        "router": stored(fitted.router, "router", tensors),
        "frozen": frozen_digest(fitted.model, frozen),
        "seed": fitted.run.seed,
        "steps": fitted.run.steps,
        "summary": fitted.summary,
        "posterior": belief and _plain_belief(belief),
    }
    if fitted.seen_tasks is not None and not belief:
        tensors["seen_tasks"] = fitted.seen_tasks
    if (memory := fitted.memory) and not belief:
        header["memory"] = {"tasks": memory.tasks} | {name: getattr(memory.run, name) for name in _REMEMBERED}
        tensors |= prefixed("memory", memory.tensors)
    if belief:
        tensors |= prefixed("state", belief.state)
        tensors |= prefixed("examples", dict(zip("xy", belief.examples or (), strict=False)))
        history = belief.history._asdict() if belief.history else {}
        tensors |= prefixed("series", {name: torch.tensor(part) for name, part in history.items()})
    write_tensor_file(path, "model", header, tensors, fitted.run.permissions)


def _plain_belief(belief: Belief) -> dict[str, Any]:
    plain = {name: getattr(belief, name) for name in ("count", "log_jacobian", "outliers", "task")}
    return plain | {"heads": list(belief.heads.items())}


def load_model(
    path: str | os.PathLike[str],
    header: dict[str, Any],
    tensors: dict[str, Tensor],
    network: nn.Module | None,
    likelihood: LikelihoodFunction | None,
    device: str,
) -> tuple[Fitted, Belief | None]:
    with describing(path):
        header, tensors = upgraded(header, tensors)
        method = _method(header, network, likelihood)
        pipeline = Pipeline.restored(header["coding"], tensors).reading(lambda schema: schema.on(device))
        # The sizes that a header claims cost little until the file's tensors bear them out.
        held = sum(tensor.numel() for tensor in tensors.values())
        with seeded_globally(0), torch.device("cpu"), SizedLike(held) if network is None else nullcontext():
            model = method._build(pipeline.problem)
        _put_in_place(model, under("model", tensors) | left_out(model, network, header.get("frozen")))
        fitted = Fitted(
            method,
            model.to(device),
            pipeline,
            Run(int(header["seed"]), header["steps"], device=device, permissions=permissions_from(path)),
            Calibration(**under("calibration", tensors)),
            tuple(header["summary"]),
            under("history", tensors),
            restored(ForecastRouter, header["router"], tensors),
            tensors.get("seen_tasks"),
            _memory(header["memory"], tensors) if "memory" in header else None,
        )
        return fitted, header["posterior"] and _belief(header["posterior"], tensors, fitted)


@contextmanager
def describing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Name the file in whatever goes wrong while its contents are made into a model."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot open {path}: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, OverflowError) as error:
        raise InputError(f"{path} is damaged: it does not describe a model ({error!r}).") from error


def _method(
    header: dict[str, Any], network: nn.Module | None, likelihood: LikelihoodFunction | None
) -> Method:
    settings = dict(header["settings"])
    for keyword, given, noun in [("network", network, "module"), ("likelihood", likelihood, "function")]:
        name = settings.get(keyword)
        if name is None and given is not None:
            raise InputError(f"it was made without a {keyword} of your own; leave out {keyword}=.")
        if name is not None and given is None:
            raise InputError(
                f"it was made with your own {keyword} ({name}), whose code is never saved. "
                f"Pass it again: fewbayes.load(path, {keyword}={noun})."
            )
        if given is not None:
            settings[keyword] = given
    return stored_class(header["method"])(**settings)


def _put_in_place(model: nn.Module, saved: dict[str, Tensor]) -> None:
    """Parameters must have the shapes that the settings imply. A buffer takes the saved shape."""
    expected = tensors_of(model)
    if odd := sorted(expected.keys() ^ saved.keys()):
        side = "file" if odd[0] in saved else "network"
        raise InputError(f"only the {side} has the weight {odd[0]!r}. It needs the network it was made with.")
    replacements: dict[int, Tensor] = {}
    for name, old in expected.items():
        new = saved[name]
        if isinstance(old, nn.Parameter):
            if new.shape != old.shape:
                raise InputError(
                    f"the weight {name!r} is {tuple(new.shape)} in the file and {tuple(old.shape)} in the "
                    "network. It needs the network it was made with."
                )
            new = nn.Parameter(new, old.requires_grad)
        replacements[id(old)] = new
    for module in model.modules():
        own = [*module.named_parameters("", False, False), *module.named_buffers("", False, False)]
        for name, old in own:
            setattr(module, name, replacements[id(old)])


def _memory(saved: dict[str, Any], tensors: dict[str, Tensor]) -> Memory:
    asked = {name: saved[name] for name in _REMEMBERED}
    asked["shots"] = asked["shots"] and tuple(asked["shots"])
    return Memory(int(saved["tasks"]), Run(**asked), under("memory", tensors))


def _belief(saved: dict[str, Any], tensors: dict[str, Tensor], fitted: Fitted) -> Belief:
    state = {name: tensor.to(fitted.run.device) for name, tensor in under("state", tensors).items()}
    examples = under("examples", tensors)
    heads = {head: tuple(classes) for head, classes in saved["heads"]}
    if saved.get("is_stale"):  # an earlier format's state, which its examples give again
        rows = Rows.of_one_task(examples["x"], examples["y"])
        rows.mask[0, list(saved["outliers"])] = False
        state = Adapted.to(fitted, rows, heads[None]).state
    history = {name: part.numpy() for name, part in under("series", tensors).items()}
    return Belief(
        state,
        heads,
        int(saved["count"]),
        (examples["x"], examples["y"]) if examples else None,
        float(saved["log_jacobian"]),
        tuple(map(int, saved["outliers"])),
        dict(saved["task"]),
        Panel(**history) if history else None,
    )
