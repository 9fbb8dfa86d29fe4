"""The posterior over a Gaussian process's three scales, by quadrature about their best values.

The scales are factors on all length scales together, on the kernel's variance s, and on the noise's v. Given
the first, one eigendecomposition gives the bound of `sparse_gp` for any s and v. With r = s/v, N rows whose
squares over their noise add up to Q, the traces T, and the gain's eigenvalues e with shifts c, it is

    −½ [N log v + (Q − Σ rc²/(1 + re)) / v + rT + Σ log(1 + re)]
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fewbayes.methods.gp.sparse_gp import Gathered

# The lattice of log factors. A scale that is known to better than half a step, or 15%, stays as it is.
_STEP, _STEPS_EACH_WAY = 0.3, 30
_NEGLIGIBLE = 5  # nats below the best length scale; a Gaussian has 0.2% of its mass beyond that
POINTS = 32  # a budget of time, since each is a component of every prediction


def scale_points(
    rows_under: Callable[[Tensor], Gathered],
    count: int,
    squares: Tensor,
    log_prior: Callable[[Tensor], tuple[Tensor, Tensor]],
) -> Tensor:
    """Equally likely log factors (points, 3), spread evenly over the posterior.

    Args:
        rows_under: The rows, given a log factor on the length scales.
        count: N.
        squares: Q.
        log_prior: From log factors (values,), the log prior of the length scales (values,), and that of the
            signal and the noise (values, values). It is −∞ where they may not go.
    """
    steps = torch.arange(-_STEPS_EACH_WAY, _STEPS_EACH_WAY + 1, device=squares.device)
    logs = _STEP * steps.to(squares)
    of_length, of_variances = log_prior(logs)
    density = logs.new_full((len(logs),) * 3, -torch.inf)
    best = -torch.inf
    for places in (range(_STEPS_EACH_WAY, len(logs)), range(_STEPS_EACH_WAY - 1, -1, -1)):
        for place in places:
            if of_length[place].isinf():
                break
            bounds = _bounds(rows_under(logs[place]), count, squares, steps)
            density[place] = bounds + of_length[place] + of_variances
            best = max(best, total := float(density[place].logsumexp((0, 1))))
            if total < best - _NEGLIGIBLE:
                break
    return logs[_even_places(density)]


def _bounds(rows: Gathered, count: int, squares: Tensor, steps: Tensor) -> Tensor:
    """The bound (signals, noises) on the lattice. The sums are needed only once for each ratio."""
    values, _, shift = rows.spectrum()
    differences, place = (steps[:, None] - steps).unique(return_inverse=True)
    ratios, log_noises = (_STEP * differences.to(squares)).exp(), _STEP * steps.to(squares)
    gains = 1 + ratios[:, None] * values
    misfit = (squares - ratios * (shift.square() / gains).sum(1)).clamp(min=0)
    complexity = ratios * rows.unexplained + gains.log().sum(1)
    return -(count * log_noises + misfit[place] / log_noises.exp() + complexity[place]) / 2


def _even_places(log_density: Tensor) -> Tensor:
    """Places (points, axes) in a table, from Sobol points through each axis's conditional distribution."""
    levels = torch.quasirandom.SobolEngine(log_density.ndim).draw(POINTS).to(log_density) + 0.5 / POINTS
    mass = (log_density - log_density.max()).exp()
    places: list[Tensor] = []
    for axis, level in enumerate(levels.T):
        marginal = mass.reshape(*mass.shape[: axis + 1], -1).sum(-1)
        reached = marginal[tuple(places)].cumsum(-1)
        places.append((reached < level[:, None] * reached[..., -1:]).sum(1))
    return torch.stack(places, 1)
