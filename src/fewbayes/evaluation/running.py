"""Running baselines and methods on the same episodes, within a budget."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from fewbayes.evaluation.baselines import Baseline
from fewbayes.evaluation.budget import abandoned_at, check_time
from fewbayes.evaluation.entrants import Entrant, Learnt, baselines_for, learn_baseline, learn_method
from fewbayes.evaluation.episodes import Fold, Plan
from fewbayes.evaluation.scoring import Result, score_rows
from fewbayes.evaluation.study import FEWEST_UNITS
from fewbayes.training.deadline import TimeLimit, time_limit

# Until the first fold has shown how long calibration and scoring take, training gets this much of its time.
_FIRST_TRAINING_SHARE = 0.65
# A method may run over its share by this factor, at the cost of those after it, before it is given up.
_GRACE = 1.4
_LEAST_USEFUL_SECONDS = 12


@dataclass
class Record:
    """One entrant's scores and times, fold by fold."""

    plan: Plan
    needs_examples: bool
    rows: list[pd.DataFrame] = field(default_factory=list)
    fit_seconds: list[float] = field(default_factory=list)
    predict_seconds: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    episodes: int = 0

    def run(self, learn: Callable[[], Learnt], ends: float = math.inf) -> Learnt:
        started = time.monotonic()
        learnt = learn()
        self.fit_seconds.append(time.monotonic() - started)
        self.episodes += len(learnt.fold.groups)
        for shots in self.plan.shots:
            if shots or not self.needs_examples:
                self._score(learnt, shots, ends)
        return learnt

    def _score(self, learnt: Learnt, shots: int, ends: float) -> None:
        fold, size = learnt.fold, learnt.at_once(shots * self.plan.ways)
        everything = fold.groups, fold.examples(shots), fold.query, fold.mask
        for first in range(0, len(fold.groups), size):
            check_time(ends)
            groups, examples, query, mask = (part[first : first + size] for part in everything)
            started = time.monotonic()
            predictive = learnt.predict(groups, examples, query)
            self.predict_seconds[shots] += time.monotonic() - started
            scores = score_rows(predictive, self.plan.targets(groups, query), torch.from_numpy(mask))
            self.rows.append(scores.assign(shots=shots, unit=self.plan.units(query[mask])))

    def result(self, name: str, baseline: Baseline | None = None, cut_short: bool = False) -> Result:
        each = {shots: seconds / self.episodes for shots, seconds in self.predict_seconds.items()}
        rows = pd.concat(self.rows, ignore_index=True)
        return Result(name, rows, float(np.mean(self.fit_seconds)), each, baseline, cut_short)


def run_baselines(plan: Plan, ends: float, rng: np.random.Generator) -> tuple[Plan, list[Result]]:
    """On one fold, and on further ones while they can be done by `ends`. The plan keeps only those."""
    records = {baseline: Record(plan, baseline.needs_examples) for baseline in baselines_for(plan)}
    started, units = time.monotonic(), 0
    done: list[Fold] = []
    for fold in plan.folds:
        now = time.monotonic()
        if units >= FEWEST_UNITS and now + (now - started) / len(done) > ends:
            break
        for baseline, record in records.items():
            record.run(partial(learn_baseline, baseline, plan, fold, rng))
        done.append(fold)
        units += len(np.unique(plan.units(fold.query)))
    return replace(plan, folds=done), [record.result(each.name, each) for each, record in records.items()]


def allowance(waiting: list[Entrant], ends: float) -> float:
    """Seconds for the first of those waiting. With too many for the time, the earlier ones get enough."""
    left = ends - time.monotonic()
    even = left * waiting[0].share / sum(entrant.share for entrant in waiting)
    return max(even, min(left / 2, _LEAST_USEFUL_SECONDS))


def run_method(
    entrant: Entrant, plan: Plan, options: Mapping[str, Any], seconds: float, ends: float
) -> tuple[Result, list[Learnt]]:
    """Raises `OutOfTime` if it cannot be scored on every fold in about `seconds`, and by `ends`."""
    record = Record(plan, needs_examples=not entrant.method._traits.no_examples)
    aim, ends = time.monotonic() + seconds, min(ends, time.monotonic() + _GRACE * seconds)
    aim = min(aim, ends - 0.1 * seconds)
    learnt: list[Learnt] = []
    limits: list[TimeLimit] = []

    def learn(fold: Fold, seconds: float) -> Learnt:
        with time_limit(seconds) as limit:
            limits.append(limit)
            return learn_method(entrant.method, plan, fold, options)

    with abandoned_at(ends):
        after_training = None
        for done, fold in enumerate(plan.folds):
            check_time(ends)
            share = (aim - time.monotonic()) / (len(plan.folds) - done)
            training = _FIRST_TRAINING_SHARE * share if after_training is None else share - after_training
            began = time.monotonic()
            learnt.append(record.run(partial(learn, fold, max(training, share / 5)), ends))
            after_training = time.monotonic() - min(limits[-1].ends, began + record.fit_seconds[-1])
    return record.result(entrant.name, cut_short=any(limit.reached for limit in limits)), learnt
