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
            A task whose rows are all forecasts may be left out.
        inputs: The rows to predict, coded.
        task: Each row's task.
        given: The same rows as the user gave them.
        history: Without it, the method answers for every row, and none is a forecast.
        leave_out: Whether each task's rows are its own examples, each to be predicted from the others.
        only_scored: Whether no row will be rejected as novel, so that tasks of new classes can share a batch.
    """
    timed = inputs.panel(task)
    is_forecast = history.route(timed) if history and timed else np.zeros(len(task), bool)
    others = np.flatnonzero(~is_forecast)
    numbers, place = np.unique(task[others], return_inverse=True)
    members = dict(zip(numbers.tolist(), rows_by_task(place), strict=False))
    # A prediction of no rows still needs a part, which knows the classes.
    asked = [
        (each, others[members.get(number, slice(0))])
        for number, each in tasks.items()
        if number in members or not len(task)
    ]
    parts: list[Part] = []
    with progress("Predicting", len(asked)) as advance:
        for adapted, places, keeps_state in _adapted_batches(asked, only_scored):
            part = MethodPart.of(adapted, inputs, places, leave_out)
            parts.append(part if keeps_state else part.without_state())
            advance(len(places))
    if history and timed and is_forecast.any():
        # Tasks whose labels break an inferred kind are forecast apart, with that restriction lifted.
        pipelines = [history.fitted.pipeline, *(each.fitted.pipeline for each in tasks.values())]
        by_support = {each.target.possible: each for each in pipelines}
        kinds, kind = list(by_support), np.zeros(max([task.max(), *tasks]) + 1, np.int64)
        kind[list(tasks)] = [kinds.index(each.target.possible) for each in pipelines[1:]]
        for number, pipeline in enumerate(by_support.values()):
            if len(places := np.flatnonzero(is_forecast & (kind[task] == number))):
                parts.append(ForecastPart.of(pipeline, history.forecast(timed.take(places)), places))
    fitted = history.fitted if history and not tasks else next(iter(tasks.values())).fitted
    return Prediction(parts, PredictedRows(given, fitted.pipeline, task=task))


def predict_rows(
    rows: TaskRows,
    asked: Indices,
    given: Table | NDArray[Any],
    history: "LabelHistory | None" = None,
    only_scored: bool = False,
) -> Prediction:
    """Predict the `asked` ones among some tasks' rows, each from the believed rows of its task."""
    inputs, task = rows.inputs.rows(asked), rows.task[asked]
    wanted, timed = np.unique(task), inputs.panel(task)
    if history and timed and (is_forecast := history.forecasts(timed)).any():
        # A forecast needs no coded examples, unless they call for another support.
        wanted = np.union1d(task[~is_forecast], rows.tasks_outside_support(wanted))
    own = np.flatnonzero(np.isin(rows.task, wanted))
    members = rows_by_task(wanted.searchsorted(rows.task[own]))
    tasks = {number: rows.coded(own[each]) for number, each in zip(wanted.tolist(), members, strict=False)}
    return predict(tasks, inputs, task, given, history, only_scored=only_scored)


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

    def forecasts(self, rows: Panel) -> NDArray[np.bool_]:
        """Which rows the forecaster answers for."""
        if (
            self.fitted.router
            and self.labels
            and (covered := self.fitted.router.covers(self.labels, rows)).any()
        ):
            self._ask(rows.time, covered)
            return covered & (self._forecaster is not None)
        return np.zeros(len(rows.time), bool)

    def route(self, rows: Panel) -> NDArray[np.bool_]:
        """As `forecasts`, with a note if any other row is late."""
        fitted, is_forecast = self.fitted, self.forecasts(rows)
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
        if asked := self._question:
            if is_forecast.all() or times[is_forecast].max() > self.end:
                raise InputError(asked)
            self.fitted.pipeline.note(asked)

    @cached_property
    def _question(self) -> str | None:
        pipeline = self.fitted.pipeline
        found = ambiguities(pipeline.table_schema, self.regular, pipeline.may_count) if self.regular else {}
        return question(pipeline.table_schema, found, is_fitted=True)
