"""Shares and scores between two ends. The warp is a logit, softened so that the ends can occur."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fewbayes.core.errors import InputError
from fewbayes.likelihoods.support import Support, is_whole
from fewbayes.likelihoods.warped import FEWEST_TO_TELL, WarpedTarget
from fewbayes.metrics import Floats

STRAIGHT = 1000.0  # With so wide a margin, the logit does not bend.
_MARGINS = STRAIGHT, 0.3, 0.05, 0.01  # These are tried, from no bend to nearly the plain logit.
_MOST_POINTS = 21  # A scale in half steps has at most so many points, as one from 0 to 10 has.
# Labels are shares, or percentages, if the largest is within so many standard deviations of that end.
_NEAR_TOPS = {1.0: 1.5, 100.0: 0.2}
# The highest label is an end if its count reaches this number, and these shares of all and of the next's.
_PILE_COUNT, _PILE_SHARE, _PILE_RATIO = 3, 0.02, 0.2


@dataclass(frozen=True)
class Bounded(WarpedTarget):
    kind = "bounded"
    precedence = 0.02
    takes_bounds = True

    low: float = 0.0
    high: float = 1.0
    margin: float = STRAIGHT  # how far beyond each end the logit's poles lie, as a share of the range

    @classmethod
    def candidates(cls, values: Floats, bounds: tuple[float, float] | None, stated: bool) -> list[Self]:
        support = (
            Support(*bounds) if bounds else _stated_support(values) if stated else _evident_support(values)
        )
        return cls._with_margins(values, support, _MARGINS, stated or bool(bounds)) if support else []

    @classmethod
    def _with_margins(
        cls, values: Floats, support: Support, margins: tuple[float, ...], stated: bool
    ) -> list[Self]:
        low, high = support.ends
        return [
            cls(support=support, stated=stated, low=low, high=high, margin=margin).standardising(values)
            for margin in margins
        ]

    @property
    def domain(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def scale_name(self) -> str:
        return "" if self.margin == STRAIGHT else "logit"

    def warp(self, values: Tensor) -> Tensor:
        # The logit of p, as 2·atanh(2p − 1), in which a wide margin does not round small labels away.
        return 2 * torch.atanh((2 * (values - self.low) / (self.high - self.low) - 1) / (1 + 2 * self.margin))

    def _slope(self, value: float) -> float:
        """In closed form, since rounding would swallow a difference at labels far smaller than the range."""
        stretch = (self.high - self.low) * (1 + 2 * self.margin)
        share = float(self.warp(torch.tensor(value, dtype=torch.float64).clamp(*self.domain)).sigmoid())
        return 1 / (stretch * share * (1 - share))

    def unwarp(self, warped: Tensor) -> Tensor:
        return self.low + (self.high - self.low) * ((warped / 2).tanh() * (1 + 2 * self.margin) + 1) / 2


def _stated_support(values: Floats) -> Support:
    for high in _NEAR_TOPS:
        if values.min() >= 0 and values.max() <= high:
            return Support(0.0, high)
    raise InputError(
        f"The labels run from {values.min():g} to {values.max():g}, so they are neither shares nor "
        "percentages. Give the ends with bounds=(low, high) or --bounds LOW HIGH."
    )


def _evident_support(values: Floats) -> Support | None:
    """The support of shares, of percentages that near 100, or of labels that pile up at their highest."""
    top, spread = float(values.max()), float(values.std())
    if len(values) < FEWEST_TO_TELL or values.min() < 0 or not spread:
        return None
    if is_piled_at_top(values) and top * 2 % 1 == 0:
        if is_whole(values):
            return Support(0.0, top, 1.0)
        in_halves = top <= _MOST_POINTS / 2 and not Support(step=0.5).excludes(values).any()
        return Support(0.5 * bool(values.min()), top, 0.5) if in_halves else Support(0.0, top)
    ends = [high for high, near in _NEAR_TOPS.items() if 0 <= high - top <= near * spread]
    return Support(0.0, ends[0]) if ends else None


def is_piled_at_top(values: Floats) -> bool:
    """Whether the highest label is too common to be the thin end of a tail."""
    counts = np.unique(values, return_counts=True)[1]
    return bool(counts[-1] >= max(_PILE_COUNT, _PILE_SHARE * len(values), _PILE_RATIO * counts[-2:][0]))
