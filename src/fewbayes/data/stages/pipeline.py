"""From a user's rows and labels to a method's tensors, and back: a schema, followed by a list of stages."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.batches import Problem
from fewbayes.core.episodes import Groups, Indices
from fewbayes.core.errors import InputError
from fewbayes.core.lazy_rows import LazyRows
from fewbayes.core.records import restored, stored
from fewbayes.core.threads import one_thread_in_numpy_too
from fewbayes.data.cells.limits import MOST_CLASSES
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.arrays import Arrays, ArraySchema
from fewbayes.data.columns.datasets import open_arrays
from fewbayes.data.columns.schema import Schema
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.labels import Classes
from fewbayes.data.stages.base import Draft, FeatureUnits, Stage, StagedRows
from fewbayes.data.stages.class_coding import ClassCoding
from fewbayes.data.stages.column_powers import ColumnPowers
from fewbayes.data.stages.groupings import Groupings
from fewbayes.data.stages.imputation import Imputation
from fewbayes.data.stages.label_coder import LabelCoder
from fewbayes.data.stages.qualifiers import Qualifiers
from fewbayes.data.stages.scaling import Scaling
from fewbayes.data.stages.screening import Screening
from fewbayes.data.stages.shared_effects import SharedEffects
from fewbayes.data.stages.target_coding import TargetCoding
from fewbayes.data.stages.timing import Timing
from fewbayes.data.training_data import AnySchema, TrainingData, note_once, with_layout
from fewbayes.likelihoods.base import Target
from fewbayes.methods.base import Growth, Method
from fewbayes.methods.forecasting import Panel
from fewbayes.metrics import Floats

# The stages learn, and are applied, in this order. The keys are their names in the model file.
STAGES: dict[str, type[Stage]] = {
    "screening": Screening,
    "timing": Timing,
    "scaling": Scaling,
    "target": TargetCoding,
    "powers": ColumnPowers,
    "groupings": Groupings,
    "qualifiers": Qualifiers,
    "effects": SharedEffects,
    "imputation": Imputation,
    "classes": ClassCoding,
}
AnyStage = TypeVar("AnyStage", bound=Stage)


class Inputs(NamedTuple):
    """Coded rows. `StagedRows` explains the fields."""

    x: Tensor
    imputed: Tensor | None = None
    times: Floats | None = None
    covariates: Floats | None = None

    def rows(self, chosen: NDArray[Any]) -> "Inputs":
        return Inputs(*(None if part is None else part[chosen] for part in self))  # type: ignore[arg-type]

    def panel(self, task: Indices, y: NDArray[Any] | None = None) -> Panel | None:
        """The rows as a forecaster takes them, if they have times."""
        if self.times is None or self.covariates is None:
            return None
        labels = np.full(len(task), np.nan) if y is None else y.astype(float)
        return Panel(task, self.times, labels, self.covariates)


@dataclass(frozen=True)
class Pipeline:
    schema: AnySchema
    problem: Problem  # what the method gets from the last stage
    stages: tuple[Stage, ...]

    @classmethod
    @one_thread_in_numpy_too()
    def learn(
        cls,
        data: TrainingData,
        method: Method | None,
        seed: int,
        is_related: bool,
        ways: int | None = None,
        classes: Classes = (),
    ) -> tuple["Pipeline", TrainingData]:
        """The pipeline, and the rows that its stages kept. `Draft` explains the arguments."""
        problem = data.problem(method._network if method else None)
        draft = Draft(data, method, seed, is_related, ways, classes, problem)
        for kind in STAGES.values():
            draft = kind.learn(draft)
        return cls(data.schema, draft.problem, draft.stages), draft.data

    def updated(self, data: TrainingData) -> tuple["Pipeline", Growth]:
        """The pipeline of a prior that takes in further tasks, which may have new levels of categories."""
        schema, problem, moved = self.schema, self.problem, list(range(self.problem.features))
        added, siblings = list[int](), list[int]()
        if isinstance(data.schema, TableSchema) and (schema := data.schema).source == "table":
            for was, now in zip(self.table_schema.spans().values(), schema.spans().values(), strict=True):
                moved[was.start : was.stop] = now[: len(was)]
                added += now[len(was) :]
                siblings += [was.start] * (len(now) - len(was))
            width = problem.input_shape[0] + len(added)
            problem = with_layout(replace(problem, input_shape=(width,)), schema)
        growth = Growth(*(torch.tensor(each, dtype=torch.int64) for each in (moved, added, siblings)))
        return Pipeline(schema, problem, tuple(each.updated(growth, data) for each in self.stages)), growth

    def stage(self, kind: type[AnyStage]) -> AnyStage | None:
        return next((each for each in self.stages if type(each) is kind), None)

    def using(self, stage: Stage) -> "Pipeline":
        """A new pipeline, with this stage in place of the one of its kind."""
        stages = tuple(stage if type(each) is type(stage) else each for each in self.stages)
        return replace(self, stages=stages)

    def reading(self, change: Callable[[TableSchema], TableSchema]) -> "Pipeline":
        """A pipeline whose table's schema has had this `change`, which must keep its features."""
        schema = change(self.schema) if isinstance(self.schema, TableSchema) else self.schema
        return self if schema is self.schema else replace(self, schema=schema)

    @property
    def table_schema(self) -> TableSchema:
        assert isinstance(self.schema, TableSchema)
        return self.schema

    @cached_property
    def target(self) -> Target:
        return next(each.target for each in self.stages if isinstance(each, TargetCoding))

    @cached_property
    def classes(self) -> Classes:
        """The classes that all tasks have. There are none where each task has its own."""
        coding = self.stage(ClassCoding)
        return coding.shared if coding else ()

    @property
    def last_time(self) -> float:
        """The last time of the training tasks; or, without any, infinity, so that no row is later."""
        timing = self.stage(Timing)
        return math.inf if timing is None or timing.last_time is None else timing.last_time

    @property
    def may_count(self) -> bool:
        return self.target.kind == "count"

    @cached_property
    def labels(self) -> LabelCoder:
        return LabelCoder(self.target, self.problem, self.schema)

    def for_labels(self, values: NDArray[Any], x: Tensor, where: Callable[[int], str]) -> "Pipeline":
        """The pipeline for a task with these labels, which may lie outside an inferred kind of target."""
        target = self.labels.target_holding(values, x, where)
        return self if target is self.target else self.using(TargetCoding(target))

    def note(self, message: str) -> None:
        note_once(self.schema, message)

    def open(self, data: Any, labelled: bool, most_values: float = math.inf) -> Table | Arrays:
        """A Dataset whose inputs hold more than `most_values` stays lazy, and so do its coded rows."""
        if isinstance(self.schema, TableSchema):
            return self.schema.open(data, labelled)
        if isinstance(data, str | os.PathLike | Table):
            raise InputError("The model was made from arrays, so it cannot read a file; pass it arrays.")
        return open_arrays(data, "the examples" if labelled else "the arrays", labelled, most_values)

    def apply(self, rows: Table | Arrays, has_labels: bool = False) -> Inputs:
        reader: Schema = self.schema
        if not isinstance(rows, Table):
            return Inputs(self._coded(StagedRows(reader.inputs(rows), self.schema, None)))
        if reader.source == "table":
            x, unknown = self.table_schema.inputs_and_unknown(rows)
            staged = StagedRows(x, self.schema, rows, has_labels, unknown=unknown)
        else:
            staged = StagedRows(reader.inputs(rows), self.schema, rows, has_labels)
        staged = staged.through(self.stages)
        imputed = None if staged.imputed is None else torch.from_numpy(staged.imputed)
        return Inputs(staged.tensor(self.problem), imputed, staged.times, staged.covariates)

    def training_inputs(self, data: TrainingData) -> Tensor:
        return self._coded(StagedRows.of_training(data))

    def _coded(self, rows: StagedRows) -> Tensor:
        if isinstance(rows.x, LazyRows):
            return rows.x.changed(lambda x: self._coded(rows._replace(x=x)))
        return rows.through(self.stages).tensor(self.problem)

    def training_groups(self, data: TrainingData) -> Groups:
        return self.labels.groups(data.y, self.classes, self.training_inputs(data), data.task_numbers)

    def feature_units(self) -> FeatureUnits:
        units = self.schema.coded_columns()
        for stage in self.stages:
            units = stage.in_user_units(units)
        return units

    def stored(self, tensors: dict[str, Tensor]) -> dict[str, Any]:
        stages = {name: stage for name, kind in STAGES.items() if (stage := self.stage(kind))}
        parts = {"layout": self.schema, "problem": self.problem, **stages}
        return {name: stored(part, f"coding.{name}", tensors) for name, part in parts.items()}

    @classmethod
    def restored(cls, saved: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> "Pipeline":
        problem = restored(Problem, saved["problem"], tensors)
        if not 0 <= problem.classes <= MOST_CLASSES:
            raise InputError(f"it claims {problem.classes} classes, and the limit is {MOST_CLASSES:,}.")
        schema = (ArraySchema if problem.source == "array" else TableSchema).from_json(saved["layout"])
        stages = (restored(kind, saved[name], tensors) for name, kind in STAGES.items() if name in saved)
        pipeline = cls(schema, problem, tuple(stages))
        if schema.source == "table" and problem.features != (held := len(pipeline.feature_units()[0])):
            raise InputError(f"it claims {problem.features:,} features, and there are {held:,} in the file.")
        return pipeline
