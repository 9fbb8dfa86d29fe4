"""Shrunken effects that tasks share: of a date, an item, or the school that holds a class.

They reach a method as further features: each effect, and then two standard deviations, of what is
unknown about a whole task and about one row. A task that helped to estimate them is given estimates
made without it, or its own labels would seem to have been predicted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.data.cells.spelling import name_hash
from fewbayes.inference.mixed_model import Design, Floats, Indices, LevelEvidence, MixedModel

Levels = Mapping[str, NDArray[Any]]  # for each grouping, every row's level
FOLDS = 24
_NEGLIGIBLE = 0.005  # of the noise's variance


@dataclass(frozen=True)
class Effect:
    """Of one grouping, on the coded target or on the chance of one class."""

    grouping: str
    levels: tuple[Any, ...]  # as `stored_level` gives them
    variance: float
    noise: float
    holds_tasks: bool
    by_fold: Floats  # (2, folds, levels); the sums and weights of `LevelEvidence`

    def posterior(self, names: NDArray[Any], folds: Indices) -> tuple[Floats, Floats]:
        """Each row's mean and variance, without its fold; -1 is no fold. An unseen level gets the prior."""
        places = {name: self._places.get(stored_level(name), -1) for name in set(names.tolist())}
        level = np.array([places[name] for name in names.tolist()], dtype=np.int64)
        sums, weights = (self._totals[:, level] - self.by_fold[:, folds, level] * (folds >= 0)) * (level >= 0)
        precision = weights + self.noise / self.variance
        return sums / precision, self.noise / precision

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {name: place for place, name in enumerate(self.levels)}

    @cached_property
    def _totals(self) -> Floats:
        return self.by_fold.sum(1)


@dataclass(frozen=True)
class SharedEffects:
    effects: tuple[Effect, ...]
    fold_of_task: dict[int, int]  # by the hash of its name

    @classmethod
    def learn(
        cls,
        x: Floats,
        outcomes: Sequence[Floats],
        names: NDArray[Any] | None,
        levels: Levels,
        time: int | None,
    ) -> "SharedEffects | None":
        """From the rows of the tasks `names`, or of one task. None where no grouping matters."""
        task, distinct = pd.factorize(np.zeros(len(x)) if names is None else names, sort=True)
        coded = {name: pd.factorize(each, use_na_sentinel=False) for name, each in levels.items()}
        effects = []
        for y in outcomes:
            design = Design.of(x, y, task, time)
            model = MixedModel.fit(design, y, [codes for codes, _ in coded.values()], rounds=25)
            for (name, (codes, found)), evidence in zip(coded.items(), model.evidence, strict=True):
                if evidence.variance > _NEGLIGIBLE * model.noise:
                    by_fold = _by_fold(
                        evidence if names is not None else _row_by_row(evidence, codes, model.left)
                    )
                    holds_tasks = len(evidence.task) == len(distinct)
                    levels_found = tuple(map(stored_level, found.tolist()))
                    effects.append(
                        Effect(name, levels_found, evidence.variance, model.noise, holds_tasks, by_fold)
                    )
        folds = (
            {}
            if names is None
            else {name_hash(name): at % FOLDS for at, name in enumerate(distinct.tolist())}
        )
        return cls(tuple(effects), folds) if effects else None

    def folds(self, names: NDArray[Any] | None, rows: int) -> Indices:
        if names is None:
            return np.full(rows, -1)
        found = {name: self.fold_of_task.get(name_hash(name), -1) for name in set(names.tolist())}
        return np.array([found[name] for name in names.tolist()], dtype=np.int64)

    @property
    def feature_names(self) -> list[str]:
        return [*(f"effect of {each.grouping}" for each in self.effects), "(doubt of task)", "(doubt of row)"]

    def features(self, levels: Levels, folds: Indices) -> Floats:
        """(rows, effects + 2)."""
        features = np.zeros((len(folds), len(self.effects) + 2))
        for column, effect in enumerate(self.effects):
            features[:, column], variance = effect.posterior(levels[effect.grouping], folds)
            features[:, -2 if effect.holds_tasks else -1] += variance
        features[:, -2:] **= 0.5
        return features

    def noise_shares(self, levels: Levels, folds: Indices) -> dict[str, Floats]:
        """For each grouping that crosses tasks, the share of a row's noise that its level's rows share."""
        crossed = [effect for effect in self.effects if not effect.holds_tasks]
        variances = {each.grouping: each.posterior(levels[each.grouping], folds)[1] for each in crossed}
        return {
            each.grouping: variances[each.grouping] / (each.noise + sum(variances.values()))
            for each in crossed
        }

    def stored(self) -> tuple[list[dict[str, Any]], dict[str, Tensor]]:
        plain = ("grouping", "levels", "variance", "noise", "holds_tasks")
        tensors = {str(at): torch.tensor(effect.by_fold) for at, effect in enumerate(self.effects)}
        tasks = torch.tensor(list(self.fold_of_task.items()), dtype=torch.int64)
        return [{name: getattr(each, name) for name in plain} for each in self.effects], tensors | {
            "tasks": tasks
        }

    @classmethod
    def restore(cls, saved: Sequence[Mapping[str, Any]], tensors: Mapping[str, Tensor]) -> "SharedEffects":
        effects = tuple(
            Effect(**{**each, "levels": tuple(each["levels"])}, by_fold=tensors[str(at)].numpy())
            for at, each in enumerate(saved)
        )
        return cls(effects, dict(tensors["tasks"].tolist()))


def _row_by_row(evidence: LevelEvidence, level: Indices, left: Floats) -> LevelEvidence:
    """The folds of a single task are made of its rows."""
    effects = (evidence.sums - np.bincount(level, left)) / evidence.weights.clip(1e-9)
    rows = np.arange(len(level))
    return LevelEvidence(rows, level, left + effects[level], np.ones(len(level)), evidence.variance)


def _by_fold(evidence: LevelEvidence) -> Floats:
    levels = int(evidence.level.max()) + 1
    cell = evidence.task % FOLDS * levels + evidence.level
    parts = [np.bincount(cell, part, FOLDS * levels) for part in (evidence.sums, evidence.weights)]
    return np.reshape(parts, (2, FOLDS, levels))


def stored_level(level: Any) -> Any:
    """A level may be a task's name, such as that of a ward of patients. A time stays as it is."""
    return name_hash(level) if isinstance(level, str) else level
