"""From a model and a table to the rows that `predict` writes. This imports PyTorch, so import it late."""

from typing import NamedTuple

import pandas as pd

from fewbayes.api.filling import Asked, beside, note_unread_labels
from fewbayes.api.posterior import Posterior
from fewbayes.api.prediction import Prediction
from fewbayes.api.prior import Prior
from fewbayes.cli.class_list import ClassList
from fewbayes.cli.opening import check_posterior_has, schema_of
from fewbayes.cli.options import Questions
from fewbayes.core.errors import InputError
from fewbayes.data.cells.table import Table


class ResultRows(NamedTuple):
    rows: pd.DataFrame  # those predicted, or the groups that were summed
    added: pd.DataFrame  # with the same index


def predict_blanks(
    model: Prior | Posterior, table: Table, horizon: int | None, head: str | None
) -> Prediction:
    if isinstance(model, Posterior):
        return model._predict_blanks(table, horizon, head)
    if head is not None:
        raise InputError(f"{model.method.name} has no heads; leave out --head.")
    return model.predict(table, horizon=horizon)


def from_saved(
    model: Prior | Posterior, table: Table, horizon: int | None, head: str | None, classes: ClassList
) -> Prediction:
    if isinstance(model, Posterior):
        check_posterior_has(classes)
        note_unread_labels(schema_of(model).targets(table))
    elif classes is not None:
        model = model.adapt(table)
    return predict_blanks(model, table, horizon, head)


def asked_in(questions: Questions) -> Asked:
    return Asked(questions.level, questions.conformal, questions.reject, questions.above)


def answer(prediction: Prediction, questions: Questions) -> ResultRows:
    if questions.sums:
        prediction = prediction.total(questions.total_by)
    rows, added = prediction.rows, asked_in(questions).of(prediction)
    index = rows.index if questions.total_by is None else pd.MultiIndex.from_frame(rows)
    return ResultRows(rows.set_axis(index), added.set_axis(index))


def side_by_side(answers: list[ResultRows], targets: list[str | None], questions: Questions) -> pd.DataFrame:
    """With several targets: the rows that lack any, and each target's columns where it was predicted."""
    if len(answers) == 1:
        return beside(*answers[0])
    rows = pd.concat([each.rows for each in answers])
    rows = rows[~rows.index.duplicated()]
    rows = rows if questions.sums else rows.sort_index()
    added = [each.added.add_prefix(f"{name}_") for each, name in zip(answers, targets, strict=True)]
    return beside(rows, pd.concat(added, axis=1).reindex(rows.index))
