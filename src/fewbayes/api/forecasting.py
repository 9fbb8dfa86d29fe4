"""Which rows are forecasts, and the forecaster that answers for them in place of the method."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.threads import one_thread_in_numpy_too
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.preprocessor import Inputs, Preprocessor
from fewbayes.data.training_data import TrainingData
from fewbayes.methods.forecasting import Forecaster, Mixture, Panel, SeriesTraits
from fewbayes.methods.forecasting.storage import packed, unpacked

# Labels that make a task's own past a better guide than the other tasks; and any guide, off a calendar.
_LONG, _SHORT = 12, 4
_FEWEST_TIMES = 2


def panel_of(inputs: Inputs, task: NDArray[np.int64], values: NDArray[Any] | None = None) -> Panel:
    assert inputs.times is not None
    assert inputs.covariates is not None
    y = np.full(len(task), np.nan) if values is None else np.asarray(values, float)
    return Panel(task, inputs.times, y, inputs.covariates)


def timed(panel: Panel) -> Panel:
    return panel.take(~np.isnan(panel.time))


def series_of(data: TrainingData, preprocessor: Preprocessor) -> Panel:
    """With the method's outliers, which may be a step or a holiday. The forecaster tells spikes itself."""
    assert data.table is not None
    inputs = preprocessor.read(data.table)
    copies = preprocessor.copies(data.table, inputs.x, data.y)
    return timed(panel_of(inputs, data.task_numbers, data.y).take(~copies))


@one_thread_in_numpy_too()
def fit_forecaster(labelled: Panel, preprocessor: Preprocessor, seed: int) -> Forecaster | None:
    """None unless some task has been seen at several times."""
    seen = np.unique(np.stack([labelled.task, labelled.time], 1), axis=0)[:, 0]
    if not (seen[_FEWEST_TIMES - 1 :] == seen[: 1 - _FEWEST_TIMES]).any():
        return None
    return Forecaster.fit(labelled, _setting(preprocessor), seed)


def _setting(preprocessor: Preprocessor) -> SeriesTraits:
    schema = preprocessor.schema
    assert isinstance(schema, TableSchema)
    assert schema.time is not None
    runs = (
        np.flatnonzero(np.isin(preprocessor.covariates, range(start, start + width)))
        for start, width in preprocessor.problem.categories
    )
    categories = [(int(run[0]), len(run)) for run in runs if len(run)]
    return SeriesTraits(schema.time.is_date, preprocessor.target.possible, categories, schema.time.holidays)


def _is_dated(preprocessor: Preprocessor) -> bool:
    schema = preprocessor.schema
    return isinstance(schema, TableSchema) and schema.time is not None and schema.time.is_date


@dataclass(frozen=True)
class Outlook:
    """A method learns to fill gaps, and knows nothing of times later than its training rows."""

    forecaster: Forecaster | Mixture | None = None  # None for one task, whose own history then makes one
    has_calendar: bool = True  # whether tasks are seen at the same times

    @classmethod
    def learn(cls, labelled: Panel, preprocessor: Preprocessor, seed: int) -> "Outlook | None":
        if (forecaster := fit_forecaster(labelled, preprocessor, seed)) is None:
            return None
        is_grid = len(np.unique(labelled.time)) <= 1.5 * np.bincount(labelled.task).max()
        return cls(forecaster, bool(is_grid) or _is_dated(preprocessor))

    def covers(self, history: Panel, rows: Panel) -> NDArray[np.bool_]:
        """Which rows are to be forecast."""
        tasks = int(max(history.task.max(initial=0), rows.task.max(initial=0))) + 1
        last, labels = np.full(tasks, -np.inf), np.bincount(history.task, minlength=tasks)[rows.task]
        np.fmax.at(last, history.task, history.time)
        is_new_time = rows.time > (self.forecaster.end if self.forecaster else -np.inf)
        needed = (
            np.where(is_new_time, 1, _LONG) if self.has_calendar else np.where(is_new_time, _SHORT, np.inf)
        )
        return (rows.time > last[rows.task]) & (labels >= needed)

    def stored(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        tensors: dict[str, Tensor] = {}
        header = packed(self.forecaster, "forecaster", tensors)
        return {"forecaster": header, "has_calendar": self.has_calendar}, tensors

    @classmethod
    def restore(cls, saved: Mapping[str, Any], tensors: dict[str, Tensor]) -> "Outlook":
        kind = Mixture if "members" in (saved["forecaster"] or ()) else Forecaster
        return cls(unpacked(kind, saved["forecaster"], tensors), bool(saved["has_calendar"]))
