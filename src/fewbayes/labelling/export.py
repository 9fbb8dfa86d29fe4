"""Writing the table with its answers filled in."""

from collections.abc import Mapping
from itertools import chain, count
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.api.filling import beside
from fewbayes.data.cells.spelling import spelling
from fewbayes.data.cells.table import Table
from fewbayes.data.files.writing import write_table
from fewbayes.data.labels import Label
from fewbayes.labelling.answers import filled
from fewbayes.labelling.memory import PageMemory
from fewbayes.labelling.typed_numbers import TypedNumbers

_KEPT_SUFFIXES = (".tsv", ".xlsx", ".parquet", ".jsonl")


def usual_name(data: Path) -> Path:
    whole = data.expanduser().resolve()
    suffix = whole.suffix.lower() if whole.suffix.lower() in _KEPT_SUFFIXES else ".csv"
    return whole.with_name(f"{whole.stem}.labelled{suffix}")


class LabelledFile:
    """The output file. It overwrites only what the page last wrote, and otherwise takes a numbered name."""

    def __init__(self, wanted: Path, memory: PageMemory) -> None:
        self._wanted, self._memory = wanted.expanduser(), memory
        self.path = self._free_name()

    def write(self, table: pd.DataFrame, permissions: int) -> None:
        self.path = self._free_name()
        write_table(table, self.path, permissions)
        self._memory.remember(self.path)

    def _free_name(self) -> Path:
        numbered = (self._wanted.with_stem(f"{self._wanted.stem}-{number}") for number in count(2))
        names = chain([self._wanted], numbered)
        return next(path for path in names if not path.exists() or self._memory.is_as_written(path))


def labelled_table(
    table: Table, target: str, own: NDArray[np.bool_], answers: Mapping[int, Label | None]
) -> pd.DataFrame:
    """The table with its answers, and a column that gives each label's source: "data" or "page"."""
    given = {row: answer for row, answer in answers.items() if answer is not None}
    if table.delimiter is not None:  # its cells are text, so numbers must use the table's decimal mark
        numbers = TypedNumbers(table, target)
        given = {row: numbers.spelt(spelling(n)) if isinstance(n, float) else n for row, n in given.items()}
    source = np.where(own, "data", "").astype(object)
    source[list(given)] = "page"
    return beside(
        filled(table, target, given).cells, pd.DataFrame({f"{table.header(target)}_source": source})
    )
