"""What explains labels that lie far from the prior: a far level, outliers, or a real local departure.

Far labels mask each other, since each makes its task look noisy. So the explanations are set up one by one,
and the one with the most evidence is kept.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.methods.gp.basis import Basis
from fewbayes.methods.gp.label_noise import LabelNoise, Labels, log_evidence
from fewbayes.methods.gp.process_prior import Process
from fewbayes.methods.gp.sites import Sites
from fewbayes.methods.gp.task_process import TaskSolver, solver_for

# These thresholds and priors are judgements. Looser ones would set more real labels aside.
_FAR = 4.5  # From so many standard deviations, a label may be part of a departure.
_OUTLYING = 7.0  # From so many, it may be an outlier.
_SUSPECT_SHARE = 0.01  # This prior share of outliers is generous, since each is then judged by itself.
_SHAPE_SHARE = 0.5  # A departure may vary within its window by this share of its size.
_WINDOW_DECAY = 10  # The window is exp(−10 (distance / reach)⁶): 0.86 at half the reach, and 5e-5 at it.
_IN_WINDOW = 0.3  # A far label belongs to a departure where the window is above this.
_FAR_AWAY = 1e3  # This distance is beyond any row, since the columns are standardised.
_FAR_LEVEL_WIDTH = 5  # A far level's prior is so many times as wide as the usual one.
_NOISY_TASK_FREEDOM = 4  # of the Student-t that a task's mean error has, if the task is only noisy
_FAR_LEVEL_MARGIN = 2  # A far level may lie so many standard errors beyond the gap that was seen.

# Far labels are taken out in a limited number of rounds, so a large task loses several in each.
_MOST_ROUNDS = 12
_ROWS_FOR_EACH_TAKEN = 32
_NEARLY_AS_FAR = 0.7  # Those that go together are at least this share as far as the furthest.


class Departure(NamedTuple):
    """A task may depart from the prior near one of its rows."""

    centre: Tensor  # (tasks, columns); ranked
    reach: Tensor  # (tasks,); the distance to the nearest ordinary label
    deviation: Tensor  # (tasks,); 0 where there is none

    def window(self, ranked: Tensor) -> Tensor:
        """Weights (tasks, rows) that are 1 near the centre, and almost 0 at the reach."""
        distance = (ranked - self.centre[:, None]).square().sum(-1) / self.reach[:, None].square()
        return (-_WINDOW_DECAY * distance.pow(3)).exp()

    def added_to(self, process: Process, ranked: Tensor) -> Process:
        size = (self.deviation[:, None] * self.window(ranked))[:, None, :, None]
        smooth, drift = process.points.amplitude.tensor_split([1], -1)
        amplitude = torch.cat([(smooth.square() + (_SHAPE_SHARE * size).square()).sqrt(), drift], -1)
        return process._replace(points=process.points._replace(amplitude=amplitude)).with_features(size)


class FarLabels(NamedTuple):
    suspects: Tensor  # (tasks, rows); labels that may be outliers
    departing: Tensor  # (tasks, rows); far labels that agree with each other
    departure: Departure


def places_of(basis: Basis, ranked: Tensor, tasks: int) -> Tensor:
    """Where rows lie within their task, as (tasks, rows, columns)."""
    return (ranked * basis.varies).unflatten(0, (tasks, -1))


def find_far_labels(
    solver: TaskSolver, process: Process, labels: Labels, noise: LabelNoise, rough: Sites, places: Tensor
) -> FarLabels:
    none, zeros = torch.zeros_like(labels.mask[:, 0]), places.new_zeros(len(places))
    found = FarLabels(none, none.clone(), Departure(places.sum(1) * 0, zeros + 1, zeros))
    if not noise.outlier_share or labels.mask.shape[-1] < 2:
        return found
    exact = (rough.is_inlier[0] & (labels.side == 0))[:, 0]
    _, scores = _errors(solver, process, rough, exact)
    if len(chosen := ((scores.amax(1) > _FAR) & (exact.sum(1) > 1)).nonzero()[:, 0]):
        own = Sites(*(part[:, chosen] for part in rough))
        explained = _explained(process.tasks(chosen), own, exact[chosen], noise, places[chosen])
        for whole, part in zip(
            (*found[:2], *found.departure), (*explained[:2], *explained.departure), strict=True
        ):
            whole[chosen] = part
    return found


def _errors(solver: TaskSolver, process: Process, rough: Sites, kept: Tensor) -> tuple[Tensor, Tensor]:
    """Each label's variance given the other `kept` ones, and its standardised error, as (tasks, rows)."""
    own, residual = process.noise + rough.extra, rough.value - process.mean
    shift, variance = solver.left_out(kept[:, None] / own, residual)
    variance = (variance + own).mean(0)[:, 0]
    return variance, (residual - shift).mean(0)[:, 0].abs() / variance.sqrt() * kept


def _log_evidence(
    solver: TaskSolver, process: Process, rough: Sites, kept: Tensor, noise: LabelNoise
) -> Tensor:
    own = process.noise + rough.extra
    found = solver.condition(kept[:, None] / own, rough.value - process.mean)
    log_det = found.log_det_ratio + (own.log() * kept[:, None]).sum(-1)
    # Halving the degrees of freedom favours a noisy task, so an outlier needs clear evidence.
    freedom = noise.degrees_of_freedom[:, None, None] / 2
    return log_evidence(found.mahalanobis, log_det, kept.sum(1, keepdim=True), freedom).mean(0)[:, 0]


def _explained(process: Process, rough: Sites, exact: Tensor, noise: LabelNoise, places: Tensor) -> FarLabels:
    """Takes out the worst labels in turn, and keeps the likeliest explanation. Up to half may be outliers."""
    solver, count = solver_for(process.points, places, exact), exact.sum(1)
    kept, suspects, costs = exact, torch.zeros_like(exact), torch.zeros_like(exact, dtype=places.dtype)
    best, errors = _log_evidence(solver, process, rough, kept, noise), torch.zeros_like(costs)
    is_far_enough = torch.zeros_like(exact)
    for _ in range(_MOST_ROUNDS):
        variance, scores = _errors(solver, process, rough, kept)
        least = scores.sort(1, descending=True).values.gather(1, (count // _ROWS_FOR_EACH_TAKEN)[:, None])
        least = least.maximum(_NEARLY_AS_FAR * scores.amax(1, keepdim=True)).clamp(min=_FAR)
        if not (worst := scores >= least).any():
            break
        kept, errors = kept & ~worst, errors + worst * scores * variance.sqrt()
        is_far_enough = is_far_enough | (worst & (scores >= _OUTLYING))
        costs = costs + worst * (
            noise.log_outlier(scores * variance.sqrt(), variance) + math.log(_SUSPECT_SHARE)
        )
        evidence = _log_evidence(solver, process, rough, kept, noise) + costs.sum(1)
        is_better = (evidence > best) & (2 * kept.sum(1) >= count)
        best, suspects = evidence.where(is_better, best), (exact & ~kept).where(is_better[:, None], suspects)

    size, farthest = errors.max(1)
    centre = places[torch.arange(len(places)), farthest]
    reach = (places - centre[:, None]).norm(dim=-1).masked_fill(~kept, _FAR_AWAY).amin(1).clamp(min=1e-9)
    departure = Departure(centre, reach, size)
    departing = exact & ~kept & (departure.window(places) > _IN_WINDOW)
    departed = departure.added_to(process, places)
    evidence = _log_evidence(
        solver_for(departed.points, places, exact), departed, rough, kept | departing, noise
    )
    # A departure is taken to be as rare as an outlier of its size. The evidence already holds a Gaussian
    # density for that size, one standard deviation out, which is divided out here.
    rarity = costs.gather(1, farthest[:, None])[:, 0] + (math.sqrt(2 * math.pi * math.e) * size).log()
    departs = (departing.sum(1) > 1) & (evidence + rarity + (costs * ~departing).sum(1) > best)
    departing = departing & departs[:, None]
    suspects = (exact & ~kept & ~departing).where(departs[:, None], suspects)
    return FarLabels(suspects & is_far_enough, departing, departure._replace(deviation=size * departs))


def far_level(process: Process, sites: Sites, odds: Tensor) -> Tensor:
    """A further standard deviation (members, tasks, 1) of each task's level, by empirical Bayes.

    A few tasks cannot show how far levels range. Without this, a task that lay far off would be taken
    for a noisy one, and be pulled towards the others.
    """
    weights = sites.is_inlier / sites.is_inlier.sum(-1, keepdim=True).clamp(min=1).to(process.mean)
    gap = ((sites.value - process.mean) * weights).sum(-1)
    points = process.points
    shared = (
        (part * weights[..., None]).sum(-2).square().sum(-1) for part in (points.features, points.amplitude)
    )
    own = process.noise + sites.extra + points.level_deviation.square().sum(-1)
    variance = sum(shared) + (own * weights**2).sum(-1)
    squared_score, freedom = gap.square() / variance.clamp(min=1e-30), _NOISY_TASK_FREEDOM
    # A far level gives any gap a flat density, lower by its width. A noisy task gives it a Student-t's.
    log_student = -(freedom + 1) / 2 * (squared_score / freedom).log1p()
    chance = ((odds / _FAR_LEVEL_WIDTH).log() - log_student).sigmoid()
    return (chance * (gap.square() + _FAR_LEVEL_MARGIN**2 * variance)).sqrt()
