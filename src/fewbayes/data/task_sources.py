"""Training data as a source of episodes, refusing data that cannot supply them."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from fewbayes.core.batches import Rows
from fewbayes.core.episodes import Family, Groups, Indices, Pool, Tasks
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note
from fewbayes.data.columns.arrays import Arrays
from fewbayes.data.columns.schema import Schema
from fewbayes.data.labels import classes_in
from fewbayes.data.preprocessor import Preprocessor
from fewbayes.data.training_data import TaskFamily, TrainingData
from fewbayes.likelihoods.categorical import class_indices


def pool_classes(data: TrainingData) -> Indices:
    """Each row's class in a pool. The same label in two tasks is two classes."""
    classes = classes_in(data.y)
    labels = class_indices(data.y, classes).numpy()
    return labels if data.task is None else pd.factorize(data.task * len(classes) + labels, sort=True)[0]


def task_source(data: TrainingData, preprocessor: Preprocessor, shots: tuple[int, int] | None) -> Tasks:
    if data.family:
        return _family(data.family, preprocessor)
    x = preprocessor.training_inputs(data)
    if preprocessor.problem.new_classes:
        return _pool(data, x, preprocessor.problem.classes, shots)
    groups = groups_of(data, preprocessor, x)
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
    if len(groups) < 5:
        note(f"{len(groups)} tasks say little about how tasks differ, so take the uncertainty as rough.")
    return groups


def groups_of(data: TrainingData, preprocessor: Preprocessor, x: torch.Tensor) -> Groups:
    """With the coded inputs `x`. However few the tasks are."""
    y, time = preprocessor.y(data.y, preprocessor.classes, x), preprocessor.problem.time
    return Groups.by(x, y, data.task_numbers, None if time is None else x[:, time].numpy())


def _pool(data: TrainingData, x: torch.Tensor, ways: int, shots: tuple[int, int] | None) -> Pool:
    pool = Pool.by(x, torch.from_numpy(data.task_numbers), pool_classes(data))
    if len(pool) < max(ways, 2):
        raise InputError(
            f"Episodes of {max(ways, 2)} classes cannot be drawn from the {len(pool)} in {data.name}. "
            "Add classes, or ask for fewer ways."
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


def _family(draw: TaskFamily, preprocessor: Preprocessor) -> Family:
    reader: Schema = preprocessor.schema

    def sample(rng: np.random.Generator, count: int) -> Rows:
        rows, sizes = Arrays.stacked([draw(rng) for _ in range(count)], "the task family")
        values, labelled = reader.targets(rows)
        if min(sizes) < 2 or not labelled.all():
            raise InputError("Each task of a family needs at least two rows, and a finite y for each.")
        x = preprocessor.inputs(rows)
        y = preprocessor.y(values, preprocessor.classes, x)
        if min(sizes) < max(sizes):
            return Rows.padded(x.split(sizes), y.split(sizes))
        shape = count, sizes[0]
        return Rows(
            x.view(*shape, *x.shape[1:]), y.view(*shape, *y.shape[1:]), torch.ones(shape, dtype=torch.bool)
        )

    return Family(sample)
