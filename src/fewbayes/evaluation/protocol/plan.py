"""What a way of holding rows out must supply, for an experiment to be run on it."""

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

Model = TypeVar("Model")  # a method or baseline, fitted on one fold


class ScoringPlan(ABC, Generic[Model]):
    dataset: Dataset
    breakdown: Breakdown
    unit: str  # what counts as independent, such as "task"
    folds: int
    remarks: list[str]  # on what is not scored
    baselines: Sequence[Baseline]
    rivals: tuple[str, ...] = ()  # methods that are tried by default, after the choice of `auto`
    horizon: int | None = None  # the most steps ahead, where forecasts are scored
    has_related_tasks = True  # or else there is one, which is learnt by `adapt`
    gives_labels = True  # whether a task is ever scored with some
    chooses_labels: ClassVar[bool] = False

    @abstractmethod
    def fit_baseline(self, baseline: Baseline, fold: int, rng: np.random.Generator) -> Model: ...

    @abstractmethod
    def fit_method(self, method: Method, fold: int, options: Mapping[str, Any]) -> Model: ...

    @abstractmethod
    def score(self, model: Model, ends: float) -> tuple[pd.DataFrame, dict[int, float]]:
        """Each held-out row's `count`, `unit` and scores; and by count, the seconds that one task takes."""

    @abstractmethod
    def describe(self, folds: int, units: int) -> str:
        """How the scores of that many folds were come by."""

    @abstractmethod
    def examples(
        self, model: Model, rng: np.random.Generator
    ) -> tuple[list[ExampleTask], list[ExampleRow]]: ...

    def active_learning(
        self, models: list[Model], ends: float, rng: np.random.Generator
    ) -> ActiveLearning | None:
        """For a design that `chooses_labels`. None, if tasks have too few rows."""
        return None
