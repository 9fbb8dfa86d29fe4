"""A predictive over unrestricted numbers, taken through a monotone map to the values that can occur."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fewbayes.likelihoods.base import CorrelatedNormals, NumericDistribution
from fewbayes.likelihoods.discretised import Discretised
from fewbayes.likelihoods.support import Support

# Moments are summed at these standard scores, which leave out two parts in a billion.
_GRID = torch.linspace(-6, 6, 61, dtype=torch.float64)
_TINY = 1e-300  # This is near the least normal float64, and keeps logarithms and ratios finite.


def _same(values: Tensor) -> Tensor:
    return values


def restricted(base: NumericDistribution, support: Support) -> NumericDistribution:
    return base if support == Support() else Restricted(base, support)


@dataclass(frozen=True)
class Restricted(Discretised):
    base: NumericDistribution
    support: Support
    to_base: Callable[[Tensor], Tensor] = _same
    from_base: Callable[[Tensor], Tensor] = _same

    def _possible(self, drawn: Tensor) -> Tensor:
        return self.support.nearest(self.from_base(drawn))

    def quantile(self, levels: Tensor) -> Tensor:
        return self._possible(self.base.quantile(levels))

    def cdf(self, y: Tensor) -> Tensor:
        return self.base.cdf(self.to_base(self.support.upper_edge(y)))

    def prob_below(self, y: Tensor) -> Tensor:
        return self.base.prob_below(self.to_base(self.support.lower_edge(y)))

    def log_prob(self, y: Tensor) -> Tensor:
        """A probability where the support has steps and at its ends, and a density elsewhere."""
        (low, high), step = self.support.ends, self.support.step
        nudge = step / 2 or 1e-6 * (y.abs() + self.std)
        slope = (self.to_base(y + nudge) - self.to_base(y - nudge)) / (1 if step else 2 * nudge)
        found = self.base.log_prob(self.to_base(y)) + slope.log()
        mass = self.cdf(y) - self.prob_below(y)
        # Far into the upper tail the difference is lost to rounding, and the density stands in for it.
        is_mass = (mass > 1e-12) & (bool(step) | (y == low) | (y == high))
        found = torch.where(is_mass, mass.clamp(min=_TINY).log(), found)
        return found.masked_fill(y.new_tensor(self.support.excludes(y.numpy(force=True))) > 0, -torch.inf)

    def atoms(self) -> tuple[Tensor, Tensor]:
        centre, spread, (_, high) = self.base.mean, self.base.std, self.support.ends
        # This works point by point and in place, since each of these tensors is sixty times the rows' size.
        tops, below = (centre.new_empty(*centre.shape, len(_GRID)) for _ in range(2))
        for at, score in enumerate(_GRID.tolist()):
            tops[..., at] = top = self._possible(centre + spread * score)
            below[..., at] = self.base.cdf(self.to_base(self.support.upper_edge(top)))
        values = torch.cat([tops[..., :1] - self.support.step, tops[..., :-1]], -1)
        values.add_(self.support.step).add_(tops).div_(2).clamp_(max=tops)
        masses = below.diff(prepend=torch.zeros_like(below[..., :1]))
        if not self.support.step and high < torch.inf:
            # What lies beyond the upper end sits on it, and is not spread over the last interval.
            on_end = 1 - self.base.cdf(self.to_base(torch.full_like(centre, high)))[..., None]
            values = torch.where(
                tops >= high, values.lerp(tops, (on_end / masses).nan_to_num(1).clamp(0, 1)), values
            )
        return values, masses.div_(below[..., -1:])

    @cached_property
    def epistemic_share(self) -> Tensor:
        return self.base.epistemic / (self.base.epistemic + self.base.aleatoric).clamp(min=_TINY)

    @property
    def is_finite(self) -> bool:
        return self.base.is_finite

    def sample(
        self, count: int, generator: torch.Generator, normals: CorrelatedNormals | None = None
    ) -> Tensor:
        return self._possible(self.base.sample(count, generator, normals))

    def nonconformity(self, y: Tensor) -> Tensor:
        return self.base.nonconformity(self.to_base(y))

    def conformal_interval(self, threshold: Tensor) -> tuple[Tensor, Tensor]:
        lower, upper = self.base.conformal_interval(threshold)
        return self._possible(lower), self._possible(upper)
