"""Each task's season: Bayesian regression on harmonics, whose prior variances are learnt across tasks.

Both sides are first replaced by their innovations: each value less the exponential average of those before
it. That takes out a wandering level, as generalised least squares would. The variances follow MacKay's fixed
point (Bishop 2006, section 3.5.2). Tasks differ in how seasonal they are, so each multiplies a cycle's
variances by one of `VARIANCE_FACTORS`, whose evidence is worked out a coefficient at a time (Tipping and
Faul 2003).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.methods.forecasting.series import Series, innovations
from fewbayes.methods.forecasting.volatility import Volatility
from fewbayes.metrics import Floats

FEWEST_CYCLES = 1.1  # A season cannot be told from a trend until it has begun to repeat.
REMEMBERED_CYCLES, REMEMBERED_STEPS = 3, 42  # The half-life of a label's weight is the longer of these.
LEAST_EVIDENCE = 3  # A cycle needs this log Bayes factor, which Kass and Raftery (1995) call strong.
LEAST_VARIANCE = 1e-4  # A harmonic with less than this share of the noise's variance is dropped.
OUTLYING = 3  # A residual beyond so many standard deviations is weighed down.
VARIANCE_FACTORS = np.array([1e-4, 0.03, 0.2, 1.0, 5.0])  # from no season to an unusually strong one
FACTOR_PRIOR = np.array([0.5, 0.2, 0.5, 2, 0.2])  # Each factor starts as if so many tasks had it.
POOLING = 6.0  # The usual noise and rate are worth so many of a task's own labels.
CYCLE_PRIOR = 0.5  # A cycle's strength is shrunk towards zero as if by so many coefficients.
HARMONIC_PRIOR = 2  # A harmonic's variance is shrunk towards its cycle's spectrum as if by so many.
RATE_LIMITS = 0.1, 1.6  # of the exponential average, which is stable between 0 and 2
FIRST_VARIANCE, FIRST_NOISE, FIRST_RATE = 0.3, 1.0, 0.7  # The rounds start from these.
# Outliers are first judged against this, as the season is still in the residuals.
FIRST_OUTLIER_VARIANCE = 3.0
ROUNDING = 0.01  # A period that is even but for this keeps its last harmonic.

# These budgets bound the time of a fit.
MOST_TASKS = 60
ROUNDS, OWN_ROUNDS = 6, 3  # for the shared variances, and for one task's season
MOST_HARMONICS = 26  # These can give any shape to the weeks of a year.
LONG_PERIOD, MOST_HARMONICS_IF_LONG = 200, 8  # A cycle of more steps, such as a year of days, is kept smooth.


def harmonics(time: Floats, frequencies: Floats) -> Floats:
    angles = 2 * np.pi * time[..., None] * frequencies
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=-1)


def spectrum(periods: Floats, span: float) -> tuple[Floats, Indices, Floats]:
    """The frequencies of the cycles that `span` steps can show, and the cycle and the order of each."""
    periods = periods[FEWEST_CYCLES * periods <= span]
    most = np.where(periods > LONG_PERIOD, MOST_HARMONICS_IF_LONG, MOST_HARMONICS)
    orders = [
        np.arange(1, (period + ROUNDING) // 2 + 1)[:count]
        for period, count in zip(periods, most, strict=True)
    ]
    cycle = np.repeat(np.arange(len(periods)), [len(each) for each in orders])
    order = np.concatenate([np.empty(0), *orders])
    return order / periods[cycle], cycle, order


class SeasonPosterior(NamedTuple):
    frequencies: Floats
    mean: Floats  # (tasks, 2 frequencies)
    variance: Floats  # (tasks,); of the season at a typical one of the task's times

    def at(self, task: Indices, time: Floats) -> Floats:
        return np.vecdot(harmonics(time, self.frequencies), self.mean[task])

    def removed_from(self, series: Series) -> Series:
        return series.holding(series.values - self.at(np.arange(len(self.mean))[:, None], series.time))


class _Round(NamedTuple):
    """Each task's posterior over a drift and the harmonics, and the settings for its next round."""

    mean: Floats
    covariance: Floats
    evidence: Floats  # (tasks, cycles, factors), in logarithms
    prior: Floats  # the coefficients' variances
    rate: Floats
    noise: Floats
    inlier_weights: Floats  # (tasks, length)


@dataclass(frozen=True)
class Season:
    """Variances are in units of each task's squared volatility."""

    frequencies: Floats  # cycles in a step
    cycle: Indices  # of each frequency
    variances: Floats  # of each frequency's two coefficients
    factor_weights: Floats  # (cycles, factors); the chance of each of `VARIANCE_FACTORS`
    noise: float
    rate: float  # of the exponential average
    pooling: float  # how many of a task's own labels that noise and that rate are worth
    half_life: float
    volatility: Volatility

    @classmethod
    def fit(cls, series: Series, periods: Floats) -> Self:
        frequencies, cycle, order = spectrum(periods, np.ptp(series.time, axis=1).max())
        half_life = float(max(REMEMBERED_CYCLES / frequencies.min(initial=np.inf), REMEMBERED_STEPS))
        weights = np.tile(FACTOR_PRIOR / FACTOR_PRIOR.sum(), (cycle.max(initial=-1) + 1, 1))
        variances, volatility = FIRST_VARIANCE / order**2, Volatility.fit(series)
        season = cls(
            frequencies, cycle, variances, weights, FIRST_NOISE, FIRST_RATE, POOLING, half_life, volatility
        )
        if not len(cycle):
            return season
        some = series.take(np.argsort(-series.seen.sum(1), kind="stable")[:MOST_TASKS])
        table, recency, _ = season._regression(some)
        found, labels = season._first_round(table), recency.sum(1) + 1e-9
        for _ in range(ROUNDS):
            used, found = found.prior[:, 1:], season._next_round(found, table, recency)
            squares = found.mean[:, 1:] ** 2 * np.tile(season.variances, 2) / used
            learnt = 1 - np.diagonal(found.covariance, axis1=1, axis2=2)[:, 1:] / used
            squares, learnt = (each.reshape(-1, len(order)).sum(0) for each in (squares, learnt))
            # Harmonics of one cycle lend each other strength, about a spectrum that falls as 1 / order².
            strength = np.bincount(cycle, squares * order**2) / (np.bincount(cycle, learnt) + CYCLE_PRIOR)
            expected = strength[cycle] / order**2
            weights = season._own_weights(found.evidence).sum(0) * (1 - 1 / len(labels)) + FACTOR_PRIOR
            season = replace(
                season,
                variances=(squares + HARMONIC_PRIOR * expected) / (learnt + HARMONIC_PRIOR) + 1e-9,
                factor_weights=weights / weights.sum(1, keepdims=True),
                noise=float(np.exp(np.average(np.log(found.noise), weights=labels))),
                rate=float(np.average(found.rate, weights=labels)),
            )
        evidence = np.logaddexp.reduce(found.evidence + np.log(season.factor_weights), -1).sum(0)
        kept = (season.variances > LEAST_VARIANCE * season.noise) & (evidence[cycle] > LEAST_EVIDENCE)
        return replace(
            season, frequencies=season.frequencies[kept], cycle=cycle[kept], variances=season.variances[kept]
        )

    def posterior(self, series: Series) -> SeasonPosterior:
        if not len(self.frequencies):
            return SeasonPosterior(
                self.frequencies, np.empty((len(series.size), 0)), np.zeros(len(series.size))
            )
        table, recency, scale = self._regression(series)
        found = self._first_round(table)
        for _ in range(OWN_ROUNDS):
            found = self._next_round(found, table, recency)
        # The variance is averaged over the task's own times, as nothing is known of days when it is closed.
        weights = recency[..., None] / (recency.sum(1)[:, None, None] + 1e-9)
        waves = table[..., 2:] - (weights * table[..., 2:]).sum(1, keepdims=True)
        variance = ((waves * weights).mT @ waves * found.covariance[:, 1:, 1:]).sum((1, 2))
        return SeasonPosterior(self.frequencies, found.mean[:, 1:] * scale[:, None], variance * scale**2)

    def _regression(self, series: Series) -> tuple[Floats, Floats, Floats]:
        """The target, the time and the harmonics side by side; the rows' weights; and the tasks' scales."""
        scale = self.volatility.of(series)
        table = np.dstack(
            [series.values / scale[:, None], series.time, harmonics(series.time, self.frequencies)]
        )
        return table, 0.5 ** ((series.time[:, -1:] - series.time) / self.half_life) * (series.gaps > 0), scale

    def _first_round(self, table: Floats) -> _Round:
        ones, nothing = np.ones(len(table)), np.empty(0)
        prior = np.outer(ones, np.r_[1, self.variances, self.variances])
        inlier_weights = robust_weights(innovations(table[..., 0], self.rate), FIRST_OUTLIER_VARIANCE)
        return _Round(nothing, nothing, nothing, prior, self.rate * ones, self.noise * ones, inlier_weights)

    def _next_round(self, last: _Round, table: Floats, recency: Floats) -> _Round:
        both, weights = innovations(table, last.rate), recency * last.inlier_weights
        target, design = both[..., :1], both[..., 1:]
        weighted = design.mT * (weights / last.noise[:, None])[:, None]
        precision = weighted @ design + np.eye(design.shape[-1]) / last.prior[:, None]
        covariance = np.linalg.inv(precision).astype(float)
        mean, variance = covariance @ (weighted @ target), np.diagonal(covariance, axis1=1, axis2=2)
        residuals, mean = (target - design @ mean)[..., 0], mean[..., 0]
        scaled = np.sqrt(weights) * residuals
        squares = np.vecdot(scaled, scaled)
        free = np.maximum(weights.sum(1) - (1 - variance / last.prior).sum(1), 0)
        noise = (squares + self.pooling * self.noise) / (free + self.pooling) + 1e-6
        # If the residuals are positively autocorrelated, the average should be faster.
        pull = np.vecdot(scaled[:, 1:], scaled[:, :-1]) / noise + self.pooling * (self.rate - last.rate)
        rate = np.clip(last.rate + pull / (squares / noise + self.pooling), *RATE_LIMITS)
        evidence, prior = self._own_variances(*(each[:, 1:] for each in (mean, variance, last.prior)))
        prior = np.hstack([last.prior[:, :1], prior])
        return _Round(
            mean, covariance, evidence, prior, rate, noise, robust_weights(residuals, noise[:, None])
        )

    def _own_variances(self, mean: Floats, variance: Floats, prior: Floats) -> tuple[Floats, Floats]:
        """The evidence for each factor, and the variances that shrink as much as their mixture does."""
        precision = np.maximum(1 / variance - 1 / prior, 0)[..., None]
        options, cycle = np.outer(np.tile(self.variances, 2), VARIANCE_FACTORS), np.tile(self.cycle, 2)
        left = options / (1 + precision * options)
        each = ((mean / variance)[..., None] ** 2 * left - np.log1p(precision * options)) / 2
        evidence = (cycle == np.arange(len(self.factor_weights))[:, None]) @ each
        weights = self._own_weights(evidence)[:, cycle]
        return evidence, np.vecdot(weights, left) / np.vecdot(weights, left / options)

    def _own_weights(self, evidence: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            logs = evidence + np.log(self.factor_weights)
        return np.exp(logs - np.logaddexp.reduce(logs, -1, keepdims=True))


def robust_weights(residuals: Floats, variance: Floats | float) -> Floats:
    """Weights that are 1 for an ordinary residual, and fall as the inverse square of an outlier."""
    return 1 / np.maximum(residuals**2 / (OUTLYING**2 * variance), 1)
