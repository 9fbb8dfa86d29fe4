"""Model files of earlier formats, rewritten in memory as the current format has them."""

import math
from typing import Any

from torch import Tensor

from fewbayes.api.earlier_forecasters import as_forecaster
from fewbayes.api.forecasting import Outlook
from fewbayes.api.network_priors import as_process_prior
from fewbayes.core.tensor_file import prefixed, under
from fewbayes.data.shared_effects import stored_level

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
    return _from_format_2(header, tensors) if header["format"] < 3 else (header, tensors)


def _from_format_2(header: dict[str, Any], tensors: dict[str, Tensor]) -> Stored:
    """Shared effects named their levels, and new classes were all taken as equally common."""
    effects = header["coding"]["effects"] and [
        each | {"levels": list(map(stored_level, each["levels"]))} for each in header["coding"]["effects"]
    ]
    shares = {"equal_shares": True} if header["method"] in _CLASS_SCORERS else {}
    problem = dict(header["coding"]["problem"])
    effect_count = problem.pop("shared_effects", 0)
    coding = header["coding"] | {"effects": effects, "problem": problem, "later_features": []}
    header = header | {"coding": coding, "settings": header["settings"] | shares}
    if (outlook := header["outlook"]) and outlook["forecaster"]:
        forecaster = as_forecaster(outlook["forecaster"], under("outlook", tensors))
        outlook, arrays = Outlook(forecaster, outlook["has_calendar"]).stored()
        header = header | {"outlook": outlook}
        kept = {name: tensor for name, tensor in tensors.items() if not name.startswith("outlook.")}
        tensors = kept | prefixed("outlook", arrays)
    if header["method"] != "hierarchical-gp":
        return header, tensors
    time = problem.get("time") if problem["kind"] == "regression" else None
    model = as_process_prior(
        under("model", tensors), effect_count, time, coding["slip_threshold"] is not None
    )
    kept = {name: tensor for name, tensor in tensors.items() if not name.startswith(("model.", "state."))}
    posterior = header["posterior"] and header["posterior"] | {"is_stale": True}
    settings = {"standardise": header["settings"].get("standardise")}  # the others were its network's
    return header | {"posterior": posterior, "settings": settings}, kept | prefixed("model", model)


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
