"""Episodes of a table, answered from the user's own cells by the very calls that `predict` makes.

So empty cells, wild labels, rows to forecast and the names of classes count as they would there.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.api.filling import predict_blanks
from fewbayes.api.fitted import Fitted
from fewbayes.api.posterior import Posterior, condition
from fewbayes.core.episodes import Indices
from fewbayes.core.note_filters import silenced
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.preprocessor import Examples
from fewbayes.evaluation.protocol.episodes import Splits
from fewbayes.evaluation.results.scoring import LEVEL, RowScores


def scores_of_tasks(
    fitted: Fitted, splits: Splits, groups: Indices, examples: Indices, query: Indices
) -> RowScores:
    """As `Prior.predict` fills one table that holds each episode as a task."""
    schema, table = fitted.preprocessor.schema, splits.dataset.table
    assert isinstance(schema, TableSchema)
    assert table is not None
    rows = table.take(np.r_[examples.ravel(), query.ravel()])
    episode = np.concatenate([np.arange(len(groups)).repeat(each.shape[1]) for each in (examples, query)])
    with silenced():  # notes would be about tables that the user never made
        truth = schema.targets(rows).values[examples.size :]
        blanked = _as_tasks(rows, schema.task_columns[-1], episode).blanked(schema.target, examples.size)
        scores = predict_blanks(fitted, blanked)._scores(truth, LEVEL)
    return {name: values.reshape(query.shape) for name, values in scores.items()}


def _as_tasks(rows: Table, column: str, episode: Indices) -> Table:
    """One task may be in several episodes, so each gets a name of its own. Outer groups keep theirs."""
    cells = rows.cells.copy(deep=False)
    cells[rows.column(column)] = [f"held-out episode {number}" for number in episode]
    return replace(rows, cells=cells)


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
    preprocessor, rows = fitted.preprocessor, splits.dataset.rows(examples)
    values = (
        pool_labels(splits, groups, examples) if splits.dataset.is_pool else splits.dataset.data.y[examples]
    )
    with silenced():
        given = Examples(preprocessor.read(rows), values)
        if isinstance(rows, Table) and len(rows):
            given = given._replace(table=rows).rows(~preprocessor.copies(rows, given.inputs.x, values))
        return condition(fitted, None, given, None)


def pool_labels(splits: Splits, groups: Indices, rows: Indices) -> NDArray[Any]:
    """The user's own. Classes of different tasks that have the same label are told apart by a number."""
    labels = splits.dataset.data.y[[splits.grouped.rows_of(group)[0] for group in groups]].tolist()
    repeats = pd.Series(labels).groupby(labels).cumcount()
    distinct = [f"{label} ({n + 1})" if n else label for label, n in zip(labels, repeats, strict=True)]
    return np.array(distinct, object)[splits.targets(groups[None], rows[None])[0].numpy()]
