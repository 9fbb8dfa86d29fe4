"""Shrunken effects that tasks share: of a date, an item, or the school that holds a class.

They reach a method as further features: each effect, and then two standard errors, of the effects on
a whole task and of those on one row. A task that helped to estimate them is given estimates made without
it, or its own labels would seem to have been predicted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from fewbayes.core.episodes import Indices
from fewbayes.core.folds import assign_folds
from fewbayes.data.cells.spelling import name_hash
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.labels import classes_in
from fewbayes.data.stages.base import Draft, FeatureUnits, Stage, StagedRows
from fewbayes.data.stages.scaling import Scaling
from fewbayes.data.training_data import levels_of
from fewbayes.inference.mixed_model import Design, LevelEvidence, MixedModel
from fewbayes.likelihoods.categorical import class_indices
from fewbayes.metrics import Floats

_FOLDS = 24  # leaving one out loses 4% of the evidence; model files hold arrays of this size
_ROUNDS = 25  # of fitting the mixed model, as a budget of time
_NEGLIGIBLE = 0.005  # of the noise's variance; such an effect could narrow an interval by 0.25% at most
_MOST_CLASSES = 8  # that get effects of their own, since each needs a mixed model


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
        level = _looked_up(names, lambda name: self._places.get(stored_level(name), -1))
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
class SharedEffects(Stage):
    """For a method that cannot learn them itself."""

    effects: tuple[Effect, ...]
    task_folds: Indices  # (tasks, 2); the hash of each training task's name, and its fold

    @classmethod
    def learn(cls, draft: Draft) -> Draft:
        schema, data = draft.plain_schema, draft.data
        if draft.models_tables or not (schema and data.table and schema.grouping_columns):
            return draft
        x, names = draft.rows.tensor(draft.problem).double().numpy(), schema.tasks(data.table)
        task, distinct = pd.factorize(np.zeros(len(x)) if names is None else names, sort=True)
        folds = _in_order(len(x) if names is None else len(distinct))
        levels = {
            name: pd.factorize(each, use_na_sentinel=False)
            for name, each in schema.groupings(data.table).items()
        }
        effects = []
        for y in _outcomes(draft):
            design = Design.of(x, y, task, data.time)
            model = MixedModel.fit(design, y, [codes for codes, _ in levels.values()], rounds=_ROUNDS)
            for (name, (codes, found)), evidence in zip(levels.items(), model.evidence, strict=True):
                if evidence.variance > _NEGLIGIBLE * model.noise:
                    own = _row_by_row(evidence, codes, model.left) if names is None else evidence
                    kept, holds_tasks = (
                        tuple(map(stored_level, found.tolist())),
                        len(evidence.task) == len(distinct),
                    )
                    effects.append(
                        Effect(name, kept, evidence.variance, model.noise, holds_tasks, _by_fold(own, folds))
                    )
        known = [] if names is None else list(zip(map(name_hash, distinct.tolist()), folds, strict=True))
        stage = cls(tuple(effects), np.array(known, np.int64))
        return draft.adding(stage, columns=len(effects) + 2) if effects else draft

    def apply(self, rows: StagedRows) -> StagedRows:
        is_one_task = rows.is_training and not len(self.task_folds)  # whose folds are made of its rows
        folds = _in_order(len(rows.x)) if is_one_task else self._folds(*rows.source)
        levels, means, variances = levels_of(*rows.source), [], np.zeros((len(rows.x), 2))
        for effect in self.effects:
            mean, variance = effect.posterior(levels[effect.grouping], folds)
            means.append(mean)
            variances[:, 0 if effect.holds_tasks else 1] += variance
        return rows.beside(*means, variances**0.5)

    def in_user_units(self, units: FeatureUnits) -> FeatureUnits:
        effects = [f"effect of {each.grouping}" for each in self.effects]
        more = [*effects, "(standard error of task)", "(standard error of row)"]
        return units[0] + more, np.r_[units[1], np.zeros(len(more))], np.r_[units[2], np.ones(len(more))]

    def noise_shares(self, schema: TableSchema, rows: Table) -> list[tuple[Indices, Floats]]:
        """For each grouping that crosses tasks: a key to each row's level, and its share of the noise."""
        levels, folds = levels_of(schema, rows), self._folds(schema, rows)
        crossed = {effect.grouping: effect for effect in self.effects if not effect.holds_tasks}
        variances = {name: effect.posterior(levels[name], folds)[1] for name, effect in crossed.items()}
        return [
            (_level_keys(name, levels[name]), variances[name] / (effect.noise + sum(variances.values())))
            for name, effect in crossed.items()
        ]

    def _folds(self, schema: TableSchema, rows: Table) -> Indices:
        """Each row's task's; -1 for a task that was not learnt from."""
        if (names := schema.tasks(rows)) is None:
            return np.full(len(rows), -1)
        return _looked_up(names, lambda name: self._fold_of_task.get(name_hash(name), -1))

    @cached_property
    def _fold_of_task(self) -> dict[int, int]:
        return dict(self.task_folds.tolist())


def _outcomes(draft: Draft) -> list[Floats]:
    """What the effects act on: the coded number, or whether a row is of each common class."""
    y = draft.data.y
    if draft.problem.kind == "regression":
        return [draft.target.encode(y, (), torch.float64).numpy()]
    labels = class_indices(y, classes_in(y)).numpy()
    common = np.argsort(-np.bincount(labels))[: 1 if labels.max() < 2 else _MOST_CLASSES]
    return [Scaling.of(labels == each).standardised(labels == each) for each in np.sort(common)]


def _in_order(count: int) -> Indices:
    return assign_folds(np.arange(count), _FOLDS)


def _looked_up(names: NDArray[Any], find: Callable[[Any], int]) -> Indices:
    found = {name: find(name) for name in set(names.tolist())}
    return np.array([found[name] for name in names.tolist()], dtype=np.int64)


def _level_keys(grouping: str, levels: NDArray[Any]) -> Indices:
    return _looked_up(levels, lambda level: name_hash(f"{grouping} {level}"))


def _row_by_row(evidence: LevelEvidence, level: Indices, left: Floats) -> LevelEvidence:
    """The evidence of a single task, with each of its rows standing for a task."""
    effects = (evidence.sums - np.bincount(level, left)) / evidence.weights.clip(1e-9)
    rows = np.arange(len(level))
    return LevelEvidence(rows, level, left + effects[level], np.ones(len(level)), evidence.variance)


def _by_fold(evidence: LevelEvidence, folds: Indices) -> Floats:
    levels = int(evidence.level.max()) + 1
    cell = folds[evidence.task] * levels + evidence.level
    parts = [np.bincount(cell, part, _FOLDS * levels) for part in (evidence.sums, evidence.weights)]
    return np.reshape(parts, (2, _FOLDS, levels))


def stored_level(level: Any) -> Any:
    """A level may be a task's name, such as that of a ward of patients. A time stays as it is."""
    return name_hash(level) if isinstance(level, str) else level
