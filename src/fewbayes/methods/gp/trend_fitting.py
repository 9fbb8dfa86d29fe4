"""From sums to the trend's posterior, and each term's scale.

The evidence for a scale is worked out from what the other terms leave of each of its coefficients (Tipping
and Faul 2003). Its logarithm has a Student-t prior, about a centre learnt from all terms of that shape.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fewbayes.methods.gp.basis import Basis, Shape
from fewbayes.methods.gp.trend import LEVEL_KEY_BITS, Trend
from fewbayes.methods.gp.trend_sums import TrendSums

# These priors were tuned on `benchmarks.tables.accuracy --set tuning`. The table gives the centre of each
# shape's scale, as a share of the latent values' spread.
_USUAL = {
    Shape.LINE: 0.4,
    Shape.CURVE: 0.1,
    Shape.WIGGLE: 0.1,
    Shape.PAIR: 0.04,
    Shape.BENT_PAIR: 0.03,
    Shape.WIGGLY_PAIR: 0.015,
    Shape.DAY: 0.05,
}
_USUAL_LEVELS = 0.3  # the same for the levels of a grouping
_LOG_WIDTH = 0.9  # of a log scale about its shape's centre
_CENTRE_LOG_WIDTH = 1.0  # of that centre about its usual place

# These priors are judgements.
_PRIOR_FREEDOM = 4.0  # With such heavy tails, one clear effect among idle terms is hardly shrunk.
_LEVEL_SCALE = 5.0  # The overall level may lie so many spreads from the median, so it is hardly shrunk.
_BEYOND = 0.4  # Outside the training range, a slope may change by this share of the column's effect.
_BEYOND_LOG_WIDTH = 0.5
_FIRST_SCALE, _FIRST_LEVELS_SCALE = 0.3, 0.5  # A term that starts small may never show what it could explain.
_CAUTION = 0.5  # A log-normal scale's mean lies half of its logarithm's variance above its median.

_DAMPING = 0.7  # Terms that duplicate each other would otherwise oscillate together.
_GRID = torch.linspace(-9, 4, 66, dtype=torch.float64)  # logarithms of a scale over the spread, 0.2 apart
_SHIFTS = torch.linspace(-5, 2, 29, dtype=torch.float64)  # of a shape's centre, 0.25 apart


def _shape_priors() -> Tensor:
    """The prior (shapes, shifts, grid) of a log scale, for each shift of its shape's centre."""
    usual = _GRID.new_tensor([math.log(_USUAL.get(shape, 1.0)) for shape in Shape])
    scores = (_GRID - usual[:, None, None] - _SHIFTS[:, None]) / _LOG_WIDTH
    return (-(_PRIOR_FREEDOM + 1) / 2 * (scores.square() / _PRIOR_FREEDOM).log1p()).softmax(-1)


_SHAPE_PRIORS = _shape_priors()


@dataclass(frozen=True)
class TrendFitting:
    basis: Basis
    earlier: Trend | None = None  # whose sums are among those given, as `TrendSums.behind` makes them

    def first_guess(self, centre: Tensor, spreads: Tensor, latents: int, groupings: int) -> Trend:
        """The prior, with generous scales."""
        trend = Trend(centre=centre, spreads=spreads)
        log_scales = self._log_spreads(trend) + math.log(_FIRST_SCALE)
        log_scales[self.basis.shapes == Shape.LEVEL] = (_LEVEL_SCALE * spreads[1]).log()
        log_level_scales = (_FIRST_LEVELS_SCALE * spreads[1]).log().expand(groupings)
        return self.unseen(trend.replaced(log_scales=log_scales, log_level_scales=log_level_scales), latents)

    def unseen(self, trend: Trend, latents: int) -> Trend:
        """The trend with these scales, before any label."""
        deviations = self.deviations(trend)
        return trend.replaced(
            mean=deviations.new_zeros(latents, len(deviations)),
            root=deviations.diag().repeat(latents, 1, 1),
            keys=torch.zeros(0, dtype=torch.int64),
            level_mean=deviations.new_zeros(latents, 0),
            level_slopes=deviations.new_zeros(latents, 0, len(deviations)),
            level_variance=deviations.new_zeros(latents, 0),
            common_deviation=deviations.new_zeros(latents, len(trend.log_level_scales)),
        )

    def deviations(self, trend: Trend) -> Tensor:
        """The prior standard deviations, (coefficients,)."""
        return trend.log_scales.exp()[self.basis.term] * self.basis.sizes

    def fitted(self, trend: Trend, sums: TrendSums, keys: Tensor, rounds: int = 0) -> Trend:
        """The posterior, after `rounds` rounds of improving the terms' scales."""
        is_new = ~torch.isin(keys, self.earlier.keys if self.earlier else keys[:0])
        prior = (-2 * trend.log_level_scales[keys >> LEVEL_KEY_BITS]).exp() * is_new
        members = (keys >> LEVEL_KEY_BITS)[:, None] == torch.arange(len(trend.log_level_scales))
        gram, solved, variance, common = sums.without_levels(prior, members.to(prior))
        trend = self._solved(trend, gram)
        for _ in range(rounds):
            trend = self._solved(trend.replaced(log_scales=self._better_scales(trend)), gram)
        slopes = solved[..., :-1]
        effects = solved[..., -1] - (slopes @ trend.mean[..., None])[..., 0]
        return trend.replaced(
            keys=keys,
            level_mean=effects,
            level_slopes=slopes,
            level_variance=variance,
            common_deviation=common.sqrt(),
        )

    def with_better_level_scales(self, trend: Trend) -> Trend:
        if not len(trend.keys):
            return trend
        is_new = ~torch.isin(trend.keys, self.earlier.keys if self.earlier else trend.keys[:0])
        grouping, count = trend.keys[is_new] >> LEVEL_KEY_BITS, len(trend.log_level_scales)
        variance = trend.level_variance + (trend.level_slopes @ trend.root).square().sum(-1)
        scales, grid = trend.log_level_scales[grouping].exp(), _GRID + trend.spreads[1].log()
        each = _log_evidence(
            trend.level_mean[:, is_new] / scales,
            variance[:, is_new] / scales**2,
            grid.exp() / scales[:, None],
        )
        evidence = each.new_zeros(count, len(grid)).index_add_(0, grouping, each)
        centre = (_USUAL_LEVELS * trend.spreads[1]).log().expand(count)
        precision = grid.new_full((count,), _LOG_WIDTH**-2)
        if self.earlier:
            grouping, centre = self.earlier.keys >> LEVEL_KEY_BITS, self.earlier.log_level_scales
            known = (1 - self.earlier.level_variance / (2 * centre[grouping]).exp()).clamp(min=0).sum(0)
            precision = precision.index_add(0, grouping, 2 * known).clamp(max=_GRID.diff()[0] ** -2)
        log_prior = -(grid - centre[:, None]).square() * precision[:, None] / 2
        return trend.replaced(log_level_scales=_estimate(evidence + log_prior, grid))

    def _solved(self, trend: Trend, gram: Tensor) -> Trend:
        deviations = self.deviations(trend)
        scaled = deviations[:, None] * gram[:, :-1, :-1] * deviations
        diagonal = scaled.diagonal(dim1=1, dim2=2)
        diagonal += 1 + 1e-11 * diagonal.abs()  # The second part outweighs rounding in the sums.
        lower = torch.linalg.cholesky_ex(scaled).L
        root = torch.linalg.solve_triangular(lower, deviations.diag(), upper=False).mT
        return trend.replaced(mean=(root @ (root.mT @ gram[:, :-1, -1:]))[..., 0], root=root)

    @cached_property
    def _term_varies(self) -> Tensor:
        return torch.isin(self.basis.term_blocks, self.basis.block[self.basis.varies > 0]).any(1)

    @cached_property
    def _hinges(self) -> tuple[Tensor, Tensor]:
        """The terms beyond the training range, each with a mask (terms,) of its column's line and curve."""
        blocks, shapes = self.basis.term_blocks, self.basis.shapes
        hinges = (shapes == Shape.BEYOND).nonzero()[:, 0]
        return hinges, (blocks == blocks[hinges, None]).all(-1) & (shapes <= Shape.CURVE)

    def _log_spreads(self, trend: Trend) -> Tensor:
        """Each term's unit: the spread within tasks, or that of all values if it is constant within tasks."""
        return torch.where(self._term_varies, trend.spreads[0], trend.spreads[1]).log()

    def _better_scales(self, trend: Trend) -> Tensor:
        basis, deviations = self.basis, self.deviations(trend)
        grid = _GRID + self._log_spreads(trend)[:, None]
        factors = (grid - trend.log_scales[:, None]).exp()[basis.term]
        each = _log_evidence(trend.mean / deviations, trend.root.square().sum(-1) / deviations**2, factors)
        evidence = torch.zeros_like(grid).index_add_(0, basis.term, each)
        found = _estimate(_with_shared_prior(evidence, basis.shapes), grid)
        # The level keeps its scale, and a hinge's prior is centred on the effect of its column.
        found = found.where(basis.shapes != Shape.LEVEL, trend.log_scales)
        hinges, of_column = self._hinges
        centre = (2 * found).where(of_column, -math.inf).logsumexp(1, keepdim=True) / 2 + math.log(_BEYOND)
        log_prior = -((grid[hinges] - centre) / _BEYOND_LOG_WIDTH).square() / 2
        found[hinges] = _estimate(evidence[hinges] + log_prior, grid[hinges])
        return trend.log_scales.lerp(found, _DAMPING)


def _log_evidence(mean: Tensor, variance: Tensor, factors: Tensor) -> Tensor:
    """The log evidence (coefficients, factors), if a prior standard deviation of 1 were times each factor.

    `mean` and `variance` (latents, coefficients) are the posterior's.
    """
    variance = variance.clamp(1e-300, 1)
    precision, pull, squares = (1 / variance - 1)[..., None], (mean / variance)[..., None], factors.square()
    return (pull.square() * squares / (1 + precision * squares) - (precision * squares).log1p()).sum(0) / 2


def _with_shared_prior(evidence: Tensor, shapes: Tensor) -> Tensor:
    """The log posterior (terms, grid). The terms of each shape share a centre, which is integrated out."""
    likelihood = (evidence - evidence.amax(1, keepdim=True)).exp()
    each = torch.einsum("tg,tcg->tc", likelihood, _SHAPE_PRIORS[shapes]).log()
    marginal = each.new_zeros(len(Shape), len(_SHIFTS)).index_add_(0, shapes, each)
    weights = (marginal - (_SHIFTS / _CENTRE_LOG_WIDTH).square() / 2).softmax(1)
    return evidence + (weights[:, None] @ _SHAPE_PRIORS)[:, 0].log()[shapes]


def _estimate(log_posterior: Tensor, grid: Tensor) -> Tensor:
    """A log scale that errs on the large side where it is uncertain, so that intervals allow for that."""
    weights = log_posterior.softmax(-1)
    mean = (weights * grid).sum(-1)
    return mean + _CAUTION * (weights * (grid - mean[..., None]).square()).sum(-1)
