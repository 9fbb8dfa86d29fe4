"""A trial of the labels that `suggest` chooses against random ones, on rows that neither could pick."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch

from fewbayes.core.episodes import Indices
from fewbayes.evaluation.protocol.dataset import FEWEST_UNITS
from fewbayes.evaluation.protocol.fold_models import FoldModel
from fewbayes.evaluation.results.findings import ActiveLearning
from fewbayes.evaluation.results.resampling import Bootstrap
from fewbayes.evaluation.results.scoring import errors
from fewbayes.metrics import Floats
from fewbayes.training.interruption import OutOfTime, check_time

# These bound the trial's time. Larger values would narrow its intervals.
_MOST_EPISODES = 60
_RANDOM_ORDERS = 4  # averaged in each episode
_MOST_CANDIDATES = 100
_MOST_SCORED = 100
_LABELS_PER_TASK = 6
_LABELS_PER_CLASS = 3  # in a pool


class _LabellingTrial(NamedTuple):
    model: FoldModel
    groups: Indices
    first: Indices  # labelled before any choice
    candidates: Indices
    scored: Indices


def active_learning(folds: list[FoldModel], ends: float, rng: np.random.Generator) -> ActiveLearning | None:
    """Run episodes until the time `ends`. Returns None if the tasks have too few rows."""
    splits = folds[0].splits
    rounds = itertools.zip_longest(*([(model, groups) for groups in model.fold.groups] for model in folds))
    drawn = itertools.islice(filter(None, itertools.chain(*rounds)), _MOST_EPISODES)
    episodes = [_episode(model, groups, rng) for model, groups in drawn]
    # Once two thirds of the candidates are labelled, there is little left to choose.
    room = int(np.median([len(episode.candidates) for episode in episodes])) * 2 // 3
    wanted = _LABELS_PER_CLASS * splits.ways if splits.dataset.is_pool else _LABELS_PER_TASK
    added = list(range(0, min(wanted, room) + 1, splits.ways))
    by_unit: dict[int, list[Floats]] = defaultdict(list)
    try:
        for episode in episodes:
            check_time(ends)
            if len(episode.candidates) > added[-1] > 0:
                found, units = _errors(episode, added, rng), splits.units(episode.scored)
                for unit in np.unique(units):
                    by_unit[unit].append(found[..., units == unit].mean(-1))
    except OutOfTime:
        if len(by_unit) < FEWEST_UNITS:
            raise
    if len(by_unit) < FEWEST_UNITS:
        return None
    chosen, random = np.stack([np.mean(each, 0) for each in by_unit.values()], 1)
    counts = [len(episodes[0].first) + count for count in added]
    return ActiveLearning(counts, chosen, random, Bootstrap(len(by_unit), rng))


def _episode(model: FoldModel, groups: Indices, rng: np.random.Generator) -> _LabellingTrial:
    given = int(model.splits.dataset.is_pool or model.needs_examples)
    each = [rng.permutation(model.splits.grouped.rows_of(group)) for group in groups]
    rest = rng.permutation(np.concatenate([rows[given:] for rows in each]))
    scored = min(_MOST_SCORED, max(1, len(rest) // 3))
    first = np.concatenate([rows[:given] for rows in each])
    return _LabellingTrial(model, groups, first, rest[scored:][:_MOST_CANDIDATES], rest[:scored])


@torch.no_grad()
def _errors(episode: _LabellingTrial, added: list[int], rng: np.random.Generator) -> Floats:
    """(2, counts, scored rows): the error with chosen labels, and the mean error with random ones."""
    model, groups, first, candidates, scored = episode
    chooser = model.posterior(groups, first)._chooser(seed=0)
    picks, _ = chooser.choose(model.inputs(candidates), added[-1], "variance")
    orders = [candidates[np.asarray(picks)], *(rng.permutation(candidates) for _ in range(_RANDOM_ORDERS))]
    labelled = np.array([np.r_[first, order[: added[-1]]] for order in orders])
    groups, scored = (np.tile(part, (len(orders), 1)) for part in (groups, scored))
    scores = (model.row_scores(groups, labelled[:, : len(first) + count], scored) for count in added)
    by_order = np.stack([errors(each) for each in scores], 1)
    return np.array([by_order[0], by_order[1:].mean(0)])
