"""Each row's time, and the features that a forecaster takes beside it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.stages.base import Draft, Stage, StagedRows
from fewbayes.data.training_data import TrainingData
from fewbayes.methods.base import Growth


@dataclass(frozen=True)
class Timing(Stage):
    last_time: float | None = None  # of the related tasks that were learnt from
    later_features: tuple[int, ...] = ()  # levels that came after the forecaster was fitted

    @classmethod
    def learn(cls, draft: Draft) -> Draft:
        if not (draft.plain_schema and draft.plain_schema.time):
            return draft
        return draft.adding(cls(None if draft.data.task is None else draft.data.last_time))

    def apply(self, rows: StagedRows) -> StagedRows:
        if rows.unknown is None:
            return rows
        schema, table = rows.source
        covariates = np.where(rows.unknown, np.nan, rows.x)[:, self.covariates(schema)]
        return rows._replace(times=schema.times(table), covariates=covariates)

    def covariates(self, schema: TableSchema) -> Indices:
        """The places of the features that the forecaster takes."""
        return np.delete(np.arange(schema.width), [*schema.time_features, *self.later_features])

    def updated(self, growth: Growth, data: TrainingData) -> Self:
        later = (*growth.moved[list(self.later_features)].tolist(), *growth.added.tolist())
        last_time = None if self.last_time is None else float(np.fmax(self.last_time, data.last_time))
        return replace(self, last_time=last_time, later_features=later)
