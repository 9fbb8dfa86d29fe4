"""A comparison runs the baselines, then the methods, then diagnostics of the best, within one budget."""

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
from fewbayes.evaluation.results.findings import ComparisonFindings, Diagnostics
from fewbayes.evaluation.results.resampling import Bootstrap
from fewbayes.evaluation.results.verdict import judge
from fewbayes.training.interruption import OutOfTime, check_time, interrupted_at

# How the budget is divided. These are judgements, which leave most of it for training.
_RESERVED_SHARE = 0.1  # kept back for the report, and again for the diagnostics, up to the seconds below
_REPORT_SECONDS = 5
_DIAGNOSTICS_SECONDS = 15
_BASELINES_SHARE = 0.3  # of the time that is left when they start
_LONGEST_FAILURE = 400  # characters of an error's message that are reported


class Experiment:
    """One run of a comparison, whose clock starts when it is made. `options` are passed to `fit`."""

    def __init__(self, budget: float, options: Mapping[str, Any]) -> None:
        self._started, self._budget, self._options = start_of(budget), budget, options
        self._ends = self.after(1) - min(_REPORT_SECONDS, _RESERVED_SHARE * budget)
        self._methods_end = self._ends - min(_DIAGNOSTICS_SECONDS, _RESERVED_SHARE * budget)
        self._left_out: list[str] = []

    def after(self, share: float) -> float:
        """The time when that share of the budget is spent."""
        return self._started + share * self._budget

    def run(
        self,
        plan: ScoringPlan[Any],
        candidates: list[Candidate],
        refused: list[str],
        rng: np.random.Generator,
    ) -> ComparisonFindings:
        dataset = plan.dataset
        self._left_out += [*dataset.remarks, *plan.remarks, *refused]
        # PyTorch's first optimiser spends seconds on imports, which must not count as a model's time to fit.
        torch.optim.SGD([torch.zeros(1)])
        inform("Scoring the baselines.")
        now, share = time.monotonic(), _BASELINES_SHARE if candidates else 1
        baselines = run_baselines(plan, now + (self._methods_end - now) * share, rng)
        if time.monotonic() > self.after(1):
            self._left_out.append(f"The baselines alone overran the budget of {duration(self._budget)}.")
        finished = self._run_methods(plan, len(baselines[0].folds), candidates)
        if (folds := len((finished or baselines)[0].folds)) < plan.folds:
            self._left_out.append(f"There was time for {folds} of {plan.folds} folds.")
        results = [record.result(folds) for record in (*baselines, *finished)]
        bootstrap = Bootstrap(results[0].rows["unit"].nunique(), rng)
        verdict = judge(results, plan.breakdown, bootstrap, plan.unit)
        best = next(
            (record for each in verdict.ranking for record in finished if record.name == each.name), None
        )
        methods = {candidate.name: candidate.method for candidate in candidates}
        advice = next_step(plan, methods[best.name], best.name, verdict.choice.baseline) if best else None
        diagnostics = self._diagnose(best, rng) if best else None
        return ComparisonFindings(
            subject=_subject(dataset),
            unit=plan.unit,
            breakdown=plan.breakdown,
            protocol=plan.describe(folds, bootstrap.units),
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
        self, plan: ScoringPlan[Any], folds: int, candidates: list[Candidate]
    ) -> list[FoldScores]:
        """The scores of the methods that finished, or if none did, of the one that got through most folds."""
        records = [FoldScores(plan, candidate.name) for candidate in candidates]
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
        plan, models = best.plan, [fold.model for fold in best.folds]
        diagnostics = Diagnostics(best.name, [], [], None)
        late: list[str] = []
        with warnings_only(), interrupted_at(self._ends):
            with self._attempt("the example predictions", late):
                check_time(self._ends)
                diagnostics = Diagnostics(best.name, *plan.examples(models[0], rng), None)
            with self._attempt("the trial of chosen against random labels", late):
                diagnostics = diagnostics._replace(labelling=plan.active_learning(models, self._ends, rng))
                if plan.chooses_labels and diagnostics.labelling is None:
                    self._left_out.append("There are too few rows to try chosen against random labels.")
        self._tell_of(late)
        return diagnostics

    @contextmanager
    def _attempt(self, name: str, late: list[str]) -> Iterator[None]:
        """Note a part that fails or runs out of time and go on, so that the others' results are kept."""
        try:
            yield
        except OutOfTime:
            late.append(name)
        except Exception as error:
            logger.debug("%s failed.", name, exc_info=True)
            cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            self._left_out.append(f"Failed: {name}. {sentence(' '.join(cause.split()))[:_LONGEST_FAILURE]}")

    def _tell_of(self, late: list[str]) -> None:
        if late:
            self._left_out.append(f"The budget of {duration(self._budget)} left no time for {joined(late)}.")


def _subject(dataset: Dataset) -> str:
    schema, path = dataset.data.schema, dataset.table and dataset.table.path
    by = f" by {schema.task}" if isinstance(schema, TableSchema) and schema.task else ""
    return f"Methods compared for predicting {dataset.target}{by}" + (f", in {path.name}" if path else "")
