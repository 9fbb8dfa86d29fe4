"""A predictive given by its quantiles, as forecasts and totals are."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fewbayes.likelihoods.base import CorrelatedNormals
from fewbayes.likelihoods.discretised import Discretised

_ATOMS = 161  # Moments are summed at so many scores, which is five for each gap between a forecast's knots.


@dataclass(frozen=True)
class Tabulated(Discretised):
    """Quantiles at evenly spaced normal scores, joined by straight lines that go on beyond the ends."""

    quantiles: Tensor  # (tasks, rows, knots)
    reach: float  # the last knot's normal score, and minus the first's
    share_epistemic: Tensor  # (tasks, rows)

    @property
    def epistemic_share(self) -> Tensor:
        return self.share_epistemic

    @property
    def is_finite(self) -> bool:
        return bool(self.quantiles.isfinite().all())

    @property
    def _spacing(self) -> float:
        return 2 * self.reach / (self.quantiles.shape[-1] - 1)

    @cached_property
    def _rises(self) -> Tensor:
        return self.quantiles.diff().clamp(min=1e-300)

    def at_scores(self, scores: Tensor) -> Tensor:
        """The quantiles at normal scores (..., some), which broadcast against (tasks, rows, some)."""
        place = ((scores + self.reach) / self._spacing).expand(*self.quantiles.shape[:-1], -1)
        knot = place.floor().clamp(0, self._rises.shape[-1] - 1).long()
        below, above = self.quantiles.gather(-1, knot), self.quantiles.gather(-1, knot + 1)
        return below + (place - knot) * (above - below)

    def _score_of(self, y: Tensor, lowest: bool = False) -> tuple[Tensor, Tensor]:
        """The normal score of `y`, and the quantiles' slope there.

        Where several quantiles equal `y`, it is the highest of their scores, or else the `lowest`.
        """
        passed = self.quantiles < y[..., None] if lowest else self.quantiles <= y[..., None]
        knot = (passed.sum(-1, keepdim=True) - 1).clamp(0, self._rises.shape[-1] - 1)
        start, rise = (part.gather(-1, knot)[..., 0] for part in (self.quantiles, self._rises))
        return (knot[..., 0] + (y - start) / rise) * self._spacing - self.reach, rise / self._spacing

    def quantile(self, levels: Tensor) -> Tensor:
        return self.at_scores(torch.special.ndtri(levels))

    def cdf(self, y: Tensor) -> Tensor:
        return torch.special.ndtr(self._score_of(y)[0])

    def prob_below(self, y: Tensor) -> Tensor:
        return torch.special.ndtr(self._score_of(y, lowest=True)[0])

    def log_prob(self, y: Tensor) -> Tensor:
        score, slope = self._score_of(y)
        return -0.5 * (score.clamp(-1e6, 1e6).square() + math.log(2 * math.pi)) - slope.log()

    def atoms(self) -> tuple[Tensor, Tensor]:
        scores = torch.linspace(-self.reach, self.reach, _ATOMS, dtype=torch.float64)
        values = self.at_scores(scores)
        return values, (-0.5 * scores.square()).softmax(0).expand_as(values)

    def sample(
        self, count: int, generator: torch.Generator, normals: CorrelatedNormals | None = None
    ) -> Tensor:
        shape = count, self.quantiles.shape[1]
        scores = (
            torch.randn(shape, generator=generator, dtype=torch.float64)
            if normals is None
            else normals.latent
        )
        return self.at_scores(scores.T)[0].T
