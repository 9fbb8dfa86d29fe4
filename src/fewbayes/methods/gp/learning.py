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
from fewbayes.methods.gp.prior_training import TRUSTING_ROUNDS, PriorTraining, first_prior
from fewbayes.methods.gp.process_prior import ProcessPrior
from fewbayes.methods.gp.trend_fitting import TrendFitting
from fewbayes.training.run import Run

_TASKS_OF_A_FAMILY, _LONGEST_RUN = 2000, 48


class Result(NamedTuple):
    prior: ProcessPrior
    tasks: int  # that its trend rests on
    wild: Tensor  # (rows,)
    trials: list[Trial]


@torch.no_grad()
def from_tasks(problem: Problem, tasks: Tasks, run: Run) -> Result:
    return _checked(_from_scratch(problem, _as_groups(tasks, run), run))


@torch.no_grad()
def from_further_tasks(old: ProcessPrior, earlier: int, growth: Growth, tasks: Tasks, run: Run) -> Result:
    """`old` was learnt from so many `earlier` tasks."""
    moved, added, siblings = growth
    level, column = (old.basis.chosen == siblings[:, None]).nonzero().T
    basis = old.basis.grown(moved, added[level], column)
    trend = old.trend.grown(TrendFitting(basis).deviations(old.trend)[len(old.basis.term) :])
    prior = replace(old, basis=basis, trend=trend, kernel=old.kernel.grown(column))
    return _checked(PriorTraining(prior, _as_groups(tasks, run), run, earlier))


@torch.no_grad()
def from_one_task(problem: Problem, task: Groups, run: Run) -> Result:
    """Only its scales, since adapting will count its labels."""
    learnt = _from_scratch(problem, task, run).learn()
    trend = TrendFitting(learnt.prior.basis).unseen(learnt.prior.trend, len(learnt.prior.trend.mean))
    return Result(replace(learnt.prior, trend=trend), 0, learnt.wild, [])


@torch.no_grad()
def outlying_labels(problem: Problem, groups: Groups) -> Tensor:
    """(rows,); by a short training. A long task is cut into runs, in which a label has its neighbours."""
    runs = -(-groups.sizes // _LONGEST_RUN)
    task = np.repeat(np.arange(len(groups)), runs)
    place = np.arange(len(task)) - (runs.cumsum() - runs)[task]
    first, last = ((place + end) * groups.sizes[task] // runs[task] for end in (0, 1))
    groups = replace(groups, starts=groups.starts[task] + first, sizes=last - first)
    return _from_scratch(problem, groups, Run(steps=TRUSTING_ROUNDS + 2)).learn().wild


def _from_scratch(problem: Problem, groups: Groups, run: Run) -> PriorTraining:
    return PriorTraining(first_prior(problem, groups, numpy_generator(run.seed, Stream.SPLIT)), groups, run)


def _checked(training: PriorTraining) -> Result:
    learnt, count = training.learn(), training.earlier + len(training.groups)
    trials = list(held_out.trials(learnt, count, training.groups, training.run))
    return Result(learnt.prior, count, learnt.wild, trials)


def _as_groups(tasks: Tasks, run: Run) -> Groups:
    if isinstance(tasks, Family):
        return tasks.as_groups(numpy_generator(run.seed, Stream.SPLIT), _TASKS_OF_A_FAMILY)
    assert isinstance(tasks, Groups)
    return tasks
