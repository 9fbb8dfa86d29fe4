"""How much tasks' scales differ, how heavy the noise's tails are, and how dispersed counts are.

Each is estimated on a grid, from how well each label is predicted by its task's others.
"""

import math

import torch
from torch import Tensor

from fewbayes.core.batches import Problem
from fewbayes.likelihoods.counting import CountLikelihood
from fewbayes.methods.gp.label_noise import LabelNoise, log_evidence, log_student
from fewbayes.methods.gp.observations import LeftOutLabels, TaskScales


def _grid(*values: float) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)


# The grids are wide enough for any likely value. Finer ones would cost time in every round.
_LOG_FREEDOMS = torch.linspace(-1, 4.5, 23, dtype=torch.float64)  # of the degrees of freedom above the least
_COMMON_SCALES = torch.linspace(-4, 4, 161, dtype=torch.float64).exp()
_COARSE_STRIDE = 4  # Every fourth of those is enough to integrate the common scale out.
_WIDE_SHARES = _grid(0.03, 0.06, 0.12, 0.25)
_WIDE_FACTORS = _grid(1.5, 3, 6, 12, 25, 60, 200, 1000)
_OUTLIER_SHARES = _grid(0.002, 0.008, 0.03)
_NOISE_FACTORS = _grid(0.35, 0.6, 1, 1.5)
_LOG_DISPERSIONS = torch.linspace(-2.5, 14, 23, dtype=torch.float64)  # The last is as good as Poisson.

_LEAST_FREEDOM = 3.0  # A Student-t has a finite variance only above 2.
_LEAST_FOR_EVENTS = 20.0  # Behind a log link, a heavy tail of scales would swell the mean without limit.
# These priors and starting values are judgements, which a few tasks' evidence outweighs.
_USUAL_LOG_FREEDOM = 2.0
_COMMON_SCALE_LOG_WIDTH = 2
_USUAL_WIDE_FACTOR = 5.0
_FIRST_DISPERSION = 4  # Overdispersion starts at a quarter of the latent variance within tasks.
_OUTLIER_SPREAD = 3.0  # in standard deviations of all latent values

# The grids are scored on evenly spaced samples of these sizes, to bound their time.
_MOST_TASKS, _MOST_ROWS, _MOST_COUNTS = 200, 1500, 500


def first_noise(usual_log_size: Tensor, spread: Tensor, total: Tensor, problem: Problem) -> LabelNoise:
    """`spread` is that of the latent values within tasks, and `total` that of all."""
    return LabelNoise(
        degrees_of_freedom=_grid(_LEAST_FREEDOM + math.exp(_USUAL_LOG_FREEDOM)),
        wide_share=_WIDE_SHARES[0] * (problem.counting is None),
        wide_factor=spread.new_tensor(_USUAL_WIDE_FACTOR),
        outlier_share=_OUTLIER_SHARES[0].clone(),
        outlier_spread=_OUTLIER_SPREAD * total,
        dispersion=_FIRST_DISPERSION / spread.square(),
        usual_log_size=usual_log_size,
        far_level_odds=spread.new_zeros(()),
        freedom_evidence=torch.zeros_like(_LOG_FREEDOMS),
        tail_evidence=spread.new_zeros(len(_WIDE_SHARES), len(_WIDE_FACTORS), len(_OUTLIER_SHARES)),
        dispersion_evidence=torch.zeros_like(_LOG_DISPERSIONS),
    )


def better_noise(
    before: LabelNoise, problem: Problem, left_out: LeftOutLabels, scales: TaskScales
) -> tuple[LabelNoise, Tensor]:
    """The noise given these tasks and the evidence in `before`, and the factor that their scales share."""
    some = LeftOutLabels(*(part[:: 1 + len(part) // _MOST_ROWS] for part in left_out))
    noise, common = _with_freedom(
        before, scales, _LEAST_FOR_EVENTS if problem.counting == "events" else _LEAST_FREEDOM
    )
    if problem.counting is None:
        return _with_tails(noise, some), common
    return (_with_dispersion(noise, some) if problem.counting == "events" else noise), common


def _with_freedom(noise: LabelNoise, scales: TaskScales, least: float) -> tuple[LabelNoise, Tensor]:
    mahalanobis, count = (part[:: 1 + len(part) // _MOST_TASKS] for part in scales)
    freedom, common = least + _LOG_FREEDOMS.exp(), _COMMON_SCALES[::_COARSE_STRIDE, None, None]
    each = log_evidence(mahalanobis / common, count * common.log(), count, freedom[:, None]).sum(-1)
    evidence = noise.freedom_evidence + each.logsumexp(0)
    weights = (evidence - (_LOG_FREEDOMS - _USUAL_LOG_FREEDOM).square() / 2).softmax(0)
    freedom, common = least + (weights @ _LOG_FREEDOMS).exp()[None], _COMMON_SCALES[:, None]
    each = log_evidence(
        scales.mahalanobis / common, scales.rows_counted * common.log(), scales.rows_counted, freedom
    ).sum(-1)
    log_prior = -(_COMMON_SCALES.log() / _COMMON_SCALE_LOG_WIDTH).square() / 2
    log_common = (each + log_prior).softmax(0) @ _COMMON_SCALES.log()
    return noise.replaced(degrees_of_freedom=freedom, freedom_evidence=evidence), log_common.exp()


def _with_tails(noise: LabelNoise, rows: LeftOutLabels) -> LabelNoise:
    """The usual noise is tried at several sizes, since it narrows as the wide noise takes more rows."""
    error, own = rows.y - rows.mean, _NOISE_FACTORS[:, None, None] * rows.noise
    narrow = log_student(error, rows.variance + own, rows.freedom).exp()
    wide = log_student(error, rows.variance + own * _WIDE_FACTORS[:, None], rows.freedom).exp()
    inlier = narrow.lerp(wide, _WIDE_SHARES[:, None, None, None])[..., None, :]
    each = inlier.lerp(noise.log_outlier(error, rows.variance + rows.noise).exp(), _OUTLIER_SHARES[:, None])
    evidence = noise.tail_evidence + each.clamp(min=1e-300).log().sum(-1).logsumexp(1)
    log_prior = -(_WIDE_FACTORS / _USUAL_WIDE_FACTOR).log().square()[:, None] - _OUTLIER_SHARES.log()
    weights = (evidence + log_prior - _WIDE_SHARES.log()[:, None, None]).flatten().softmax(0)
    grid = torch.cartesian_prod(_WIDE_SHARES, _WIDE_FACTORS, _OUTLIER_SHARES)
    share, factor, outlying = (weights @ grid.log()).exp()
    return noise.replaced(
        wide_share=share, wide_factor=factor, outlier_share=outlying, tail_evidence=evidence
    )


def _with_dispersion(noise: LabelNoise, rows: LeftOutLabels) -> LabelNoise:
    rows = LeftOutLabels(*(part[:: 1 + len(part) // _MOST_COUNTS] for part in rows))
    evidence, counting = noise.dispersion_evidence, CountLikelihood(_LOG_DISPERSIONS.exp()[:, None], False)
    if len(rows.y):
        evidence = evidence + counting.tilted(rows.y, rows.mean, rows.variance + rows.noise)[0].sum(1)
    # The spread that overdispersion adds to the logarithm has an exponential prior (Simpson et al. 2017).
    spread = (-_LOG_DISPERSIONS / 2).exp()
    weights = (evidence + spread.log() - spread).softmax(0)
    return noise.replaced(dispersion=1 / (weights @ spread.square()), dispersion_evidence=evidence)
