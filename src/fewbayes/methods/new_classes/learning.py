"""Learning a prior over classes from a pool, and its calibration from classes that it has not seen."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewbayes.core.batches import Rows
from fewbayes.core.episodes import EpisodeShape, Pool
from fewbayes.core.feedback import note
from fewbayes.core.folds import assign_folds
from fewbayes.core.randomness import Stream, numpy_generator, torch_generator
from fewbayes.inference.calibration import Trial, shots_to_try
from fewbayes.inference.calibration.class_probabilities import ClassScores, SoftmaxData, fit_near_defaults
from fewbayes.inference.calibration.novelty import fit_quantiles
from fewbayes.likelihoods.categorical import Categoricals
from fewbayes.methods.base import State
from fewbayes.methods.new_classes.base_classes import (
    FEWEST_CLASSES_TO_HOLD_OUT,
    MOST_ROWS_PER_CLASS,
    BaseClasses,
)
from fewbayes.methods.new_classes.model import ClassScoringModel
from fewbayes.methods.new_classes.plda import within_class_scale
from fewbayes.training.deadline import out_of_time
from fewbayes.training.run import Run

_FEWEST_CLASSES_FOR_THREE_FOLDS = 15  # five classes in each
# Calibration tries episodes of these shapes, as far as the held-out classes allow.
_WAYS = (2, 5, 10, 20)
_SHOTS = (1, 2, 5, 10, 20)
_QUERIES = 6
_OUTSIDE_CLASSES = 3  # their rows are the queries that belong to none of an episode's classes
# Budgets of time. Larger values would make the fit steadier and slower.
_MOST_HELD_OUT_CLASSES = 200
_CLASSES_PER_SHAPE = 240  # over all the episodes of one shape
_WAYS_FOR_CHOOSING = 10
_SHOTS_FOR_CHOOSING = 5
_MOST_WHEN_OUT_OF_TIME = 5  # ways and shots
_MOST_VALUES = 2**25  # a budget of memory, within which a large pool gives fewer rows of each class
_LOSS_FLOOR = 0.01  # in nats; without it, the log of a nearly perfect score would decide the choice
_FEWEST_ROWS_FOR_QUANTILES = 100


class _ClassFold(NamedTuple):
    model: ClassScoringModel
    held_out: Pool  # its rows are that model's features


class _Attempt(NamedTuple):
    loss: float
    unit_length: bool
    option: float
    folds: list[_ClassFold]


class _ScoredEpisodes(NamedTuple):
    """Scores for episodes of held-out classes, whose queries include rows of other classes."""

    scores: ClassScores
    y: Tensor  # (episodes, rows)
    known: Tensor  # (episodes, rows); real rows of the episode's classes
    outside: Tensor  # (episodes, rows); real rows of other classes
    task: Tensor


@torch.no_grad()
def learn_from_pool(model: ClassScoringModel, pool: Pool, run: Run, base: BaseClasses | None) -> list[Trial]:
    """With `base`, the model has learnt from those classes already, and the pool holds further ones."""
    pool = _compact(pool, run)
    testable = np.flatnonzero(pool.sizes > 1)
    model.option = base.option if base else model.scorer.options[0]
    if len(testable) < FEWEST_CLASSES_TO_HOLD_OUT:
        if not base:
            note(
                f"Holding out classes takes {FEWEST_CLASSES_TO_HOLD_OUT} with two rows or more, and there "
                f"are {len(testable)}. Probabilities will be calibrated on each task's own examples instead."
            )
        _learn_prior(model, pool, model.option, run, base)
        return []
    shuffled = numpy_generator(run.seed, Stream.SPLIT).permutation(testable)
    count = 3 if len(testable) >= _FEWEST_CLASSES_FOR_THREE_FOLDS else 2
    fold = np.sort(assign_folds(np.arange(len(shuffled)), count))  # each is a run of the shuffled classes
    parts = [shuffled[fold == number] for number in range(count)]
    # A quarter of a typical class is left for queries.
    most_shots = min(int(np.median(pool.sizes[testable])) * 3 // 4, _SHOTS[-1])
    tested_before = model.tested.clone()
    model.tested.copy_(torch.tensor([min(len(parts[-1]) - 1, _WAYS[-1]), max(most_shots, 1)]))
    if base:
        folds = _folds(model, pool, parts, bool(model.unit_length), model.option, run, base)
    else:
        model.option, folds = _choose(model, pool, parts, run)
    _calibrate(model, folds, len(testable), run, base.counts.tested if base else 0)
    _learn_prior(model, pool, model.option, run, base)
    trials = list(_trials(model, folds, run))
    model.tested.copy_(model.tested.maximum(tested_before) if base else model.tested)
    return trials


def _compact(pool: Pool, run: Run) -> Pool:
    """A copy on the run's device, in which no class is so large that it outweighs the rest."""
    affordable = max(_MOST_VALUES // (len(pool) * max(pool.x.shape[1], 1)), 2 * _QUERIES)
    count = min(MOST_ROWS_PER_CLASS, affordable, int(pool.sizes.max()))
    rows, real = pool.sample(numpy_generator(run.seed, Stream.BATCHES), np.arange(len(pool)), count)
    x, y, _ = pool.gather(rows[real], real[real])
    return Pool.by(x.to(run.device), y.cpu(), real.nonzero()[:, 0].numpy())


def _rows(pool: Pool) -> tuple[Tensor, np.ndarray]:
    """Row numbers, and their classes counted from 0."""
    rows = np.concatenate([pool.rows_of(group) for group in range(len(pool))])
    return torch.from_numpy(rows), np.repeat(np.arange(len(pool)), pool.sizes)


def _learn_prior(
    model: ClassScoringModel, pool: Pool, option: float, run: Run, base: BaseClasses | None
) -> None:
    rows, classes = _rows(pool)
    x = model.scaled(pool.x[rows])
    y, centre = torch.from_numpy(classes).to(x.device), x.mean(0)

    def alone() -> tuple[Tensor, State]:
        # Shrinking towards the identity presumes that features share a scale, as an embedding's do.
        scale = x.new_ones(x.shape[1]) if model.unit_length else within_class_scale(x, y)
        scaled = (x - x.mean(0)) * scale
        axes = _principal_axes(scaled, model.axes, run) if x.shape[1] > model.axes else None
        transform, prior = model.scorer.learn_prior(scaled if axes is None else scaled @ axes, y, option)
        return scale[:, None] * (transform if axes is None else axes @ transform), prior

    if base:
        old = {name: model.get_buffer(name) for name in model.scorer.prior_names}
        transform, prior = model.scorer.revise_prior(
            model.transform, old, base, x - model.centre, y, lambda: alone()[0]
        )
        centre = model.centre.lerp(centre, len(x) / (len(x) + base.counts.rows))
    else:
        transform, prior = alone()
    for name, values in (prior | {"centre": centre, "transform": transform}).items():
        model.get_buffer(name).copy_(values)
    model.learnt.fill_(True)


def _principal_axes(x: Tensor, count: int, run: Run) -> Tensor:
    """The leading axes, by one round of subspace iteration. If rows are few, the rest are random."""
    start = torch.randn(x.shape[1], count, generator=torch_generator(run.seed, Stream.CODING)).to(x)
    stretched = x.T @ (x @ start)
    return torch.linalg.qr(stretched + 1e-4 * stretched.std() * start).Q


def _folds(
    model: ClassScoringModel,
    pool: Pool,
    parts: list[np.ndarray],
    unit_length: bool,
    option: float,
    run: Run,
    base: BaseClasses | None,
) -> list[_ClassFold]:
    """For each part, a model that has not seen its classes."""
    folds = []
    for part in parts:
        fold = deepcopy(model)
        fold.unit_length.fill_(unit_length)
        _learn_prior(fold, pool.take(np.setdiff1d(np.arange(len(pool)), part)), option, run, base)
        rows, classes = _rows(pool.take(part[:_MOST_HELD_OUT_CLASSES]))
        folds.append(_ClassFold(fold, Pool.by(fold.features(pool.x[rows]), pool.y[rows], classes)))
    return folds


def _choose(
    model: ClassScoringModel, pool: Pool, parts: list[np.ndarray], run: Run
) -> tuple[float, list[_ClassFold]]:
    """Set whether vectors are scaled, then pick the prior's option, by the loss on held-out classes."""

    def attempt(unit_length: bool, option: float) -> _Attempt:
        folds = _folds(model, pool, parts, unit_length, option, run, None)
        ways = min(_WAYS_FOR_CHOOSING, int(model.tested[0]))
        data = [
            _class_data(_episodes(folds, ways, shots, run))
            for shots in {1, min(_SHOTS_FOR_CHOOSING, int(model.tested[1]))}
        ]
        weights = fit_near_defaults(data, model.class_weights, sum(map(len, parts))).flatten()
        # The log makes a gain with many examples, where the loss is small, count as much as one with few.
        loss = sum(float((part.loss(weights) + _LOSS_FLOOR).log()) for part in data)
        return _Attempt(loss, unit_length, option, folds)

    usual, *others = model.scorer.options
    best = attempt(model.lengths_to_try[0], usual)
    lengths = [(each, usual) for each in model.lengths_to_try[1:]]
    for length, option in [*lengths, *((None, each) for each in others)]:
        if not out_of_time():
            other = attempt(best.unit_length if length is None else length, option)
            best = other if other.loss < best.loss else best
    model.unit_length.fill_(best.unit_length)
    return best.option, best.folds


def _episodes(
    folds: list[_ClassFold], ways: int, shots: int, run: Run, unequal: bool = False
) -> _ScoredEpisodes:
    """Episodes from each fold in turn. If `unequal`, each class has from 1 to `shots` examples."""
    rng = numpy_generator(run.seed, Stream.HELD_OUT, ways, shots, unequal)
    drawn_ways = min(ways + _OUTSIDE_CLASSES, *(len(fold.held_out) for fold in folds))
    shape = EpisodeShape((shots, shots), run.queries or _QUERIES, drawn_ways)
    # Episodes of one or two shots are the cheapest and the noisiest, so there are twice as many.
    count = -(-_CLASSES_PER_SHAPE * (2 if shots < 3 else 1) // (max(ways, 4) * len(folds)))
    parts = []
    for number, (model, held_out) in enumerate(folds):
        support, query, task = held_out.draw(rng, count, shape)
        x, y, mask = (part[:, : ways * shots] for part in support)
        if unequal:  # the counts are about log-uniform
            wanted = torch.from_numpy(
                np.exp(rng.uniform(-0.3, np.log(shots + 0.5), (count, ways, 1))).round()
            )
            mask = mask & (torch.arange(shots) < wanted).flatten(1)
        members = model.members(Rows(x, y, mask).to(run.device), ways)
        scores = model.scores(model.conditioned(x, members), query.x)
        known = query.y < ways
        rest = (query.y * known, query.mask & known, query.mask & ~known, task * len(folds) + number)
        parts.append((*scores, *(part.to(run.device) for part in rest)))
    values, counts, terms, *others = map(torch.cat, zip(*parts, strict=True))
    return _ScoredEpisodes(ClassScores(values, counts, terms), *others)


def _class_data(episodes: _ScoredEpisodes) -> SoftmaxData:
    design = episodes.scores.class_design()[episodes.known]
    return SoftmaxData(design, episodes.y[episodes.known], design.new_full((len(design),), 1 / len(design)))


def _novelty_data(episodes: _ScoredEpisodes) -> SoftmaxData:
    """Known rows and outsiders weigh the same, so novelty is a probability at even prior odds."""
    real = episodes.known | episodes.outside
    design, outside = episodes.scores.novelty_design()[real], episodes.outside[real].long()
    row_weights = 0.5 / outside.bincount()[outside].to(design)
    return SoftmaxData(torch.stack([torch.zeros_like(design), design], 1), outside, row_weights)


def _calibrate(
    model: ClassScoringModel, folds: list[_ClassFold], classes: int, run: Run, earlier: float
) -> None:
    """Fit the weights of the scores, and the typical novelty, to episodes of many shapes.

    Where `earlier` classes have set them already, they move by these classes' share of all.
    """
    share = classes / (classes + earlier)
    if out_of_time():
        model.tested.clamp_(max=_MOST_WHEN_OUT_OF_TIME)
    most_ways, most_shots = map(int, model.tested)
    all_ways = sorted({min(ways, most_ways) for ways in _WAYS})
    all_shots = sorted({min(shots, most_shots) for shots in _SHOTS})
    equal = [_episodes(folds, ways, shots, run) for ways in all_ways for shots in all_shots]
    unequal = [_episodes(folds, ways, shots, run, True) for ways in all_ways for shots in all_shots[1:][-2:]]
    if model.scorer.calibrate:
        data = [_class_data(episodes) for episodes in equal + unequal]
        model.class_weights.lerp_(fit_near_defaults(data, model.class_weights, classes), share)
        data = [_novelty_data(episodes) for episodes in equal + unequal]
        model.novelty_weights.lerp_(fit_near_defaults(data, model.novelty_weights, classes), share)
    terms, samples = [], []
    for episodes in equal + unequal:
        novelty = episodes.scores.novelty(model.novelty_weights)
        own_terms = episodes.scores.terms.take_along_dim(episodes.y[..., None], 1)
        own_counts = episodes.scores.counts.gather(1, episodes.y)
        for group in (own_counts < 2, (own_counts >= 2) & (own_counts < 5), own_counts >= 5):
            if (rows := episodes.known & group).sum() >= _FEWEST_ROWS_FOR_QUANTILES:
                terms.append(own_terms[rows].mean(0))
                samples.append(novelty[rows])
    model.typical.lerp_(fit_quantiles(terms, samples, model.typical * bool(earlier)), share)


def _trials(model: ClassScoringModel, folds: list[_ClassFold], run: Run) -> Iterator[Trial]:
    most_ways, most_shots = map(int, model.tested)
    ways = max(2, min(model.problem.classes, most_ways))
    for shots in shots_to_try(*(run.shots or (1, min(10, most_shots)))):
        scores, y, known, _, task = _episodes(folds, ways, max(shots, 1), run)
        log_probs = scores.logits(model.class_weights).log_softmax(2)[:, None]
        predictive = Categoricals.of_samples(log_probs)
        predictive = replace(predictive, own_novelty=scores.novelty(model.novelty_weights).sigmoid())
        yield Trial(predictive, y, known, scores.counts.mean(1), task)
