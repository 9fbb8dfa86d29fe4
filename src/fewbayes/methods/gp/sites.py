"""Numeric labels as Gaussian observations of their task's function, by expectation propagation (Minka 2001).

Each label is judged against what the task's other labels imply. That sets how noisy it is taken to be, what
a count or a limit says of its latent value, and with all the others, the task's scale.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.likelihoods.counting import CountLikelihood
from fewbayes.methods.gp.label_noise import LabelNoise, Labels, beyond, log_student
from fewbayes.methods.gp.process_prior import Process
from fewbayes.methods.gp.task_process import TaskSolver

_MOST_ROUNDS = 14  # This bounds the time spent on a task that does not settle.
_SETTLED = 0.02  # A task has settled once no row's mean moves by this share of its standard deviation.
_DAMPING = 0.7  # Each round moves the observations only so far, since all labels are revised at once.
_LEAST_TAKEN = 1e-4  # A label that takes a smaller share of the variance would get a very distant value.
_UNINFORMED = 1e8  # the variance of a label that says nothing, as a multiple of its latent value's


class Sites(NamedTuple):
    """Each field is (members, tasks, 1, rows), except the last two, which are (members, tasks, 1, 1).

    About the function, a value has the variance scale · noise · inflation + extra.
    """

    value: Tensor
    extra: Tensor
    inflation: Tensor
    is_inlier: Tensor  # False for padding and outliers
    left_out_mean: Tensor  # of the function, from the other labels
    left_out_variance: Tensor  # at a scale of 1
    left_out_scale: Tensor
    mahalanobis: Tensor  # what the labels say of the scale: a sum of squares
    rows_counted: Tensor  # and how many rows that is worth

    def scale(self, freedom: Tensor) -> Tensor:
        return (freedom + self.mahalanobis) / (freedom + self.rows_counted)

    def precision(self, noise: Tensor, freedom: Tensor) -> Tensor:
        """Each value's precision, where the task's scale is taken as 1."""
        return self.is_inlier / (noise * self.inflation + self.extra / self.scale(freedom))


def rough_sites(process: Process, labels: Labels, counting: CountLikelihood | None) -> Sites:
    """A first site for each label, made without the others. A limit is a vague value at its threshold."""
    value, extra = counting.rough(labels.y) if counting else (labels.y, torch.zeros_like(labels.y))
    extra = extra + (labels.side != 0) * process.points.variance
    is_inlier = labels.mask & counting.is_possible(labels.y) if counting else labels.mask
    ones, mean = torch.ones_like(process.mean), process.mean
    nothing = torch.zeros_like(mean[..., :1].sum(-1, keepdim=True))
    return Sites(
        value * ones, extra * ones, ones, is_inlier.expand_as(mean), mean, ones, ones, nothing, nothing
    )


def settled(
    solver: TaskSolver,
    process: Process,
    labels: Labels,
    noise: LabelNoise,
    counting: CountLikelihood | None,
    start: Sites,
) -> Sites:
    """The sites at convergence. Each task stops by itself, so its result does not depend on its batch.

    Only a label that `start` does not count as an inlier may turn out to be an outlier.
    """
    freedom, sites = noise.degrees_of_freedom[:, None, None, None], start
    suspects, moving = labels.mask & ~start.is_inlier, torch.ones_like(start.rows_counted, dtype=torch.bool)
    for done in range(_MOST_ROUNDS):
        judged = _with_left_out(solver, process, sites, freedom)
        spread = (judged.left_out_scale * (judged.left_out_variance + process.noise)).sqrt()
        change = (judged.left_out_mean - sites.left_out_mean).abs() / spread
        change = change + (judged.scale(freedom) / sites.scale(freedom)).log().abs()
        has_changed = ((change > _SETTLED) & labels.mask).any(-1, keepdim=True) | (done == 0)
        sites = _where(moving, judged, sites)
        moving = moving & has_changed
        if not moving.any():
            break
        revised = _revised(sites, process.noise, labels, noise, counting, suspects, _DAMPING if done else 1.0)
        sites = _where(moving, revised, sites)
    return sites


def _where(moving: Tensor, new: Sites, old: Sites) -> Sites:
    return Sites(
        *(one if one is other else one.where(moving, other) for one, other in zip(new, old, strict=True))
    )


def _with_left_out(solver: TaskSolver, process: Process, sites: Sites, freedom: Tensor) -> Sites:
    """Updates the left-out moments, and the scale by MacKay's rule, which is exact for Gaussian labels."""
    precision, residual = sites.precision(process.noise, freedom), sites.value - process.mean
    shift, variance = solver.left_out(precision, residual)
    weight, error = precision / (1 + precision * variance), residual - shift
    # This share of a row's variance does not grow with the task's scale.
    unscaled = weight * sites.extra / sites.scale(freedom)
    own, counts = weight * error.square() * (1 - unscaled), sites.is_inlier * (1 - unscaled)
    mahalanobis = (weight * error * (residual - error * unscaled)).sum(-1, keepdim=True).clamp(min=0)
    count = counts.sum(-1, keepdim=True)
    return sites._replace(
        left_out_mean=process.mean + shift,
        left_out_variance=variance,
        left_out_scale=(freedom + (mahalanobis - own).clamp(min=0)) / (freedom + count - counts),
        mahalanobis=mahalanobis,
        rows_counted=count,
    )


def _revised(
    sites: Sites,
    row_noise: Tensor,
    labels: Labels,
    noise: LabelNoise,
    counting: CountLikelihood | None,
    suspects: Tensor,
    rate: float,
) -> Sites:
    mean, is_limit = sites.left_out_mean, labels.side != 0
    variance = sites.left_out_scale * (sites.left_out_variance + row_noise)
    if counting:
        usual, moved, left = counting.tilted(labels.y, mean, variance)
        value, own_variance = counting.rough(labels.y)
        # The last term is the Jacobian from the logarithm to the count.
        outlying = (
            noise.log_outlier(value - mean, variance + own_variance) - (labels.y.clamp(min=0) + 0.5).log()
        )
        sites = _matched(sites, moved, left, variance, ~is_limit, rate)
    else:
        freedom = noise.degrees_of_freedom[:, None, None, None] + sites.rows_counted - 1
        error = labels.y - mean
        wider = variance + sites.left_out_scale * row_noise * (noise.wide_factor - 1)
        narrow = log_student(error, variance, freedom) + (-noise.wide_share).log1p()
        usual = narrow.logaddexp(log_student(error, wider, freedom) + noise.wide_share.log())
        precision = (narrow - usual).exp() * (1 - 1 / noise.wide_factor) + 1 / noise.wide_factor
        sites = sites._replace(inflation=1 / precision.masked_fill(is_limit, 1))
        outlying = noise.log_outlier(error, variance)
    if is_limit.any():
        edge = labels.y.where(labels.side < 0, labels.y - 1)
        threshold = counting.threshold(edge) if counting else (labels.y, torch.zeros_like(mean))
        sites = _matched(sites, *beyond(*threshold, labels.side, mean, variance), variance, is_limit, rate)
    is_outlier = suspects & (outlying + noise.outlier_share.log() >= usual)
    return sites._replace(is_inlier=labels.mask & ~is_outlier)


def _matched(
    sites: Sites, mean: Tensor, variance: Tensor, before: Tensor, rows: Tensor, rate: float
) -> Sites:
    """These `rows` get the observation that takes their left-out latent value to this mean and variance."""
    taken = (1 - variance / before).clamp(1 / _UNINFORMED, 1 - 1e-9)
    value = sites.left_out_mean + (mean - sites.left_out_mean) / taken.clamp(min=_LEAST_TAKEN)
    new, old = rate * taken / (before * (1 - taken)), (1 - rate) / sites.extra.clamp(min=1e-300)
    value, extra = (new * value + old * sites.value) / (new + old), 1 / (new + old)
    return sites._replace(value=value.where(rows, sites.value), extra=extra.where(rows, sites.extra))
