"""Which kind of numeric target, and which warp: the candidates compete on held-out tasks.

A mixed model stands in for the method, which would take too long to train for each. The score is CRPS in
the user's units, which sees when a warp's tail reaches absurd values. A few large tasks can decide it, so
it is steadied by the likelihood, which sees whether the spread follows the level.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fewbayes.core.randomness import Stream, numpy_generator
from fewbayes.inference.mixed_model import Design, Floats, Indices, MixedModel
from fewbayes.likelihoods.base import Target
from fewbayes.likelihoods.counted import Events

_FEWEST_ROWS, _MOST_ROWS, _MOST_IN_A_TASK = 10, 3000, 150
_SHOTS, _FOLDS, _ENOUGH_EPISODES = 3, 4, 60
_LEVELS = (np.arange(12) + 0.5) / 12
_HANDICAP = 0.004  # of a warp, so that a plain target stays plain
# Where the negative binomial does as well as a warp, in `python benchmarks/accuracy --set tuning`.
_LEAST_DISPERSION, _POISSON_LIKE, _MOST_DISPERSION = 0.7, 1.6, 7.0
_SMALL_COUNT, _NEARLY_AS_GOOD, _MOST_OVERSTATEMENT = 50, 0.025, 1.2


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
    if not (splits := list(_splits(task, rng))):  # no task that was drawn has a second row to score
        return uncontested
    unit = task if task.max() else np.arange(len(y))
    found = {
        each: _losses(each, design_for(each, rows)._replace(task=task), y, splits, unit)
        for each in candidates
    }
    reference = found[plain[0]]
    # Where labels pile up at an end, some candidates give them a probability and others a density.
    has_density = max(np.mean(y == y.min()), np.mean(y == y.max())) < 0.1

    def score(target: Target) -> float:
        """CRPS counts half by the sum over tasks, and half by the typical task."""
        crps, log_loss = found[target]
        ratios = np.log(crps / reference.crps)
        relative = (np.log(crps.sum() / reference.crps.sum()) + ratios.mean()) / 2
        if has_density:
            relative = (relative + log_loss - reference.log_loss) / 2
        doubt = ratios.std() / np.sqrt(len(ratios)) / 8 + _HANDICAP if target.scale_name else 0
        return float(np.nan_to_num(relative + doubt - target.precedence, nan=np.inf))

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
    noise = MixedModel.fit(design, (roots - roots.mean()) / (roots.std() or 1), rounds=8).noise * roots.var()
    means = (np.bincount(design.task, y) / np.bincount(design.task))[design.task]
    return float(noise / max(np.mean(means / (means + 0.7) / 4), 1e-9))  # within a fifth, for any mean


def _sample(task: Indices, rng: np.random.Generator) -> Indices:
    """Rows of as many tasks as fit, with long tasks thinned."""
    sizes = np.bincount(task)
    most = max(_MOST_IN_A_TASK, _MOST_ROWS // len(sizes))
    order = rng.permutation(len(sizes))
    taken = order[np.minimum(sizes, most)[order].cumsum() <= _MOST_ROWS]
    return np.flatnonzero(np.isin(task, taken) & (rng.random(len(task)) * sizes[task] < most))


Split = tuple[NDArray[np.bool_], list[tuple[NDArray[np.bool_], NDArray[np.bool_]]]]


def _splits(task: Indices, rng: np.random.Generator) -> Iterator[Split]:
    """The rows to learn from, and some pairs of examples and rows to score. One task is split by rows."""
    sizes = np.bincount(task)
    if len(sizes) == 1:
        fold = rng.permutation(len(task)) % _FOLDS
        yield from ((fold != each, [(fold != each, fold == each)]) for each in range(_FOLDS))
        return
    fold = (rng.permutation(len(sizes)) % (len(sizes) if len(sizes) <= 6 else _FOLDS))[task]
    shown = []
    for _ in range(-(-_ENOUGH_EPISODES // len(sizes))):
        place = np.lexsort([rng.random(len(task)), task]).argsort() - (sizes.cumsum() - sizes)[task]
        shown.append(place < np.minimum(_SHOTS, (sizes[task] + 1) // 2))
    for held_out in (fold == each for each in range(fold.max() + 1)):
        if (sizes[task[held_out]] > 1).any():
            yield ~held_out, [(held_out & examples, held_out & ~examples) for examples in shown]


class _Losses(NamedTuple):
    crps: Floats  # of each unit that was scored
    log_loss: float  # for each row, with heavy tails


def _losses(target: Target, design: Design, y: Floats, splits: list[Split], unit: Indices) -> _Losses:
    coded = target.encode(y, (), torch.float64).numpy()
    found = []
    for learnt, episodes in splits:
        model = MixedModel.fit(design.rows(learnt), coded[learnt], rounds=8)
        for examples, scored in episodes:
            predicted = model.predict(design.rows(examples), coded[examples], design.rows(scored))
            found.append((np.flatnonzero(scored), *predicted))
    rows, mean, variance = map(np.concatenate, zip(*found, strict=True))
    # Held-out tasks will set the width of the method's intervals, so they set these too.
    spread = np.sqrt(variance) * np.mean(np.abs(coded[rows] - mean) / np.sqrt(variance)) / 0.8
    scores = torch.special.ndtri(torch.from_numpy(_LEVELS)).numpy()
    error = y[rows, None] - target.decode_functions(
        torch.from_numpy(mean[:, None] + spread[:, None] * scores)
    )
    counts = np.bincount(unit[rows])
    losses = (
        np.bincount(unit[rows], (error * (_LEVELS - (error < 0))).mean(1))[counts > 0] / counts[counts > 0]
    )
    log_losses = np.log(spread) + 3 * np.log1p(((coded[rows] - mean) / spread) ** 2 / 3)
    # A task of nothing but zeros may be predicted exactly.
    return _Losses(
        losses + 0.002 * losses.mean() + 1e-300, log_losses.mean() - target.log_jacobian(y[rows]) / len(rows)
    )
