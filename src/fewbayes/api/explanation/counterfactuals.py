"""Predictions for a table's labelled rows: held out, with a cell exchanged, or as if of a typical task."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fewbayes.api.filling import TableRows
from fewbayes.api.fitted import Fitted
from fewbayes.api.population import outcome_labels
from fewbayes.api.prediction import Prediction
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.folds import assign_folds
from fewbayes.core.note_filters import silenced
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.likelihoods.categorical import class_indices
from fewbayes.metrics import Floats

# These limits are judgements of what is enough, and of what takes too much time or memory.
_FEWEST_ROWS = 8
_MOST_HELD_OUT = 10_000
_MOST_OF_A_TASK = 100  # held-out rows, unless the tasks would then give fewer than `_LEAST_HELD_OUT`
_LEAST_HELD_OUT = 2000
_FEWEST_CLUSTERS = 8  # with fewer tasks, the jackknife leaves out runs of rows instead
_RUNS = 16
_ROWS_AT_ONCE = 100_000
_POOLED_EXAMPLES = 20
_GOLDEN = 0.618034  # the golden ratio less one, whose multiples fall into no short cycle


class Counterfactuals:
    """Rows are positions among the labelled ones. A class is a row of `y` with a single 1."""

    def __init__(self, fitted: Fitted, schema: TableSchema, table: Table, rng: np.random.Generator) -> None:
        values, labelled = schema.targets(table)
        self.schema, self.table = schema, table.take(labelled)
        # Without its forecaster the method answers for every row, even one moved to a late date.
        self.fitted = replace(fitted.with_own_notes(), router=None)
        self.classes, self.labels = fitted.pipeline.classes, outcome_labels(fitted)
        used = [*(feature.name for feature in schema.features), *schema.grouping_columns]
        self.columns = [name for name in used if name not in schema.task_columns]
        self.y: Floats = values[labelled, None]  # (rows, outputs)
        if self.classes:
            self.y = np.eye(len(self.classes))[class_indices(values[labelled], self.classes).numpy()]
        names = schema.tasks(self.table)
        self.task = np.zeros(len(self.table), np.int64) if names is None else pd.factorize(names)[0]
        self.sample, self._half = _split_in_halves(self.task, rng)
        if len(self.sample) < _FEWEST_ROWS:
            raise InputError(
                f"Explaining needs {_FEWEST_ROWS} labelled rows in tasks that have two or more, and "
                f"{table.name} has {len(self.sample)}. Pass the table that the prior was fitted on."
            )
        if not np.ptp(self.y, axis=0).any():
            raise InputError(f"Every label in {table.name} is the same, so there is nothing to explain.")

    @property
    def clusters(self) -> Indices:
        """The independent unit of each row of `sample`: its task or, with few tasks, its run of rows."""
        task = pd.factorize(self.task[self.sample])[0]
        if task.max() + 1 >= _FEWEST_CLUSTERS:
            return task
        return np.arange(len(task)) * min(_RUNS, len(task)) // len(task)

    def spread(self, count: int) -> Indices:
        """Up to `count` places in `sample`, evenly over the tasks, but out of step with any season."""
        if count >= len(self.sample):
            return np.arange(len(self.sample))
        steps = np.arange(count)
        return np.unique(((steps + steps * _GOLDEN % 1) * len(self.sample) / count).astype(int))

    def expected(self, prediction: Prediction) -> Floats:
        """The mean of `y`."""
        return prediction.probs if self.classes else prediction.mean[:, None]

    def held_out(
        self, rows: Indices, donors: Mapping[str, Indices], read: Callable[[Prediction], Floats]
    ) -> Floats:
        """What `read` gives for rows of `sample`, each predicted from the other half of its task.

        `donors` says, for some columns, from which row each of `rows` takes its cell.
        """
        parts, places = [], []
        for half in np.unique(self._half[rows]):
            own = np.flatnonzero(self._half[rows] == half)
            examples = self.sample[self._half[self.sample] != half]
            swapped = {
                name: self.table.series(name).array[np.r_[examples, source[own]]]
                for name, source in donors.items()
            }
            parts.append(read(self._predict(examples, rows[own], swapped)))
            places.append(own)
        return np.concatenate(parts)[np.argsort(np.concatenate(places))]

    def typical(self) -> Floats:
        """Every row's `expected` in a new task. A method that needs examples gets some from all tasks."""
        pooled = self.sample[self.spread(_POOLED_EXAMPLES)]
        examples, parts = pooled[:0] if self.fitted.method._traits.no_examples else pooled, []
        unnamed = dict.fromkeys(self.schema.task_columns, "(a typical task)")
        for rows in np.array_split(np.arange(len(self.y)), len(self.y) // _ROWS_AT_ONCE + 1):
            parts.append(self.expected(self._predict(examples, rows, unnamed)))
        return np.concatenate(parts)

    def _predict(self, examples: Indices, blanks: Indices, columns: Mapping[str, Any]) -> Prediction:
        table = self.table.take(np.r_[examples, blanks]).blanked(self.schema.target, len(examples))
        with silenced():  # notes would be about rows that the user never wrote
            return TableRows(self.fitted, table.with_columns(columns)).predict_blanks()


def _split_in_halves(task: Indices, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """A sample of rows, task by task, and each row's half. Every task is dealt to the first half first."""
    sizes, turns = np.bincount(task), rng.permutation(len(task)).argsort()
    starts = (sizes.cumsum() - sizes)[task]
    rank = np.lexsort([turns, task]).argsort() - starts
    each = max(_MOST_OF_A_TASK, _LEAST_HELD_OUT // max(1, len(sizes)))
    order = rng.permutation(np.flatnonzero(sizes > 1))
    chosen = order[np.minimum(sizes[order], each).cumsum() <= _MOST_HELD_OUT]
    rows = np.flatnonzero(np.isin(task, chosen) & (rank < each))
    return rows[np.argsort(task[rows], kind="stable")], (assign_folds(turns, 2, task) + starts) % 2
