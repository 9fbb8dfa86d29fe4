"""A predictive given by its quantiles, as forecasts and totals are."""

import math
from dataclasses import dataclass, replace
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
        place = (scores + self.reach).div_(self._spacing)
        start = place.floor().clamp_(0, self.quantiles.shape[-1] - 2)
        knot = start.long().expand(*self.quantiles.shape[:-1], -1)
        return self.quantiles.gather(-1, knot).addcmul_(
            place.sub_(start), self.quantiles.diff().gather(-1, knot)
        )

    def _score_of(self, y: Tensor, lowest: bool = False) -> tuple[Tensor, Tensor]:
        """The normal score of `y`, and the quantiles' slope there.

        Where several quantiles equal `y`, it is the highest of their scores, or else the `lowest`.
        """
        each = y.expand(self.quantiles.shape[:-1])[..., None].contiguous()
        passed = torch.searchsorted(self.quantiles.contiguous(), each, right=not lowest)
        knot = (passed - 1).clamp(0, self._rises.shape[-1] - 1)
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

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        """Those of the atoms. Each atom is linear in the quantiles, so no row's atoms need be made."""
        knots = torch.eye(self.quantiles.shape[-1]).to(self.quantiles)
        weights, masses = (each[0] for each in replace(self, quantiles=knots[None]).atoms())
        mean = self.quantiles @ (weights * masses).sum(-1)
        centred = self.quantiles - mean[..., None]
        return mean, (centred @ ((weights * masses) @ weights.T) * centred).sum(-1)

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
