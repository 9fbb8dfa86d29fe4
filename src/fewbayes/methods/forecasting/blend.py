"""One distribution from the views. Backtests set its width for each number of steps ahead."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.methods.forecasting.view import Moments
from fewbayes.methods.forecasting.warp import Warp
from fewbayes.methods.forecasting.widths import Errors, Widths
from fewbayes.metrics import Floats

WARP_PRIOR = 1.5  # the prior odds of a warped view against a plain one
TEMPERING = 0.1  # A task's evidence counts to this power, since an average of views beats the likelier one.


class Forecasts(NamedTuple):
    """The `Moments` of all views, stacked, and each row's steps ahead and its task's largest label."""

    centre: Floats
    own: Floats
    shared: Floats
    evidence: Floats
    ahead: Floats
    largest: Floats

    @classmethod
    def of(cls, views: list[Moments], ahead: Floats, largest: Floats) -> Self:
        centre, own, shared, evidence = (np.array(each) for each in zip(*views, strict=True))
        return cls(centre, own, shared, evidence, ahead, largest)


class BacktestRows(NamedTuple):
    forecasts: Forecasts
    truth: Floats
    origin: Indices
    date: Indices  # one number for each origin and time forecast from it
    task: Indices
    weight: Floats


@dataclass(frozen=True)
class Blend:
    warps: tuple[Warp, ...]  # of each view
    widths: tuple[Widths, ...]
    weights: Floats  # (views,); before a task's own evidence
    tempering: float
    checked: float  # the most steps ahead that a backtest went

    @classmethod
    def untested(cls, warps: tuple[Warp, ...], widths: Widths) -> Self:
        weights = np.array([1.0 if warp.is_identity else WARP_PRIOR for warp in warps])
        return cls(warps, (widths,) * len(warps), weights / weights.sum(), TEMPERING, 0.0)

    def tested(self, tests: BacktestRows) -> Self:
        forecasts, weight = tests.forecasts, tests.weight / tests.weight.sum()
        own_count = _independent(tests.origin * (tests.task.max() + 1) + tests.task)
        shared_count = _independent(tests.origin[np.unique(tests.date, return_index=True)[1]])
        blend = replace(self, checked=float(forecasts.ahead.max()))
        centre = blend._centre(forecasts)
        common = blend._ends(forecasts.ahead), tests.date, weight, own_count, shared_count
        widths = [
            each.tested(Errors(warp(tests.truth) - warp(centre), own.sum(0), shared.sum(0), *common))
            for each, warp, own, shared in zip(
                self.widths, self.warps, forecasts.own, forecasts.shared, strict=True
            )
        ]
        return replace(blend, widths=tuple(widths))

    def quantiles(self, forecasts: Forecasts) -> tuple[Floats, Floats]:
        """Quantiles (rows, KNOTS), and the variance's shares (own or shared, 3, rows)."""
        centre, ends = self._centre(forecasts), self._ends(forecasts.ahead)
        # The views' spreads are weighed more evenly than their centres.
        weights, largest = np.sqrt(self._weights(forecasts)), np.maximum(centre, forecasts.largest)[:, None]
        quantiles, shares = [], []
        for view, (warp, widths) in enumerate(zip(self.warps, self.widths, strict=True)):
            widened = widths.widened(np.array([forecasts.own[view], forecasts.shared[view]]), ends)
            quantiles.append(warp.inverse(warp(centre)[:, None] + widths.quantiles(widened), largest))
            shares.append(widened / widened.sum((0, 1)))
        weights /= weights.sum(0)
        # Only the first view has a shared trend, so only it can tell how errors are correlated.
        return np.einsum("vr,vrk->rk", weights, quantiles), shares[0]

    def _weights(self, forecasts: Forecasts) -> Floats:
        """The views' weights, (views, rows)."""
        evidence = self.tempering * (forecasts.evidence - forecasts.evidence.max(0))
        weights = self.weights[:, None] * np.exp(evidence)
        return weights / weights.sum(0)

    def _centre(self, forecasts: Forecasts) -> Floats:
        centres = [
            warp.inverse(each, forecasts.largest)
            for warp, each in zip(self.warps, forecasts.centre, strict=True)
        ]
        return (self._weights(forecasts) * centres).sum(0)

    def _ends(self, ahead: Floats) -> Floats:
        """Where each row lies between the next step and the furthest, as two weights."""
        furthest = max(self.checked, 2)
        far = np.log(np.clip(ahead, 1, furthest)) / np.log(furthest)
        return np.array([1 - far, far])


def _independent(groups: Indices) -> float:
    """Roughly how many independent errors there are, if those of one group go together."""
    return float(np.sqrt(np.unique(groups, return_counts=True)[1]).sum())
