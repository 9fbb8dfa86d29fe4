"""Each labelled row against the rest of its task."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from fewbayes.api.filling import TableRows, beside
from fewbayes.api.fitted import Fitted
from fewbayes.api.predicting import predict
from fewbayes.core.arguments import share
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note
from fewbayes.core.folds import assign_folds
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.schema import Targets
from fewbayes.metrics import Floats

FALSE_DISCOVERIES = 0.05  # the share of suspects that are expected to be sound
_FOLDS = 8  # where a method cannot leave out each row in one go; each fold costs an adaptation
_MOST_NAMED = 3  # in a note
_MOST_ROWS_UNASKED = 20_000  # that `predict` checks by itself, as a budget of time
_ROWS_AT_ONCE = 100_000  # examples, as a budget of memory

Question = tuple[Indices, Indices]  # of one task: the rows to learn from, and the rows to judge


def checked_rows(fitted: Fitted, table: Table, level: float = 0.9) -> pd.DataFrame:
    """What `Prior.check` returns. From a stated prior, the table is one task."""
    rows = TableRows(fitted, table, as_given=True)
    check_has_labels(Targets(rows.values, rows.labelled), table)
    judged = _checked(rows, share(level, "The level"))
    return beside(as_judged(rows, judged.index.to_numpy()).cells, judged)


def check_has_labels(targets: Targets, table: Table) -> None:
    if not targets.labelled.any():
        raise InputError(f"There are no labelled rows in {table.name} to check.")


def as_judged(rows: TableRows, positions: Indices) -> Table:
    """The user's own cells, but for a label that is a sum of several rows."""
    given, schema = rows.given(positions), rows.fitted.pipeline.table_schema
    is_summed = schema.time and schema.time.repeats == "sum"
    return given.with_columns({schema.target: rows.values[positions]}) if is_summed else given


def note_suspects(rows: TableRows) -> None:
    """Name the worst few labels, where that costs little. Those set aside have been named already."""
    problem = rows.fitted.pipeline.problem
    work = rows.labelled.sum() * max(1, problem.classes / 2)
    if problem.source != "table" or problem.new_classes or not 0 < work <= _MOST_ROWS_UNASKED:
        return
    checked = _checked(rows, None)
    suspects = checked[checked["suspect"] & rows.believed[checked.index]]
    if len(suspects):
        wording = "{} has {!r}, not {!r}" if problem.classes else "{} has {:.4g}, not about {:.4g}"
        worst = suspects.index[:_MOST_NAMED]
        cases = zip(worst, rows.values[worst].tolist(), suspects["prediction"].tolist(), strict=False)
        named = "; ".join(wording.format(rows.where(row), *labels) for row, *labels in cases)
        count = "1 label is" if len(suspects) == 1 else f"{len(suspects):,} labels are"
        note(f"{count} surprising, given the rest of the task: {named}. They are used; `check` lists them.")


def _checked(rows: TableRows, level: float | None) -> pd.DataFrame:
    judged = judged_rows(rows, level)
    judged = judged.sort_values(["p_value", "surprise"], ascending=[True, False]).drop(columns="surprise")
    p_values = judged["p_value"].to_numpy()
    return judged.assign(suspect=p_values <= suspect_threshold(p_values, len(judged)))


def suspect_threshold(least: Floats, rows: int) -> float:
    """The largest p-value of a suspect, from the `least` p-values of so many rows, in order.

    It is that of Benjamini and Hochberg (1995), so that looking at more rows finds no more by chance.
    """
    return float(least[least <= FALSE_DISCOVERIES * np.arange(1, len(least) + 1) / rows].max(initial=-1))


def judged_rows(rows: TableRows, level: float | None) -> pd.DataFrame:
    """Each labelled row is predicted without its own label, and without any outlier."""
    members = rows.believed_tasks()
    frames, waiting = [], rows.labelled
    if members and rows.fitted.model.leaves_one_out:
        judged = _judged(rows, [(own, own[rows.believed[own]]) for own in members], level, leave_out=True)
        frames, waiting = [judged[rows.believed[judged.index]]], waiting & ~rows.believed
    if folds := [
        fold for own in members if waiting[own].any() for fold in _folds(rows, own, own[waiting[own]])
    ]:
        frames.append(_judged(rows, folds, level))
    nothing = pd.DataFrame(columns=["prediction", "p_value", "surprise"], dtype=float)
    is_given = rows.regular is None or rows.regular.source >= 0
    return pd.concat(frames or [nothing]).reindex(np.flatnonzero(rows.labelled & is_given))


def _folds(rows: TableRows, own: Indices, asked: Indices) -> Iterator[Question]:
    """Of one task's rows. A row that alone shows its class cannot be judged."""
    pipeline, label = rows.fitted.pipeline, None
    if pipeline.problem.kind == "classification":
        label = pd.factorize(rows.values[asked])[0]
        is_judged = (np.bincount(label)[label] > 1) | bool(pipeline.classes)
        asked, label = asked[is_judged], label[is_judged]
    fold = assign_folds(np.arange(len(asked)), _FOLDS, label)
    for number in np.unique(fold):
        others = np.setdiff1d(own, asked[fold == number])
        if rows.believed[others].any() or rows.fitted.method._traits.no_examples:
            yield others, asked[fold == number]


def _judged(
    rows: TableRows, questions: list[Question], level: float | None, leave_out: bool = False
) -> pd.DataFrame:
    """A prediction keeps its tasks' examples, of which folds make many copies, so this works in parts."""
    part = np.cumsum([len(examples) for examples, _ in questions]) // _ROWS_AT_ONCE
    ends = pairwise([0, *np.flatnonzero(np.diff(part)) + 1, len(questions)])
    return pd.concat([_judged_at_once(rows, questions[first:last], level, leave_out) for first, last in ends])


def _judged_at_once(
    rows: TableRows, questions: list[Question], level: float | None, leave_out: bool
) -> pd.DataFrame:
    tasks = {number: rows.coded(examples) for number, (examples, _) in enumerate(questions)}
    asked = np.concatenate([each for _, each in questions])
    task = np.repeat(list(tasks), [len(each) for _, each in questions])
    prediction = predict(tasks, rows.inputs.rows(asked), task, asked, leave_out=leave_out, only_scored=True)
    sides, is_numeric = rows.sides[asked], rows.fitted.pipeline.problem.kind == "regression"

    def measures(predicted: Any, y: Tensor) -> dict[str, Tensor]:
        found = {} if is_numeric else {"probability": predicted.log_prob(y).exp()}
        tails = {"above": 1 - predicted.prob_below(y), "below": predicted.cdf(y)} if sides.any() else {}
        return found | tails | {"p_value": predicted.p_value(y), "surprise": predicted.nonconformity(y)}

    found = prediction._against(rows.values[asked], measures)
    if sides.any():  # a limit is surprising only if the truth is unlikely to lie beyond it
        found["p_value"] = np.select(
            [sides > 0, sides < 0], [found.pop("above"), found.pop("below")], found["p_value"]
        )
    columns = {"prediction": prediction.mean if is_numeric else prediction.label}
    if is_numeric and level is not None:
        columns["lower"], columns["upper"] = prediction.interval(level)
    return pd.DataFrame(columns | found, index=asked)
