"""How the innovations of a panel's rows vary and are correlated, once the effects are taken out.

Each task has its own noise, and all tasks share a shock on each date. Both have heavy tails, so that one
outlying label or date is not taken for an effect.
"""

from typing import NamedTuple, Self

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.methods.forecasting.effects.trend import PRIOR_LABELS
from fewbayes.methods.forecasting.season import robust_weights
from fewbayes.methods.forecasting.series import Panel, group_sums, starts
from fewbayes.metrics import Floats

SHOCK_FREEDOM = 4  # the degrees of freedom of the dates' shocks
ROUNDS = 3  # in each round of the effects' fit
LEAST_NOISE = 1e-4  # as a share of the variance before any effect is known
RATE_LIMITS = 0.1, 1.5  # of the exponential average, which is stable between 0 and 2


class ErrorModel(NamedTuple):
    task: Indices  # of each row
    date: Indices
    rate: float  # of the exponential average whose innovations these are
    noise: Floats  # (tasks,)
    inlier_weights: Floats  # (rows,)
    shocks: Floats  # (dates,); their variances
    floor: float  # of any variance, so that labels without noise still give a proper posterior

    @classmethod
    def first_guess(cls, panel: Panel, innovations: Floats, rate: float) -> Self:
        """Gives every row full weight, since a large effect would otherwise be taken for outliers."""
        date = np.unique(panel.time.round(), return_inverse=True)[1]
        noise = _noise(panel.task, innovations**2, float(np.mean(innovations**2)))
        return cls(
            panel.task,
            date,
            rate,
            noise,
            (~starts(panel.task)).astype(float),
            np.full(date.max() + 1, np.median(noise)),
            LEAST_NOISE * float(np.median(noise)),
        )

    def whitened(self, columns: Floats) -> Floats:
        """Transforms rows so that their errors are independent, of variance 1 (Fuller and Battese 1973)."""
        weights = self.inlier_weights / self.noise[self.task]
        information = np.bincount(self.date, weights) + 1e-300
        taken = (1 - (1 + self.shocks * information) ** -0.5) / information
        shared = group_sums(self.date, weights[:, None] * columns) * taken[:, None]
        return np.sqrt(weights)[:, None] * (columns - shared[self.date])

    def improved(self, residuals: Floats) -> Self:
        task, date, rate, noise, inlier_weights, shocks, floor = self
        for _ in range(ROUNDS):
            weights = inlier_weights / noise[task]
            information = np.bincount(date, weights) + 1 / shocks
            mean = np.bincount(date, weights * residuals) / information
            learnt = 1 - 1 / (information * shocks)
            usual = np.median(shocks) * (np.sum(mean**2 / shocks) + 1) / (learnt.sum() + 1)
            shocks = (SHOCK_FREEDOM * usual + mean**2 + 1 / information) / (SHOCK_FREEDOM + 1) + floor
            # Each row has helped to set its date's shock, which makes its residual look smaller.
            own = (residuals - mean[date]) / np.sqrt(np.maximum(1 - weights / information[date], 1e-6))
            inlier_weights = robust_weights(own, noise[task]) * ~starts(task)
            noise = _noise(
                task, inlier_weights * own**2, np.median(_noise(task, inlier_weights * own**2, 0)) + floor
            )
        # If the residuals are positively autocorrelated, the average should be faster.
        scaled = residuals * np.sqrt(robust_weights(residuals, noise[task] + usual) / (noise[task] + usual))
        rate += float(np.vdot(scaled[1:], scaled[:-1]) / (np.vdot(scaled, scaled) + PRIOR_LABELS))
        return self._replace(
            rate=float(np.clip(rate, *RATE_LIMITS)), noise=noise, inlier_weights=inlier_weights, shocks=shocks
        )


def _noise(task: Indices, squares: Floats, typical: float) -> Floats:
    return (np.bincount(task, squares) + PRIOR_LABELS * typical) / (np.bincount(task) - 1 + PRIOR_LABELS)
