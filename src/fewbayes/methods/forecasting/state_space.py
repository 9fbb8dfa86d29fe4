"""A level and a damped slope, Bayesian over their variances.

The proportions of the variances lie on a grid, whose prior is learnt across tasks. Their common scale has a
conjugate prior for each task. The grid's corners are a random walk, a constant, and the straight line of a
growth curve with random intercepts and slopes.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.methods.forecasting.kalman import Dynamics, FilterState, run_filter
from fewbayes.methods.forecasting.series import Series, log_gamma
from fewbayes.methods.forecasting.volatility import Volatility
from fewbayes.metrics import Floats

WINDOW = 120  # labels that are filtered; at three half-lives, older ones would have little weight
HALF_LIFE, LATEST_HALF_LIFE = 40, 4  # of a label's weight: in the evidence, and in the present scale
USUAL_SCALE_WEIGHT = 3.0  # A task's usual scale is worth so many of its latest errors.
PRIOR_TASKS = 1  # The grid's own prior is worth so many tasks.
PRIOR_ROUNDS = 40  # of expectation maximisation, each of which is only a small matrix product
# A change's variance is split into the slope's share, and the noise's share of the rest. These tables give
# each candidate's prior weight.
NOISES = {  # by share and persistence
    (0.01, 0): 2.0,
    (0.4, 0): 1.0,
    (0.75, 0): 1.0,
    (0.95, 0): 1.0,
    (0.9999, 0): 1.0,
    (0.8, 0.4): 0.5,
    (0.99, 0.4): 0.5,
    (0.99, 0.7): 0.5,
    (0.99, 0.9): 0.5,
}
SLOPES = {  # by share and decay
    (0.0, 1.0): 2.0,
    **{(share, 0.25): 1.0 for share in (0.2, 0.6, 0.93)},
    **{(share, 0.05): 1.0 for share in (0.003, 0.03, 0.2, 0.6, 0.93)},
    **{(share, 0.01): 1.0 for share in (0.003, 0.03, 0.97)},
    **{(share, 1e-4): 1.0 for share in (0.03, 0.2, 0.6)},
}


def _grid() -> tuple[Dynamics, Floats]:
    """Candidates whose one-step changes all have a variance near 1, and their prior."""
    noise, persistence, slope, decay = np.array(
        [first + second for first, second in product(NOISES, SLOPES)]
    ).T
    prior = np.outer(list(NOISES.values()), list(SLOPES.values())).ravel()
    noise_variance = (1 - slope) * noise / (2 * (1 - persistence))
    return Dynamics(noise_variance, persistence, (1 - slope) * (1 - noise), slope, decay), prior / prior.sum()


GRID, GRID_PRIOR = _grid()


class StatePosterior(NamedTuple):
    """The posterior of each task, after its last label."""

    state: FilterState
    weights: Floats  # (tasks, candidates)
    scales: Floats  # (tasks, candidates); what the candidates' variances are multiplied by
    evidence: Floats  # (tasks,); the log density of the labels, each weighted by its recency
    recency: Floats  # (tasks, length)

    def forecast(self, task: Indices, ahead: Floats) -> tuple[Floats, Floats]:
        """The mean (rows,), and the variances (3, rows) of the state, of shocks to come and of noise."""
        distinct, places = np.unique(ahead, return_inverse=True)
        mean, variances = self.state.predict(GRID.over(distinct[:, None]), self.weights, self.scales)
        return mean[task, places], variances[:, task, places]


@dataclass(frozen=True)
class StateSpace:
    volatility: Volatility
    prior: Floats  # (candidates,)
    usual_scale_weight: float  # how many of the latest errors a task's usual scale is worth

    @classmethod
    def fit(cls, series: Series) -> Self:
        """Learns the grid's prior by expectation maximisation. One task alone leaves it unchanged."""
        unlearnt = cls(Volatility.fit(series), GRID_PRIOR, USUAL_SCALE_WEIGHT)
        likelihood, prior = unlearnt.posterior(series).weights / GRID_PRIOR, GRID_PRIOR
        others = 1 - 1 / len(likelihood)
        for _ in range(PRIOR_ROUNDS):
            counts = prior * ((1 / (likelihood @ prior)) @ likelihood)
            prior = others * counts + PRIOR_TASKS * GRID_PRIOR
            prior /= prior.sum()
        return replace(unlearnt, prior=prior)

    def posterior(self, series: Series) -> StatePosterior:
        """Each task's posterior. Old labels count for less, and the latest count extra towards the scale."""
        series, strength = series.last(WINDOW), self.volatility.strength
        gaps, age = series.gaps, np.arange(series.seen.shape[1])[::-1]
        by_age = 0.5 ** (age / np.array([[HALF_LIFE], [LATEST_HALF_LIFE]]))
        state, (squares, latest), widths = run_filter(GRID, gaps, series.values, by_age)
        recency = (gaps > 0)[:, None] * by_age
        expected = strength * self.volatility.expected(series.size)[:, None] ** 2
        squares, count = squares + expected, strength + recency[:, :1].sum(2)
        logs = (strength * np.log(expected) - widths - count * np.log(squares)) / 2 + np.log(self.prior)
        logs += log_gamma(count / 2) - log_gamma(strength / 2)
        weights = np.exp(logs - logs.max(1, keepdims=True))
        total = weights.sum(1)
        scales = (latest + self.usual_scale_weight * squares / count) / (
            recency[:, 1:].sum(2) + self.usual_scale_weight
        )
        return StatePosterior(
            state, weights / total[:, None], scales, logs.max(1) + np.log(total), recency[:, 0]
        )
