"""Numeric labels as Gaussian observations of their task's function, by expectation propagation (Minka 2001).

Each label is judged against what the task's other labels imply. That sets how noisy it is taken to be, what
a count or a limit says of its latent value, and with all the others, the task's scale.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.likelihoods.counting import Counting
from fewbayes.methods.gp.label_noise import LabelNoise, Labels, beyond, log_student
from fewbayes.methods.gp.process_prior import Process
from fewbayes.methods.gp.task_process import Solver

_MOST_ROUNDS, _SETTLED = 14, 0.02  # the second is a change in a row's mean, in its standard deviations
_DAMPING = 0.7
_UNINFORMED = 1e8  # the variance of a label that says nothing


class Sites(NamedTuple):
    """Each is (members, tasks, 1, rows), and the last two (members, tasks, 1, 1).

    About the function, a value has the variance scale · noise · inflation + extra.
    """

    value: Tensor
    extra: Tensor
    inflation: Tensor
    believed: Tensor  # real, and not wild
    left_out_mean: Tensor  # of the function, from the other labels
    left_out_variance: Tensor  # at a scale of 1
    left_out_scale: Tensor
    mahalanobis: Tensor  # what the labels say of the scale: a sum of squares
    rows_counted: Tensor  # and how many rows that is worth

    def scale(self, freedom: Tensor) -> Tensor:
        return (freedom + self.mahalanobis) / (freedom + self.rows_counted)

    def precision(self, noise: Tensor, freedom: Tensor) -> Tensor:
        """At a scale of 1."""
        return self.believed / (noise * self.inflation + self.extra / self.scale(freedom))


def rough_sites(process: Process, labels: Labels, counting: Counting | None) -> Sites:
    """Each label by itself. A limit counts as a vague value at its threshold."""
    value, extra = counting.rough(labels.y) if counting else (labels.y, torch.zeros_like(labels.y))
    extra = extra + (labels.side != 0) * process.points.variance
    believed = labels.mask & counting.is_possible(labels.y) if counting else labels.mask
    ones, mean = torch.ones_like(process.mean), process.mean
    nothing = torch.zeros_like(mean[..., :1].sum(-1, keepdim=True))
    return Sites(
        value * ones, extra * ones, ones, believed.expand_as(mean), mean, ones, ones, nothing, nothing
    )


def settled(
    solver: Solver,
    process: Process,
    labels: Labels,
    noise: LabelNoise,
    counting: Counting | None,
    start: Sites,
) -> Sites:
    """A task stops once it has settled, so that its result does not depend on its neighbours.

    Only a label that `start` does not believe may turn out to be wild.
    """
    freedom, sites = noise.degrees_of_freedom[:, None, None, None], start
    suspects, moving = labels.mask & ~start.believed, torch.ones_like(start.rows_counted, dtype=torch.bool)
    for done in range(_MOST_ROUNDS):
        judged = _with_left_out(solver, process, sites, freedom)
        spread = (judged.left_out_scale * (judged.left_out_variance + process.noise)).sqrt()
        change = (judged.left_out_mean - sites.left_out_mean).abs() / spread
        change = change + (judged.scale(freedom) / sites.scale(freedom)).log().abs()
        has_changed = ((change > _SETTLED) & labels.mask).any(-1, keepdim=True) | (done == 0)
        sites = Sites(*(new.where(moving, old) for new, old in zip(judged, sites, strict=True)))
        moving = moving & has_changed
        if not moving.any():
            break
        revised = _revised(sites, process.noise, labels, noise, counting, suspects, _DAMPING if done else 1.0)
        sites = Sites(*(new.where(moving, old) for new, old in zip(revised, sites, strict=True)))
    return sites


def _with_left_out(solver: Solver, process: Process, sites: Sites, freedom: Tensor) -> Sites:
    """Also MacKay's update of the scale, which is exact where labels are Gaussian."""
    precision, residual = sites.precision(process.noise, freedom), sites.value - process.mean
    shift, variance = solver.left_out(precision, residual)
    weight, error = precision / (1 + precision * variance), residual - shift
    unscaled = (
        weight * sites.extra / sites.scale(freedom)
    )  # the share of a row's variance that no scale moves
    own, counts = weight * error.square() * (1 - unscaled), sites.believed * (1 - unscaled)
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
    counting: Counting | None,
    suspects: Tensor,
    rate: float,
) -> Sites:
    mean, is_limit = sites.left_out_mean, labels.side != 0
    variance = sites.left_out_scale * (sites.left_out_variance + row_noise)
    if counting:
        usual, moved, left = counting.tilted(labels.y, mean, variance)
        value, doubt = counting.rough(labels.y)
        wild = noise.log_wild(value - mean, variance + doubt) - (labels.y.clamp(min=0) + 0.5).log()
        sites = _matched(sites, moved, left, variance, ~is_limit, rate)
    else:
        freedom, error = (
            noise.degrees_of_freedom[:, None, None, None] + sites.rows_counted - 1,
            labels.y - mean,
        )
        wider = variance + sites.left_out_scale * row_noise * (noise.wide_factor - 1)
        narrow = log_student(error, variance, freedom) + (-noise.wide_share).log1p()
        usual = narrow.logaddexp(log_student(error, wider, freedom) + noise.wide_share.log())
        precision = (narrow - usual).exp() * (1 - 1 / noise.wide_factor) + 1 / noise.wide_factor
        sites, wild = (
            sites._replace(inflation=1 / precision.masked_fill(is_limit, 1)),
            noise.log_wild(error, variance),
        )
    if is_limit.any():
        edge = labels.y.where(labels.side < 0, labels.y - 1)
        threshold, doubt = counting.threshold(edge) if counting else (labels.y, torch.zeros_like(mean))
        sites = _matched(
            sites, *beyond(threshold, doubt, labels.side, mean, variance), variance, is_limit, rate
        )
    is_wild = suspects & (wild + noise.outlier_share.log() >= usual)
    return sites._replace(believed=labels.mask & ~is_wild)


def _matched(
    sites: Sites, mean: Tensor, variance: Tensor, before: Tensor, rows: Tensor, rate: float
) -> Sites:
    """These `rows` get the observation that takes their left-out latent value to this mean and variance."""
    taken = (1 - variance / before).clamp(1 / _UNINFORMED, 1 - 1e-9)
    value = sites.left_out_mean + (mean - sites.left_out_mean) / taken.clamp(min=1e-4)
    new, old = rate * taken / (before * (1 - taken)), (1 - rate) / sites.extra.clamp(min=1e-300)
    value, extra = (new * value + old * sites.value) / (new + old), 1 / (new + old)
    return sites._replace(value=value.where(rows, sites.value), extra=extra.where(rows, sites.extra))
