"""From each format's header and tensors to those of the next."""

import math
from typing import Any

import torch
from torch import Tensor

from fewbayes.core.records import stored
from fewbayes.core.tensor_file import prefixed, under
from fewbayes.data.stages.shared_effects import stored_level
from fewbayes.migration import continual, episodic, single_task
from fewbayes.migration.forecasters import as_forecaster
from fewbayes.migration.network_priors import as_process_prior

Stored = tuple[dict[str, Any], dict[str, Tensor]]

_CLASS_SCORERS = ("class-blend", "gaussian-classes", "weight-prior")
_RENAMED_IN_FORMAT_2 = {
    "hierarchical-gp": {
        "model.prior.evening.knots": "model.prior.rank_transform.knots",
        "model.prior.evening.slopes": "model.prior.rank_transform.slopes",
        "model.prior.evening.shift": "model.prior.rank_transform.shift",
    }
}


def upgraded(header: dict[str, Any], tensors: dict[str, Tensor]) -> Stored:
    if header["format"] < 2:
        header, tensors = _from_format_1(header, tensors)
    if header["format"] < 3:
        for step in (
            _from_format_2,
            episodic.from_format_2,
            single_task.from_format_2,
            continual.from_format_2,
        ):
            header, tensors = step(header, tensors)
    return header, tensors


def _from_format_2(header: dict[str, Any], tensors: dict[str, Tensor]) -> Stored:
    """There were no stages, and new classes were all taken as equally common."""
    old, outlook, posterior = header["coding"], header["outlook"], header["posterior"]
    arrays = {name: tensor for name, tensor in tensors.items() if not name.startswith("outlook.")}
    forecaster = (
        outlook and outlook["forecaster"] and as_forecaster(outlook["forecaster"], under("outlook", tensors))
    )
    header, tensors = (
        header
        | {
            "coding": _as_stages(old, arrays),
            "router": outlook and outlook | {"forecaster": stored(forecaster, "router.forecaster", arrays)},
            "posterior": posterior and posterior | {"outliers": posterior["slips"]},
            "settings": header["settings"]
            | ({"equal_shares": True} if header["method"] in _CLASS_SCORERS else {}),
        },
        arrays,
    )
    problem = old["problem"]
    if header["method"] != "hierarchical-gp":
        return header, tensors
    time = problem.get("time") if problem["kind"] == "regression" else None
    model = as_process_prior(
        under("model", tensors), problem.get("shared_effects", 0), time, old["slip_threshold"] is not None
    )
    kept = {name: tensor for name, tensor in tensors.items() if not name.startswith(("model.", "state."))}
    posterior = header["posterior"] and header["posterior"] | {"is_stale": True}
    settings = {"standardise": header["settings"].get("standardise")}  # the others were its network's
    return header | {"posterior": posterior, "settings": settings}, kept | prefixed("model", model)


def _as_stages(old: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    """The arrays of shared effects and imputation keep their names. Shared effects named their levels."""
    problem = {name: value for name, value in old["problem"].items() if name != "shared_effects"}
    is_numeric, source = problem["kind"] == "regression", problem["source"]
    scaling = {
        name: torch.tensor(part, dtype=torch.float64) for name, part in (old["features"] or {}).items()
    }
    imputation = {name: f"coding.imputation.{name}" for name in under("coding.imputation", tensors)}
    effects = [
        each | {"levels": list(map(stored_level, each["levels"])), "by_fold": f"coding.effects.{at}"}
        for at, each in enumerate(old["effects"] or ())
    ]
    stages = {
        "screening": {} if old["screens"] else None,
        "timing": {"last_time": old["last_time"]}
        if source == "table" and old["layout"].get("time")
        else None,
        "scaling": {name: stored(part, f"coding.scaling.{name}", tensors) for name, part in scaling.items()}
        or None,
        "target": old["target"],
        "powers": old["powers"],
        "qualifiers": {"are_taken": False} if is_numeric and source != "array" else None,
        "effects": {"effects": effects, "task_folds": "coding.effects.tasks"} if effects else None,
        "imputation": imputation or None,
        "classes": None if is_numeric else {"shared": old["classes"]},
    }
    present = {name: stage for name, stage in stages.items() if stage is not None}
    return {"layout": old["layout"], "problem": problem, **present}


def _from_format_1(header: dict[str, Any], tensors: dict[str, Tensor]) -> Stored:
    coding, renamed = header["coding"], _RENAMED_IN_FORMAT_2.get(header["method"], {})
    kind = coding["problem"]["kind"]
    target = {"kind": kind} | (coding["target"] if kind == "regression" else {})
    tensors = {renamed.get(name, name): tensor for name, tensor in tensors.items()}
    if header["method"] == "hierarchical-gp":
        tensors["model.stray_odds"] = tensors["model.log_shares"].new_zeros(())
    if header["method"] == "prototypes":
        header = header | {"settings": header["settings"] | {"residual": False}}
    shape = coding["problem"]["target_shape"]
    if header["method"] == "versa" and len(shape) == 1 and "model.log_noise" in tensors:
        tensors["model.log_noise"] = tensors["model.log_noise"].repeat(shape)  # outputs shared one noise
    if posterior := header["posterior"]:
        log_jacobian = -posterior["count"] * math.prod(shape) * math.log(target.get("scale", 1))
        header = header | {"posterior": posterior | {"log_jacobian": log_jacobian, "slips": [], "task": {}}}
    # Without any of these, a model predicts as it did.
    unused = {"powers": None, "effects": None, "last_time": None, "screens": False, "slip_threshold": None}
    header = header | {"coding": coding | unused | {"target": target}, "outlook": None}
    return _gradient_methods(header, tensors)


def _gradient_methods(header: dict[str, Any], tensors: dict[str, Tensor]) -> Stored:
    """Outputs shared one noise level, and ABML had the published steps and loss, under another default κ."""
    problem, settings = header["coding"]["problem"], header["settings"]
    noise = tensors.get("model.likelihood.log_noise")
    if "inner_steps" in settings and noise is not None and math.prod(problem["target_shape"]) > 1:
        # A view, so that a shape which the header only claims costs no memory.
        tensors = tensors | {
            "model.likelihood.log_shares": noise.new_zeros(()).expand(2, *problem["target_shape"])
        }
    if header["method"] == "abml":
        settings = settings | {"natural_gradient": False, "query_samples": 0}
        if settings.get("kl_weight") is None and not problem["classes"]:
            settings["kl_weight"] = 0.1
    return header | {"settings": settings}, tensors
