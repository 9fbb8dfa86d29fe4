"""What a stage is: it learns from the training rows, and then applies itself to any rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.batches import Problem
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.labels import Classes
from fewbayes.data.training_data import AnySchema, TrainingData
from fewbayes.likelihoods.base import Target
from fewbayes.likelihoods.categorical import Classification
from fewbayes.methods.base import Growth, Method
from fewbayes.metrics import Floats


class StagedRows(NamedTuple):
    """Rows on their way through the stages."""

    x: NDArray[Any]  # (rows, ...)
    schema: AnySchema
    table: Table | None
    has_labels: bool = False
    is_training: bool = False
    unknown: NDArray[np.bool_] | None = None  # (rows, features); True where `x` stands in for an empty cell
    imputed: NDArray[np.bool_] | None = None  # like `x`; the unknown cells that predictions average over
    times: Floats | None = None
    covariates: Floats | None = None  # the features that a forecaster takes; NaN where unknown

    @classmethod
    def of_training(cls, data: TrainingData) -> "StagedRows":
        return cls(data.x, data.schema, data.table, has_labels=True, is_training=True)

    @property
    def source(self) -> tuple[TableSchema, Table]:
        """The schema and the table, for a stage that only tables have."""
        assert isinstance(self.schema, TableSchema)
        assert self.table is not None
        return self.schema, self.table

    def beside(self, *columns: NDArray[Any]) -> "StagedRows":
        return self._replace(x=np.column_stack([self.x, *columns]))

    def through(self, stages: Iterable["Stage"]) -> "StagedRows":
        rows = self
        for stage in stages:
            rows = stage.apply(rows)
        return rows

    def tensor(self, problem: Problem) -> Tensor:
        return torch.tensor(np.ascontiguousarray(self.x), dtype=problem.dtype)


FeatureUnits = tuple[list[str], Floats, Floats]  # names, centres and scales: (value − centre) / scale


@dataclass(frozen=True)
class Stage(ABC):
    """Its fields are all that it has learnt, and the model file holds them. It never changes."""

    @classmethod
    @abstractmethod
    def learn(cls, draft: "Draft") -> "Draft":
        """The draft with this stage added; or the draft as it is, if its rows do not need one."""

    def apply(self, rows: StagedRows) -> StagedRows:
        return rows

    def in_user_units(self, units: FeatureUnits) -> FeatureUnits:
        """What the features are after this stage, given what they were before it."""
        return units

    def updated(self, growth: Growth, data: TrainingData) -> Self:
        """The stage of a prior that takes in the further tasks `data`, which may bring further features."""
        return self


@dataclass(frozen=True)
class Draft:
    """A pipeline while it is learnt: the rows and the method that it is for, and its stages so far."""

    data: TrainingData
    method: Method | None  # None where `auto` has yet to choose one
    seed: int
    is_related: bool  # whether the rows are of many tasks, or of a pool of classes
    ways: int | None
    classes: Classes  # that tasks are known to share, though these rows may not show them all
    problem: Problem
    stages: tuple[Stage, ...] = ()
    target: Target = field(default_factory=Classification)

    def adding(self, stage: Stage, columns: int = 0, **changes: Any) -> "Draft":
        """With a stage that appends so many `columns`, and with these changes to the method's problem."""
        if columns:
            changes["input_shape"] = (self.problem.input_shape[0] + columns,)
        return replace(self, stages=(*self.stages, stage), problem=replace(self.problem, **changes))

    def without(self, rows: NDArray[np.bool_]) -> "Draft":
        return replace(self, data=self.data.rows(~rows))

    @property
    def rows(self) -> StagedRows:
        """The training rows, as the stages so far leave them."""
        return StagedRows.of_training(self.data).through(self.stages)

    @property
    def plain_schema(self) -> TableSchema | None:
        """The schema of a table without texts or images."""
        schema = self.data.schema
        return (
            schema
            if self.data.table and isinstance(schema, TableSchema) and not schema.content_column
            else None
        )

    @property
    def models_tables(self) -> bool:
        return self.method is not None and self.method._traits.models_tables
