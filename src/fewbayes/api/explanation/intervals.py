"""An explanation's intervals. Each comes as a last axis of three: the estimate, and the two ends."""

from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

from fewbayes.core.episodes import Indices
from fewbayes.inference.mixed_model import sums_by
from fewbayes.metrics import Floats

LEVEL = 0.9  # as everywhere else by default


def from_draws(draws: Floats) -> Floats:
    """(..., outcomes, 3), from `draws` (..., draws, outcomes)."""
    return np.stack([draws.mean(-2), *np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], -2)], -1)


def around(estimate: Floats, margin: Floats) -> Floats:
    return np.stack([estimate, estimate - margin, estimate + margin], -1)


def jackknife(
    values: Floats, clusters: Indices, statistic: Callable[[Floats], Floats] = np.asarray
) -> Floats:
    """A `statistic` of the means of `values` (rows, columns), and its interval, leaving out each cluster."""
    clusters = np.unique(clusters, return_inverse=True)[1]
    sizes = np.bincount(clusters)[:, None]
    sums, freedom = sums_by(clusters, values, len(sizes)), len(sizes) - 1
    without = statistic((sums.sum(0) - sums) / (len(values) - sizes))
    margin = stdtrit(freedom, (1 + LEVEL) / 2) * np.sqrt(freedom * without.var(0))
    return around(statistic(values.mean(0, keepdims=True))[0], margin)
