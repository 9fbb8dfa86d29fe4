"""The factor that widens a model's intervals, as a function of the number of examples.

It is stored as its logarithm at each of `KNOTS`. For classes, the factor is a temperature.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fewbayes.inference.calibration.trials import Trial

KNOTS = (0, 1, 2, 5, 10, 30)  # numbers of examples, about evenly spaced in log(1 + shots)
# These two limits are judgements. The second keeps two or three lucky tasks from making intervals tight.
_LARGEST_LOG_FACTOR = math.log(30)
_TASKS_PER_LOG_NARROWING = 8
_UPPER_LEVEL = 0.95  # the upper end of the default 90% interval
_NORMAL_MEAN_ERROR = math.sqrt(2 / math.pi)  # E|z| for a standard normal z
_LARGEST_ERROR = 6  # in standard deviations, so that one outlier does not set the width


def widening_at(at_knots: Tensor, shots: Tensor) -> Tensor:
    """The factor for each number of `shots`. Its logarithm is interpolated along log(1 + shots)."""
    knots = at_knots.new_tensor(KNOTS).log1p()
    along = ((shots.to(at_knots).log1p()[..., None] - knots[:-1]) / knots.diff()).clamp(0, 1)
    return (at_knots[0] + along @ at_knots.diff()).exp()


def one_task_widening(rows: int, errors: Tensor | None) -> Tensor:
    """The log factors for a model of one task: Student's t over the normal, times any excess of `errors`.

    The errors are cross-validated, and in standard deviations. The method and its settings were chosen on
    the same rows, so only half of the rows count as degrees of freedom.
    """
    from scipy.special import ndtri, stdtrit  # slow to import, and predicting does not need it

    factor = stdtrit(max(rows / 2, 1), _UPPER_LEVEL) / ndtri(_UPPER_LEVEL)
    if errors is not None:
        factor *= max(1, float(errors.nan_to_num(0).clamp(max=_LARGEST_ERROR).mean()) / _NORMAL_MEAN_ERROR)
    return torch.full((len(KNOTS),), math.log(factor))


def fit_widening(trials: Sequence[Trial]) -> Tensor:
    """The log factors with the least pinball loss of intervals, or for classes the least log loss."""
    from scipy.optimize import minimize  # slow to import, and predicting does not need it

    tasks = len(torch.cat([trial.task for trial in trials]).unique())
    shots = torch.cat([trial.shots for trial in trials])
    losses = [trial.predictive.widening_loss(trial.y) for trial in trials]

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        at_knots = torch.tensor(values, device=trials[0].y.device, requires_grad=True)
        # Where tasks are few, factors stay near 1 and near each other.
        penalty = widening_at(at_knots, shots).log().square().mean() + at_knots.diff().square().sum() / 2
        total = trials[0].predictive.widening_prior * penalty / tasks
        for trial, loss in zip(trials, losses, strict=True):
            total = total + trial.average(loss(widening_at(at_knots, trial.shots))).sum() / len(shots)
        # Not `backward`, since a user's prediction may be a view of a parameter.
        return total.item(), torch.autograd.grad(total, at_knots)[0].cpu().numpy()

    bounds = -min(_LARGEST_LOG_FACTOR, tasks / _TASKS_PER_LOG_NARROWING), _LARGEST_LOG_FACTOR
    with torch.enable_grad():
        best = minimize(objective, np.zeros(len(KNOTS)), jac=True, bounds=[bounds] * len(KNOTS), tol=1e-7)
    # Beyond the last knot that a held-out task reached, the factor stays level.
    last = np.searchsorted(KNOTS, float(shots.max()), side="right") - 1
    return torch.tensor(best.x[np.minimum(np.arange(len(KNOTS)), last)], dtype=torch.float32).nan_to_num()
