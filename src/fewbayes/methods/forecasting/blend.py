"""One distribution from the views. Backtests set their weights, and its width by steps ahead."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fewbayes.methods.forecasting.view import Moments
from fewbayes.methods.forecasting.series import Array, Indices
from fewbayes.methods.forecasting.warp import Warp
from fewbayes.methods.forecasting.widths import Errors, Widths

WARP_PRIOR = 2.0
SHARPNESS = 0.0  # the power of the loss that sets the weights
TEMPER = 0.15
ROOT = 0.5
DISCORD = 0.0


class Forecasts(NamedTuple):
    """Every view's moments for some rows."""

    centres: Array  # (views, rows)
    own: Array  # (views, 3, rows)
    shared: Array  # (views, 3, rows)
    evidence: Array
    growth: Array
    ahead: Array
    largest: Array

    @classmethod
    def of(cls, views: list[Moments], ahead: Array, largest: Array) -> Self:
        centres, own, shared, evidence, growth = (np.array(each) for each in zip(*views, strict=True))
        return cls(centres, own, shared, evidence, growth, ahead, largest)


class Backtests(NamedTuple):
    forecasts: Forecasts
    truth: Array
    origin: Indices
    date: Indices  # one number for each origin and time forecast from it
    task: Indices
    weight: Array


@dataclass(frozen=True)
class Blend:
    warps: tuple[Warp, ...]  # of each view
    widths: tuple[Widths, ...]
    weights: Array  # (views,)
    checked: float  # the most steps ahead that a backtest went
    lasting: Array

    @classmethod
    def untested(cls, warps: tuple[Warp, ...], widths: Widths) -> Self:
        weights = np.array([1.0 if warp.is_identity else WARP_PRIOR for warp in warps])
        return cls(warps, (widths,) * len(warps), weights / weights.sum(), 0.0, np.array([LAST_OWN, LAST_PATH]))

    def tested(self, tests: Backtests) -> Self:
        forecasts, weight = tests.forecasts, tests.weight / tests.weight.sum()
        own_count = _independent(tests.origin * (tests.task.max() + 1) + tests.task)
        shared_count = _independent(tests.origin[np.unique(tests.date, return_index=True)[1]])
        # A mistyped outcome would drown the differences among forecasters.
        q = self.quantiles(forecasts)[0]
        truth = np.clip(tests.truth, *q[:, [0, -1]].T)
        losses = np.ones(len(self.warps))
        losses += 1e-9 * losses.max() + 1e-300
        weights = self.weights * (losses.min() / losses) ** (SHARPNESS * own_count / (own_count + 5))
        blend = replace(self, weights=weights / weights.sum(), checked=float(forecasts.ahead.max()))
        for axis, (count, sharp) in enumerate(((own_count, LEARN_OWN), (own_count, LEARN_PATH))):
            if not sharp: continue
            opts = np.linspace(0, 1.4, 8)
            ls = np.array([abs(replace(blend, lasting=np.where(np.arange(2) == axis, o, blend.lasting))._moments(forecasts)[0] - truth) @ (weight / (q[:, 20] - q[:, 12] + 1e-300)) for o in opts]) + 1e-12
            lp = -sharp * count ** 0.5 * np.log(ls / ls.min()) - (opts - blend.lasting[axis]) ** 2 / 2 / 0.25**2
            p = np.exp(lp - lp.max())
            blend = replace(blend, lasting=np.where(np.arange(2) == axis, p @ opts / p.sum(), blend.lasting))
        centre, variances, _ = blend._moments(forecasts)
        common = blend._ends(forecasts.ahead), tests.date, weight, own_count, shared_count
        widths = [
            each.tested(Errors(warp(tests.truth) - warp(centre), own.sum(0), shared.sum(0), *common))
            for each, warp, (own, shared) in zip(self.widths, self.warps, variances, strict=True)
        ]
        return replace(blend, widths=tuple(widths))

    def quantiles(self, forecasts: Forecasts) -> tuple[Array, Array]:
        """Quantiles (rows, KNOTS), and the variance's shares (own or shared, 3, rows)."""
        centre, variances, weights = self._moments(forecasts)
        ends, weights = self._ends(forecasts.ahead), weights**ROOT / (weights**ROOT).sum(0)
        quantiles, shares = [], []
        for warp, widths, expected, weight in zip(self.warps, self.widths, variances, weights, strict=True):
            widened = widths.widened(expected, ends)
            warped = warp(centre)[:, None] + widths.quantiles(widened)
            quantiles.append(weight[:, None] * warp.inverse(warped, np.maximum(centre, forecasts.largest)[:, None]))
            shares.append(weight * widened / widened.sum((0, 1)))
        return np.sum(quantiles, 0), np.sum(shares, 0)

    def _ends(self, ahead: Array) -> Array:
        """Where each row lies between the next step and the furthest, as two weights."""
        furthest = max(self.checked, 2)
        far = np.log(np.clip(ahead, 1, furthest)) / np.log(furthest)
        return np.array([1 - far, far])

    def _moments(self, forecasts: Forecasts) -> tuple[Array, Array, Array]:
        """The centre, and variances (views, own or shared, 3, rows) that include the views' discord."""
        forecasts = forecasts._replace(centres=np.array([w.inverse(c + (self.lasting - 1) @ g, forecasts.largest) for w, c, g in zip(self.warps, forecasts.centres, forecasts.growth)]))
        weights = self.weights[:, None] * np.exp(TEMPER * (forecasts.evidence - forecasts.evidence.max(0)))
        weights /= weights.sum(0)
        variances = np.stack([forecasts.own, forecasts.shared], axis=1)
        for view, warp in enumerate(self.warps):
            options = warp(forecasts.centres)
            variances[view, 0, 0] += DISCORD * (weights * (options - (weights * options).sum(0)) ** 2).sum(0)
        return (weights * forecasts.centres).sum(0), variances, weights


def _independent(groups: Indices) -> float:
    """Roughly how many independent errors there are, if those of one group go together."""
    return float(np.sqrt(np.unique(groups, return_counts=True)[1]).sum())
RELATIVE = 0.0
LAST_OWN=.9
LAST_PATH=1.0
LEARN_OWN=3
LEARN_PATH=0
