"""The rows of a table that are most worth labelling, across all of its tasks."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.api.examples import Examples, rows_by_task
from fewbayes.api.filling import TableRows
from fewbayes.api.posterior import Posterior
from fewbayes.api.prediction import Prediction
from fewbayes.core.episodes import Indices
from fewbayes.core.feedback import note
from fewbayes.core.randomness import Stream, numpy_generator
from fewbayes.data.cells.table import Table
from fewbayes.data.labels import Label
from fewbayes.data.stages.pipeline import Inputs
from fewbayes.inference.acquisition.strategies import at_random, cover
from fewbayes.labelling.learners import Answers, FromModel, Learner

# Of more tasks than this, only those whose predictions look most promising are examined row by row.
# It is a budget of time.
_TASKS_EXAMINED = 100


class Pick(NamedTuple):
    row: int  # in the table
    score: float
    is_urgent: bool  # its task has too few labels to be predicted at all


class Worklist:
    """Tasks are independent given the prior, so the best batch overall merges each task's own."""

    def __init__(
        self,
        table: Table,
        learner: Learner,
        strategy: str,
        seed: int,
        most_rows: int | None = None,
        unreadable: Collection[int] = (),
    ):
        """With `most_rows`, each choice is made among a fresh sample of that many rows of a task.

        The `unreadable` rows are neither chosen nor learnt from.
        """
        self._told: set[str] = set()
        self.table, self.learner, self.strategy = table, learner, strategy
        self._seed, self._most_rows = seed, most_rows
        self.values, self.labelled = learner.schema.targets(table)
        self.readable = ~np.isin(np.arange(len(table)), list(unreadable))
        self.is_open = self.readable & ~self.labelled
        self._inputs = self._coded()
        names = learner.schema.tasks(table)
        self.task = np.zeros(len(table), np.intp) if names is None else pd.factorize(names)[0]
        self._rows = rows_by_task(self.task)
        self._promising = self._tasks_by_promise()
        # Each task's latest result is kept with its inputs, since an answer changes only its own task.
        self._last_picks: dict[int, tuple[object, list[Pick]]] = {}
        self._last_posteriors: dict[int, tuple[object, Posterior | None]] = {}

    def best(self, n: int, answers: Answers) -> list[Pick]:
        """Up to n rows that have no label or answer, best first."""
        if self.learner.has_changed(answers):
            self._inputs, self._last_picks, self._last_posteriors = self._coded(), {}, {}
        by_task: dict[int, dict[int, Label | None]] = {}
        for row, answer in answers.items():
            by_task.setdefault(int(self.task[row]), {})[row] = answer
        untouched = [task for task in self._promising if task not in by_task]
        examined = untouched if self.strategy == "random" else untouched[: max(_TASKS_EXAMINED, 2 * n)]
        picks = [
            pick for task in [*by_task, *examined] for pick in self._picks(task, n, by_task.get(task, {}))
        ]
        return sorted(picks, key=lambda pick: (not pick.is_urgent, -pick.score))[:n]

    def posterior_at(self, row: int, answers: Answers) -> Posterior | None:
        """The posterior of the row's task, or None while that has too few labels."""
        task = int(self.task[row])
        return self._posterior(task, {at: each for at, each in answers.items() if self.task[at] == task})

    def _coded(self) -> Inputs:
        if self.readable.all():
            return self.learner.inputs(self.table)
        # A neighbour holds the place of a row that cannot be read, and is never looked at there.
        return self.learner.inputs(self.table.take(self.readable)).rows(self.readable.cumsum() - 1)

    def _examples(self, rows: Indices, labels: NDArray[Any]) -> Examples:
        return Examples(self._inputs.rows(rows), labels, self.table.take(rows))

    def _posterior(self, task: int, answers: Answers) -> Posterior | None:
        given = {row: answer for row, answer in answers.items() if answer is not None and self.readable[row]}
        if task not in self._last_posteriors or self._last_posteriors[task][0] != given:
            rows = self._rows[task]
            own = rows[self.labelled[rows] & self.readable[rows] & self.learner.reads_labels]
            dtype = float if self.learner.schema.kind == "regression" else object
            labels = np.array([*self.values[own].tolist(), *given.values()], dtype)
            examples = self._examples(np.array([*own, *given], np.int64), labels)
            self._last_posteriors[task] = given, self.learner.posterior(examples)
        return self._last_posteriors[task][1]

    def _picks(self, task: int, n: int, answers: Answers) -> list[Pick]:
        if task not in self._last_picks or self._last_picks[task][0] != (n, answers):
            self._last_picks[task] = (n, answers), self._choose(task, n, answers)
        return self._last_picks[task][1]

    def _choose(self, task: int, n: int, answers: Answers) -> list[Pick]:
        rows = self._rows[task]
        is_open = self.is_open[rows] & ~np.isin(rows, list(answers))
        pool, share = rows[is_open], 1.0
        if not len(pool):
            return []
        # Tasks, and one task after each answer, draw their own functions: Thompson sampling depends on it.
        seed = self._seed + len(self._rows) * len(answers) + task
        if self._most_rows and len(pool) > self._most_rows:
            share = self._most_rows / len(pool)
            pool = numpy_generator(seed, Stream.SPLIT).choice(pool, self._most_rows, replace=False)
        x, n, is_urgent = self._inputs.x[pool], min(n, len(pool)), False
        scores: Tensor | NDArray[np.float64]
        positions: Tensor | NDArray[np.int64]
        if self.strategy == "random":
            positions, scores = at_random(x, n, seed)
        elif (posterior := self._posterior(task, answers)) is not None:
            whole = len(self._rows) == 1 and self._most_rows is None
            chooser = posterior._chooser(seed, self.learner.head)
            positions, scores, caveat = chooser.ranked(x, n, self.strategy, whole)
            self._tell(caveat)
        else:
            positions, scores = cover(x, n, seed, self._inputs.x[rows[~is_open & self.readable[rows]]])
            is_urgent = True
        factor = 1 / share if self.strategy == "variance" else 1
        chosen = zip(positions.tolist(), scores.tolist(), strict=True)
        return [
            Pick(int(pool[at]), factor * score, is_urgent and not rank)
            for rank, (at, score) in enumerate(chosen)
        ]

    def _tell(self, remark: str | None) -> None:
        if remark and remark not in self._told:
            self._told.add(remark)
            note(remark)

    def _tasks_by_promise(self) -> list[int]:
        """The tasks with unlabelled rows, ordered by a cheap guess at their best score."""
        blanks = np.flatnonzero(self.is_open)
        promise = pd.Series(self._promise(blanks)).groupby(self.task[blanks])
        totals = promise.sum() if self.strategy == "variance" else promise.max()
        return totals.sort_values(ascending=False, kind="stable").index.tolist()

    def _promise(self, blanks: Indices) -> NDArray[np.float64]:
        is_few = len(np.unique(self.task[blanks])) <= _TASKS_EXAMINED
        if is_few or self.strategy == "random" or not isinstance(self.learner, FromModel):
            return np.zeros(len(blanks))
        fitted = self.learner._fitted
        has_examples = np.bincount(self.task, self.labelled & self.readable) > 0
        needs_none = self.learner.posterior(self._examples(blanks[:0], self.values[:0])) is not None
        can_predict = (has_examples | needs_none)[self.task] & self.readable
        promise = np.full(len(self.table), np.inf)
        if (can_predict & ~self.labelled).any():
            prediction = TableRows(fitted, self.table.take(can_predict)).predict_blanks()
            promise[can_predict & ~self.labelled] = self._row_promise(prediction)
        return promise[blanks]

    def _row_promise(self, prediction: Prediction) -> NDArray[np.float64]:
        numeric = self.learner.schema.kind == "regression"
        epistemic, total = prediction.epistemic, prediction.epistemic + prediction.aleatoric
        if self.strategy == "thompson":
            promise = (prediction.mean if numeric else prediction.probs[:, -1]) + 2 * np.sqrt(epistemic)
        else:
            signal = epistemic / total if numeric else epistemic
            promise = {"entropy": total, "bald": signal}.get(self.strategy, epistemic * signal)
        return promise
