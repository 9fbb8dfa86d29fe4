"""With this stage, a row that was pasted twice counts once, and outliers are set aside."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.episodes import Indices
from fewbayes.data.cells.column import FEW_ROWS
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.duplicates import duplicate_rows
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.stages.base import Draft, Stage
from fewbayes.data.training_data import AnySchema, note_once, time_features

_MOST_NAMED = 10  # more notes than this would push the others off the screen


@dataclass(frozen=True)
class Screening(Stage):
    @classmethod
    def learn(cls, draft: Draft) -> Draft:
        if not (draft.plain_schema and draft.data.table):
            return draft
        return draft.without(duplicate_rows(draft.plain_schema, draft.data.table)).adding(cls())

    def copies(self, schema: TableSchema, rows: Table, x: Tensor, labels: NDArray[Any]) -> NDArray[np.bool_]:
        """The labelled rows that were pasted twice. A few coded rows show cheaply when none was."""
        if len(x) <= FEW_ROWS and len(set(zip(map(bytes, x.numpy()), labels.tolist(), strict=True))) == len(
            x
        ):
            return np.zeros(len(x), bool)
        return duplicate_rows(schema, rows)


def note_outliers(
    schema: AnySchema, outliers: Indices, values: NDArray[Any], where: Callable[[int], str]
) -> None:
    forecasts = " A forecast still follows it if it lasts or recurs." * bool(time_features(schema))
    for position in outliers[:_MOST_NAMED].tolist():
        note_once(
            schema,
            f"{where(position)}: the target {values[position]:g} is far from the rest of its task, and is "
            f"set aside.{forecasts} Correct it or empty it if it is a mistake.",
        )
    if len(outliers) > _MOST_NAMED:
        note_once(schema, f"{len(outliers) - _MOST_NAMED:,} more labels are set aside; `check` lists them.")
