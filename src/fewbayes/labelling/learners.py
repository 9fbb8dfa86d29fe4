"""How a task's labels become a posterior, whether there is a model to start from or nothing at all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.api.auto import choice as auto
from fewbayes.api.examples import Examples
from fewbayes.api.filling import note_unread_labels
from fewbayes.api.fitted import Fitted
from fewbayes.api.one_task import check_one_task
from fewbayes.api.outliers import screened_pipeline
from fewbayes.api.posterior import Posterior, condition
from fewbayes.api.prior import Prior
from fewbayes.api.storage import HeadName
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform, note
from fewbayes.data.cells.spelling import MISSING_WORDS, spelling
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.roles import Roles, as_names
from fewbayes.data.columns.schema_inference import infer_schema
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.labels import Classes, Label, label_array
from fewbayes.data.stages.pipeline import Inputs
from fewbayes.data.training_data import TrainingData
from fewbayes.labelling.answers import filled
from fewbayes.labelling.refitting import Background, quickly_updated
from fewbayes.likelihoods.base import Target
from fewbayes.likelihoods.kinds import candidates, checked_bounds
from fewbayes.methods.base import Method
from fewbayes.methods.registry import resolve
from fewbayes.training.run import Run

# A prior is learnt from the data itself once this many tasks have two labels each. `fit` warns of fewer.
_FEWEST_TASKS = 5
# Hyperparameters are refitted once the labels have grown by this factor, which keeps the number of refits
# logarithmic. With fewer labels than `_FEW_LABELS` a fit is quick, and follows every answer.
_GROWTH_BETWEEN_REFITS, _FEW_LABELS = 1.2, 8

# The answers given on the page, by row. None marks a row that was skipped.
Answers = Mapping[int, Label | None]
StatedClasses = Sequence[str] | Mapping[str, str] | None


class Learner(ABC):
    schema: TableSchema
    head: HeadName = None
    reads_labels = True  # whether it learns from the table's own labels, as well as from answers

    @property
    def classes(self) -> Classes:
        """The classes that are known before any label is read."""
        return ()

    @property
    def takes_new_classes(self) -> bool:
        return True

    def has_changed(self, answers: Answers) -> bool:
        """Whether inputs and posteriors must be made afresh. It is given all answers before each choice."""
        return False

    @abstractmethod
    def target_for(self, numbers: NDArray[np.float64]) -> Target:
        """The kind of target by which these labels would be judged."""

    @abstractmethod
    def inputs(self, table: Table) -> Inputs: ...

    @abstractmethod
    def posterior(self, examples: Examples) -> Posterior | None:
        """The posterior after one task's examples, or None while they are too few to predict from."""


class FromModel(Learner):
    def __init__(
        self, model: Prior | Posterior, head: HeadName = None, classes: StatedClasses = None
    ) -> None:
        self.model, self._fitted = model, model._fitted.stating(classes)
        self.schema = self._fitted.pipeline.table_schema
        if isinstance(model, Posterior):
            self.head, self.reads_labels = model._head(head), False
        elif head is not None:
            raise InputError(f"{model.method.name} has no heads; leave out --head.")

    def check(self, table: Table) -> None:
        if isinstance(self.model, Posterior):
            check_one_task(self.schema, table)
            note_unread_labels(self.schema.targets(table))

    @property
    def classes(self) -> Classes:
        if isinstance(self.model, Posterior):
            return self.model._classes(self.head)
        return self._fitted.pipeline.classes or self.schema.stated_classes

    @property
    def takes_new_classes(self) -> bool:
        return not self._fitted.pipeline.classes

    def target_for(self, numbers: NDArray[np.float64]) -> Target:
        return self._fitted.pipeline.target

    def inputs(self, table: Table) -> Inputs:
        return self._fitted.pipeline.apply(table, has_labels=self.reads_labels)

    def posterior(self, examples: Examples) -> Posterior | None:
        count = len(examples.values)
        if isinstance(self.model, Posterior):
            return condition(self._fitted, self.model._belief, examples, self.head) if count else self.model
        needs_examples = (
            self._fitted.pipeline.problem.new_classes or not self.model.method._traits.no_examples
        )
        if needs_examples and not (count or self.schema.stated_classes):
            return None
        return condition(self._fitted, None, examples)


class FromTasks(FromModel):
    """A prior learnt from the data's own tasks. It is refitted in the background if the classes change."""

    def __init__(self, learn: Callable[[Answers], Prior], first: Prior) -> None:
        super().__init__(first)
        self._learn, self._refit = learn, Background[Prior]()
        self._answered: set[str] = set()  # the classes in the answers that it last began to learn from

    @property
    def classes(self) -> Classes:
        return ()  # so that they keep the order in which they were met

    @property
    def takes_new_classes(self) -> bool:
        return True

    def has_changed(self, answers: Answers) -> bool:
        if prior := self._refit.collect():
            self.model, self._fitted = prior, prior._fitted
        names = {spelling(label) for label in answers.values() if label is not None}
        self._answered |= names & self._known.keys()
        if self._known and names != self._answered and self._refit.is_idle:
            self._answered = names
            self._refit.start(partial(self._learn, answers))
        return prior is not None

    def posterior(self, examples: Examples) -> Posterior | None:
        if not (known := self._known):
            return super().posterior(examples)
        names = [spelling(label) for label in examples.values.tolist()]
        used = np.flatnonzero([name in known for name in names])
        labels = np.array([known[names[at]] for at in used], object)
        return super().posterior(Examples(examples.inputs.rows(used), labels))

    @property
    def _known(self) -> dict[str, Label]:
        return {spelling(label): label for label in self._fitted.pipeline.classes}


class _Fit(NamedTuple):
    x: Tensor
    labels: NDArray[Any]
    posterior: Posterior

    def begins(self, x: Tensor, labels: NDArray[Any]) -> bool:
        count = len(self.x)
        return torch.equal(x[:count], self.x) and labels[:count].tolist() == self.labels.tolist()


class FromScratch(Learner):
    """A method with a stated prior. Columns are coded once, from all rows, labelled or not."""

    def __init__(self, schema: TableSchema, roles: Roles, method: Method | None, run: Run) -> None:
        """Without a method, it takes the quickest that suits."""
        self.schema, self.method, self.run = schema, method, run
        self._kind, self._bounds = roles.kind, checked_bounds(roles.kind, roles.bounds)
        self._last: _Fit | None = None
        self._refit = Background[_Fit]()

    @property
    def classes(self) -> Classes:
        return self.schema.stated_classes

    def target_for(self, numbers: NDArray[np.float64]) -> Target:
        return candidates(numbers, self._kind, self._bounds)[0]

    def inputs(self, table: Table) -> Inputs:
        x = self.schema.inputs(table)
        if self.schema.qualifiers.named or self.schema.sides(table).any():
            raise InputError(
                "To choose rows with an exposure, trials or limits such as <0.1, give a prior with --model, "
                "or related tasks with --task."
            )
        # A method that does not suit is refused now, and not at the first answers.
        stand_ins = label_array(self.classes or (0, 1))[: len(x[:2])]
        self._untrained(TrainingData(table.name, self.schema, x[:2], stand_ins, None))
        return Inputs(torch.tensor(x, dtype=torch.float32))

    def _untrained(self, data: TrainingData) -> Fitted:
        pipeline, _ = screened_pipeline(data, self.method, self.run.seed, is_related=False)
        method = self.method or auto.quickest(pipeline.problem)
        auto.check_suits(method, pipeline.problem, related=False)
        return Fitted.untrained(method, pipeline, self.run)

    def posterior(self, examples: Examples) -> Posterior | None:
        x, labels = examples.inputs.x, examples.values
        if len({*labels.tolist(), *self.classes}) < 2:
            return None
        self._last = last = self._refit.collect() or self._last
        if last and len(last.x) >= _FEW_LABELS and last.begins(x, labels):
            seen = len(last.x)
            if seen == len(x):
                return last.posterior
            if updated := quickly_updated(last.posterior, x[seen:], labels[seen:]):
                if len(x) >= _GROWTH_BETWEEN_REFITS * seen:
                    self._refit.start(partial(self._fit, x, labels))
                return updated
        self._last = self._fit(x, labels)
        return self._last.posterior

    def _fit(self, x: Tensor, labels: NDArray[Any]) -> _Fit:
        data = TrainingData(
            "the labels", self.schema, x.numpy(), labels, None, kind=self._kind, bounds=self._bounds
        )
        return _Fit(x, labels, condition(self._untrained(data), None, Examples(Inputs(x), labels)))


def has_related_tasks(table: Table, target: str, task: str | Sequence[str] | None) -> bool:
    """Whether enough tasks have labels to learn a prior from."""
    if task is None:
        return False
    tasks = pd.MultiIndex.from_arrays([table.words(name).codes for name in as_names(task)]).factorize()[0]
    counts = np.bincount(tasks[_is_labelled(table, target)], minlength=1)
    return bool((counts >= 2).sum() >= _FEWEST_TASKS)


def from_scratch(table: Table, roles: Roles, method: str, run: Run) -> FromScratch:
    """The learner for data that has too few related tasks for a prior, and perhaps no labels at all."""
    target = roles.target
    assert target is not None
    has_content = bool(roles.text or roles.image or table.is_image_folder)
    if roles.task is not None and not has_content:
        note(
            f"Fewer than {_FEWEST_TASKS} tasks have two labels, which is too few to learn a prior from. "
            f"For now {roles.task!r} is treated as one more column."
        )
        roles = replace(roles, task=None)
    if not (roles.classes or has_labels(table, target)):
        # Only the kind of the stand-in label reaches the schema.
        table = filled(table, target, {0: _stand_in(roles)})
    schema = infer_schema(table, roles)
    inform("\n".join(schema.describe()))
    return FromScratch(schema, roles, None if method == "auto" else resolve(method), run)


def _stand_in(roles: Roles) -> str | float:
    if roles.bounds:
        return roles.bounds[0]
    return "a class" if roles.kind in (None, "classification") else 0.5


def has_labels(table: Table, target: str) -> bool:
    return bool(_is_labelled(table, target).any())


def _is_labelled(table: Table, target: str) -> NDArray[np.bool_]:
    words = table.words(target)
    labelled = [word.casefold() not in MISSING_WORDS for word in words.distinct]
    return np.array(labelled, dtype=bool)[words.codes]
