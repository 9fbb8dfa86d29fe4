"""The rows that a prediction is about: how they group, what they share, and the labels around them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.keyed_normals import Keys
from fewbayes.core.lazy_rows import in_memory
from fewbayes.core.randomness import SharedNormals
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.groups import task_names
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.stages.pipeline import Pipeline
from fewbayes.data.stages.shared_effects import SharedEffects
from fewbayes.methods.forecasting import Panel

GroupBy = str | Sequence[str] | ArrayLike | None


@dataclass(frozen=True)
class PredictedRows:
    given: Table | NDArray[Any]
    pipeline: Pipeline | None = None  # None for totals
    labelled: Table | Panel | None = None  # of the same tasks, for pictures
    summed: "PredictedRows | None" = None  # the rows that these are totals of
    task: Indices | None = None  # each row's, for rows that do not name it

    def __len__(self) -> int:
        return len(self.given)

    @property
    def schema(self) -> TableSchema | None:
        schema = self.pipeline and self.pipeline.schema
        return schema if isinstance(schema, TableSchema) else None

    @property
    def target(self) -> str | None:
        return self.schema.target if self.schema else None

    @property
    def frame(self) -> pd.DataFrame:
        if isinstance(self.given, Table):
            return self.given.cells
        return pd.DataFrame(in_memory(self.given) if self.given.ndim == 2 else None, index=self.index)

    @property
    def index(self) -> pd.Index:
        return self.given.cells.index if isinstance(self.given, Table) else pd.RangeIndex(len(self))

    @cached_property
    def task_keys(self) -> Keys:
        """The hash of the name of each row's task, from which that task's draws follow."""
        if self.schema and isinstance(self.given, Table) and len(self):
            names = task_names(self.given, self.schema.task_columns, lambda _: None)
            if names is not None:
                return pd.util.hash_array(names)
        return np.zeros(len(self), np.uint64) if self.task is None else self.task.astype(np.uint64)

    def noise(
        self, places: Indices, shape: torch.Size, shared: SharedNormals, generator: torch.Generator
    ) -> Tensor:
        """Standard normals (count, *shape) for those rows. Rows of one date or item share an error."""
        own = torch.randn(shared.count, *shape, generator=generator, dtype=torch.float64)
        together, left = torch.zeros(()), np.ones(len(places))
        for level, share in self._shares:
            drawn = shared.keyed(torch.from_numpy(level[places]), 1)[0].T
            together, left = together + drawn * torch.from_numpy(share[places]).sqrt(), left - share[places]
        return together + own * torch.from_numpy(left).sqrt() if self._shares else own

    @cached_property
    def _shares(self) -> list[tuple[Indices, NDArray[Any]]]:
        if not (self.pipeline and isinstance(self.given, Table) and len(self)):
            return []
        effects = self.pipeline.stage(SharedEffects)
        return effects.noise_shares(self.pipeline.table_schema, self.given) if effects else []

    def groups(self, by: GroupBy) -> tuple[Indices, Table]:
        """Each row's group, numbered in sorted order, and a row that names each group."""
        if by is None:
            return np.zeros(len(self), np.int64), Table(pd.DataFrame(index=pd.RangeIndex(1)), "the total")
        names = [by] if isinstance(by, str) else list(np.ravel(by))
        table = self.given if isinstance(self.given, Table) else None
        are_words = bool(names) and all(isinstance(each, str) for each in names)
        if (
            table is not None
            and are_words
            and (isinstance(by, str) or len(names) != len(self) or all(map(table.has, names)))
        ):
            shown = pd.DataFrame({table.header(name): table.series(name).array for name in names})
            keys = [self._sortable(table, str(name)) for name in shown]
        elif len(names) == len(self) and not isinstance(by, str):
            shown = pd.DataFrame({getattr(by, "name", None) or "group": names})
            keys = [shown.iloc[:, 0].to_numpy()]
        else:
            raise InputError(
                f"by must name columns of the rows, or give a group for each of the {len(self)}."
            )
        ranks = [pd.factorize(key, sort=True, use_na_sentinel=False)[0] for key in keys]
        _, firsts, group = np.unique(np.stack(ranks, 1), axis=0, return_index=True, return_inverse=True)
        return group.ravel(), Table(shown.iloc[firsts].reset_index(drop=True), "the totals")

    def _sortable(self, table: Table, name: str) -> NDArray[Any]:
        """Dates and numbers sort by their values, however they were typed."""
        time = self.schema.time if self.schema else None
        if time and table.has(time.name) and table.header(time.name) == name:
            return time.read(table)
        if table.series(name).dtype.kind in "biufM":
            return table.series(name).to_numpy()
        words = table.words(name)
        usual = pd.Series(table.usual_spellings(name, words), dtype=object)
        numbers = pd.to_numeric(usual, errors="coerce")
        is_numeric = numbers.notna().all() and numbers.nunique() == usual.nunique()
        return (numbers if is_numeric else usual).to_numpy()[words.codes]
