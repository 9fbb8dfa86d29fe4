"""What explains labels that lie far from the prior: a task's own level, slips, or a real departure.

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
from fewbayes.methods.gp.task_process import Solver, solver_for

_FAR, _WILDLY_FAR = 4.5, 7.0  # standard deviations, from which a label may depart, and may be wild
_MOST_ROUNDS, _NEARLY_AS_FAR = 12, 0.7
_SUSPECT_SHARE = 0.01  # generous, since each suspect is then judged by itself
_SHAPE_SHARE = 0.5  # of a departure's size, by which it may vary within its window


class Departure(NamedTuple):
    """A task may depart from the prior near one of its rows. Each has tasks as its first axis."""

    centre: Tensor  # (tasks, columns); ranked
    reach: Tensor  # (tasks,); the distance to the nearest ordinary label
    deviation: Tensor  # (tasks,); 0 where there is none

    def window(self, ranked: Tensor) -> Tensor:
        """(tasks, rows); 1 near the centre, and all but 0 at the reach."""
        distance = (ranked - self.centre[:, None]).square().sum(-1) / self.reach[:, None].square()
        return (-10 * distance.pow(3)).exp()

    def added_to(self, process: Process, ranked: Tensor) -> Process:
        size = (self.deviation[:, None] * self.window(ranked))[:, None, :, None]
        smooth, drift = process.points.amplitude.tensor_split([1], -1)
        amplitude = torch.cat([(smooth.square() + (_SHAPE_SHARE * size).square()).sqrt(), drift], -1)
        return process._replace(points=process.points._replace(amplitude=amplitude)).with_features(size)


class Surprises(NamedTuple):
    suspects: Tensor  # (tasks, rows); labels that may be wild
    departing: Tensor  # (tasks, rows); far labels that agree with each other
    departure: Departure


def places_of(basis: Basis, ranked: Tensor, tasks: int) -> Tensor:
    """(tasks, rows, columns); where rows lie within their task."""
    return (ranked * basis.varies).unflatten(0, (tasks, -1))


def find_surprises(
    solver: Solver, process: Process, labels: Labels, noise: LabelNoise, rough: Sites, places: Tensor
) -> Surprises:
    none, zeros = torch.zeros_like(labels.mask[:, 0]), places.new_zeros(len(places))
    found = Surprises(none, none.clone(), Departure(places.sum(1) * 0, zeros + 1, zeros))
    if not noise.outlier_share or labels.mask.shape[-1] < 2:
        return found
    exact = (rough.believed[0] & (labels.side == 0))[:, 0]
    _, scores = _errors(solver, process, rough, exact)
    if len(chosen := ((scores.amax(1) > _FAR) & (exact.sum(1) > 1)).nonzero()[:, 0]):
        own = Sites(*(part[:, chosen] for part in rough))
        explained = _explained(process.tasks(chosen), own, exact[chosen], noise, places[chosen])
        for whole, part in zip(
            (*found[:2], *found.departure), (*explained[:2], *explained.departure), strict=True
        ):
            whole[chosen] = part
    return found


def _errors(solver: Solver, process: Process, rough: Sites, kept: Tensor) -> tuple[Tensor, Tensor]:
    """Each label's variance given the other `kept` ones, and its error in deviations; both (tasks, rows)."""
    own, residual = process.noise + rough.extra, rough.value - process.mean
    shift, variance = solver.left_out(kept[:, None] / own, residual)
    variance = (variance + own).mean(0)[:, 0]
    return variance, (residual - shift).mean(0)[:, 0].abs() / variance.sqrt() * kept


def _log_evidence(solver: Solver, process: Process, rough: Sites, kept: Tensor, noise: LabelNoise) -> Tensor:
    own = process.noise + rough.extra
    found = solver.condition(kept[:, None] / own, rough.value - process.mean)
    log_det = found.log_det_ratio + (own.log() * kept[:, None]).sum(-1)
    # A label is wild only if it would be so even were tasks' scales to differ more than they seem to.
    freedom = noise.degrees_of_freedom[:, None, None] / 2
    return log_evidence(found.mahalanobis, log_det, kept.sum(1, keepdim=True), freedom).mean(0)[:, 0]


def _explained(process: Process, rough: Sites, exact: Tensor, noise: LabelNoise, places: Tensor) -> Surprises:
    """Takes out the worst labels in turn. Up to half may be slips."""
    solver, count = solver_for(process.points, places, exact), exact.sum(1)
    kept, suspects, costs = exact, torch.zeros_like(exact), torch.zeros_like(exact, dtype=places.dtype)
    best, errors = _log_evidence(solver, process, rough, kept, noise), torch.zeros_like(costs)
    is_far_enough = torch.zeros_like(exact)
    for _ in range(_MOST_ROUNDS):
        variance, scores = _errors(solver, process, rough, kept)
        # In a large task, those nearly as far go together.
        least = scores.sort(1, descending=True).values.gather(1, (count // 32)[:, None])
        least = least.maximum(_NEARLY_AS_FAR * scores.amax(1, keepdim=True)).clamp(min=_FAR)
        if not (worst := scores >= least).any():
            break
        kept, errors = kept & ~worst, errors + worst * scores * variance.sqrt()
        is_far_enough = is_far_enough | (worst & (scores >= _WILDLY_FAR))
        costs = costs + worst * (
            noise.log_wild(scores * variance.sqrt(), variance) + math.log(_SUSPECT_SHARE)
        )
        evidence = _log_evidence(solver, process, rough, kept, noise) + costs.sum(1)
        is_better = (evidence > best) & (2 * kept.sum(1) >= count)
        best, suspects = evidence.where(is_better, best), (exact & ~kept).where(is_better[:, None], suspects)

    size, farthest = errors.max(1)
    centre = places[torch.arange(len(places)), farthest]
    reach = (places - centre[:, None]).norm(dim=-1).masked_fill(~kept, 1e3).amin(1).clamp(min=1e-9)
    departure = Departure(centre, reach, size)
    departing = exact & ~kept & (departure.window(places) > 0.3)
    departed = departure.added_to(process, places)
    evidence = _log_evidence(
        solver_for(departed.points, places, exact), departed, rough, kept | departing, noise
    )
    # A departure is as rare as a slip of its size, and the density of that size stands in both.
    rarity = costs.gather(1, farthest[:, None])[:, 0] + (math.sqrt(2 * math.pi * math.e) * size).log()
    departs = (departing.sum(1) > 1) & (evidence + rarity + (costs * ~departing).sum(1) > best)
    departing = departing & departs[:, None]
    suspects = (exact & ~kept & ~departing).where(departs[:, None], suspects)
    return Surprises(suspects & is_far_enough, departing, departure._replace(deviation=size * departs))


def stray_level(process: Process, sites: Sites, odds: Tensor) -> Tensor:
    """(members, tasks, 1); a further standard deviation of the task's level, by empirical Bayes.

    A few tasks cannot show how far levels range. Without this, a task that lay far off would be taken
    for a noisy one, and be pulled towards the others.
    """
    weights = sites.believed / sites.believed.sum(-1, keepdim=True).clamp(min=1).to(process.mean)
    gap = ((sites.value - process.mean) * weights).sum(-1)
    points = process.points
    shared = (
        (part * weights[..., None]).sum(-2).square().sum(-1) for part in (points.features, points.amplitude)
    )
    own = process.noise + sites.extra + points.level_deviation.square().sum(-1)
    variance = sum(shared) + (own * weights**2).sum(-1)
    surprise = gap.square() / variance.clamp(min=1e-30)
    # The odds of a level five times as wide, against a task that is merely noisy, which has heavy tails.
    chance = ((odds / 5).log() + 2.5 * (surprise / 4).log1p()).sigmoid()
    return (chance * (gap.square() + 4 * variance)).sqrt()
