"""A method's episodes, answered from the user's own rows by the calls that `predict` makes.

So empty cells, outliers, rows to forecast and the names of classes count as they would there.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.api.examples import Examples, TaskRows
from fewbayes.api.filling import TableRows
from fewbayes.api.fitted import Fitted
from fewbayes.api.posterior import Posterior, condition
from fewbayes.api.predicting import predict_rows
from fewbayes.core.episodes import Indices
from fewbayes.core.note_filters import silenced
from fewbayes.data.cells.table import Table
from fewbayes.evaluation.protocol.episodes import Splits
from fewbayes.evaluation.results.scoring import LEVEL, RowScores


def scores_of_tasks(
    fitted: Fitted, splits: Splits, groups: Indices, examples: Indices, query: Indices
) -> RowScores:
    """As `Prior.predict` fills one table that holds each episode as a task."""
    schema, rows = fitted.pipeline.table_schema, splits.dataset.rows(np.r_[examples.ravel(), query.ravel()])
    assert isinstance(rows, Table)
    # One task may be in several episodes, so each gets a name of its own. Outer groups keep theirs.
    names = [f"held-out episode {number}" for number in _episode_numbers(examples, query)]
    with silenced():  # notes would be about tables that the user never made
        truth = schema.targets(rows).values[examples.size :]
        blanked = rows.with_columns({schema.task_columns[-1]: names}).blanked(schema.target, examples.size)
        scores = TableRows(fitted, blanked).predict_blanks()._scores(truth, LEVEL)
    return {name: values.reshape(query.shape) for name, values in scores.items()}


def scores_of_arrays(
    fitted: Fitted, splits: Splits, groups: Indices, examples: Indices, query: Indices
) -> RowScores:
    """A pool's classes are numbered afresh in each episode, so that episodes can share a batch."""
    dataset, positions = splits.dataset, np.r_[examples.ravel(), query.ravel()]
    values, is_example = dataset.data.y[positions], np.arange(len(positions)) < examples.size
    if dataset.is_pool:
        values = np.concatenate([splits.targets(groups, each).numpy().ravel() for each in (examples, query)])
    inputs, episode = fitted.pipeline.apply(dataset.rows(positions)), _episode_numbers(examples, query)
    with silenced():
        rows = TaskRows(fitted, Examples(inputs, values, None, episode, is_example))
        prediction = predict_rows(rows, np.flatnonzero(~is_example), query.ravel(), only_scored=True)
    scores = prediction._scores(values[~is_example], LEVEL)
    return {name: values.reshape(query.shape) for name, values in scores.items()}


def _episode_numbers(examples: Indices, query: Indices) -> Indices:
    """Each row's episode, for all of the examples followed by all of the queries."""
    return np.concatenate([np.arange(len(query)).repeat(each.shape[1]) for each in (examples, query)])


def scores_of_classes(
    fitted: Fitted, splits: Splits, groups: Indices, examples: Indices, query: Indices
) -> RowScores:
    """As `Prior.adapt` and `Posterior.predict` answer each episode of a pool."""
    found = []
    for own, shown, asked in zip(groups, examples, query, strict=True):
        with silenced():
            prediction = posterior_of(fitted, splits, own, shown)._predict(splits.dataset.rows(asked), None)
        found.append(prediction._scores(pool_labels(splits, own, asked), LEVEL))
    return {name: np.stack([each[name] for each in found]) for name in found[0]}


def posterior_of(fitted: Fitted, splits: Splits, groups: Indices, examples: Indices) -> Posterior:
    """For one episode of `groups` (ways,), of a table or of arrays."""
    rows = splits.dataset.rows(examples)
    values = (
        pool_labels(splits, groups, examples) if splits.dataset.is_pool else splits.dataset.data.y[examples]
    )
    with silenced():
        table = rows if isinstance(rows, Table) and len(rows) else None
        return condition(fitted, None, Examples(fitted.pipeline.apply(rows), values, table))


def pool_labels(splits: Splits, groups: Indices, rows: Indices) -> NDArray[Any]:
    """The user's own. Classes of different tasks that have the same label are told apart by a number."""
    labels = splits.dataset.data.y[[splits.grouped.rows_of(group)[0] for group in groups]].tolist()
    repeats = pd.Series(labels).groupby(labels).cumcount()
    distinct = [f"{label} ({n + 1})" if n else label for label, n in zip(labels, repeats, strict=True)]
    return np.array(distinct, object)[splits.targets(groups[None], rows[None])[0].numpy()]
