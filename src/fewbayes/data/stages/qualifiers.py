"""Each label's exposure or trials, and its side if it is a limit, as the last two columns."""

from dataclasses import dataclass

import numpy as np

from fewbayes.core.errors import InputError
from fewbayes.data.stages.base import Draft, Stage, StagedRows
from fewbayes.data.stages.label_coder import LabelCoder


@dataclass(frozen=True)
class Qualifiers(Stage):
    are_taken: bool  # by the method; for any other, a limit is refused

    @classmethod
    def learn(cls, draft: Draft) -> Draft:
        data, problem = draft.data, draft.problem
        if data.is_qualified and not draft.models_tables:
            raise InputError(
                f"{draft.method and draft.method.name} takes no exposure, trials or limits such as <0.1. "
                "Use the default method, which does."
            )
        if problem.source == "array" or problem.kind != "regression":
            return draft
        are_taken = bool(data.table and draft.models_tables and data.x.ndim == 2)
        draft = draft.adding(cls(are_taken), columns=2 * are_taken, qualifies_labels=are_taken)
        if problem.counting == "successes":  # refuse any that are more than their trials
            labels = LabelCoder(draft.target, draft.problem, data.schema)
            labels.target_holding(data.y, draft.rows.tensor(draft.problem), data.where)
        return draft

    def apply(self, rows: StagedRows) -> StagedRows:
        if rows.table is None:
            return rows
        schema, table = rows.source
        sides = schema.sides(table) if rows.has_labels else np.zeros(len(rows.x))
        if self.are_taken:
            return rows.beside(schema.qualifiers.sizes(table), sides)
        if sides.any():
            raise InputError(
                f"{table.holds(int((sides != 0).argmax()), schema.target)}, a limit, which this "
                "model cannot take. Fit one with the default method, or replace the limit with a number."
            )
        return rows
