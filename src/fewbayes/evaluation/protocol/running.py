"""Running one baseline or method over the folds, and the time that each is given."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fewbayes.evaluation.baselines.catalogue import Baseline
from fewbayes.evaluation.protocol.candidates import Candidate
from fewbayes.evaluation.protocol.dataset import FEWEST_UNITS
from fewbayes.evaluation.protocol.plan import ScoringPlan
from fewbayes.evaluation.results.scoring import MethodResult
from fewbayes.methods.base import Method
from fewbayes.training.deadline import time_limit
from fewbayes.training.interruption import check_time, interrupted_at

# These shares of the budget are judgements. They affect results only when time is short.
# Until the first fold has shown how long calibration and scoring take, training gets this much of its time.
_FIRST_TRAINING_SHARE = 0.65
# A method may run over its share by this factor, at the cost of those after it, before it is given up.
_GRACE = 1.4
_LEAST_USEFUL_SECONDS = 12  # with many methods, the earlier ones get this much and the later ones go without
_LARGEST_SHARE = 0.9  # of the time left, so that a method that finishes a little late is not given up


class Scored(NamedTuple):
    """A model that was fitted on one fold, with its scores and times."""

    model: Any
    rows: pd.DataFrame
    fit_seconds: float
    predict_seconds: dict[int, float]


@dataclass
class FoldScores:
    """One baseline's or method's scores, on the folds that it has got through."""

    plan: ScoringPlan[Any]
    name: str
    baseline: Baseline | None = None
    folds: list[Scored] = field(default_factory=list)
    cut_short: bool = False

    @property
    def units(self) -> int:
        return len({unit for fold in self.folds for unit in fold.rows["unit"].unique()})

    def add_fold(self, learn: Callable[[], Any], ends: float = math.inf) -> None:
        started = time.monotonic()
        model = learn()
        fit_seconds = time.monotonic() - started
        rows, predict_seconds = self.plan.score(model, ends)
        self.folds.append(Scored(model, rows, fit_seconds, predict_seconds))

    def result(self, folds: int) -> MethodResult:
        """The scores of the first `folds` folds together."""
        _, parts, fit_seconds, predict_seconds = zip(*self.folds[:folds], strict=True)
        rows: pd.DataFrame = pd.concat(parts, ignore_index=True).astype({"unit": "category"})
        times = float(np.mean(fit_seconds)), dict(pd.DataFrame(predict_seconds).mean())
        return MethodResult(self.name, rows, *times, self.baseline, self.cut_short)


def run_baselines(plan: ScoringPlan[Any], ends: float, rng: np.random.Generator) -> list[FoldScores]:
    """Score the baselines on one fold, and on further folds while those can be finished by `ends`."""
    records, started = [FoldScores(plan, each.name, each) for each in plan.baselines], time.monotonic()
    for done in range(plan.folds):
        now = time.monotonic()
        if records[0].units >= FEWEST_UNITS and now + (now - started) / done > ends:
            break
        for baseline, record in zip(plan.baselines, records, strict=True):
            record.add_fold(partial(plan.fit_baseline, baseline, done, rng))
    return records


def time_allowed(waiting: list[Candidate], ends: float) -> tuple[float, float]:
    """The time by which the first of those `waiting` should finish, and the time when it is given up."""
    now = time.monotonic()
    left, sharing = ends - now, 1 if waiting[0].comes_first else len(waiting)
    seconds = min(_LARGEST_SHARE * left, max(left / sharing, min(left / 2, _LEAST_USEFUL_SECONDS)))
    return now + seconds, min(ends, now + _GRACE * seconds)


def run_method(
    method: Method, record: FoldScores, folds: int, options: Mapping[str, Any], aim: float, ends: float
) -> None:
    """Fill `record`, cutting training short so as to finish by `aim`. Raises `OutOfTime` at `ends`."""
    trained_until = math.inf

    def learn(fold: int, seconds: float) -> Any:
        nonlocal trained_until
        with time_limit(seconds) as limit:
            model = record.plan.fit_method(method, fold, options)
        record.cut_short |= limit.reached
        trained_until = min(limit.ends, time.monotonic())
        return model

    with interrupted_at(ends):
        for done in range(folds):
            check_time(ends)
            now = time.monotonic()
            share = (aim - now) / (folds - done)
            training = share - (now - trained_until) if done else _FIRST_TRAINING_SHARE * share
            # An untrained model would misrepresent the method, so it trains a little even if it is late.
            least = (ends - now) / (folds - done) / 4
            record.add_fold(partial(learn, done, max(training, least)), ends)
