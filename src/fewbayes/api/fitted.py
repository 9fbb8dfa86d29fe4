"""A fitted model, which a prior and all of its posteriors have in common: stages, and then a predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from fewbayes.api.forecasting import ForecastRouter
from fewbayes.core.errors import InputError, listing
from fewbayes.core.precision import full_precision
from fewbayes.core.randomness import seeded_globally
from fewbayes.data.columns.content_inference import with_classes
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.labels import Classes
from fewbayes.data.stages.pipeline import Pipeline
from fewbayes.data.training_data import stated_classes
from fewbayes.inference.calibration import Calibration
from fewbayes.methods.base import Memory, Method, Model
from fewbayes.training.run import Run


@dataclass(frozen=True)
class Fitted:
    method: Method
    model: Model
    pipeline: Pipeline
    run: Run  # for adapting: the seed, the device and, from a stated prior, the steps
    calibration: Calibration = field(default_factory=Calibration.none)
    summary: tuple[str, ...] = ()
    history: dict[str, Tensor] = field(default_factory=dict)  # columns, with a row for each training step
    router: ForecastRouter | None = None  # if the rows after a task's last label are to be forecast
    seen_tasks: Tensor | None = None  # hashes of the training tasks, for `Prior.update`
    memory: Memory | None = None  # for the same, where the model is not itself a posterior

    @classmethod
    def untrained(cls, method: Method, pipeline: Pipeline, run: Run) -> "Fitted":
        """A fresh model: a stated prior, or one that has yet to learn."""
        problem = pipeline.problem
        with seeded_globally(run.seed), full_precision():
            return cls(method, method._build(problem).to(run.device, problem.dtype), pipeline, run)

    def overview(self, **more: object) -> pd.DataFrame:
        """A table of one row, which a notebook shows."""
        schema = self.pipeline.schema
        target = {"target": schema.target} if isinstance(schema, TableSchema) else {}
        return pd.DataFrame(
            [{"method": self.method.name, **target, "kind": self.pipeline.target.kind, **more}]
        )

    def using(self, pipeline: Pipeline) -> "Fitted":
        return self if pipeline is self.pipeline else replace(self, pipeline=pipeline)

    def with_own_notes(self) -> "Fitted":
        """A copy that has noted nothing, so that a note about some rows does not silence one about others."""
        return self.using(self.pipeline.reading(TableSchema.with_own_notes))

    def stating(self, classes: Sequence[Any] | Mapping[Any, str] | None) -> "Fitted":
        """The model for a text task with these classes, if any are given."""
        if classes is None:
            return self
        return self.using(replace(self.pipeline, schema=with_classes(self.pipeline.schema, classes)))

    def names_of(self, classes: Classes) -> Tensor | None:
        """The classes' embedded names, if those are words and the method takes them as evidence."""
        schema = self.pipeline.schema
        if not (
            self.method._traits.class_names and isinstance(schema, TableSchema) and schema.content_column
        ):
            return None
        vectors = schema.content_column.name_vectors(classes)
        return None if vectors is None else torch.from_numpy(vectors).to(self.run.device)

    def check_examples(self, count: int, classes: Classes, whose: str) -> None:
        """Refuse examples that the method cannot adapt to."""
        problem, traits, name = self.pipeline.problem, self.method._traits, self.method.name
        if (stated := stated_classes(self.pipeline.schema)) and not traits.class_names:
            raise InputError(f"{name} does not read the names of classes. Leave out classes, or use 'auto'.")
        if not (count or stated) and (problem.new_classes or not traits.no_examples):
            need = "new classes need" if problem.new_classes else f"{name} needs"
            raise InputError(f"There are no labelled rows in {whose}, and {need} at least one example.")
        if problem.new_classes and len(classes) > problem.classes and not traits.any_ways:
            raise InputError(
                f"There are {len(classes)} classes in {whose} ({listing(classes, 4)}), but this {name} was "
                f"trained for {problem.classes}. Fit it with ways={len(classes)}, or use method='auto'."
            )
