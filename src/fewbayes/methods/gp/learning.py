"""The ways to learn a process prior. Its matrices are small and in float64, so all run on the CPU."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewbayes.core.batches import Problem
from fewbayes.core.episodes import Family, Groups, Tasks
from fewbayes.core.randomness import Stream, numpy_generator
from fewbayes.inference.calibration import Trial
from fewbayes.methods.base import Growth
from fewbayes.methods.gp import held_out
from fewbayes.methods.gp.basis import Basis
from fewbayes.methods.gp.prior_training import TRUSTING_ROUNDS, PriorTraining, first_prior, last_trend
from fewbayes.methods.gp.process_prior import ProcessPrior
from fewbayes.methods.gp.trend import Trend
from fewbayes.methods.gp.trend_fitting import TrendFitting
from fewbayes.methods.gp.trend_sums import KeyedSums, TrendSums
from fewbayes.training.run import Run

# These budgets trade precision against time.
_TASKS_OF_A_FAMILY = 2000  # drawn from a family that could give any number
_LONGEST_RUN = 48  # rows that are judged together in the search for outliers
_OUTLIER_ROUNDS = 2  # of training in that search, after those that trust every label


class LearningResult(NamedTuple):
    prior: ProcessPrior
    tasks: int  # that its trend rests on
    outliers: Tensor  # (rows,)
    trials: list[Trial]
    sampled: int | None = None  # the tasks that its kernel was learnt from, if those were not all


@torch.no_grad()
def from_tasks(problem: Problem, tasks: Tasks, run: Run) -> LearningResult:
    return _checked(_from_scratch(problem, _as_groups(tasks, run), run))


@torch.no_grad()
def from_further_tasks(
    old: ProcessPrior, earlier: int, growth: Growth, tasks: Tasks, sampled_from: int, run: Run
) -> LearningResult:
    """Updates `old`, which was learnt from `earlier` tasks."""
    moved, added, siblings = growth
    level, column = (old.basis.chosen == siblings[:, None]).nonzero().T
    basis = old.basis.grown(moved, added[level], column)
    prior = replace(old, basis=basis, trend=_grown_trend(old, basis), kernel=old.kernel.grown(column))
    return _checked(PriorTraining(prior, _as_groups(tasks, run), run, earlier, sampled_from))


def _grown_trend(old: ProcessPrior, basis: Basis) -> Trend:
    return old.trend.grown(TrendFitting(basis).deviations(old.trend)[len(old.basis.term) :])


@torch.no_grad()
def sums_of(prior: ProcessPrior, groups: Groups) -> tuple[KeyedSums, Tensor]:
    """As `PriorTraining.own_sums`. They add up to the same, however the tasks are divided."""
    return PriorTraining(prior, groups, Run()).own_sums()


@torch.no_grad()
def from_sums(prior: ProcessPrior, summed: KeyedSums, old: ProcessPrior | None) -> Trend:
    """The trend of all tasks, for a `prior` that a sample of them made, perhaps by updating `old`."""
    fitting = TrendFitting(prior.basis, _grown_trend(old, prior.basis) if old else None)
    if earlier := fitting.earlier:
        sums = TrendSums.behind(earlier, fitting.deviations(earlier), earlier.keys)
        summed = summed.plus(KeyedSums(sums, earlier.keys))
    return last_trend(fitting, prior.trend, summed)


@torch.no_grad()
def from_one_task(problem: Problem, task: Groups, run: Run) -> LearningResult:
    """Learns only the scales. The trend stays at its prior, since adapting will count the task's labels."""
    learnt = _from_scratch(problem, task, run).learn()
    trend = TrendFitting(learnt.prior.basis).unseen(learnt.prior.trend, len(learnt.prior.trend.mean))
    return LearningResult(replace(learnt.prior, trend=trend), 0, learnt.outliers, [])


@torch.no_grad()
def outlying_labels(problem: Problem, groups: Groups) -> Tensor:
    """Which rows a short training finds to be outliers. Long tasks are cut into runs of neighbouring rows."""
    runs = -(-groups.sizes // _LONGEST_RUN)
    task = np.repeat(np.arange(len(groups)), runs)
    place = np.arange(len(task)) - (runs.cumsum() - runs)[task]
    first, last = ((place + end) * groups.sizes[task] // runs[task] for end in (0, 1))
    groups = replace(groups, starts=groups.starts[task] + first, sizes=last - first)
    return _from_scratch(problem, groups, Run(steps=TRUSTING_ROUNDS + _OUTLIER_ROUNDS)).learn().outliers


def _from_scratch(problem: Problem, groups: Groups, run: Run) -> PriorTraining:
    return PriorTraining(first_prior(problem, groups, numpy_generator(run.seed, Stream.SPLIT)), groups, run)


def _checked(training: PriorTraining) -> LearningResult:
    learnt, count = training.learn(), training.earlier + len(training.groups)
    with torch.inference_mode():
        trials = list(held_out.trials(learnt, count, training.groups, training.run))
    sampled = learnt.sampled if learnt.sampled < len(training.groups) else None
    return LearningResult(learnt.prior, count, learnt.outliers, trials, sampled)


def _as_groups(tasks: Tasks, run: Run) -> Groups:
    if isinstance(tasks, Family):
        return tasks.as_groups(numpy_generator(run.seed, Stream.SPLIT), _TASKS_OF_A_FAMILY)
    assert isinstance(tasks, Groups)
    return tasks
