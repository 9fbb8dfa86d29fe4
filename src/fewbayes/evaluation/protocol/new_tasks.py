"""Scoring on tasks, or classes, that were held out whole and are then given a few labels."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fewbayes.core.wording import counted, plural
from fewbayes.evaluation.baselines.catalogue import FOR_GROUPS, FOR_POOLS, Baseline
from fewbayes.evaluation.protocol import active, diagnostics, fold_models
from fewbayes.evaluation.protocol.episodes import Splits
from fewbayes.evaluation.protocol.fold_models import FoldModel
from fewbayes.evaluation.protocol.plan import ScoringPlan
from fewbayes.evaluation.results.breakdown import Shots
from fewbayes.evaluation.results.findings import ActiveLearning, ExampleRow, ExampleTask
from fewbayes.methods.base import Method
from fewbayes.training.interruption import check_time


class NewTasks(ScoringPlan[FoldModel]):
    chooses_labels = True

    def __init__(self, splits: Splits) -> None:
        self._splits, self.dataset, self.remarks = splits, splits.dataset, splits.remarks
        self.breakdown = Shots(splits.shots, splits.ways)
        self.unit, self.folds = splits.unit, len(splits.folds)
        self.gives_labels = splits.shots[-1] > 0
        self.rivals = ("gaussian-classes", "prototypes") if self.dataset.is_pool else ("versa", "maml")
        every = FOR_POOLS if self.dataset.is_pool else FOR_GROUPS
        self.baselines = [each for each in every if self.gives_labels or not each.needs_examples]

    def fit_baseline(self, baseline: Baseline, fold: int, rng: np.random.Generator) -> FoldModel:
        return fold_models.fit_baseline(baseline, self._splits, self._splits.folds[fold], rng)

    def fit_method(self, method: Method, fold: int, options: Mapping[str, Any]) -> FoldModel:
        return fold_models.fit_method(method, self._splits, self._splits.folds[fold], options)

    def score(self, model: FoldModel, ends: float) -> tuple[pd.DataFrame, dict[int, float]]:
        fold, frames, seconds = model.fold, [], {}
        for shots in (shots for shots in self._splits.shots if shots or not model.needs_examples):
            started, parts = time.monotonic(), []
            for episodes in model.batches(shots):
                check_time(ends)
                parts.append(model.scores(episodes, shots))
            seconds[shots] = (time.monotonic() - started) / len(fold.groups)
            frames.append(
                pd.concat(parts).assign(count=shots, unit=self._splits.units(fold.query[fold.mask]))
            )
        return pd.concat(frames), seconds

    def describe(self, folds: int, units: int) -> str:
        splits, data, plurals = self._splits, self.dataset.data, plural(self.unit)
        episodes = counted(sum(len(fold.groups) for fold in splits.folds[:folds]), "episode")
        if data.family:
            held = (
                f"{counted(units, self.unit)} were drawn from the family to score, and others to learn from."
            )
        else:
            total = int(splits.grouped.x.max()) + 1
            held = (
                f"There are {counted(len(data.y), 'labelled row')} in {counted(total, self.unit)}, and "
                f"{'all' if units == total else units} of the {plurals} were held out, in "
                f"{counted(folds, 'fold')}. Each method learnt from the {plurals} outside a fold, and was "
                "scored on those in it."
            )
        queries = max(fold.query.shape[1] for fold in splits.folds[:folds])
        shape = f"{splits.ways} classes" if self.dataset.is_pool else "one task"
        return (
            f"{held} All faced the same {episodes} of {shape}: a few rows are given with their labels, and "
            f"up to {queries} others are predicted. Every {self.unit} counts equally. The intervals reflect "
            f"which {plurals} were tested, and not the luck of training."
        )

    def examples(
        self, model: FoldModel, rng: np.random.Generator
    ) -> tuple[list[ExampleTask], list[ExampleRow]]:
        (shots,) = self.breakdown.typical
        return diagnostics.example_tasks(model, shots, rng), diagnostics.example_rows(model, shots)

    def active_learning(
        self, models: list[FoldModel], ends: float, rng: np.random.Generator
    ) -> ActiveLearning | None:
        return active.active_learning(models, ends, rng)
