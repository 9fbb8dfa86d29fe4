"""The kind of the target: as the user stated it, as the method needs it, or as held-out rows favour it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.terminal import command_line
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.labels import refuse_outside
from fewbayes.data.stages.base import Draft, Stage
from fewbayes.data.stages.column_powers import ColumnPowers
from fewbayes.data.stages.screening import note_outliers
from fewbayes.data.training_data import note_once
from fewbayes.inference.kind_choice import best_target
from fewbayes.inference.mixed_model import Design
from fewbayes.likelihoods.base import Target
from fewbayes.likelihoods.count import stray_negatives
from fewbayes.likelihoods.counted import Events, Successes
from fewbayes.likelihoods.distribution import AsGiven
from fewbayes.likelihoods.gaussian import Regression
from fewbayes.likelihoods.kinds import candidates, target_from_json


@dataclass(frozen=True)
class TargetCoding(Stage):
    target: Target

    @classmethod
    def learn(cls, draft: Draft) -> Draft:
        draft = _with_numeric_target(draft) if draft.problem.kind == "regression" else draft
        return draft.adding(cls(draft.target), counting=draft.target.counting)

    def to_json(self) -> Mapping[str, Any]:
        return self.target.to_json()

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "TargetCoding":
        return cls(target_from_json(saved))


def _with_numeric_target(draft: Draft) -> Draft:
    data, method = draft.data, draft.method
    is_table = isinstance(data.schema, TableSchema)
    is_stated = data.bounds is not None or data.kind not in (None, "regression")
    if method and method._likelihood is not None:
        if is_stated:
            raise InputError("The method's likelihood= says what the target is; leave out kind and bounds.")
        return replace(draft, target=AsGiven())
    if not (is_stated or method is None or method._scales_target):
        return replace(draft, target=Regression())
    if data.is_limit.all():
        raise InputError(f"Every label in {data.name} is a limit, and some must be values to learn from.")
    if isinstance(data.schema, TableSchema) and data.schema.qualifiers.trials:
        return replace(draft, target=Successes.of(data.y))
    # Arrays are taken as they come, unless a kind is stated.
    kind = data.kind or (None if data.bounds or is_table else "regression")
    refuse_outside(candidates(data.y, kind, data.bounds)[0], data.y, data.where)
    if not is_stated and data.table:
        stray = stray_negatives(data.y)
        note_outliers(data.schema, np.flatnonzero(stray), data.y, data.where)
        draft = draft.without(stray)
    if not is_stated and (name := draft.data.likely_trials):
        note_once(
            data.schema,
            f"The target is never above the column {name!r}. If it counts successes out of that many, pass "
            f"trials={name!r} or {command_line(['--trials', name])}, so that no prediction is either.",
        )
    return replace(draft, target=_best_target(draft, kind))


def _best_target(draft: Draft, kind: str | None) -> Target:
    data, events = draft.data, Events(stated=kind == "count")
    allowed = candidates(data.y, kind, data.bounds)
    may_count = draft.models_tables and any(each.kind == events.kind for each in allowed)
    if data.sizes is not None:
        if may_count:
            return events
        allowed = [
            each for each in candidates(data.rates, kind, None) if each.kind in ("regression", "amount")
        ]
    elif data.is_limit.any() and not (kind or data.bounds):  # limits pile up, but at no end of the scale
        allowed = [each for each in allowed if not each.takes_bounds]
    if data.y.ndim > 1:
        return allowed[0]
    exact = draft.without(data.is_limit)
    x, y = exact.rows.x, exact.data.rates

    def design_for(target: Target, rows: Indices) -> Design:
        powers = ColumnPowers.of(data, target.column_power)
        inputs = powers.raised(x[rows]) if powers else x[rows].reshape(len(rows), -1)
        return Design.of(inputs, target.encode(y[rows], (), torch.float64).numpy(), rows, data.time)

    return best_target(
        allowed, design_for, y, exact.data.task_numbers, draft.seed, events if may_count else None
    )
