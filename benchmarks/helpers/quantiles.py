"""Scores of predictions that are given as quantiles, whose last axis runs over `LEVELS`."""

import numpy as np
from scipy.stats import norm

LEVELS = np.linspace(0.01, 0.99, 50)
LOWER, UPPER = 2, 47  # These are the places of 5% and 95% in LEVELS.
STANDARD_NORMAL = norm.ppf(LEVELS)


def normal_quantiles(mean: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
    return mean[..., None] + np.sqrt(variance)[..., None] * STANDARD_NORMAL


def crps(quantiles: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The CRPS of each prediction, which is twice its mean pinball loss."""
    excess = quantiles - truth[..., None]
    return 2 * (((excess > 0) - LEVELS) * excess).mean(-1)


def coverage(quantiles: np.ndarray, truth: np.ndarray) -> float:
    """The share of 90% intervals that hold the truth."""
    return np.mean((quantiles[..., LOWER] <= truth) & (truth <= quantiles[..., UPPER]))
