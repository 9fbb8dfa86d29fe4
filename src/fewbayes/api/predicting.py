"""The one path from examples and rows to a `Prediction`. Everything that predicts calls `predict`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fewbayes.api.adapted import Adapted
from fewbayes.api.examples import CodedTask, TaskRows, adapt_to, padded, rows_by_task
from fewbayes.api.fitted import Fitted
from fewbayes.api.forecasting import fit_forecaster
from fewbayes.api.parts import ForecastPart, MethodPart, Part
from fewbayes.api.predicted_rows import PredictedRows
from fewbayes.api.prediction import Prediction
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import progress
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.ambiguity import ambiguities, question
from fewbayes.data.columns.regular_table import RegularTable
from fewbayes.data.stages.pipeline import Inputs
from fewbayes.methods.forecasting import Forecast, Forecaster, Mixture, Panel

_ROWS_AT_ONCE = 16384  # to predict in one batch of tasks, as a budget of memory


@torch.no_grad()
def predict(
    tasks: Mapping[int, CodedTask | Adapted],
    inputs: Inputs,
    task: Indices,
    given: Table | NDArray[Any],
    history: "LabelHistory | None" = None,
    leave_out: bool = False,
    only_scored: bool = False,
) -> Prediction:
    """Predict each row from the examples of its task.

    Args:
        tasks: By number, each task's examples, or the state that a posterior has from them already.
        inputs: The rows to predict, coded.
        task: Each row's task.
        given: The same rows as the user gave them.
        history: Without it, the method answers for every row, and none is a forecast.
        leave_out: Whether each task's rows are its own examples, each to be predicted from the others.
        only_scored: Whether no row will be rejected as novel, so that tasks of new classes can share a batch.
    """
    timed = inputs.panel(task)
    is_forecast = history.route(timed) if history and timed else np.zeros(len(task), bool)
    members = rows_by_task(task)
    asked = [(each, members[number][~is_forecast[members[number]]]) for number, each in tasks.items()]
    # A prediction of no rows still needs a part, which knows the classes.
    asked = [(each, places) for each, places in asked if len(places) or not len(task)]
    parts: list[Part] = []
    with progress("Predicting", len(asked)) as advance:
        for adapted, places, keeps_state in _adapted_batches(asked, only_scored):
            part = MethodPart.of(adapted, inputs, places, leave_out)
            parts.append(part if keeps_state else part.without_state())
            advance(len(places))
    if history and timed and is_forecast.any():
        # Tasks whose labels break an inferred kind are forecast apart, with that restriction lifted.
        by_support = defaultdict(list)
        for number, each in tasks.items():
            by_support[each.fitted.pipeline.target.possible].append(number)
        for numbers in by_support.values():
            if len(places := np.flatnonzero(is_forecast & np.isin(task, numbers))):
                forecast = history.forecast(timed.take(places))
                parts.append(ForecastPart.of(tasks[numbers[0]].fitted.pipeline, forecast, places))
    return Prediction(parts, PredictedRows(given, next(iter(tasks.values())).fitted.pipeline))


def predict_rows(rows: TaskRows, asked: Indices, given: Table | NDArray[Any], **options: Any) -> Prediction:
    """Predict the `asked` ones among some tasks' rows, each from the believed rows of its task."""
    members = rows_by_task(rows.task)
    tasks = {number: rows.coded(members[number]) for number in np.unique(rows.task[asked]).tolist()}
    return predict(tasks, rows.inputs.rows(asked), rows.task[asked], given, **options)


def believed_rows(rows: TaskRows) -> NDArray[np.bool_]:
    """The labels that `predict` would learn from. The default method has to adapt to find its outliers."""
    if rows.fitted.method._traits.models_tables:
        for _ in _adapted_batches(
            [(rows.coded(own), own) for own in rows.believed_tasks()], only_scored=True
        ):
            pass
    return rows.believed


def _adapted_batches(
    asked: list[tuple[CodedTask | Adapted, Indices]], only_scored: bool
) -> Iterator[tuple[Adapted, Indices, bool]]:
    """Tasks of similar sizes go together, so that padding at most doubles the work.

    Each batch comes with the places of its rows, and whether its state is worth keeping for later questions.
    """
    similar = defaultdict(list)
    for task, places in asked:
        if isinstance(task, Adapted):
            yield task, places[None], True
        else:
            sizes = len(task.x).bit_length(), len(places).bit_length()
            similar[*sizes, task.classes, task.fitted.pipeline.target].append((task, places))
    for alike in similar.values():
        tasks, rows = zip(*alike, strict=True)
        fitted = tasks[0].fitted
        # A stated prior takes one task, and each task of new classes has its own threshold of novelty.
        has_threshold = fitted.pipeline.problem.new_classes and not only_scored
        is_single = has_threshold or not fitted.method._traits.learns_prior
        most = fitted.model.tasks_at_once(max(len(task.x) for task in tasks))
        size = 1 if is_single else max(1, min(most, _ROWS_AT_ONCE // max(map(len, rows))))
        for first in range(0, len(tasks), size):
            yield adapt_to(tasks[first : first + size]), padded(rows[first : first + size]), is_single


@dataclass(frozen=True)
class LabelHistory:
    """Some tasks' labels by time, which decide which of their rows are forecasts."""

    fitted: Fitted
    labels: Panel | None
    end: float | None = None  # of the labels; given where an ambiguous table is to stop a forecast beyond it
    regular: RegularTable | None = None  # the table that the labels came from, if it is at hand

    def route(self, rows: Panel) -> NDArray[np.bool_]:
        """Which rows the forecaster answers for."""
        fitted, is_forecast = self.fitted, np.zeros(len(rows.time), bool)
        if fitted.router and self.labels and (covered := fitted.router.covers(self.labels, rows)).any():
            self._ask(rows.time, covered)
            is_forecast = covered & (self._forecaster is not None)
        if (rows.time[~is_forecast] > fitted.pipeline.last_time).any():
            is_numeric = fitted.pipeline.problem.kind == "regression"
            could_forecast = is_numeric and not (fitted.router or fitted.method._traits.models_tables)
            advice = " To forecast them, fit with time= or --time." * could_forecast
            fitted.pipeline.note(
                "Some rows lie after the last time that was learnt from, and are not forecast from a history "
                f"of their own. Nothing has checked their uncertainty, which may be too small.{advice}"
            )
        return is_forecast

    def forecast(self, rows: Panel) -> Forecast:
        assert self._forecaster is not None
        assert self.labels is not None
        return self._forecaster.forecast(self.labels, rows)

    @cached_property
    def _forecaster(self) -> Forecaster | Mixture | None:
        """The prior's; or, for a task that stands alone, one that is fitted when it is first needed."""
        router, seed = self.fitted.router, self.fitted.run.seed
        return (router and router.forecaster) or fit_forecaster(self.labels, self.fitted.pipeline, seed)

    def _ask(self, times: NDArray[np.float64], is_forecast: NDArray[np.bool_]) -> None:
        """Refuse to forecast from an ambiguous table. Mere gaps at a task's end get only a note."""
        if self.end is None:
            return
        pipeline = self.fitted.pipeline
        found = ambiguities(pipeline.table_schema, self.regular, pipeline.may_count) if self.regular else {}
        if asked := question(pipeline.table_schema, found, is_fitted=True):
            if is_forecast.all() or times[is_forecast].max() > self.end:
                raise InputError(asked)
            pipeline.note(asked)
