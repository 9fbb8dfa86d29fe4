"""Training data as a source of episodes, refusing data that cannot supply them."""

from typing import Any

import numpy as np
import torch

from fewbayes.core.batches import Rows
from fewbayes.core.episodes import Family, Pool, Tasks
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note
from fewbayes.data.columns.arrays import Arrays
from fewbayes.data.columns.schema import Schema
from fewbayes.data.stages.pipeline import Pipeline
from fewbayes.data.training_data import TaskFamily, TrainingData

_FEW_TASKS = 5  # with fewer, the spread between tasks has a standard error of over a third of itself


def task_source(data: TrainingData, pipeline: Pipeline, shots: tuple[int, int] | None) -> Tasks:
    if data.family:
        return _family(data.family, pipeline)
    if pipeline.problem.new_classes:
        return _pool(data, pipeline.training_inputs(data), pipeline.problem.classes, shots)
    groups = pipeline.training_groups(data)
    if len(groups) < 2:
        raise InputError(
            f"All labelled rows of {data.name} belong to a single task, and a prior is learnt from several. "
            "For one task, leave out --task, or call `fewbayes.adapt`."
        )
    if groups.sizes.max() < 2:
        raise InputError(
            f"Each task in {data.name} has only one labelled row, which cannot show how a task's rows go "
            "together. Check that the task column names groups, or leave it out to fit one model to all rows."
        )
    if shots and groups.sizes.max() <= shots[0]:
        raise InputError(
            f"shots={shots[0]} needs tasks of at least {shots[0] + 1} labelled rows, and the largest in "
            f"{data.name} has {groups.sizes.max()}. Ask for fewer shots."
        )
    if len(groups) < _FEW_TASKS:
        note(f"{len(groups)} tasks say little about how tasks differ, so take the uncertainty as rough.")
    return groups


def further_source(
    data: TrainingData, pipeline: Pipeline, any_ways: bool, shots: tuple[int, int] | None
) -> Tasks:
    """For a prior that exists, to which a single task may be added. With `any_ways`, two classes may."""
    if data.family:
        return _family(data.family, pipeline)
    if pipeline.problem.new_classes:
        return _pool(data, pipeline.training_inputs(data), 2 if any_ways else pipeline.problem.classes, shots)
    return pipeline.training_groups(data)


def _pool(data: TrainingData, x: torch.Tensor, ways: int, shots: tuple[int, int] | None) -> Pool:
    pool = Pool.by(x, torch.from_numpy(data.task_numbers), data.pool_classes)
    if len(pool) < max(ways, 2):
        raise InputError(
            f"Episodes of {max(ways, 2)} classes cannot be drawn from the {len(pool)} in {data.name}. "
            "Add classes, or fit with fewer ways."
        )
    smallest = int(pool.sizes.argmin())
    if shots and pool.sizes[smallest] <= shots[1]:
        label: Any = data.y[pool.rows_of(smallest)[:1]].tolist()[0]
        raise InputError(
            f"The class {label!r} has {pool.sizes[smallest]} examples, and an episode of {shots[1]} shots "
            f"needs {shots[1] + 1}, with one to be scored on. Add examples, or ask for fewer shots."
        )
    if pool.sizes.max() < 2:
        raise InputError(
            f"Each class in {data.name} has one example, and learning how classes vary needs some with two. "
            "To predict from these examples alone, use `adapt`."
        )
    return pool


def _family(draw: TaskFamily, pipeline: Pipeline) -> Family:
    reader: Schema = pipeline.schema

    def sample(rng: np.random.Generator, count: int) -> Rows:
        rows, sizes = Arrays.stacked([draw(rng) for _ in range(count)], "the task family")
        values, labelled = reader.targets(rows)
        if min(sizes) < 2 or not labelled.all():
            raise InputError("Each task of a family needs at least two rows, and a finite y for each.")
        x = pipeline.apply(rows).x
        y = pipeline.labels.encode(values, pipeline.classes, x)
        if min(sizes) < max(sizes):
            return Rows.padded(x.split(sizes), y.split(sizes))
        shape = count, sizes[0]
        return Rows(
            x.view(*shape, *x.shape[1:]), y.view(*shape, *y.shape[1:]), torch.ones(shape, dtype=torch.bool)
        )

    return Family(sample)
