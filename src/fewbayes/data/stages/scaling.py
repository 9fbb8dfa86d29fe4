"""Standardising the features of an array. A table's schema standardises its own."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbayes.core.lazy_rows import each_part
from fewbayes.data.stages.base import Draft, FeatureUnits, Stage, StagedRows
from fewbayes.metrics import Floats

_ROUNDING = 1e-13  # a spread below this share of the mean is float64's rounding, summed over the rows


class ColumnMoments(NamedTuple):
    """Of some values, along their first axis."""

    rows: float
    mean: Floats
    variance: Floats

    @classmethod
    def of(cls, values: NDArray[Any]) -> "ColumnMoments":
        parts = (
            cls(len(part), np.asarray(part.mean(0, dtype=float)), part.var(0, dtype=float))
            for part in each_part(values)
        )
        return reduce(cls.pooled, parts)

    def pooled(self, other: "ColumnMoments") -> "ColumnMoments":
        share, step = other.rows / (self.rows + other.rows), other.mean - self.mean
        variance = (1 - share) * (self.variance + share * step**2) + share * other.variance
        return ColumnMoments(self.rows + other.rows, self.mean + share * step, variance)


@dataclass(frozen=True)
class Scaling(Stage):
    centre: Floats
    scale: Floats

    @classmethod
    def learn(cls, draft: Draft) -> Draft:
        is_flat_array = (
            draft.problem.source == "array" and draft.data.x.ndim == 2 and not draft.problem.fields
        )
        is_wanted = draft.method is None or draft.method._scales_inputs
        return draft.adding(cls.of(draft.data.x)) if is_flat_array and is_wanted else draft

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Scaling":
        """Along the first axis. A constant is scaled by its own size."""
        _, centre, variance = ColumnMoments.of(values)
        spread = np.sqrt(variance)
        constant = spread <= _ROUNDING * np.abs(centre)
        return cls(centre, np.where(constant, np.where(centre == 0, 1, np.abs(centre)), spread))

    def standardised(self, values: NDArray[Any]) -> NDArray[Any]:
        return (values - self.centre) / self.scale

    def apply(self, rows: StagedRows) -> StagedRows:
        return rows._replace(x=self.standardised(rows.x))

    def in_user_units(self, units: FeatureUnits) -> FeatureUnits:
        return units[0], self.centre, self.scale
