"""Which kind of numeric target, and which warp: the candidates compete on held-out tasks.

A mixed model stands in for the method, which would take too long to train for each. The score is CRPS in
the user's units, which sees when a warp's tail reaches absurd values. A few large tasks can decide it, so
it is steadied by the likelihood, which sees whether the spread follows the level.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from fewbayes.core.episodes import Indices
from fewbayes.core.folds import assign_folds
from fewbayes.core.randomness import Stream, numpy_generator
from fewbayes.inference.mixed_model import Design, MixedModel
from fewbayes.likelihoods.base import Target
from fewbayes.likelihoods.counted import Events
from fewbayes.metrics import Floats

# These say where the negative binomial does as well as a warp, in `benchmarks.tables.accuracy --set tuning`.
_LEAST_DISPERSION, _POISSON_LIKE, _MOST_DISPERSION = 0.7, 1.6, 7.0  # the noise's variance over Poisson's
_SMALL_COUNT = 50  # the largest median
_NEARLY_AS_GOOD = 0.025  # how far the logarithm's score may trail the best
_MOST_OVERSTATEMENT = 1.2
# The others are judgements, or budgets of time.
_FEWEST_ROWS = 10
_MOST_ROWS, _MOST_IN_A_TASK = 3000, 150
_FOLDS = 4
_MOST_LEFT_OUT_SINGLY = 6  # up to so many tasks, each is a fold of its own
_SHOTS = 3
_ENOUGH_EPISODES = 60  # fewer tasks are each scored with several choices of examples
_ROUNDS = 8  # of fitting the mixed model
_LEVELS = (np.arange(12) + 0.5) / 12  # the quantiles over which CRPS is averaged
_PILE = 0.1  # the share of labels at one end from which densities are not compared
_HANDICAP = 0.004  # what a warp must gain, so that a plain target stays plain
_ERROR_WEIGHT = 1 / 8  # the standard errors that it must gain besides
_FLOOR = 0.002  # of the mean CRPS, since a task of nothing but zeros may be predicted exactly
_MEAN_ABSOLUTE = 0.8  # √(2/π), the mean absolute value of a standard normal
_FREEDOM = 5  # of the Student's t whose log loss is taken


def best_target(
    candidates: list[Target],
    design_for: Callable[[Target, Indices], Design],
    y: Floats,
    task: Indices,
    seed: int,
    events: Events | None = None,
) -> Target:
    """`design_for` codes some of the rows for a candidate. `events` is for a method that can count."""
    plain = [each for each in candidates if not each.scale_name] or candidates[:1]
    uncontested = max(plain, key=lambda each: each.precedence)
    if len(candidates) == 1 or len(y) < _FEWEST_ROWS or y.min() == y.max():
        return events if events and events.stated else uncontested
    rng = numpy_generator(seed, Stream.CODING)
    rows = _sample(task, rng)
    y, task = y[rows], np.unique(task[rows], return_inverse=True)[1]
    if events and _overstatement(y, task) > _MOST_OVERSTATEMENT:
        events = None
    dispersion = _dispersion(design_for(plain[0], rows)._replace(task=task), y) if events else 0.0
    if events and events.stated and dispersion >= _LEAST_DISPERSION:
        return events
    fold, is_example = _episodes(task, rng)
    if np.bincount(task).max() < 2:  # No task that was drawn has a second row to score.
        return uncontested
    found = {
        each: _losses(each, design_for(each, rows)._replace(task=task), y, fold, is_example)
        for each in candidates
    }
    plain_crps, plain_log_loss = found[plain[0]]
    # Where labels pile up at an end, some candidates give them a probability and others a density.
    has_density = max(np.mean(y == y.min()), np.mean(y == y.max())) < _PILE

    def score(target: Target) -> float:
        """CRPS counts half by the sum over tasks, and half by the typical task."""
        crps, log_loss = found[target]
        ratios = np.log(crps / plain_crps)
        relative = (np.log(crps.sum() / plain_crps.sum()) + ratios.mean()) / 2
        if has_density:
            relative = (relative + log_loss - plain_log_loss) / 2
        standard_error = ratios.std() / np.sqrt(len(ratios))
        handicap = _ERROR_WEIGHT * standard_error + _HANDICAP if target.scale_name else 0
        return float(np.nan_to_num(relative + handicap - target.precedence, nan=np.inf))

    best = min(candidates, key=score)
    if (
        events is None
        or not _LEAST_DISPERSION <= dispersion < _MOST_DISPERSION
        or np.median(y) > _SMALL_COUNT
        or best.takes_bounds
    ):
        return best
    # The stand-in cannot count, so a logarithm speaks for the log link, unless the noise is Poisson's.
    with_log = min(score(each) for each in candidates if each.column_power == 0)
    return events if dispersion < _POISSON_LIKE or with_log < score(best) + _NEARLY_AS_GOOD else best


def _overstatement(y: Floats, task: Indices) -> float:
    """A log-normal's mean over the real one, of tasks' levels or of rows. A tail towards zero inflates it."""
    both = np.log((np.bincount(task, y) + 0.5) / np.bincount(task)), np.log(y + 0.5)
    return max(float(np.exp(logs.mean() + logs.var() / 2) / np.exp(logs).mean()) for logs in both)


def _dispersion(design: Design, y: Floats) -> float:
    """The variance of the counts' noise, over what Poisson's would be; both on square roots."""
    roots = np.sqrt(y + 0.5)
    model = MixedModel.fit(design, (roots - roots.mean()) / (roots.std() or 1), rounds=_ROUNDS)
    means = (np.bincount(design.task, y) / np.bincount(design.task))[design.task]
    poissons = means / (means + 0.7) / 4  # the variance of a Poisson count's root, to within a fifth
    return float(model.noise * roots.var() / max(poissons.mean(), 1e-9))


def _sample(task: Indices, rng: np.random.Generator) -> Indices:
    """Rows of as many tasks as fit, with long tasks thinned."""
    sizes = np.bincount(task)
    most = max(_MOST_IN_A_TASK, _MOST_ROWS // len(sizes))
    order = rng.permutation(len(sizes))
    taken = order[np.minimum(sizes, most)[order].cumsum() <= _MOST_ROWS]
    return np.flatnonzero(np.isin(task, taken) & (rng.random(len(task)) * sizes[task] < most))


def _episodes(task: Indices, rng: np.random.Generator) -> tuple[Indices, NDArray[np.bool_] | None]:
    """Each row's fold, and several choices of examples (choices, rows). One task is split by rows alone."""
    sizes = np.bincount(task)
    if len(sizes) == 1:
        return assign_folds(rng.permutation(len(task)), _FOLDS), None
    folds = len(sizes) if len(sizes) <= _MOST_LEFT_OUT_SINGLY else _FOLDS
    fold = assign_folds(rng.permutation(len(sizes)), folds)[task]
    turns = rng.random((math.ceil(_ENOUGH_EPISODES / len(sizes)), len(task)))
    places = np.array([np.lexsort([each, task]).argsort() for each in turns]) - (sizes.cumsum() - sizes)[task]
    return fold, places < np.minimum(_SHOTS, (sizes[task] + 1) // 2)


def _losses(
    target: Target, design: Design, y: Floats, fold: Indices, is_example: NDArray[np.bool_] | None
) -> tuple[Floats, float]:
    """The CRPS of each task that is scored, or of each row of a single task; and the mean log loss."""

    def as_tasks(chosen: NDArray[np.bool_]) -> tuple[Design, Indices]:
        """Each choice of a task's examples makes a task of its own, so that one call predicts them all."""
        choice, rows = np.atleast_2d(chosen).nonzero()
        return design.rows(rows)._replace(task=design.task[rows] + choice * (design.task.max() + 1)), rows

    coded, found = target.encode(y, (), torch.float64).numpy(), []
    for held_out in (fold == each for each in range(fold.max() + 1)):
        shown = ~held_out if is_example is None else held_out & is_example
        (examples, given), (queries, scored) = as_tasks(shown), as_tasks(held_out & ~shown)
        if len(scored):
            model = MixedModel.fit(design.rows(~held_out), coded[~held_out], rounds=_ROUNDS)
            found.append((scored, *model.predict(examples, coded[given], queries)))
    rows, mean, variance = map(np.concatenate, zip(*found, strict=True))
    # Held-out tasks will set the width of the method's intervals, so they set these too.
    spread = np.sqrt(variance) * np.mean(np.abs(coded[rows] - mean) / np.sqrt(variance)) / _MEAN_ABSOLUTE
    quantiles = mean[:, None] + spread[:, None] * torch.special.ndtri(torch.from_numpy(_LEVELS)).numpy()
    error = y[rows, None] - target.decode_functions(torch.from_numpy(quantiles))
    unit = np.unique(rows if is_example is None else design.task[rows], return_inverse=True)[1]
    crps = np.bincount(unit, (error * (_LEVELS - (error < 0))).mean(1)) / np.bincount(unit)
    squares = ((coded[rows] - mean) / spread) ** 2
    log_loss = np.mean(np.log(spread) + (_FREEDOM + 1) / 2 * np.log1p(squares / (_FREEDOM - 2)))
    return crps + _FLOOR * crps.mean() + 1e-300, log_loss - target.log_jacobian(y[rows]) / len(rows)
