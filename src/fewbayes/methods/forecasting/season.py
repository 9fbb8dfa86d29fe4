"""Each task's season: Bayesian regression on harmonics, whose prior variances are learnt across tasks.

Both sides are first replaced by their surprise to an exponential average. That takes out a wandering level,
as generalised least squares would. The variances follow MacKay's fixed point (Bishop 2006, section 3.5.2).
Tasks differ in how seasonal they are, so each multiplies a cycle's variances by one of `HEIGHTS`, whose
evidence is worked out a coefficient at a time (Tipping and Faul 2003).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fewbayes.methods.forecasting.series import Array, Indices, Series, surprises
from fewbayes.methods.forecasting.volatility import Volatility

FEWEST_CYCLES = 1.1
REMEMBERED_CYCLES, REMEMBERED_STEPS = 3, 42  # the half-life of a label's weight is the longer of these
LEAST_EVIDENCE = 3  # the log Bayes factor that a cycle needs
OUTLYING = 3
MOST_TASKS = 60
HEIGHTS = np.array([1e-4, 0.03, 0.2, 1.0, 5.0])
HEIGHT_PRIOR = np.array([0.5, 0.2, 0.5, 2, 0.2])  # in tasks
POOLING = 6.0  # in labels
ROUNDS, OWN_ROUNDS = 6, 3


def harmonics(time: Array, frequencies: Array) -> Array:
    angles = 2 * np.pi * time[..., None] * frequencies
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=-1)


def spectrum(periods: Array, span: float) -> tuple[Array, Indices, Array]:
    """For the cycles that `span` steps can show: the frequencies, and the cycle and the order of each."""
    periods = periods[FEWEST_CYCLES * periods <= span]
    orders = [np.arange(1, (period + 0.01) // 2 + 1)[: 8 if period > 200 else 26] for period in periods]
    cycle = np.repeat(np.arange(len(periods)), [len(each) for each in orders])
    order = np.concatenate([np.empty(0), *orders])
    return order / periods[cycle], cycle, order


class SeasonalBelief(NamedTuple):
    frequencies: Array
    mean: Array  # (tasks, 2 frequencies)
    variance: Array  # (tasks,); of the season at a typical one of the task's times

    def at(self, task: Indices, time: Array) -> Array:
        return np.vecdot(harmonics(time, self.frequencies), self.mean[task])

    def removed_from(self, series: Series) -> Series:
        return series.holding(series.values - self.at(np.arange(len(self.mean))[:, None], series.time))


class _Round(NamedTuple):
    """Each task's posterior over a drift and the harmonics, and the settings for its next round."""

    mean: Array
    covariance: Array
    evidence: Array  # (tasks, cycles, HEIGHTS), in logarithms
    prior: Array  # the coefficients' variances
    rate: Array
    noise: Array
    trust: Array  # (tasks, length)


@dataclass(frozen=True)
class Season:
    """Variances are in units of each task's squared volatility."""

    frequencies: Array  # cycles in a step
    cycle: Indices  # of each frequency
    variances: Array  # of each frequency's two coefficients
    factor_weights: Array  # (cycles, HEIGHTS); the chance of each
    noise: float
    rate: float  # of the exponential average
    pooling: float  # how many of a task's own labels that noise and that rate are worth
    half_life: float
    volatility: Volatility

    @classmethod
    def fit(cls, series: Series, periods: Array) -> Self:
        frequencies, cycle, order = spectrum(periods, np.ptp(series.time, axis=1).max())
        half_life = float(max(REMEMBERED_CYCLES / frequencies.min(initial=np.inf), REMEMBERED_STEPS))
        factor_weights = np.tile(HEIGHT_PRIOR / HEIGHT_PRIOR.sum(), (cycle.max(initial=-1) + 1, 1))
        volatility = Volatility.fit(series)
        season = cls(
            frequencies, cycle, 0.3 / order**2, factor_weights, 1.0, 0.7, POOLING, half_life, volatility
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
            height = np.bincount(cycle, squares * order**2) / (np.bincount(cycle, learnt) + 0.5)
            factor_weights = (
                season._height_weights(found.evidence).sum(0) * (1 - 1 / len(labels)) + HEIGHT_PRIOR
            )
            season = replace(
                season,
                variances=(squares + 2 * height[cycle] / order**2) / (learnt + 2) + 1e-9,
                factor_weights=factor_weights / factor_weights.sum(1, keepdims=True),
                noise=float(np.exp(np.average(np.log(found.noise), weights=labels))),
                rate=float(np.average(found.rate, weights=labels)),
            )
        evidence = np.logaddexp.reduce(found.evidence + np.log(season.factor_weights), -1).sum(0)
        kept = (season.variances > 1e-4 * season.noise) & (evidence[cycle] > LEAST_EVIDENCE)
        return replace(
            season, frequencies=season.frequencies[kept], cycle=cycle[kept], variances=season.variances[kept]
        )

    def belief(self, series: Series) -> SeasonalBelief:
        if not len(self.frequencies):
            return SeasonalBelief(
                self.frequencies, np.empty((len(series.size), 0)), np.zeros(len(series.size))
            )
        table, recency, scale = self._regression(series)
        found = self._first_round(table)
        for _ in range(OWN_ROUNDS):
            found = self._next_round(found, table, recency)
        # At the task's own times, since nothing is known of the days on which it is always closed.
        weights = recency[..., None] / (recency.sum(1)[:, None, None] + 1e-9)
        waves = table[..., 2:] - (weights * table[..., 2:]).sum(1, keepdims=True)
        variance = ((waves * weights).mT @ waves * found.covariance[:, 1:, 1:]).sum((1, 2))
        return SeasonalBelief(self.frequencies, found.mean[:, 1:] * scale[:, None], variance * scale**2)

    def _regression(self, series: Series) -> tuple[Array, Array, Array]:
        """The target, the time and the harmonics side by side; the rows' weights; and the tasks' scales."""
        scale = self.volatility.of(series)
        table = np.dstack(
            [series.values / scale[:, None], series.time, harmonics(series.time, self.frequencies)]
        )
        return table, 0.5 ** ((series.time[:, -1:] - series.time) / self.half_life) * (series.gaps > 0), scale

    def _first_round(self, table: Array) -> _Round:
        ones, nothing = np.ones(len(table)), np.empty(0)
        prior = np.outer(ones, np.r_[1, self.variances, self.variances])
        trust = trust_in(surprises(table[..., 0], self.rate), 3.0)
        return _Round(nothing, nothing, nothing, prior, self.rate * ones, self.noise * ones, trust)

    def _next_round(self, last: _Round, table: Array, recency: Array) -> _Round:
        both, weights = surprises(table, last.rate), recency * last.trust
        target, design = both[..., :1], both[..., 1:]
        weighted = design.mT * (weights / last.noise[:, None])[:, None]
        covariance = np.linalg.inv(weighted @ design + np.eye(design.shape[-1]) / last.prior[:, None]).astype(
            float
        )
        mean, variance = covariance @ (weighted @ target), np.diagonal(covariance, axis1=1, axis2=2)
        residuals, mean = (target - design @ mean)[..., 0], mean[..., 0]
        scaled = np.sqrt(weights) * residuals
        squares = np.vecdot(scaled, scaled)
        free = np.maximum(weights.sum(1) - (1 - variance / last.prior).sum(1), 0)
        noise = (squares + self.pooling * self.noise) / (free + self.pooling) + 1e-6
        # Surprises that persist ask for a faster average.
        pull = np.vecdot(scaled[:, 1:], scaled[:, :-1]) / noise + self.pooling * (self.rate - last.rate)
        rate = np.clip(last.rate + pull / (squares / noise + self.pooling), 0.1, 1.6)
        evidence, prior = self._own_variances(*(each[:, 1:] for each in (mean, variance, last.prior)))
        prior = np.hstack([last.prior[:, :1], prior])
        return _Round(mean, covariance, evidence, prior, rate, noise, trust_in(residuals, noise[:, None]))

    def _own_variances(self, mean: Array, variance: Array, prior: Array) -> tuple[Array, Array]:
        """The evidence for each height, and the variances that shrink as much as their mixture does."""
        precision = np.maximum(1 / variance - 1 / prior, 0)[..., None]
        options, cycle = np.outer(np.tile(self.variances, 2), HEIGHTS), np.tile(self.cycle, 2)
        left = options / (1 + precision * options)
        each = ((mean / variance)[..., None] ** 2 * left - np.log1p(precision * options)) / 2
        evidence = (cycle == np.arange(len(self.factor_weights))[:, None]) @ each
        weights = self._height_weights(evidence)[:, cycle]
        return evidence, np.vecdot(weights, left) / np.vecdot(weights, left / options)

    def _height_weights(self, evidence: Array) -> Array:
        with np.errstate(divide="ignore"):
            logs = evidence + np.log(self.factor_weights)
        return np.exp(logs - np.logaddexp.reduce(logs, -1, keepdims=True))


def trust_in(residuals: Array, variance: Array | float) -> Array:
    """1 for an ordinary residual, and next to nothing for an outlier."""
    return 1 / np.maximum(residuals**2 / (OUTLYING**2 * variance), 1)
