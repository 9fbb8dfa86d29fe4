"""Each row's level in each grouping, as a hash, for a method that learns the levels' effects itself."""

from dataclasses import dataclass

import numpy as np

from fewbayes.data.columns.groups import level_hashes
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.stages.base import Draft, Stage, StagedRows
from fewbayes.data.training_data import levels_of

# The time is a grouping too where tasks share a calendar. The trend's curve can follow a few times by itself,
# and a time's effect cannot be told from noise unless several rows have it.
_FEW_TIMES, _FEWEST_ROWS_PER_TIME = 6, 2.5


@dataclass(frozen=True)
class Groupings(Stage):
    count: int

    @classmethod
    def learn(cls, draft: Draft) -> Draft:
        data, schema = draft.data, draft.data.schema
        if not (data.table and isinstance(schema, TableSchema) and draft.models_tables and data.x.ndim == 2):
            return draft
        times = len(np.unique(schema.times(data.table)))
        has_calendar = data.task is not None and _FEW_TIMES < times <= len(data.x) / _FEWEST_ROWS_PER_TIME
        count = len(schema.grouping_columns) + has_calendar
        return draft.adding(cls(count), columns=2 * count, groupings=count) if count else draft

    def apply(self, rows: StagedRows) -> StagedRows:
        return rows.beside(*map(level_hashes, list(levels_of(*rows.source).values())[: self.count]))
