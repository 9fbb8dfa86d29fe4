"""From sums to the trend's posterior, and each term's scale.

The evidence for a scale is worked out from what the other terms leave of each of its coefficients (Tipping
and Faul 2003). Its logarithm has a Student-t prior, about a centre learnt from all terms of that shape.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fewbayes.methods.gp.basis import Basis, Shape
from fewbayes.methods.gp.trend import LEVEL_KEY_BITS, Trend
from fewbayes.methods.gp.trend_sums import TrendSums

# Where the scale of each shape is centred before any data, as a share of the latent values' spread, and how
# wide its logarithm's prior is. See `python benchmarks/accuracy --set tuning`.
_USUAL = {
    Shape.LINE: 0.4,
    Shape.CURVE: 0.1,
    Shape.WIGGLE: 0.1,
    Shape.PAIR: 0.04,
    Shape.BENT_PAIR: 0.03,
    Shape.WIGGLY_PAIR: 0.015,
    Shape.DAY: 0.05,
}
_USUAL_LEVELS, _WIDTH, _CENTRE_WIDTH = 0.3, 0.9, 1.0
_TAILS = 4.0  # degrees of freedom, so that one clear effect among idle terms is hardly shrunk
_OF_THE_LEVEL = 5.0
_BEYOND = 0.4  # outside the range that was seen, a slope may change by this share of the column's effect
_GRID = torch.linspace(-9, 4, 66, dtype=torch.float64)  # logarithms of a scale over the spread
_SHIFTS = torch.linspace(-5, 2, 29, dtype=torch.float64)
_DAMPING = 0.7  # terms that duplicate each other would otherwise swing together
_CAUTION = 0.5


@dataclass(frozen=True)
class TrendFitting:
    basis: Basis
    earlier: Trend | None = None  # whose sums are among those given, as `TrendSums.behind` makes them

    def first_guess(self, centre: Tensor, spreads: Tensor, latents: int, groupings: int) -> Trend:
        """The prior, with generous scales: a term that starts small may never show what it could explain."""
        trend = Trend(centre=centre, spreads=spreads)
        log_scales = self._log_spreads(trend) + math.log(0.3)
        log_scales[self.basis.shapes == Shape.LEVEL] = (_OF_THE_LEVEL * spreads[1]).log()
        log_level_scales = (0.5 * spreads[1]).log().expand(groupings)
        return self.unseen(trend.replaced(log_scales=log_scales, log_level_scales=log_level_scales), latents)

    def unseen(self, trend: Trend, latents: int) -> Trend:
        """With these scales, before any label."""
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
        """(coefficients,); of the prior."""
        return trend.log_scales.exp()[self.basis.term] * self.basis.sizes

    def fitted(self, trend: Trend, sums: TrendSums, keys: Tensor, rounds: int = 0) -> Trend:
        """The posterior, after so many `rounds` of improving the terms' scales."""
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
        centre, precision = (
            (_USUAL_LEVELS * trend.spreads[1]).log().expand(count),
            grid.new_full((count,), _WIDTH**-2),
        )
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
        diagonal += 1 + 1e-11 * diagonal.abs()  # the second part outweighs rounding in the sums
        lower = torch.linalg.cholesky_ex(scaled).L
        root = torch.linalg.solve_triangular(lower, deviations.diag(), upper=False).mT
        return trend.replaced(mean=(root @ (root.mT @ gram[:, :-1, -1:]))[..., 0], root=root)

    def _log_spreads(self, trend: Trend) -> Tensor:
        """(terms,); a term that is constant within tasks is measured against the spread of all values."""
        basis = self.basis
        varies = torch.isin(basis.term_blocks, basis.block[basis.varies > 0]).any(1)
        return torch.where(varies, trend.spreads[0], trend.spreads[1]).log()

    def _better_scales(self, trend: Trend) -> Tensor:
        basis, deviations = self.basis, self.deviations(trend)
        grid = _GRID + self._log_spreads(trend)[:, None]
        factors = (grid - trend.log_scales[:, None]).exp()[basis.term]
        each = _log_evidence(trend.mean / deviations, trend.root.square().sum(-1) / deviations**2, factors)
        evidence, found = torch.zeros_like(grid).index_add_(0, basis.term, each), trend.log_scales.clone()
        for shape, usual in _USUAL.items():
            if (mine := basis.shapes == shape).any():
                found[mine] = _estimate(_with_shared_prior(evidence[mine], math.log(usual)), grid[mine])
        for term in (basis.shapes == Shape.BEYOND).nonzero()[:, 0].tolist():
            own = (basis.term_blocks == basis.term_blocks[term]).all(1) & (basis.shapes <= Shape.CURVE)
            centre = (2 * found[own]).logsumexp(0) / 2 + math.log(_BEYOND)
            found[term] = _estimate(evidence[term] - 2 * (grid[term] - centre).square(), grid[term])
        return trend.log_scales.lerp(found, _DAMPING)


def _log_evidence(mean: Tensor, variance: Tensor, factors: Tensor) -> Tensor:
    """(coefficients, factors); were a prior standard deviation of 1 multiplied by each factor.

    `mean` and `variance` (latents, coefficients) are the posterior's.
    """
    variance = variance.clamp(1e-300, 1)
    precision, pull, squares = (1 / variance - 1)[..., None], (mean / variance)[..., None], factors.square()
    return (pull.square() * squares / (1 + precision * squares) - (precision * squares).log1p()).sum(0) / 2


def _with_shared_prior(evidence: Tensor, usual: float) -> Tensor:
    """The log posterior (terms, grid), under the likeliest centre for all of these terms."""
    priors = (
        -(_TAILS + 1) / 2 * (((_GRID - usual - _SHIFTS[:, None]) / _WIDTH).square() / _TAILS).log1p()
    ).log_softmax(1)
    marginal = ((evidence - evidence.amax(1, keepdim=True)).exp() @ priors.exp().T).log().sum(0)
    weights = (marginal - (_SHIFTS / _CENTRE_WIDTH).square() / 2).log_softmax(0)
    return evidence + (priors + weights[:, None]).logsumexp(0)


def _estimate(log_posterior: Tensor, grid: Tensor) -> Tensor:
    """A log scale that errs on the large side where it is in doubt, so that intervals allow for that."""
    weights = log_posterior.softmax(-1)
    mean = (weights * grid).sum(-1)
    return mean + _CAUTION * (weights * (grid - mean[..., None]).square()).sum(-1)
