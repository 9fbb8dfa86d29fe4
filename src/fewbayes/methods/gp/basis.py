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

# A curve is the column's ranks plus sine waves on them. With sizes that fall as a power of the frequency,
# this is a smoothing spline (Wahba 1990). Each wave costs a coefficient, and lets the curve turn once more.
WAVES = 12
SMOOTH_WAVES = 3  # These have a scale of their own, so that a simple bend brings no wiggles.
PER_CURVE = 1 + WAVES + 2  # The primitives are the ranks, the waves, and a hinge beyond each end.
OVERTONES = 3  # harmonics of a cycle, besides its first
RANK_PIECES = 6  # Ranks are approximated by so many straight pieces between quantiles.
_RAW_SHARE = 0.25  # This much of the raw value stays in, so that rows beyond the training range still differ.
_NARROWEST_PIECE = 0.05  # A narrower piece would stretch near-ties far apart. Columns are standardised.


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
    DAY = 8  # such as a holiday; most have no effect, so they must not shrink the other lines


class BasisColumns(NamedTuple):
    """Rows as the trend and the kernel take them. Each field is (..., rows, some)."""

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
        """The basis that moves each column of `x` (rows, columns) towards its ranks, at a similar spread.

        Ranks help because people measure most often where most happens, as in the first hour after a dose.
        """
        knots = x.sort(0).values[torch.linspace(0, len(x) - 1, RANK_PIECES + 1).long()].T
        gaps = knots.diff()
        slopes = torch.where(gaps > 1e-6, 1 / gaps.clamp(min=_NARROWEST_PIECE), 0)
        ranks = _ranks(x, knots, slopes)
        spread, of_ranks = (each.sub(each.mean(0)).square().mean(0).sqrt() for each in (x, ranks))
        scale = (1 - _RAW_SHARE) * spread / of_ranks.clamp(min=1e-6)
        shift = (1 - _RAW_SHARE) * x.mean(0) - scale * ranks.mean(0)
        return self.replaced(rank_knots=knots, rank_slopes=slopes * scale[:, None], rank_shift=shift)

    def columns(self, features: Tensor, log_link: bool = False) -> BasisColumns:
        """With a `log_link`, values grow as a logarithm beyond the training range, so means stay finite."""
        raw, ends = features[..., self.chosen], self.rank_knots[:, ::RANK_PIECES]
        if log_link:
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
        return BasisColumns(raw, ranked, torch.cat([*parts, raw], -1))

    def design(self, columns: BasisColumns) -> Tensor:
        """The design matrix, (..., rows, coefficients)."""
        return columns.primitives[..., self.factors[0]] * columns.primitives[..., self.factors[1]]

    def _ranked(self, raw: Tensor) -> Tensor:
        return torch.add(
            _ranks(raw, self.rank_knots, self.rank_slopes) + self.rank_shift, raw, alpha=_RAW_SHARE
        )

    def _curves(self, raw: Tensor, ranked: Tensor, ends: Tensor) -> Tensor:
        """The primitives of each curve, (..., curves, PER_CURVE)."""
        low, high = ends[self.curved].T
        first, last = self._ranked(ends.T)[:, self.curved]
        along = ((ranked - first) / (last - first)).clamp(0, 1)[..., None]
        frequencies = math.pi * torch.arange(1, WAVES + 1).to(raw)
        waves = (along * frequencies).sin() - (1 - frequencies.cos()) / frequencies
        hinges = torch.stack([low - raw, raw - high], -1).clamp(min=0)
        hinges = hinges.square() / (hinges + (high - low)[:, None])  # The slope changes gradually.
        return torch.cat([ranked[..., None], math.sqrt(2) * waves, hinges], -1)

    def grown(self, moved: Tensor, added: Tensor, siblings: Tensor) -> "Basis":
        """The basis with further levels of categories, whose columns and coefficients come last.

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
    # The pieces are added one at a time, since all of them together would not fit for a wide table.
    for low, high, slope in zip(knots.T, knots.T[1:], slopes.T, strict=False):
        total = total.addcmul(x.clamp(low, high), slope)
    return total
