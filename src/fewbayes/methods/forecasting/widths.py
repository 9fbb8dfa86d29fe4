"""The calibration of forecasts: how wide and how peaked a view's errors are, against what it expected.

A backtest's error is split into what all tasks shared on that date, and the rest. The shared part is seen
only a few times, however many tasks there are, so backtests may widen it but can hardly narrow it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.methods.forecasting.forecast import KNOTS
from fewbayes.metrics import Floats

NORMAL_95, NORMAL_75 = 1.645, 0.6745  # quantiles of the standard normal
MEAN_ABSOLUTE = 0.78  # a standard normal's mean size is 0.80; the smaller value widens a little
FEWEST_FREEDOM = 3  # With fewer degrees of freedom, Student's t would have no variance.
OWN_FACTOR, OWN_CORE, SHARED_CORE = 1.05, 0.45, 0.4  # before any backtest
OWN_PRIOR_COUNT, SHARED_PRIOR_COUNT = 200.0, 12.0  # Those are worth so many independent errors.
LEAST_OWN_FACTOR, LEAST_SHARED_FACTOR, LEAST_CORE = 0.1, 0.9, 0.05
OTHER_END = 0.25  # Errors of the next step count by so much towards the furthest, and the reverse.
OUTLYING = 4  # An error counts as at most so many standard deviations.
# In its date's shared error it counts as at most so many, with the shared deviation taken as doubled.
OUTLYING_ON_DATE, SHARED_ALLOWANCE = 6, 2
SPLIT_ROUNDS = 2  # The second round splits the errors by the widths that the first has found.


class Errors(NamedTuple):
    """The errors of backtests, on one view's scale."""

    values: Floats
    own: Floats  # the variances that were expected
    shared: Floats
    ends: Floats  # (2, rows): how much each says about the next step, and about the furthest
    date: Indices
    weight: Floats  # sums to 1
    own_count: float  # of independent errors
    shared_count: float


@dataclass(frozen=True)
class Widths:
    factors: Floats  # (own or shared, near or far): on the deviation
    t_factors: (
        Floats  # (own or shared,): Student's t over the normal, as the deviations came from few changes
    )
    core: float  # of own errors: 1 if they are normal, and less if most are small and a few are large

    @classmethod
    def untested(cls, changes: int, times: int) -> Self:
        # SciPy is slow to import, and a saved model forecasts without it.
        from scipy.special import stdtrit

        t_factors = stdtrit(np.maximum([changes, times], FEWEST_FREEDOM), 0.95) / NORMAL_95
        return cls(np.array([[OWN_FACTOR] * 2, [1.0] * 2]), t_factors, OWN_CORE)

    def tested(self, errors: Errors) -> Self:
        """The widths that give these errors' 90% intervals their coverage, shrunk towards the prior ones."""
        own, standard_errors, shared = _split(errors)
        ends = (errors.ends + OTHER_END * errors.ends[::-1]) * errors.weight
        counts = errors.own_count * ends.sum(1)
        credibility = counts / (counts + OWN_PRIOR_COUNT)
        seen = np.array([_quantile(np.hypot(own, standard_errors), 0.9, each) for each in ends]) / NORMAL_95
        own_factors = np.maximum(seen, LEAST_OWN_FACTOR) ** credibility * OWN_FACTOR ** (1 - credibility)
        shared_factors = _shrunk_mean(shared, errors.shared_count * ends, SHARED_PRIOR_COUNT)
        middle, outer = _quantile(
            abs(own) / np.exp(np.log(own_factors) @ errors.ends), np.array([0.5, 0.9]), errors.weight
        )
        normal = NORMAL_75 / NORMAL_95
        core = np.clip((middle / (outer + 1e-12) / normal - normal) / (1 - normal), LEAST_CORE, 1)
        core += (OWN_CORE - core) * OWN_PRIOR_COUNT / (errors.own_count + OWN_PRIOR_COUNT)
        factors = np.array([own_factors, np.maximum(shared_factors, LEAST_SHARED_FACTOR)])
        return replace(self, factors=factors, core=float(core))

    def widened(self, variances: Floats, ends: Floats) -> Floats:
        """`variances` is (own or shared, 3, rows)."""
        return variances * (np.exp(np.log(self.factors) @ ends) * self.t_factors[:, None])[:, None] ** 2

    def quantiles(self, variances: Floats) -> Floats:
        """The error's quantiles, (rows, KNOTS), from widened variances."""
        cores = np.array([[self.core], [SHARED_CORE]])
        # Whatever the core, the 90% interval is the normal's.
        shapes = KNOTS * (cores + (1 - cores) * abs(KNOTS) / NORMAL_95)
        return np.sign(KNOTS) * np.sqrt(variances.sum(1).T @ shapes**2)


def _split(errors: Errors) -> tuple[Floats, Floats, Floats]:
    """Each own error, its standard error, and the size of its date's shared error, all standardised."""
    date, deviation, own = errors.date, np.sqrt(errors.shared), errors.own
    limit = OUTLYING_ON_DATE * np.sqrt(own + SHARED_ALLOWANCE**2 * errors.shared)
    pull = np.bincount(date, np.clip(errors.values, -limit, limit) * deviation / own)[date]
    information = np.bincount(date, errors.shared / own)[date]
    own_factor = shared_factor = np.ones(())
    for _ in range(SPLIT_ROUNDS):
        precision = information / own_factor**2 + 1 / shared_factor**2
        common = pull / own_factor**2 / precision
        scores = (errors.values - common * deviation) / np.sqrt(own)
        standard_errors = np.sqrt(errors.shared / own / precision)
        # A normal's squared mean size is 2/π of its variance.
        shared = np.minimum(np.sqrt(common**2 + 2 / np.pi / precision), OUTLYING * shared_factor)
        sizes = np.minimum(np.hypot(scores, standard_errors), OUTLYING * own_factor)
        own_factor = _shrunk_mean(sizes, errors.own_count * errors.weight, OWN_PRIOR_COUNT)
        shared_factor = _shrunk_mean(shared, errors.shared_count * errors.weight, SHARED_PRIOR_COUNT)
    return scores, standard_errors, shared


def _shrunk_mean(sizes: Floats, weights: Floats, prior_count: float) -> Floats:
    return (weights @ sizes / MEAN_ABSOLUTE + prior_count) / (weights.sum(-1) + prior_count)


def _quantile(values: Floats, level: Floats | float, weights: Floats) -> Floats:
    return np.asarray(np.quantile(values, level, weights=weights + 1e-12, method="inverted_cdf"))
