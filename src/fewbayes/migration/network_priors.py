"""The `hierarchical-gp` of formats 1 and 2, as a prior with no terms, whose networks are all of its trend.

Its last features were the shared effects, and then the standard errors of a task's effect and of a row's. The
numbers here are those of the formats, and must not follow today's model.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from fewbayes.core.tensor_file import prefixed
from fewbayes.methods.gp.basis import Basis
from fewbayes.methods.gp.label_noise import LabelNoise
from fewbayes.methods.gp.leftover_network import LeftoverNetwork
from fewbayes.methods.gp.task_kernel import TaskKernel
from fewbayes.methods.gp.trend import Trend

# The formats stored each logarithm less these starting values.
_SIZES = -0.7, -2.0, -1.2, -0.7  # of the level, the gain, the curve and the noise
_DRIFT = -1.2, -1.5  # its size and its rate
_SLOPES, _RATES, _LOG_FREEDOM = -1.2, -0.5, 2.5
_LEAST_FREEDOM = 3
# The networks' last outputs went to the kernel, and the last of those were warps.
_KERNEL_OUTPUTS, _WARPS = 8, 2
_OUTLIER_SHARE = 0.001  # This sets aside about the same labels as the formats' threshold did.


def as_process_prior(
    saved: dict[str, Tensor], effects: int, time: int | None, finds_outliers: bool
) -> dict[str, Tensor]:
    old = {name.removeprefix("prior."): tensor.double() for name, tensor in saved.items()}
    further, zero = effects + 2 * bool(effects), old["stray_odds"] * 0
    varies = pad(old["varies"], (0, further))
    if effects:
        varies[-2] = 1  # A slope on the standard error of the task's effect then acts as its level.
    whole = torch.zeros(0, dtype=torch.int64)
    parts = {
        "basis": Basis(
            chosen=torch.arange(len(varies)),
            varies=varies,
            rank_knots=pad(old["rank_transform.knots"], (0, 0, 0, further)),
            rank_slopes=pad(old["rank_transform.slopes"], (0, 0, 0, further)),
            rank_shift=pad(old["rank_transform.shift"], (0, further)),
            patterns=whole,
            factors=whole.view(2, 0),
        ),
        "trend": Trend(centre=zero, mean=zero.new_zeros(1, 0), root=zero.new_zeros(1, 0, 0)),
        "kernel": _kernel(old, further, time),
        "network": _network(old, effects, further),
        "noise": LabelNoise(
            degrees_of_freedom=_LEAST_FREEDOM + (old["log_scales"][:, 0, -1] + _LOG_FREEDOM).exp(),
            wide_share=zero,
            wide_factor=zero + 1,
            outlier_share=zero + _OUTLIER_SHARE * finds_outliers,
            outlier_spread=zero + 1,
            usual_log_size=zero,
            far_level_odds=old["stray_odds"],
        ),
    }
    tensors = {"log_shares": saved["log_shares"], "tasks": torch.tensor(0)}
    for name, part in parts.items():
        tensors |= prefixed(
            name, {key: tensor.clone() for key, tensor in part._buffers.items() if tensor is not None}
        )
    return tensors


def _kernel(old: dict[str, Tensor], further: int, time: int | None) -> TaskKernel:
    members, _, columns = old["log_slopes"].shape
    common = old["log_odds_of_use"].sigmoid().log() - math.log(max(columns, 1)) / 2
    slopes, rates = (
        pad(common + old[name] + start, (0, further), value=-math.inf)
        for name, start in (("log_slopes", _SLOPES), ("log_rates", _RATES))
    )
    drift = old["log_drift"] if time is not None else common.new_zeros(members, 1, 2)
    drift, known_noise = drift + drift.new_tensor(_DRIFT), torch.zeros_like(slopes)
    if further:
        slopes[..., -2], known_noise[..., -1] = 0, 1
    return TaskKernel(
        log_sizes=torch.cat([old["log_scales"][..., :4] + drift.new_tensor(_SIZES), drift[..., :1]], -1),
        log_slopes=slopes,
        log_rates=torch.cat([rates, drift[..., 1:]], -1),
        loadings=drift.new_zeros(members, 3 + columns + further, _KERNEL_OUTPUTS - _WARPS),
        known_noise=known_noise,
    )


def _network(old: dict[str, Tensor], effects: int, further: int) -> LeftoverNetwork:
    gates, columns = old["log_odds_of_use"].sigmoid().mT, len(old["varies"])
    first, linear = (pad(old[name] * gates, (0, 0, 0, further)) for name in ("first", "linear"))
    linear[:, columns : columns + effects, :-_KERNEL_OUTPUTS] = old.get("effect_weights", 1.0)
    same = {name: old[name] for name in ("first_bias", "second", "second_bias", "last")}
    return LeftoverNetwork(first=first, linear=linear, bias=pad(old["bias"], (0, _WARPS)), **same)
