"""How wide and how peaked a view's errors are, against what its models expected.

A backtest's error is split into what all tasks shared on that date, and the rest. The shared part is seen
only a few times, however many tasks there are, so that backtests may widen it but hardly narrow it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fewbayes.methods.forecasting.forecast import KNOTS
from fewbayes.methods.forecasting.series import Array, Indices

NORMAL_95, NORMAL_75, MEAN_ABSOLUTE = 1.645, 0.6745, 0.78
OWN_FACTOR, OWN_CORE, SHARED_CORE = 1.05, 0.45, 0.4  # before any backtest
OWN_PRIOR_COUNT, SHARED_PRIOR_COUNT = 200.0, 12.0  # how many independent errors those are worth
LEAST_SHARED_FACTOR = 0.9
OUTLYING = 4


class Errors(NamedTuple):
    """Of backtests, on one view's scale."""

    values: Array
    own: Array  # the variances that were expected
    shared: Array
    ends: Array  # (2, rows): how much each says about the next step, and about the furthest
    date: Indices
    weight: Array  # sums to 1
    own_count: float  # of independent errors
    shared_count: float


@dataclass(frozen=True)
class Widths:
    factors: Array  # (own or shared, near or far): on the deviation
    t_factors: Array  # (own or shared,): a further factor, since the deviations came from few changes
    core: float  # of own errors: 1 if they are normal, and less if most are small and a few are large

    @classmethod
    def untested(cls, changes: int, times: int) -> Self:
        # SciPy is slow to import, and a saved model forecasts without it.
        from scipy.special import stdtrit

        doubt = stdtrit(np.maximum([changes, times], 3), 0.95) / NORMAL_95
        return cls(np.array([[OWN_FACTOR] * 2, [1.0] * 2]), doubt, OWN_CORE)

    def tested(self, errors: Errors) -> Self:
        own, own_doubt, shared = _split(errors)
        ends = (errors.ends + 0.25 * errors.ends[::-1]) * errors.weight
        counts = errors.own_count * ends.sum(1)
        trust = counts / (counts + OWN_PRIOR_COUNT)
        seen = np.array([_quantile(np.hypot(own, own_doubt), 0.9, each) for each in ends]) / NORMAL_95
        own_factors = np.maximum(seen, 0.1) ** trust * OWN_FACTOR ** (1 - trust)
        shared_factors = _shrunk_mean(shared, errors.shared_count * ends, SHARED_PRIOR_COUNT)
        middle, outer = _quantile(
            abs(own) / np.exp(np.log(own_factors) @ errors.ends), np.array([0.5, 0.9]), errors.weight
        )
        normal = NORMAL_75 / NORMAL_95
        core = np.clip((middle / (outer + 1e-12) / normal - normal) / (1 - normal), 0.05, 1)
        core += (OWN_CORE - core) * OWN_PRIOR_COUNT / (errors.own_count + OWN_PRIOR_COUNT)
        factors = np.array([own_factors, np.maximum(shared_factors, LEAST_SHARED_FACTOR)])
        return replace(self, factors=factors, core=float(core))

    def widened(self, variances: Array, ends: Array) -> Array:
        """`variances` is (own or shared, 3, rows)."""
        return variances * (np.exp(np.log(self.factors) @ ends) * self.t_factors[:, None])[:, None] ** 2

    def quantiles(self, variances: Array) -> Array:
        """Of the error, (rows, KNOTS), from widened variances."""
        cores = np.array([[self.core], [SHARED_CORE]])
        # Whatever the core, the 90% interval is the normal's.
        shapes = KNOTS * (cores + (1 - cores) * abs(KNOTS) / NORMAL_95)
        return np.sign(KNOTS) * np.sqrt(variances.sum(1).T @ shapes**2)


def _split(errors: Errors) -> tuple[Array, Array, Array]:
    """In deviations: each own error, how unsure that is, and the size of its date's shared error."""
    date, deviation, own = errors.date, np.sqrt(errors.shared), errors.own
    limit = 6 * np.sqrt(own + 4 * errors.shared)
    pull = np.bincount(date, np.clip(errors.values, -limit, limit) * deviation / own)[date]
    information = np.bincount(date, errors.shared / own)[date]
    own_factor = shared_factor = np.ones(())
    for _ in range(2):
        precision = information / own_factor**2 + 1 / shared_factor**2
        common = pull / own_factor**2 / precision
        scores = (errors.values - common * deviation) / np.sqrt(own)
        doubt, shared = np.sqrt(errors.shared / own / precision), np.sqrt(common**2 + 2 / np.pi / precision)
        shared = np.minimum(shared, OUTLYING * shared_factor)
        sizes = np.minimum(np.hypot(scores, doubt), OUTLYING * own_factor)
        own_factor = _shrunk_mean(sizes, errors.own_count * errors.weight, OWN_PRIOR_COUNT)
        shared_factor = _shrunk_mean(shared, errors.shared_count * errors.weight, SHARED_PRIOR_COUNT)
    return scores, doubt, shared


def _shrunk_mean(sizes: Array, weights: Array, prior_count: float) -> Array:
    return (weights @ sizes / MEAN_ABSOLUTE + prior_count) / (weights.sum(-1) + prior_count)


def _quantile(values: Array, level: Array | float, weights: Array) -> Array:
    return np.asarray(np.quantile(values, level, weights=weights + 1e-12, method="inverted_cdf"))
