"""A table's tasks, coded and gathered into batches that a method adapts to at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.api.adapted import Adapted
from fewbayes.api.fitted import Fitted
from fewbayes.api.slips import note_slips, slips_for
from fewbayes.core.batches import Rows
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.regular_table import RegularTable, regularised
from fewbayes.data.columns.schema import Schema
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.labels import Classes
from fewbayes.data.preprocessor import Inputs

_ROWS_AT_ONCE = 16384


@dataclass(frozen=True)
class Episode:
    """Some of one task's rows, by their positions in the table."""

    examples: Indices
    queries: Indices
    y: Tensor  # of the examples
    classes: Classes
    fitted: Fitted  # with a kind of target that holds this task's labels


@dataclass(frozen=True)
class TableTasks:
    fitted: Fitted
    table: Table
    inputs: Inputs
    values: NDArray[Any]
    labelled: NDArray[np.bool_]
    counted: NDArray[np.bool_]  # labelled, and neither a copy nor far in time
    believed: NDArray[np.bool_]  # counted and, once `adapt` has seen it, not a slip
    task: Indices
    names: list[str] | None
    regular: RegularTable | None = None  # how `table` was made from the user's, if it was

    @classmethod
    def of_given(cls, fitted: Fitted, given: Table) -> "TableTasks":
        """For a whole table as the user gave it, and not for rows picked from one."""
        schema = fitted.preprocessor.schema
        assert isinstance(schema, TableSchema)
        regular = regularised(schema, given)
        return cls.of(fitted, regular.table, regular)

    @classmethod
    def of(cls, fitted: Fitted, table: Table, regular: RegularTable | None = None) -> "TableTasks":
        reader: Schema = fitted.preprocessor.schema
        (values, labelled), names = reader.targets(table), reader.tasks(table)
        task, distinct = pd.factorize(np.zeros(len(table)) if names is None else names)
        inputs = fitted.preprocessor.read(table, labelled=True)
        counted = labelled & ~fitted.preprocessor.copies(table, inputs.x, values)
        if regular:
            counted &= ~regular.is_far
        rows, believed = np.flatnonzero(counted), counted.copy()
        believed[rows] = ~slips_for(
            fitted.method,
            fitted.preprocessor,
            inputs.x[rows],
            values[rows],
            task[rows],
            lambda at: table.where(rows[at]),
        )
        return cls(
            fitted,
            table,
            inputs,
            values,
            labelled,
            counted,
            believed,
            task,
            None if names is None else distinct.tolist(),
            regular,
        )

    def as_given(self, rows: Indices) -> Table:
        """The user's own cells, for rows other than absent steps."""
        return self.regular.given.take(self.regular.source[rows]) if self.regular else self.table.take(rows)

    @cached_property
    def members(self) -> list[Indices]:
        """Each task's rows."""
        return np.split(np.argsort(self.task, kind="stable"), np.bincount(self.task).cumsum()[:-1])

    @cached_property
    def sides(self) -> NDArray[np.float64]:
        """0 where a label is a value, and else on which side of that limit the truth lies."""
        return self.fitted.preprocessor.problem.size_and_side(self.inputs.x)[1].numpy()

    def episode(self, examples: Indices, queries: Indices) -> Episode:
        preprocessor, values, name = self.fitted.preprocessor, self.values[examples], self.table.name
        whose = (
            name
            if self.names is None
            else f"task {self.names[self.task[np.r_[examples, queries][0]]]!r} of {name}"
        )
        has_own = preprocessor.problem.kind == "classification" and not preprocessor.classes
        classes = preprocessor.own_classes(values) if has_own else preprocessor.classes
        self.fitted.check_examples(len(examples), classes, whose)
        x = self.inputs.x[examples]
        fitted = self.fitted.using(
            preprocessor.for_labels(values, x, lambda at: self.table.where(examples[at]))
        )
        try:
            return Episode(examples, queries, fitted.preprocessor.y(values, classes, x), classes, fitted)
        except InputError as error:
            raise InputError(f"In {whose}: {error}") from None

    def batches(self, episodes: Iterable[Episode]) -> Iterator[list[Episode]]:
        """Episodes of similar sizes together, so that padding at most doubles the work."""
        similar = defaultdict(list)
        for each in episodes:
            sizes = len(each.examples).bit_length(), len(each.queries).bit_length()
            similar[*sizes, each.classes, each.fitted.preprocessor.target].append(each)
        # Each task of new classes has its own threshold for "none of these".
        is_singly = (
            self.fitted.preprocessor.problem.new_classes or not self.fitted.method._traits.learns_prior
        )
        for alike in similar.values():
            examples = max(len(each.examples) for each in alike)
            queries = max(1, *(len(each.queries) for each in alike))
            size = (
                1
                if is_singly
                else max(1, min(self.fitted.model.tasks_at_once(examples), _ROWS_AT_ONCE // queries))
            )
            yield from (alike[first : first + size] for first in range(0, len(alike), size))

    def adapt(self, batch: list[Episode]) -> Adapted:
        examples = self._examples(batch)
        adapted = Adapted.without_slips(batch[0].fitted, examples, batch[0].classes)
        slips = padded([each.examples for each in batch])[adapted.slips(examples)]
        note_slips(self.fitted.preprocessor, slips, self.values, self.table.where)
        self.believed[slips] = False
        return adapted

    def _examples(self, batch: list[Episode]) -> Rows:
        return Rows.padded([self.inputs.x[each.examples] for each in batch], [each.y for each in batch])


def padded(rows: list[Indices]) -> Indices:
    """(tasks, rows), with -1 for padding."""
    sizes = np.array([len(each) for each in rows])
    places = np.full((len(rows), sizes.max()), -1)
    places[np.arange(sizes.max()) < sizes[:, None]] = np.concatenate(rows)
    return places
