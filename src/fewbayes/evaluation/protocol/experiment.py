"""The course of a comparison: baselines, methods, then diagnostics of the best, each in its time."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform, logger
from fewbayes.core.note_filters import warnings_only
from fewbayes.core.wording import duration, joined, sentence
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.evaluation.protocol.advice import next_step
from fewbayes.evaluation.protocol.budget import start_of
from fewbayes.evaluation.protocol.candidates import Candidate
from fewbayes.evaluation.protocol.dataset import FEWEST_UNITS, Dataset
from fewbayes.evaluation.protocol.plan import ScoringPlan
from fewbayes.evaluation.protocol.running import FoldScores, run_baselines, run_method, time_allowed
from fewbayes.evaluation.results.findings import Diagnostics, Findings
from fewbayes.evaluation.results.resampling import Bootstrap
from fewbayes.evaluation.results.verdict import judge
from fewbayes.training.interruption import OutOfTime, check_time, interrupted_at


class Experiment:
    """Its clock starts when it is made. `options` go to `fit`."""

    def __init__(self, budget: float, options: Mapping[str, Any]) -> None:
        self._started, self._budget, self._options = start_of(budget), budget, options
        # Time is kept back for drawing the report, and before that for the diagnostics.
        self._ends = self.after(1) - min(5, 0.1 * budget)
        self._methods_end = self._ends - min(15, 0.1 * budget)
        self._left_out: list[str] = []

    def after(self, share: float) -> float:
        """The time when that share of the budget is spent."""
        return self._started + share * self._budget

    def run(
        self,
        design: ScoringPlan[Any],
        candidates: list[Candidate],
        refused: list[str],
        rng: np.random.Generator,
    ) -> Findings:
        dataset = design.dataset
        self._left_out += [*dataset.remarks, *design.remarks, *refused]
        # The first optimiser imports for seconds; nobody is charged for that.
        torch.optim.SGD([torch.zeros(1)])
        inform("Scoring the baselines.")
        now = time.monotonic()
        baselines = run_baselines(design, now + (self._methods_end - now) * (0.3 if candidates else 1), rng)
        if time.monotonic() > self.after(1):
            self._left_out.append(f"The baselines alone overran the budget of {duration(self._budget)}.")
        finished = self._run_methods(design, len(baselines[0].folds), candidates)
        if (folds := len((finished or baselines)[0].folds)) < design.folds:
            self._left_out.append(f"There was time for {folds} of {design.folds} folds.")
        results = [record.result(folds) for record in (*baselines, *finished)]
        bootstrap = Bootstrap(results[0].rows["unit"].nunique(), rng)
        verdict = judge(results, design.breakdown, bootstrap, design.unit)
        best = next(
            (record for each in verdict.ranking for record in finished if record.name == each.name), None
        )
        methods = {candidate.name: candidate.method for candidate in candidates}
        advice = next_step(design, methods[best.name], best.name, verdict.choice.baseline) if best else None
        diagnostics = self._diagnose(best, rng) if best else None
        return Findings(
            subject=_subject(dataset),
            unit=design.unit,
            breakdown=design.breakdown,
            design=design.describe(folds, bootstrap.units),
            columns=dataset.data.schema.describe(),
            results=results,
            bootstrap=bootstrap,
            verdict=verdict,
            next_step=advice,
            left_out=self._left_out,
            diagnostics=diagnostics,
            seed=self._options["seed"],
            budget=self._budget,
            seconds=time.monotonic() - self._started,
        )

    def _run_methods(
        self, design: ScoringPlan[Any], folds: int, candidates: list[Candidate]
    ) -> list[FoldScores]:
        """Those that finished. If none did, the one that got furthest, provided it got through a fold."""
        records = [FoldScores(design, candidate.name) for candidate in candidates]
        late: list[str] = []
        for index, (candidate, record) in enumerate(zip(candidates, records, strict=True)):
            with self._attempt(candidate.name, late):
                check_time(self._methods_end)
                inform(f"Fitting and scoring {candidate.name}.")
                with warnings_only():
                    aim, ends = time_allowed(candidates[index:], self._methods_end)
                    run_method(candidate.method, record, folds, self._options, aim, ends)
        finished = [record for record in records if len(record.folds) == folds]
        started = [record for record in records if record.name in late and record.units >= FEWEST_UNITS]
        if started and not finished:
            finished = [max(started, key=lambda record: record.units)]
            late.remove(finished[0].name)
        if cut := [record.name for record in finished if record.cut_short]:
            self._left_out.append(
                f"Training was cut short for {joined(cut)}, which a larger budget may improve."
            )
        self._tell_of(late)
        return finished

    def _diagnose(self, best: FoldScores, rng: np.random.Generator) -> Diagnostics:
        design, models = best.design, [fold.model for fold in best.folds]
        diagnostics = Diagnostics(best.name, [], [], None)
        late: list[str] = []
        with warnings_only(), interrupted_at(self._ends):
            with self._attempt("the example predictions", late):
                check_time(self._ends)
                diagnostics = Diagnostics(best.name, *design.examples(models[0], rng), None)
            with self._attempt("the trial of chosen against random labels", late):
                diagnostics = diagnostics._replace(labelling=design.active_learning(models, self._ends, rng))
                if design.chooses_labels and diagnostics.labelling is None:
                    self._left_out.append("There are too few rows to try chosen against random labels.")
        self._tell_of(late)
        return diagnostics

    @contextmanager
    def _attempt(self, name: str, late: list[str]) -> Iterator[None]:
        """Whatever goes wrong with one part, the results of the others are kept."""
        try:
            yield
        except OutOfTime:
            late.append(name)
        except Exception as error:
            logger.debug("%s failed.", name, exc_info=True)
            cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            self._left_out.append(f"Failed: {name}. {sentence(' '.join(cause.split()))[:400]}")

    def _tell_of(self, late: list[str]) -> None:
        if late:
            self._left_out.append(f"The budget of {duration(self._budget)} left no time for {joined(late)}.")


def _subject(dataset: Dataset) -> str:
    schema, path = dataset.data.schema, dataset.table and dataset.table.path
    by = f" by {schema.task}" if isinstance(schema, TableSchema) and schema.task else ""
    return f"Methods compared for predicting {dataset.target}{by}" + (f", in {path.name}" if path else "")
