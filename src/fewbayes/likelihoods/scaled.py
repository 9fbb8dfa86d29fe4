"""A distribution whose rows have their own units: a rate times its exposure, or successes as a share."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fewbayes.likelihoods.base import CorrelatedNormals, Distribution, NumericDistribution


@dataclass(frozen=True)
class Scaled(NumericDistribution):
    base: NumericDistribution
    units: Tensor  # (tasks, rows)
    is_whole: bool  # whether the base takes only whole numbers

    @classmethod
    def of(cls, base: Distribution, units: Tensor, is_whole: bool) -> "Scaled":
        assert isinstance(base, NumericDistribution)
        return cls(base, units, is_whole)

    def _unscaled(self, y: Tensor) -> Tensor:
        """A share that was typed to two or three places stands for the nearest count."""
        return (y / self.units).round() if self.is_whole else y / self.units

    @property
    def mean(self) -> Tensor:
        return self.base.mean * self.units

    @property
    def epistemic(self) -> Tensor:
        return self.base.epistemic * self.units.square()

    @property
    def aleatoric(self) -> Tensor:
        return self.base.aleatoric * self.units.square()

    @property
    def is_finite(self) -> bool:
        return self.base.is_finite

    def cdf(self, y: Tensor) -> Tensor:
        return self.base.cdf(y / self.units)

    def prob_below(self, y: Tensor) -> Tensor:
        return self.base.prob_below(y / self.units)

    def p_value(self, y: Tensor) -> Tensor:
        return self.base.p_value(self._unscaled(y))

    def quantile(self, levels: Tensor) -> Tensor:
        return self.base.quantile(levels) * self.units[..., None]

    def log_prob(self, y: Tensor) -> Tensor:
        return self.base.log_prob(self._unscaled(y)) - self.units.log() * (not self.is_whole)

    def sample(
        self, count: int, generator: torch.Generator, normals: CorrelatedNormals | None = None
    ) -> Tensor:
        return self.base.sample(count, generator, normals) * self.units[0]

    def nonconformity(self, y: Tensor) -> Tensor:
        return self.base.nonconformity(self._unscaled(y))

    def conformal_interval(self, threshold: Tensor) -> tuple[Tensor, Tensor]:
        lower, upper = self.base.conformal_interval(threshold)
        return lower * self.units, upper * self.units
