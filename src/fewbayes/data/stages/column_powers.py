"""Skewed, positive columns under the target's own power, so that what was proportional stays straight."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fewbayes.data.stages.base import Draft, Stage, StagedRows
from fewbayes.data.training_data import TrainingData, time_features
from fewbayes.methods.base import Growth
from fewbayes.metrics import Floats

_SAMPLE = 5000  # rows, from which a skewness has a standard error of √(6 / 5000) = 0.035
_FEWEST_VALUES = 8  # a column with fewer is more like a rating, whose steps a power would distort
# Below this coefficient of variation a power is nearly a straight line; below this skewness it is not needed.
_LEAST_VARIATION = _LEAST_SKEWNESS = 0.3
_ZERO = 1e-9  # in standard deviations; what standardising may leave of an exact 0
_LOWEST = -8  # in standard deviations; an unforeseen zero would otherwise lie infinitely far below the rest


@dataclass(frozen=True)
class ColumnPowers(Stage):
    power: float
    columns: list[int]
    zeros: list[float]  # in standardised units; a little below where each column's own zero lies
    centres: list[float]  # after the power
    scales: list[float]

    @classmethod
    def learn(cls, draft: Draft) -> Draft:
        powers = cls.of(draft.data, draft.target.column_power)
        return draft.adding(powers) if powers else draft

    @classmethod
    def of(cls, data: TrainingData, power: float) -> "ColumnPowers | None":
        if not data.table or data.schema.source != "table" or power == 1:
            return None
        _, centres, scales = data.schema.coded_columns()
        zeros = -centres / scales
        zeros[time_features(data.schema)] = np.nan  # a time has no true zero
        sample = data.x[:: max(1, len(data.x) // _SAMPLE)] - zeros
        if not (columns := [at for at, values in enumerate(sample.T) if _is_skewed(values)]):
            return None
        shifted = [float(zeros[at] - _offset(sample[:, at])) for at in columns]
        raised = _to_power(data.x[:, columns] - shifted, power)
        return cls(power, columns, shifted, raised.mean(0).tolist(), raised.std(0).tolist())

    def raised(self, x: NDArray[Any]) -> Floats:
        changed = np.array(x, dtype=float)
        raised = _to_power(changed[:, self.columns] - self.zeros, self.power)
        changed[:, self.columns] = ((raised - self.centres) / self.scales).clip(_LOWEST)
        return changed

    def apply(self, rows: StagedRows) -> StagedRows:
        return rows._replace(x=self.raised(rows.x))

    def updated(self, growth: Growth, data: TrainingData) -> Self:
        return replace(self, columns=growth.moved[self.columns].tolist())


def _is_skewed(values: Floats) -> bool:
    if not values.min() > -_ZERO or len(np.unique(values)) < _FEWEST_VALUES:
        return False
    mean, std = values.mean(), values.std()
    return bool(std > _LEAST_VARIATION * mean and np.mean((values - mean) ** 3) > _LEAST_SKEWNESS * std**3)


def _offset(values: Floats) -> float:
    """Where a column has zeros, its lowest decile of other values, so that a logarithm keeps them near."""
    return 0.0 if values.min() > _ZERO else float(np.quantile(values[values > _ZERO], 0.1))


def _to_power(values: Floats, power: float) -> Floats:
    return np.log(values.clip(1e-12)) if power == 0 else values.clip(0) ** power
