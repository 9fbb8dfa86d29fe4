"""The scale on which baselines model a numeric target, such as the logarithm of an amount."""

import numpy as np
import torch

from fewbayes.core.episodes import Indices
from fewbayes.evaluation.baselines.trend import task_means
from fewbayes.likelihoods.base import Target
from fewbayes.likelihoods.kinds import candidates
from fewbayes.metrics import Floats

_MOST_SCORED = 2000  # rows
_LEVELS = (np.arange(12) + 0.5) / 12  # the mean pinball loss at these quantiles approximates half the CRPS


def best_scale(y: Floats, task: Indices, kind: str | None, bounds: tuple[float, float] | None) -> Target:
    """Of the targets that suit `y`, the one on which a task's other rows best predict each row, by CRPS."""
    group = torch.from_numpy(np.unique(task, return_inverse=True)[1])
    sizes, scored = group.bincount()[group], slice(None, None, 1 + len(y) // _MOST_SCORED)

    def loss(target: Target) -> float:
        coded = target.encode(y, (), torch.float64)
        others = (sizes * task_means(coded[:, None], group)[group, 0] - coded) / (sizes - 1).clamp(min=1)
        normal_quantiles = torch.special.ndtri(torch.from_numpy(_LEVELS))
        quantiles = others[scored, None] + (coded - others).std() * normal_quantiles
        errors = y[scored, None] - target.decode_functions(quantiles)
        return float((errors * (_LEVELS - (errors < 0))).mean()) * (1 - target.precedence)

    return min(candidates(y, kind, bounds), key=loss)
