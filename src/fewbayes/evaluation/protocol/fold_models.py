"""Methods and baselines behind one interface: fitted on a fold's training rows, they answer its episodes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fewbayes.api.fitted import Fitted
from fewbayes.api.fitting import fit
from fewbayes.api.posterior import Posterior
from fewbayes.core.batches import Rows
from fewbayes.core.episodes import Groups, Indices, Pool
from fewbayes.data.stages.scaling import Scaling
from fewbayes.evaluation.baselines.catalogue import Baseline
from fewbayes.evaluation.protocol import method_episodes
from fewbayes.evaluation.protocol.episodes import Fold, Splits
from fewbayes.evaluation.results.scoring import RowScores, finite, score_rows
from fewbayes.likelihoods.base import Target
from fewbayes.likelihoods.categorical import Classification
from fewbayes.methods.base import Method

_EPISODES_AT_ONCE = 40  # few enough that a comparison stops soon after its time is up
_MOST_VALUES = 50_000_000  # of features that a baseline learns from, which take 400 MB

# From the groups (episodes, ways), examples and queries (episodes, rows) of some episodes.
Scorer = Callable[[Indices, Indices, Indices], RowScores]


@dataclass(frozen=True)
class FoldModel:
    splits: Splits
    fold: Fold
    x: Tensor  # of the fold's held-out rows, as it takes them
    row_scores: Scorer
    needs_examples: bool
    fitted: Fitted | None = None  # of a method

    def inputs(self, rows: Indices) -> Tensor:
        return self.x[self.fold.places_of(rows)]

    def batches(self, shots: int) -> list[slice]:
        """The episodes to answer between looks at the clock."""
        rows = shots * self.splits.ways + self.fold.query.shape[1]
        size = min(
            _EPISODES_AT_ONCE, self.fitted.model.tasks_at_once(rows) if self.fitted else len(self.fold.groups)
        )
        return [slice(first, first + size) for first in range(0, len(self.fold.groups), size)]

    def scores(self, episodes: slice, shots: int) -> pd.DataFrame:
        groups, query, mask = self.fold.groups[episodes], self.fold.query[episodes], self.fold.mask[episodes]
        return finite(self.row_scores(groups, self.fold.examples(shots)[episodes], query), mask)

    def posterior(self, groups: Indices, examples: Indices) -> Posterior:
        """A method's, for one episode of `groups` (ways,)."""
        assert self.fitted is not None
        return method_episodes.posterior_of(self.fitted, self.splits, groups, examples)


def fit_baseline(baseline: Baseline, splits: Splits, fold: Fold, rng: np.random.Generator) -> FoldModel:
    data, rows = splits.dataset.data, fold.training
    flat = data.x.reshape(len(data.x), -1) if data.x.size else np.zeros((len(data.x), 1))
    rows = rows[np.argsort(splits.group[rows], kind="stable")][: _MOST_VALUES // flat.shape[1]]
    features = Scaling.of(flat[rows])
    if data.schema.source in ("text", "image") or data.x.ndim > 2:
        # The geometry of an embedding or an image is kept: all of its features share one scale.
        features = Scaling(features.centre, np.sqrt(flat[rows].var(0).mean()) or np.array(1.0))
    x, held_out = (torch.from_numpy(features.standardised(flat[part])) for part in (rows, fold.held_out))
    group, y = np.unique(splits.group[rows], return_inverse=True)[1], splits.grouped.y[rows].numpy()
    target: Target = splits.dataset.baseline_scale(rows) if splits.dataset.numeric else Classification()
    if splits.dataset.is_pool:
        task = splits.units(rows) if splits.unit == "task" else np.zeros_like(rows)
        tasks: Groups | Pool = Pool.by(x, torch.from_numpy(task), group)
    else:
        tasks = Groups.by(x, target.encode(y, range(splits.classes), torch.float64), group)
    learnt = baseline.learn(tasks, splits.classes, rng)

    @torch.no_grad()
    def scorer(groups: Indices, examples: Indices, query: Indices) -> RowScores:
        y = target.encode(splits.targets(groups, examples).numpy(), range(splits.classes), torch.float64)
        given = Rows(held_out[fold.places_of(examples)], y, torch.ones(examples.shape, dtype=torch.bool))
        predictive = target.decode(learnt(given, held_out[fold.places_of(query)]))
        return score_rows(predictive, splits.targets(groups, query))

    # Some tune themselves on first meeting a number of shots, and that time belongs to fitting.
    for shots in filter(None, splits.shots):
        scorer(fold.groups[:1], fold.examples(shots)[:1], fold.query[:1])
    return FoldModel(splits, fold, held_out, scorer, baseline.needs_examples)


def fit_method(method: Method, splits: Splits, fold: Fold, options: Mapping[str, Any]) -> FoldModel:
    """By `fit` itself, so that even the reading of columns is learnt without the held-out rows."""
    dataset, ways = splits.dataset, splits.ways if splits.dataset.is_pool else None
    prior = fit(
        dataset.for_fit(fold.training), **dataset.keywords(fold.training), method=method, ways=ways, **options
    )
    fitted = prior._fitted
    of_table = method_episodes.scores_of_classes if dataset.is_pool else method_episodes.scores_of_tasks
    scorer = method_episodes.scores_of_arrays if dataset.table is None else of_table
    x = fitted.pipeline.apply(dataset.rows(fold.held_out)).x
    return FoldModel(splits, fold, x, partial(scorer, fitted, splits), not method._traits.no_examples, fitted)
