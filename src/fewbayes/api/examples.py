"""Labelled rows on their way to a method: which of them count, and each task's examples in coded form."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.api.adapted import Adapted
from fewbayes.api.fitted import Fitted
from fewbayes.api.outliers import find_outliers, needs_screening
from fewbayes.core.batches import Rows
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.data.cells.table import Table
from fewbayes.data.labels import Classes, classes_in, label_array
from fewbayes.data.stages.pipeline import Inputs
from fewbayes.data.stages.screening import Screening, note_outliers
from fewbayes.data.training_data import own_classes
from fewbayes.methods.base import State
from fewbayes.methods.forecasting import Panel


class Examples(NamedTuple):
    """Coded rows of one or more tasks."""

    inputs: Inputs
    values: NDArray[Any]  # the labels as the user gave them
    table: Table | None = None
    names: NDArray[Any] | None = None  # each row's task, where there may be several
    usable: NDArray[np.bool_] | None = None  # the rows whose labels may be learnt from; by default, all


class TaskRows:
    """Some tasks' rows, and what has been found out about their labels."""

    def __init__(self, fitted: Fitted, examples: Examples, name: str = "the examples") -> None:
        self.fitted, self.name = fitted, name
        self.inputs, self.values, self.table, self._names, usable = examples
        count = len(self.values)
        self.task = np.zeros(count, np.int64) if self._names is None else pd.factorize(self._names)[0]
        # The counted rows are the usable ones, less those that were pasted twice.
        self.counted = np.ones(count, bool) if usable is None else usable
        if self.table and (screening := fitted.pipeline.stage(Screening)):
            copies = screening.copies(fitted.pipeline.table_schema, self.table, self.inputs.x, self.values)
            self.counted = self.counted & ~copies

    @cached_property
    def believed(self) -> NDArray[np.bool_]:
        """The counted rows that are not outliers. A method that finds its own removes them when it adapts."""
        believed, rows, pipeline = self.counted.copy(), np.flatnonzero(self.counted), self.fitted.pipeline
        if self.table and needs_screening(self.fitted.method, pipeline, len(rows)):
            x, values, task = self.inputs.x[rows], self.values[rows], self.task[rows]
            believed[rows] = ~find_outliers(pipeline, x, values, task, lambda at: self.where(rows[at]))
        return believed

    @cached_property
    def sides(self) -> NDArray[np.float64]:
        """0 where a label is a value, and otherwise the side of that limit on which the truth lies."""
        return self.fitted.pipeline.problem.size_and_side(self.inputs.x)[1].numpy()

    @property
    def history(self) -> Panel | None:
        """The labels by time. Outliers stay, since to a forecaster they may be a step or a holiday."""
        is_numeric = self.fitted.pipeline.problem.kind == "regression"
        panel = self.inputs.panel(self.task, self.values) if is_numeric else None
        return panel.take(self.counted & (self.sides == 0) & ~np.isnan(panel.time)) if panel else None

    def believed_tasks(self) -> list[Indices]:
        """All rows of each task that has a believed label."""
        return [own for own in rows_by_task(self.task) if self.believed[own].any()]

    def tasks_outside_support(self, tasks: Indices) -> Indices:
        """Those of `tasks` with a believed label that the kind of target does not allow."""
        is_outside = self.fitted.pipeline.target.possible.excludes(self.values) & self.believed
        return np.intersect1d(self.task[is_outside], tasks)

    def where(self, position: int) -> str:
        return self.table.where(position) if self.table else f"The examples, row {position}"

    def coded(self, rows: Indices, known: Classes = (), seen: int = 0) -> "CodedTask":
        """The believed ones among one task's `rows`. It may have `seen` others, of `known` classes."""
        whose = self.name
        if self._names is not None and len(rows):
            whose = f"task {self._names[rows[:1]].tolist()[0]!r} of {self.name}"
        rows = rows[self.believed[rows]]
        x, values = self.inputs.x if len(rows) == len(self.values) else self.inputs.x[rows], self.values[rows]
        pipeline = self.fitted.pipeline.for_labels(values, x, lambda at: self.where(rows[at]))
        classes = pipeline.classes
        if pipeline.problem.kind == "classification" and not classes:
            classes = tuple(dict.fromkeys([*known, *own_classes(pipeline.schema, values)]))
            # A refit must equal one `adapt` on all the rows, which sorts; a sequential state keeps its order.
            if known and not self.fitted.method._traits.sequential:
                classes = classes_in(label_array(classes))
        self.fitted.check_examples(seen + len(rows), classes, whose)
        try:
            y = pipeline.labels.encode(values, classes, x)
        except InputError as error:
            raise InputError(f"In {whose}: {error}") from None
        return CodedTask(self.fitted.using(pipeline), classes, x, y, rows, self)


@dataclass(frozen=True)
class CodedTask:
    """One task's examples, as the method takes them."""

    fitted: Fitted  # with a kind of target that holds these labels
    classes: Classes
    x: Tensor
    y: Tensor
    positions: Indices  # in `source`; -1 for an example that came earlier
    source: TaskRows


def adapt_to(batch: Sequence[CodedTask], head: int = 0, before: State | None = None) -> Adapted:
    """Adapt at once to tasks of one source and the same classes, and name any outliers that are found."""
    first, source = batch[0], batch[0].source
    xs, ys = [task.x for task in batch], [task.y for task in batch]
    examples = Rows.padded(xs, ys) if len(batch) > 1 else Rows.of_one_task(first.x, first.y)
    adapted = Adapted.to(first.fitted, examples, first.classes, head, before)
    if adapted.examples is not None:
        outliers = padded([task.positions for task in batch])[~adapted.examples.mask.numpy()]
        source.believed[outliers[outliers >= 0]] = False
        note_outliers(first.fitted.pipeline.schema, outliers[outliers >= 0], source.values, source.where)
    return adapted


def rows_by_task(task: Indices) -> list[Indices]:
    return np.split(np.argsort(task, kind="stable"), np.bincount(task).cumsum()[:-1])


def padded(rows: Sequence[Indices]) -> Indices:
    """(tasks, rows), with -1 for padding."""
    sizes = np.array([len(each) for each in rows])
    places = np.full((len(rows), sizes.max()), -1)
    places[np.arange(sizes.max()) < sizes[:, None]] = np.concatenate(rows)
    return places
