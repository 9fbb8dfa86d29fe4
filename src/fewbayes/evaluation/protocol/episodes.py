"""Which tasks or classes are held out, and the episodes that every method faces on them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fewbayes.core.episodes import Grouped, Indices
from fewbayes.core.errors import InputError
from fewbayes.core.folds import assign_folds
from fewbayes.core.wording import counted, plural
from fewbayes.evaluation.protocol.dataset import FEWEST_UNITS, Dataset, groups_of
from fewbayes.likelihoods.categorical import class_indices

# The defaults of `ways` and `shots`.
WAYS = 5
_TASK_SHOTS = (0, 1, 2, 5, 10)
_POOL_SHOTS = (1, 2, 5)

# These are budgets of time. Larger values would give narrower intervals.
FOLDS = 3  # every method is trained once for each
MOST_HELD_OUT = 120  # tasks or classes in a fold; if the first fold has so many, no other is run
_TASK_QUERIES = 20  # rows scored in a task's episode
_CLASS_QUERIES = 8  # rows scored of each class in a pool's episode
_TASK_EPISODES = 80  # in a fold
_POOL_EPISODES = 40
_MOST_REPEATS = 12  # episodes of one task


@dataclass(frozen=True)
class Fold:
    """Rows are positions in the dataset. An episode is one task, or several classes of a pool."""

    training: Indices
    held_out: Indices  # sorted
    groups: Indices  # (episodes, ways)
    # (episodes, most shots, ways). Fewer shots are the first of these, and are scored on the same queries.
    support: Indices
    query: Indices  # (episodes, queries)
    mask: NDArray[np.bool_]

    def places_of(self, rows: Indices) -> Indices:
        """The positions of these rows among the held-out rows."""
        return np.searchsorted(self.held_out, rows)

    def examples(self, shots: int) -> Indices:
        return self.support[:, :shots].reshape(len(self.support), -1)


@dataclass(frozen=True)
class Splits:
    dataset: Dataset
    shots: list[int]
    ways: int  # 1 unless the dataset is a pool
    unit: str  # what is held out: "task" or "class"
    grouped: Grouped  # x is each row's unit, and y its target: a number, or a class's index
    group: Indices  # of each row
    folds: list[Fold]
    remarks: list[str]

    @property
    def classes(self) -> int:
        """The number of classes in an episode, or 0 for numbers."""
        return self.ways if self.dataset.is_pool else len(self.dataset.classes)

    def units(self, rows: Indices) -> Indices:
        return self.grouped.x.numpy()[rows]

    def targets(self, groups: Indices, rows: Indices) -> torch.Tensor:
        """The targets of `rows` (episodes, rows). In a pool, a target is its class's place in `groups`."""
        if not self.dataset.is_pool:
            return self.grouped.y[rows]
        return torch.from_numpy((self.group[rows][..., None] == groups[:, None]).argmax(-1))


class _Units(NamedTuple):
    unit: str
    of_group: Indices  # each group's unit
    ways: int
    folds: int
    scored: Indices  # the units that can supply an episode


def make_splits(
    dataset: Dataset, shots: list[int] | None, ways: int | None, rng: np.random.Generator
) -> Splits:
    data = dataset.data
    if ways is not None and not dataset.is_pool:
        raise InputError("ways is for a pool of classes, and this data has its own tasks; leave it out.")
    group = groups_of(data.y, data.task, dataset.is_pool)
    sizes = np.bincount(group)
    shots = shots or _default_shots(sizes, dataset.is_pool)
    if dataset.is_pool and shots[0] == 0:
        raise InputError("shots holds 0, but a new class needs at least one example; start from 1.")
    usable = sizes > shots[-1]
    split = _split_pool(dataset, group, usable, ways) if dataset.is_pool else _split_tasks(dataset, usable)
    if len(split.scored) < max(FEWEST_UNITS, 2 * split.ways if split.unit == "class" else 0):
        raise _too_few(dataset, split, shots[-1])
    y = torch.tensor(data.y) if dataset.numeric else class_indices(data.y, dataset.classes)
    grouped = Grouped.by(torch.from_numpy(split.of_group[group]), y, group)
    folds = []
    shuffled = rng.permutation(split.scored)  # so that the first units of a fold are a random sample of it
    fold_of = np.sort(assign_folds(np.arange(len(shuffled)), split.folds))
    for fold_number in range(split.folds):
        units = shuffled[fold_of == fold_number]
        held_out = np.isin(split.of_group, units[:MOST_HELD_OUT])
        if not (dataset.numeric or dataset.is_pool):
            held_out = _leaving_every_class(held_out, group, y.numpy())
        if held_out.any():
            episodes = _episodes(np.flatnonzero(held_out & usable), split, dataset.is_pool, rng)
            trained = ~held_out & (usable | (not dataset.is_pool))
            drawn = _rows(grouped, episodes, shots[-1], dataset, rng)
            folds.append(
                Fold(np.flatnonzero(trained[group]), np.flatnonzero(held_out[group]), episodes, *drawn)
            )
        if len(units) >= MOST_HELD_OUT:
            break
    if sum(len(np.unique(split.of_group[fold.groups])) for fold in folds) < FEWEST_UNITS:
        raise InputError(
            f"The tasks of {data.name} share too few of their classes for some to be held out. "
            "Leave the task out, to hold out classes instead."
        )
    remarks = []
    if small := int((~usable).sum()):
        noun, fate = ("class", "left out") if dataset.is_pool else ("task", "learnt from, but not scored")
        verb = "was" if small == 1 else "were"
        remarks.append(f"{counted(small, noun)} had fewer than {shots[-1] + 1} rows, and {verb} {fate}.")
    return Splits(dataset, shots, split.ways, split.unit, grouped, group, folds, remarks)


def _default_shots(sizes: Indices, is_pool: bool) -> list[int]:
    """The default shots that three quarters of the tasks have rows for. Tasks of one row are ignored."""
    spare = np.quantile(sizes[sizes > 1], 0.25, method="lower") - 1 if sizes.max() > 1 else 1
    return [count for count in (_POOL_SHOTS if is_pool else _TASK_SHOTS) if count <= max(1, spare - 1)]


def _split_tasks(dataset: Dataset, usable: NDArray[np.bool_]) -> _Units:
    return _Units("task", np.arange(len(usable)), 1, FOLDS, np.flatnonzero(usable))


def _split_pool(dataset: Dataset, group: Indices, usable: NDArray[np.bool_], ways: int | None) -> _Units:
    """Hold out whole tasks if enough of them have enough classes, and otherwise hold out classes."""
    if dataset.data.task is not None:
        task = np.zeros(len(usable), np.int64)
        task[group] = dataset.data.task
        classes = np.bincount(task, usable)
        wanted = ways or int(np.clip(np.median(classes), 2, WAYS))
        if len(scored := np.flatnonzero(classes >= wanted)) >= FEWEST_UNITS:
            return _Units("task", task, wanted, FOLDS, scored)
    scored = np.flatnonzero(usable)
    ways = ways or int(np.clip(len(scored) // 2, 2, WAYS))
    return _Units("class", np.arange(len(usable)), ways, FOLDS if len(scored) >= FOLDS * ways else 2, scored)


def _too_few(dataset: Dataset, split: _Units, shots: int) -> InputError:
    total, able = len(split.of_group), len(split.scored)
    needed = max(FEWEST_UNITS, 2 * split.ways)
    advice = "Ask for fewer shots." if total >= needed else f"Add {plural(split.unit)}."
    if total < needed and dataset.is_pool:
        advice = (
            "Ask for fewer ways."
            if total >= FEWEST_UNITS
            else "If the rows form tasks, name the task column."
        )
    return InputError(
        f"compare holds out whole {plural(split.unit)}, and needs {needed} with at least {shots + 1} "
        f"labelled rows each; {dataset.data.name} has {able} of those, and {total:,} in all. {advice}"
    )


def _leaving_every_class(held_out: NDArray[np.bool_], task: Indices, y: Indices) -> NDArray[np.bool_]:
    """A model cannot predict a class that it never saw, so a task that holds one stays in training."""
    held_out = held_out.copy()
    while len(unseen := np.setdiff1d(y, y[~held_out[task]])):
        held_out[task[y == unseen[0]][0]] = False
    return held_out


def _episodes(groups: Indices, split: _Units, is_pool: bool, rng: np.random.Generator) -> Indices:
    """Each episode's groups (episodes, ways). Each round uses every group, or every task of a pool."""
    if not is_pool:
        return np.tile(groups, min(_MOST_REPEATS, math.ceil(_TASK_EPISODES / len(groups))))[:, None]
    units = split.of_group[groups] if split.unit == "task" else np.zeros_like(groups)
    families = [groups[units == unit] for unit in np.unique(units)]
    episodes: list[Indices] = []
    while len(episodes) < _POOL_EPISODES:
        for family in families:
            count = 1 if split.unit == "task" else math.ceil(len(family) / split.ways)
            episodes.extend(np.resize(rng.permutation(family), (count, split.ways)))
    return np.array(episodes)


def _rows(
    grouped: Grouped, episodes: Indices, shots: int, dataset: Dataset, rng: np.random.Generator
) -> tuple[Indices, Indices, NDArray[np.bool_]]:
    """Each episode's support, its queries, and which of those are real."""
    wanted = shots + (_CLASS_QUERIES if dataset.is_pool else _TASK_QUERIES)
    count = min(wanted, int(grouped.sizes[episodes].max()))
    rows, real = (part.numpy() for part in grouped.sample(rng, episodes, count))
    if dataset.data.family:  # a generated task lists its examples first, so its order is kept
        rows = grouped.order[grouped.starts[episodes][..., None] + np.arange(count) * real]
    query, mask = (part[..., shots:].reshape(len(episodes), -1) for part in (rows, real))
    return rows[..., :shots].swapaxes(1, 2), query, mask
