"""How the surprises of a panel's rows vary and go together, once the effects are taken out.

Each task has its own noise, and all tasks share a shock on each date. Both have heavy tails, so that one odd
label or one odd date makes no effect.
"""

from typing import NamedTuple, Self

import numpy as np

from fewbayes.methods.forecasting.effects.trend import PRIOR_LABELS
from fewbayes.methods.forecasting.season import trust_in
from fewbayes.methods.forecasting.series import Array, Indices, Panel, group_sums, starts

TAILS = 4  # the degrees of freedom of the dates' shocks
ROUNDS = 3
LEAST_NOISE = 1e-4  # as a share of the variance before any effect is known


class ErrorModel(NamedTuple):
    task: Indices  # of each row
    date: Indices
    rate: float  # of the exponential average whose surprises these are
    noise: Array  # (tasks,)
    trust: Array  # (rows,)
    shocks: Array  # (dates,); their variances
    floor: float  # of any variance, so that labels without noise still give a proper posterior

    @classmethod
    def first_guess(cls, panel: Panel, surprises: Array, rate: float) -> Self:
        """Every row is trusted, since a large effect would otherwise be taken for outliers."""
        date = np.unique(panel.time.round(), return_inverse=True)[1]
        noise = _noise(panel.task, surprises**2, float(np.mean(surprises**2)))
        return cls(
            panel.task,
            date,
            rate,
            noise,
            (~starts(panel.task)).astype(float),
            np.full(date.max() + 1, np.median(noise)),
            LEAST_NOISE * float(np.median(noise)),
        )

    def whitened(self, columns: Array) -> Array:
        """So that the errors are independent, with a variance of 1 (Fuller and Battese 1973)."""
        weights = self.trust / self.noise[self.task]
        information = np.bincount(self.date, weights) + 1e-300
        taken = (1 - (1 + self.shocks * information) ** -0.5) / information
        shared = group_sums(self.date, weights[:, None] * columns) * taken[:, None]
        return np.sqrt(weights)[:, None] * (columns - shared[self.date])

    def improved(self, residuals: Array) -> Self:
        task, date, rate, noise, trust, shocks, floor = self
        for _ in range(ROUNDS):
            weights = trust / noise[task]
            information = np.bincount(date, weights) + 1 / shocks
            mean, learnt = (
                np.bincount(date, weights * residuals) / information,
                1 - 1 / (information * shocks),
            )
            usual = np.median(shocks) * (np.sum(mean**2 / shocks) + 1) / (learnt.sum() + 1)
            shocks = (TAILS * usual + mean**2 + 1 / information) / (TAILS + 1) + floor
            # Each row has had a say in its date's shock, which makes its residual look smaller.
            own = (residuals - mean[date]) / np.sqrt(np.maximum(1 - weights / information[date], 1e-6))
            trust = trust_in(own, noise[task]) * ~starts(task)
            noise = _noise(task, trust * own**2, np.median(_noise(task, trust * own**2, 0)) + floor)
        # Surprises that persist ask for a faster average.
        scaled = residuals * np.sqrt(trust_in(residuals, noise[task] + usual) / (noise[task] + usual))
        rate += float(np.vdot(scaled[1:], scaled[:-1]) / (np.vdot(scaled, scaled) + PRIOR_LABELS))
        return self._replace(rate=min(max(rate, 0.1), 1.5), noise=noise, trust=trust, shocks=shocks)


def _noise(task: Indices, squares: Array, typical: float) -> Array:
    return (np.bincount(task, squares) + PRIOR_LABELS * typical) / (np.bincount(task) - 1 + PRIOR_LABELS)
