"""The prior of a noise or a signal's scale, and a grid on which to integrate over it."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

_LEVELS = 64  # a budget: the components of a mixture over the noise


def half_cauchy_log_prior(log_variance: Tensor, median: float = 1.0) -> Tensor:
    """The log density of a log variance, up to a constant, if its root is half-Cauchy (Gelman 2006)."""
    relative = log_variance - 2 * math.log(median)
    return relative / 2 - softplus(relative)


def log_noise_grid() -> Tensor:
    """Log variances for noise of 0.0001 to 20 times the target's spread, in steps of 2.5%."""
    return torch.linspace(-18, 6, 481, dtype=torch.float64)


def noise_quantiles(count: float, squares: float, target_variance: float) -> Tensor:
    """Equally likely noise variances, given `count` Gaussian errors whose squares add up to `squares`."""
    unit, grid = max(target_variance, squares / count), log_noise_grid()
    log_joint = half_cauchy_log_prior(grid) - (count * grid + squares / unit * torch.exp(-grid)) / 2
    levels = (torch.arange(_LEVELS).to(grid) + 0.5) / _LEVELS
    return unit * grid[torch.searchsorted(log_joint.softmax(0).cumsum(0), levels)].exp()
