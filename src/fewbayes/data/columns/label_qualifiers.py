"""Columns that say how a label was measured: over what exposure, in how many trials, or up to a limit."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewbayes.core.errors import InputError
from fewbayes.data.cells.censored_cells import AT_LEAST, limit_sides
from fewbayes.data.cells.numbers import finite_numbers, truth_values
from fewbayes.data.cells.table import Table

QUALIFIERS = ("exposure", "trials", "censored")


@dataclass(frozen=True)
class LabelQualifiers:
    exposure: str | None = None
    trials: str | None = None
    censored: str | None = None
    size_unit: str | None = None

    @property
    def size_column(self) -> str | None:
        return self.exposure or self.trials

    @property
    def named(self) -> dict[str, str]:
        """The columns, by their roles."""
        return {role: name for role in QUALIFIERS if (name := getattr(self, role))}

    def sizes(self, rows: Table) -> NDArray[np.float64]:
        """Each row's exposure or trials; 1 where there is no such column."""
        if self.size_column is None or not len(rows):
            return np.ones(len(rows))
        sizes = finite_numbers(rows, self.size_column, unit=self.size_unit)
        if (invalid := ~(sizes > 0) | ((sizes % 1 != 0) & bool(self.trials))).any():
            at, name = int(invalid.argmax()), self.size_column
            cell = (
                f"{rows.where(at)}: column {name!r} is empty" if np.isnan(sizes[at]) else rows.holds(at, name)
            )
            needed = "trials must be a whole number from 1" if self.trials else "an exposure must be above 0"
            raise InputError(f"{cell}, and {needed}. Correct it, or leave the row out.")
        return sizes

    def sides(self, rows: Table, target: str) -> NDArray[np.int64]:
        """`limit_sides` of the target, with the `censored` column too. An empty cell there is false."""
        if not len(rows):
            return np.zeros(0, np.int64)
        sides = limit_sides(rows, target)
        if self.censored is None:
            return sides
        return np.where((sides == 0) & (truth_values(rows, self.censored) == 1), AT_LEAST, sides)
