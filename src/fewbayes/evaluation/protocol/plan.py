"""The interface that an experiment needs from each way of holding rows out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import pandas as pd

from fewbayes.evaluation.baselines.catalogue import Baseline
from fewbayes.evaluation.protocol.dataset import Dataset
from fewbayes.evaluation.results.breakdown import Breakdown
from fewbayes.evaluation.results.findings import ActiveLearning, ExampleRow, ExampleTask
from fewbayes.methods.base import Method

FoldFit = TypeVar("FoldFit")  # a method or baseline, fitted on one fold


class ScoringPlan(ABC, Generic[FoldFit]):
    dataset: Dataset
    breakdown: Breakdown
    unit: str  # what counts as independent, such as "task"
    folds: int
    remarks: list[str]  # sentences on what is not scored
    baselines: Sequence[Baseline]
    rivals: tuple[str, ...] = ()  # methods that are tried by default, after the choice of `auto`
    horizon: int | None = None  # the most steps ahead, where forecasts are scored
    has_related_tasks = True  # if not, there is one task, which is learnt by `adapt`
    gives_labels = True  # false if tasks are scored only with no labels
    chooses_labels: ClassVar[bool] = False

    @abstractmethod
    def fit_baseline(self, baseline: Baseline, fold: int, rng: np.random.Generator) -> FoldFit: ...

    @abstractmethod
    def fit_method(self, method: Method, fold: int, options: Mapping[str, Any]) -> FoldFit: ...

    @abstractmethod
    def score(self, model: FoldFit, ends: float) -> tuple[pd.DataFrame, dict[int, float]]:
        """Each held-out row's `count`, `unit` and scores; and by count, the seconds that one task takes."""

    @abstractmethod
    def describe(self, folds: int, units: int) -> str:
        """A paragraph on how the scores were measured, when that many folds and units were scored."""

    @abstractmethod
    def examples(
        self, model: FoldFit, rng: np.random.Generator
    ) -> tuple[list[ExampleTask], list[ExampleRow]]: ...

    def active_learning(
        self, models: list[FoldFit], ends: float, rng: np.random.Generator
    ) -> ActiveLearning | None:
        """The trial of chosen labels, for a plan that `chooses_labels`. None if tasks have too few rows."""
        return None
