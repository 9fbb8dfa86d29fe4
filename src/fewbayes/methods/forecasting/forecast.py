"""Forecasts of some rows: each one's quantiles, and how their errors move together."""

from dataclasses import dataclass

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.methods.forecasting.series import Mask, starts
from fewbayes.metrics import Floats

KNOTS = np.linspace(-4, 4, 33)  # Quantiles are kept at these normal scores, which span all but 1 in 15,000.


@dataclass(frozen=True)
class Forecast:
    """`own` and `shared` split each row's variance into six shares.

    Each has three rows: an error that lasts (of today's level and slope), one that builds up, and noise.
    """

    quantiles: Floats  # (rows, KNOTS)
    unchecked: Mask  # further ahead than backtests could check
    misses_year: bool  # whether a yearly season could matter this far ahead, and the history cannot show one
    task: Indices
    time: Floats
    ahead: Floats  # steps after the task's last label
    own: Floats  # (3, rows)
    shared: Floats  # (3, rows)

    @property
    def epistemic_share(self) -> Floats:
        return self.own[0] + self.shared[0]

    def normal_scores(self, count: int, rng: np.random.Generator) -> Floats:
        """Standard normals (count, rows), correlated along a task's steps, and across tasks on a date."""
        if not len(self.task):
            return np.empty((count, 0))
        order = np.lexsort((self.time, self.task))
        own = np.empty((3, count, len(order)))
        own[..., order] = _errors(starts(self.task[order]), self.ahead[order], count, rng)
        _, first, date = np.unique(self.time, return_index=True, return_inverse=True)
        # The shared error starts to build up only where the path is no longer known.
        elapsed = np.cumsum(np.bincount(date, self.shared[1]) > 0, dtype=float)
        shared = _errors(np.arange(len(first)) == 0, elapsed, count, rng)[..., date]
        return (np.sqrt(self.own)[:, None] * own + np.sqrt(self.shared)[:, None] * shared).sum(0)


def _errors(begins: Mask, ahead: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Three sets of standard normals: equal within each run, a scaled random walk, and independent."""
    run, ahead = np.cumsum(begins) - 1, np.maximum(ahead, 1e-9)
    lasting = rng.standard_normal((count, run[-1] + 1))[:, run]
    shocks = rng.standard_normal((count, len(run))) * np.sqrt(
        np.where(begins, ahead, np.diff(ahead, prepend=0))
    )
    walk = np.cumsum(shocks, axis=1)
    walk -= (walk - shocks)[:, begins][:, run]
    return np.array([lasting, walk / np.sqrt(ahead), rng.standard_normal((count, len(run)))])
