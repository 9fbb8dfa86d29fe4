"""Targets that a method sees through a monotone warp (Snelson et al. 2004), and that have a support.

A method predicts an unrestricted number. Its distribution is taken back through the warp, and all that
falls beyond an end, or between steps, goes to the nearest possible value (Kowal and Canale 2020).
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.likelihoods.base import Distribution, HeldOut, Numeric, Predictive
from fewbayes.likelihoods.gaussian import Regression
from fewbayes.likelihoods.restricted import Restricted
from fewbayes.likelihoods.support import Support
from fewbayes.metrics import Floats

FEWEST_TO_TELL = 8  # With fewer labels, whole numbers or an upper end could well be chance.

# These govern how the frequencies of common values are matched. They are judgements.
_COMMON, _FEWEST_ALIKE = 0.04, 12  # A value is common if it has this share and this number of the labels.
_PRIOR_LABELS, _PRIOR_TASKS = 60, 2  # With only so many of either, a cut moves at most half of the way.
# Cuts are sought on so many points, up to so many coded units beyond the edges.
_CUT_REACH, _CUT_GRID = 2, 41
_LEAST_CUT_GAP = 1e-3  # This keeps the cuts strictly rising, so that their map has an inverse.
_EDGE_MARGIN = 1e-4  # An end's edge lies so far inside it, so that rounded labels on the end fall outside.
_FADING = 1.5  # The shift of the cuts fades to nothing over so many coded units beyond them.


@dataclass(frozen=True)
class WarpedTarget(Regression):
    """coded = (warp(value) − centre) / scale."""

    support: Support = field(default_factory=Support)
    stated: bool = False
    typical: float = 0.0  # the median label
    # These are the edges between common values: where the warp puts them, and where held-out tasks do.
    nominal_cuts: tuple[float, ...] = ()
    cuts: tuple[float, ...] = ()

    @property
    @abstractmethod
    def domain(self) -> tuple[float, float]:
        """Where the warp applies. Beyond, it goes on straight, so that any label can be coded."""

    @abstractmethod
    def warp(self, values: Tensor) -> Tensor: ...

    @abstractmethod
    def unwarp(self, warped: Tensor) -> Tensor: ...

    def standardising(self, values: Floats) -> Self:
        raw = replace(self, typical=float(np.median(values)), centre=0.0, scale=1.0)
        spread = Regression.of(raw._coded(torch.tensor(values)).numpy())
        return replace(raw, centre=spread.centre, scale=spread.scale)

    def rescaled(self, centre: float, scale: float) -> Self:
        nominal, cuts = (
            tuple((cut - centre) / scale for cut in each) for each in (self.nominal_cuts, self.cuts)
        )
        return replace(super().rescaled(centre, scale), nominal_cuts=nominal, cuts=cuts)

    def encode(self, values: NDArray[Any], classes: Sequence[Any], dtype: torch.dtype) -> Tensor:
        return self._coded(torch.tensor(np.asarray(values, float))).to(dtype)

    def decode(self, predictive: Predictive) -> Distribution:
        assert isinstance(predictive, Numeric)
        return Restricted(predictive.exported(), self.support, self._edge_as_coded, self._value_of_coded)

    def decode_functions(self, drawn: Tensor) -> Floats:
        return self._value_of_coded(drawn.cpu().double()).clamp(*self.support.ends).numpy()

    @property
    def possible(self) -> Support:
        return self.support

    @property
    def unit(self) -> float:
        return self.scale / self._slope(self.typical)

    def log_jacobian(self, values: Floats) -> float:
        given = torch.tensor(np.asarray(values, float))
        nudge = self.support.step / 2 or 1e-6 * self.unit
        return float(((self._coded(given + nudge) - self._coded(given - nudge)) / (2 * nudge)).log().sum())

    def refuses(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        return self.support.excludes(values) & self.stated

    def accommodating(self, values: NDArray[Any]) -> Self:
        support = self.support.including(np.asarray(values, float))
        return self if support == self.support else replace(self, support=support)

    def held_out_scores(self, predictive: Predictive, y: Tensor) -> dict[str, Tensor]:
        assert isinstance(predictive, Numeric)
        truth = self.support.nearest(self._value(y.double()))
        levels = predictive.quantile(y.new_tensor([0.05, 0.5, 0.95]).to(predictive.mean)).double()
        low, middle, high = self.support.nearest(self._value_of_coded(levels)).unbind(-1)
        slack = 1e-5 * self.unit  # Coded labels were rounded to float32.
        return {"error": (truth - middle).abs(), "covered": (low - slack <= truth) & (truth <= high + slack)}

    def matching_frequencies(self, values: Floats, tasks: int, held_out: Iterable[HeldOut]) -> Self:
        """Moves the edges of common values, such as 0, until held-out tasks are given their true share."""
        distinct, counts = np.unique(values, return_counts=True)
        is_common = counts >= max(_FEWEST_ALIKE, _COMMON * values.size)
        nominal = self._edges_around(torch.tensor(distinct[is_common], dtype=torch.float64))
        if not len(nominal):
            return self
        trials = [
            (each, y.cpu().double(), mask.cpu()) for each, y, mask in held_out if isinstance(each, Numeric)
        ]
        if not trials:
            return self
        labels = torch.cat([y[mask] for _, y, mask in trials])
        first, last = float(nominal[0]) - _CUT_REACH, float(nominal[-1]) + _CUT_REACH
        grid = torch.linspace(first, last, _CUT_GRID, dtype=torch.float64)
        expected = sum(_expected_below(each.exported(), mask, grid) for each, _, mask in trials) / len(labels)
        at_nominal = np.interp(nominal, grid, expected)
        observed = (labels[:, None] <= nominal).double().mean(0).numpy()
        credibility = 1 / (1 + _PRIOR_LABELS / values.size + _PRIOR_TASKS / tasks)
        cuts = np.interp(at_nominal + credibility * (observed - at_nominal), expected, grid)
        cuts = np.maximum.accumulate(cuts) + _LEAST_CUT_GAP * np.arange(len(cuts))
        return replace(self, nominal_cuts=tuple(nominal.tolist()), cuts=tuple(cuts.tolist()))

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        cuts = {name: tuple(map(float, saved[name])) for name in ("nominal_cuts", "cuts")}
        return cls(**{**saved, **cuts, "support": Support(**saved["support"])})

    def _edges_around(self, values: Tensor) -> Tensor:
        low, high = self.support.ends
        if self.support.step:
            edges = torch.cat([values - self.support.step / 2, values + self.support.step / 2]).unique()
            return self._coded(edges[(low < edges) & (edges < high)])
        lowest, highest = self._coded(values[values == low])[-1:], self._coded(values[values == high])[:1]
        return torch.cat([lowest + _EDGE_MARGIN, highest - _EDGE_MARGIN])

    def _slope(self, value: float) -> float:
        low, high = self.domain
        nudge = 1e-6 * (abs(value) or 1.0)
        pair = torch.tensor([value - nudge, value + nudge], dtype=torch.float64).clamp(low, high)
        return float(self.warp(pair).diff() / pair.diff())

    @cached_property
    def _continuation(self) -> tuple[float, float, float, float]:
        """The warp's values at the ends of its domain, and its slopes below and above."""
        low, high = self.domain
        first, last = self.warp(torch.tensor([low, high], dtype=torch.float64)).tolist()
        usual = self._slope(self.typical)
        return first, last, usual, min(usual, self._slope(high))

    def _coded(self, values: Tensor) -> Tensor:
        (low, high), (_, _, below, above) = self.domain, self._continuation
        beyond = below * (values - low).clamp(max=0) + above * (values - high).clamp(min=0)
        return (self.warp(values.clamp(low, high)) + beyond - self.centre) / self.scale

    def _value(self, coded: Tensor) -> Tensor:
        warped, (first, last, below, above) = self.centre + self.scale * coded, self._continuation
        beyond = (warped - first).clamp(max=0) / below + (warped - last).clamp(min=0) / above
        return self.unwarp(warped.clamp(first, last)) + beyond

    def _edge_as_coded(self, values: Tensor) -> Tensor:
        return _piecewise(self.nominal_cuts, self.cuts)(self._coded(values))

    def _value_of_coded(self, coded: Tensor) -> Tensor:
        return self._value(_piecewise(self.cuts, self.nominal_cuts)(coded))


def _piecewise(inputs: tuple[float, ...], outputs: tuple[float, ...]) -> Callable[[Tensor], Tensor]:
    """The piecewise linear map through these points, which returns to the identity soon after them."""
    if not inputs:
        return lambda values: values
    first, last = min(inputs[0], outputs[0]) - _FADING, max(inputs[-1], outputs[-1]) + _FADING
    knots, shifts = [first, *inputs, last], [0, *np.subtract(outputs, inputs), 0]
    return lambda values: values + values.new_tensor(np.interp(values.numpy(force=True), knots, shifts))


def _expected_below(predictive: Numeric, mask: Tensor, grid: Tensor) -> Tensor:
    """For each point of the grid, the number of real rows expected at or below it."""
    return torch.stack([predictive.cdf(point.expand(mask.shape))[mask].sum() for point in grid])
