"""Scoring by backtests: everything is fitted on the rows up to a date, and forecasts those after it."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from fewbayes.api.filling import TableRows
from fewbayes.api.fitting import adapt, fit
from fewbayes.api.posterior import Posterior
from fewbayes.api.prediction import Prediction
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.note_filters import silenced
from fewbayes.core.wording import counted, joined
from fewbayes.data.columns.calendar_steps import as_timestamps
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.evaluation.baselines import forecasts
from fewbayes.evaluation.baselines.catalogue import FOR_SERIES, Baseline
from fewbayes.evaluation.protocol.dataset import FEWEST_UNITS, Dataset
from fewbayes.evaluation.protocol.origins import choose_origins
from fewbayes.evaluation.protocol.plan import ScoringPlan
from fewbayes.evaluation.results.breakdown import StepsAhead
from fewbayes.evaluation.results.findings import ExampleRow, ExampleTask
from fewbayes.evaluation.results.scoring import LEVEL, finite, score_rows
from fewbayes.likelihoods.base import Target
from fewbayes.likelihoods.gaussian import Gaussians
from fewbayes.methods.base import Method
from fewbayes.metrics import Floats

_LONGEST_PANEL = 400  # steps that a baseline sees, which hold a year of days
_EXAMPLES, _HISTORY_SHOWN = 4, 4  # the tasks that the report draws, and their history in horizons


class FittedAtOrigin(NamedTuple):
    fold: int
    scores: Callable[[], pd.DataFrame]  # of the origin's future rows
    prediction: Callable[[], Prediction] | None = None  # of a method


class Backtests(ScoringPlan[FittedAtOrigin]):
    def __init__(self, dataset: Dataset, horizon: int | None) -> None:
        data, schema, table = dataset.data, dataset.data.schema, dataset.table
        if table is None or not isinstance(schema, TableSchema) or schema.time is None:
            raise InputError(
                'split="future" needs a table with a time column; name it with time=, or --time.'
                + " If several series share the dates, name the task column too." * (data.task is None)
            )
        if not dataset.numeric:
            raise InputError(
                f'split="future" scores forecasts of numbers, and {schema.target!r} holds classes.'
            )
        self.has_related_tasks = data.task is not None and bool(data.task.any())
        if not self.has_related_tasks:  # then a named method forecasts only if the time is named too
            dataset = replace(dataset, stated=replace(dataset.stated, task=None, time=schema.time.name))
        self.dataset, self._table, self._time, self._times = dataset, table, schema.time, schema.times(table)
        self._task = np.zeros(len(data.y), np.int64) if data.task is None else data.task
        self._origins = choose_origins(self._times, self._task, horizon, data.name)
        tasks = len(np.unique(self._task[self._origins[0].future])) if self._origins else 0
        self.unit = "task" if tasks >= FEWEST_UNITS else "forecast"
        self.folds, self.remarks = len(self._origins), []
        if tasks * self.folds < FEWEST_UNITS:
            raise InputError(
                f"Backtests need {FEWEST_UNITS} forecasts to compare, and {data.name} allows "
                f"{tasks * self.folds}. Add dates or tasks, or ask for a shorter horizon."
            )
        latest = self._origins[0]
        self.breakdown = StepsAhead(np.unique(latest.step[latest.future]).tolist())
        self.horizon = self.breakdown.counts[-1]
        self._scale = cache(lambda fold: dataset.baseline_scale(self._origins[fold].past))
        self._period = forecasts.season_length(self._panel(0, self._scale(0))[0])
        self.baselines = [each for each in FOR_SERIES if self._period or each.learn is not forecasts.seasonal]
        if not self._period:
            self.remarks.append("No season shows in the history, so there is no seasonal baseline.")

    def fit_baseline(self, baseline: Baseline, fold: int, rng: np.random.Generator) -> FittedAtOrigin:
        origin, target = self._origins[fold], self._scale(fold)
        panel, scatter = self._panel(fold, target)
        cells = self._task[origin.future], origin.step[origin.future] - 1
        means, variances = (
            torch.from_numpy(each[cells])[None, None]
            for each in forecasts.with_variances(baseline.learn, panel, cells[1].max() + 1, self._period)
        )
        y = torch.tensor(self.dataset.data.y[None, origin.future])
        predictive = Gaussians.of_samples(means, variances + scatter)
        return FittedAtOrigin(fold, lambda: finite(score_rows(target.decode(predictive), y)))

    def fit_method(self, method: Method, fold: int, options: Mapping[str, Any]) -> FittedAtOrigin:
        origin, dataset = self._origins[fold], self.dataset
        rows = self._table.take(np.r_[origin.past, origin.future]).blanked(dataset.target, len(origin.past))
        past, keywords = dataset.for_fit(origin.past), {**dataset.keywords(origin.past), **options}
        del keywords["shots"]
        model = (fit if self.has_related_tasks else adapt)(past, method=method, **keywords)

        @cache
        def prediction() -> Prediction:
            with silenced():  # notes would be about the shortened history
                if isinstance(model, Posterior):
                    return model._predict_blanks(rows)
                return TableRows(model._fitted, rows).predict_blanks()

        y = dataset.data.y[origin.future]
        return FittedAtOrigin(fold, lambda: finite(prediction()._scores(y, LEVEL)), prediction)

    def score(self, model: FittedAtOrigin, ends: float) -> tuple[pd.DataFrame, dict[int, float]]:
        origin, started = self._origins[model.fold], time.monotonic()
        rows, task = model.scores(), self._task[origin.future]
        seconds = (time.monotonic() - started) / len(np.unique(task))
        unit = task if self.unit == "task" else task * self.folds + model.fold
        rows = rows.assign(count=origin.step[origin.future], unit=unit)
        return rows[rows["count"].isin(self.breakdown.counts)], dict.fromkeys(self.breakdown.counts, seconds)

    def describe(self, folds: int, units: int) -> str:
        table, column = self._table, self._time.name
        lasts = [origin.past[self._times[origin.past].argmax()] for origin in self._origins[:folds]]
        dates = joined(str(cell).removesuffix(" 00:00:00") for cell in table.values(column)[lasts[::-1]])
        season = f" The baselines take a season to be {self._period} steps." * bool(self._period)
        return (
            f"The history was cut after {column} {dates}. Each time, everything was fitted afresh on the "
            f"rows up to the cut, and forecast those {self.breakdown.phrase(self.breakdown.counts)}. Methods "
            f"were given the other columns of those rows.{season} The {counted(units, self.unit)} count "
            "equally. The intervals reflect which of them were tested, and not that other dates could favour "
            "another method."
        )

    def examples(
        self, model: FittedAtOrigin, rng: np.random.Generator
    ) -> tuple[list[ExampleTask], list[ExampleRow]]:
        assert model.prediction is not None
        origin, y, names = self._origins[model.fold], self.dataset.data.y, self.dataset.task_names
        x = as_timestamps(self._times).to_numpy() if self._time.is_date else self._times
        prediction, examples = model.prediction(), []
        mean, (lower, upper) = prediction.mean, prediction.interval(LEVEL)
        recent = origin.past[origin.step[origin.past] > -_HISTORY_SHOWN * max(6, self.breakdown.counts[-1])]
        for task in rng.permutation(np.unique(self._task[origin.future]))[:_EXAMPLES]:
            past, ahead = recent[self._places(recent, task)], self._places(origin.future, task)
            future = origin.future[ahead]
            example = ExampleTask(
                name=names[task] if names else "",
                x_label=self._time.name,
                y_label=self.dataset.target,
                x=x[future],
                draws=np.empty((0, len(future))),
                mean=mean[ahead],
                band=(lower[ahead], upper[ahead]),
                labelled=(x[past], y[past]),
                hidden=(x[future], y[future]),
            )
            examples.append(example)
        return examples, []

    def _places(self, rows: Indices, task: int) -> Indices:
        """Of a task's among `rows`, in order of time."""
        own = np.flatnonzero(self._task[rows] == task)
        return own[np.argsort(self._times[rows[own]], kind="stable")]

    def _panel(self, fold: int, target: Target) -> tuple[Floats, float]:
        """Each task's mean coded value at each past step, and the variance of rows about those means."""
        origin = self._origins[fold]
        coded = pd.Series(target.encode(self.dataset.data.y[origin.past], (), torch.float64).numpy())
        cells = coded.groupby([self._task[origin.past], origin.step[origin.past]])
        steps = range(max(origin.step.min(), 1 - _LONGEST_PANEL), 1)
        table = cells.mean().unstack().reindex(range(self._task.max() + 1))
        panel = table.reindex(columns=steps)
        # A task that was last seen before the panel starts still has a value to go on from.
        panel[steps[0]] = table.loc[:, : steps[0]].ffill(axis=1).iloc[:, -1]
        return panel.to_numpy(), float(np.nan_to_num(cells.var().mean()))
