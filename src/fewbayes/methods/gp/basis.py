"""The terms of the shared trend: lines, curves, categories, cycles, and pairs of columns.

A row's *primitives* are a constant, the waves and hinges of the curved columns, the overtones of the cycles,
and last the columns themselves. Each column of the design is the product of two primitives.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.methods.gp.buffers import Buffers

# A curve is the column's ranks and sine waves on them. With sizes that fall as a power of the frequency, this
# is a smoothing spline (Wahba 1990). The first few are a term of their own, so that a bend brings no wiggles.
WAVES, SMOOTH_WAVES = 12, 3
PER_CURVE = 1 + WAVES + 2  # primitives: the ranks, the waves, and a hinge beyond each end
OVERTONES = 3
RANK_PIECES = 6
_RAW_SHARE = 0.25


class Shape(IntEnum):
    """Terms of one shape share a prior on their scales."""

    LEVEL = 0
    LINE = 1  # also a category, or a cycle's first sine and cosine
    CURVE = 2
    WIGGLE = 3
    BEYOND = 4  # a change of slope outside the range that was seen
    PAIR = 5
    BENT_PAIR = 6
    WIGGLY_PAIR = 7
    DAY = 8  # of the calendar, such as a holiday. Most are idle, which says nothing about other lines


class Columns(NamedTuple):
    """Rows as the trend and the kernel take them; each is (..., rows, some)."""

    raw: Tensor
    ranked: Tensor
    primitives: Tensor


class Basis(Buffers):
    chosen: Tensor  # (columns,); the features that are used
    block: Tensor  # (columns,); the same for the features of one category or cycle
    varies: Tensor  # (columns,); 0 for a column that is constant within tasks
    rank_knots: Tensor  # (columns, pieces + 1)
    rank_slopes: Tensor  # (columns, pieces)
    rank_shift: Tensor  # (columns,)
    curved: Tensor  # (curves,); columns
    cycles: Tensor  # (cycles,); the columns of their sines
    patterns: Tensor  # the primitives, besides the columns, along which tasks may differ
    factors: Tensor  # (2, coefficients); primitives
    sizes: Tensor  # (coefficients,); each one's prior standard deviation, in its term's scale
    term: Tensor  # (coefficients,)
    shapes: Tensor  # (terms,)
    term_blocks: Tensor  # (terms, 2); the second is -1, unless the term is a pair

    @property
    def first_column(self) -> int:
        """Among the primitives."""
        return 1 + PER_CURVE * len(self.curved) + 2 * OVERTONES * len(self.cycles)

    def with_ranks_of(self, x: Tensor) -> "Basis":
        """Each column of `x` (rows, columns) moves towards its ranks, keeping its mean and about its spread.

        People measure most often where most happens: in the first hour after a dose, or in infancy.
        """
        knots = x.sort(0).values[torch.linspace(0, len(x) - 1, RANK_PIECES + 1).long()].T
        gaps = knots.diff()
        slopes = torch.where(gaps > 1e-6, 1 / gaps.clamp(min=0.05), 0)
        ranks = _ranks(x, knots, slopes)
        spread, of_ranks = (each.sub(each.mean(0)).square().mean(0).sqrt() for each in (x, ranks))
        scale = (1 - _RAW_SHARE) * spread / of_ranks.clamp(min=1e-6)
        shift = (1 - _RAW_SHARE) * x.mean(0) - scale * ranks.mean(0)
        return self.replaced(rank_knots=knots, rank_slopes=slopes * scale[:, None], rank_shift=shift)

    def columns(self, features: Tensor, tamed: bool = False) -> Columns:
        """`tamed` makes a value grow as a logarithm beyond the range that was seen, for a log link."""
        raw, ends = features[..., self.chosen], self.rank_knots[:, ::RANK_PIECES]
        if tamed:
            inside, reach = raw.clamp(*ends.T), ends.diff()[:, 0].clamp(min=1)
            raw = inside + (raw - inside).sign() * reach * ((raw - inside).abs() / reach).log1p()
        ranked = self._ranked(raw)
        parts = [raw.new_ones(*raw.shape[:-1], 1)]
        if len(self.curved):
            parts.append(self._curves(raw[..., self.curved], ranked[..., self.curved], ends).flatten(-2))
        if len(self.cycles):
            sine, cosine = raw[..., self.cycles, None], raw[..., self.cycles + 1, None]
            angles = torch.atan2(sine, cosine) * torch.arange(2, 2 + OVERTONES, device=raw.device)
            parts.append((torch.cat([angles.sin(), angles.cos()], -1) * sine.hypot(cosine)).flatten(-2))
        return Columns(raw, ranked, torch.cat([*parts, raw], -1))

    def design(self, columns: Columns) -> Tensor:
        """(..., rows, coefficients)."""
        return columns.primitives[..., self.factors[0]] * columns.primitives[..., self.factors[1]]

    def _ranked(self, raw: Tensor) -> Tensor:
        # Some of the raw value stays, so that rows beyond the training range still differ.
        return torch.add(
            _ranks(raw, self.rank_knots, self.rank_slopes) + self.rank_shift, raw, alpha=_RAW_SHARE
        )

    def _curves(self, raw: Tensor, ranked: Tensor, ends: Tensor) -> Tensor:
        """(..., curves, primitives of one)."""
        low, high = ends[self.curved].T
        first, last = self._ranked(ends.T)[:, self.curved]
        along = ((ranked - first) / (last - first)).clamp(0, 1)[..., None]
        frequencies = math.pi * torch.arange(1, WAVES + 1).to(raw)
        waves = (along * frequencies).sin() - (1 - frequencies.cos()) / frequencies
        hinges = torch.stack([low - raw, raw - high], -1).clamp(min=0)
        hinges = hinges.square() / (hinges + (high - low)[:, None])  # a slope changes by degrees
        return torch.cat([ranked[..., None], math.sqrt(2) * waves, hinges], -1)

    def grown(self, moved: Tensor, added: Tensor, siblings: Tensor) -> "Basis":
        """With further levels of categories. Their columns and coefficients come after all the old ones.

        Args:
            moved: Where each old feature now is.
            added: The new features.
            siblings: For each of those, the old column of another level of its category.
        """
        factors, sizes, term = self.factors, self.sizes, self.term
        for column, sibling in enumerate(siblings.tolist(), len(self.chosen)):
            is_sibling = factors == self.first_column + sibling
            copied = is_sibling.any(0)
            factors = torch.cat(
                [factors, factors.where(~is_sibling, self.first_column + column)[:, copied]], 1
            )
            sizes, term = torch.cat([sizes, sizes[copied]]), torch.cat([term, term[copied]])
        alike = {
            name: torch.cat([getattr(self, name), getattr(self, name)[siblings]])
            for name in ("block", "varies", "rank_knots", "rank_slopes", "rank_shift")
        }
        chosen = torch.cat([moved[self.chosen], added])
        return self.replaced(chosen=chosen, factors=factors, sizes=sizes, term=term, **alike)


def _ranks(x: Tensor, knots: Tensor, slopes: Tensor) -> Tensor:
    total = torch.zeros_like(x)
    for piece in range(RANK_PIECES):  # one at a time, since a wide table has no room for all
        total = total.addcmul(x.clamp(knots[:, piece], knots[:, piece + 1]), slopes[:, piece])
    return total
