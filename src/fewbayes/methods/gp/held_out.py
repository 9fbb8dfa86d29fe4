"""Each task predicted from a trend that was learnt without it, for conformal thresholds and the summary."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch
from torch.nn.functional import pad

from fewbayes.core.batches import Episodes, Rows
from fewbayes.core.episodes import EpisodeShape, Groups
from fewbayes.core.randomness import Stream, numpy_generator
from fewbayes.inference.calibration import Trial, shots_to_try
from fewbayes.methods.gp.adaptation import SMALL_TASK, adapt, predict, tasks_at_once
from fewbayes.methods.gp.prior_training import Learnt
from fewbayes.methods.gp.process_prior import ProcessPrior
from fewbayes.training.loop import in_parts
from fewbayes.training.run import Run

# These budgets trade the precision of the held-out scores against the time of a fit.
_QUERIES = 12  # in an episode
_FEWEST_EPISODES, _MOST_EPISODES = 60, 400  # for each number of examples
_MOST_SHOTS = 10
_LONG_TASK, _MOST_SHOTS_IF_LONG = 40, 30  # Tasks of more rows than the first are tried with more examples.


def trials(learnt: Learnt, tasks: int, groups: Groups, run: Run) -> Iterator[Trial]:
    """Predictions of held-out episodes. The prior rests on `tasks` tasks, including those of earlier fits."""
    longest = int(groups.sizes.max())
    most = _MOST_SHOTS_IF_LONG if np.median(groups.sizes) > _LONG_TASK else min(_MOST_SHOTS, longest - 1)
    tried, queries = shots_to_try(*(run.shots or (0, most))), min(_QUERIES, longest)
    for fold, trend in enumerate(learnt.without_fold):
        own = groups.take(np.flatnonzero(learnt.fold == fold))
        prior = replace(learnt.prior, trend=trend).for_new_tasks(tasks)
        count = -(-int(np.clip(len(groups), _FEWEST_EPISODES, _MOST_EPISODES)) * len(own) // len(groups))
        rng = numpy_generator(run.seed, Stream.HELD_OUT, fold)
        drawn = [own.draw(rng, count, EpisodeShape((shots, shots), queries)) for shots in tried]
        for support, query, task in _batches(prior, drawn, queries):
            state = adapt(prior, support, torch.zeros(1))
            # Limits and negative counts are not values that a prediction can be scored on.
            is_scored = query.mask & (prior.problem.size_and_side(query.x)[1] == 0)
            is_scored &= (query.y >= 0) | (prior.problem.counting is None)
            episodes = Episodes(support, query._replace(mask=is_scored), task)
            yield Trial.of(episodes, predict(prior, state, query.x))


def _batches(prior: ProcessPrior, drawn: list[Episodes], queries: int) -> Iterator[Episodes]:
    """Short episodes are kept from long ones, except for classes, whose Newton steps follow the length."""
    is_numeric = prior.problem.kind == "regression"
    for _, alike in groupby(drawn, lambda each: is_numeric and each.support.x.shape[1] < SMALL_TASK):
        joined = _joined(list(alike))
        yield from in_parts(joined, tasks_at_once(prior, joined.support.x.shape[1] + queries), "cpu")


def _joined(parts: list[Episodes]) -> Episodes:
    longest = max(each.support.x.shape[1] for each in parts)
    supports = [
        [pad(part, (0, 0) * (part.ndim - 2) + (0, longest - part.shape[1])) for part in each.support]
        for each in parts
    ]
    support, query = (
        Rows(*map(torch.cat, zip(*rows, strict=True))) for rows in (supports, [each.query for each in parts])
    )
    return Episodes(support, query, torch.cat([each.task for each in parts]))
