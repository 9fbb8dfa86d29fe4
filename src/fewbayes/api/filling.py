"""The main job: predicting the blank rows of a table, each from the labelled rows of its own task."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fewbayes.api.examples import Examples, TaskRows
from fewbayes.api.fitted import Fitted
from fewbayes.api.predicting import LabelHistory, predict_rows
from fewbayes.api.prediction import NONE_OF_THESE, Prediction
from fewbayes.core.arguments import share
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.horizon import with_horizon
from fewbayes.data.columns.regular_table import RegularTable, regularised
from fewbayes.data.columns.schema import Targets
from fewbayes.data.labels import Classes, label_array


class TableRows(TaskRows):
    """All rows of a table, labelled or not.

    A table `as_given` by the user first has its repeats summed and its absent steps filled, and a forecast
    from it is refused if it is ambiguous. Rows that were picked from such a table are taken as they are.
    """

    table: Table

    def __init__(self, fitted: Fitted, table: Table, as_given: bool = False) -> None:
        schema = fitted.pipeline.table_schema
        self.regular: RegularTable | None = regularised(schema, table) if as_given else None
        table = self.regular.table if self.regular else table
        (values, self.labelled), names = schema.targets(table), schema.tasks(table)
        usable = self.labelled & ~self.regular.is_far if self.regular else self.labelled
        inputs = fitted.pipeline.apply(table, has_labels=True)
        super().__init__(fitted, Examples(inputs, values, table, names, usable), table.name)

    def given(self, rows: Indices) -> Table:
        """The user's own cells, for rows other than absent steps."""
        return self.regular.given.take(self.regular.source[rows]) if self.regular else self.table.take(rows)

    def predict_blanks(self) -> Prediction:
        blanks = blank_rows(Targets(self.values, self.labelled), self.table)
        return predict_rows(self, blanks, self.given(blanks), history=self.label_history())

    def label_history(self) -> LabelHistory:
        end = labels.time.max(initial=-np.inf) if (labels := self.history) and self.regular else None
        if self.regular and (line := self.regular.line) and line.reference:
            end = line.reference.time[line.reference.labelled].max(initial=-np.inf)
        return LabelHistory(self.fitted, labels, end, self.regular)


def rows_to_fill(fitted: Fitted, table: Table, horizon: int | None) -> TableRows:
    """A table as the user gave it, followed by the rows of any horizon."""
    longer = table if horizon is None else with_horizon(fitted.pipeline.table_schema, table, horizon)
    return TableRows(fitted, longer, as_given=True)


@dataclass(frozen=True)
class Asked:
    """The keywords of `Prediction.to_frame`, and the chance of a value `above`."""

    level: float
    conformal: bool = False
    reject: float | None = None
    above: float | None = None

    def of(self, prediction: Prediction) -> pd.DataFrame:
        self._check(has_classes=hasattr(prediction, "classes"))
        added = prediction.to_frame(self.level, conformal=self.conformal, reject=self.reject)
        return added if self.above is None else added.assign(p_above=prediction.prob_above(self.above))

    def empty(self, classes: Classes) -> pd.DataFrame:
        """The columns that `of` gives for a target of these classes, or of numbers if there are none."""
        self._check(bool(classes))
        numbers = ["probability", "novelty", *(f"p_{name}" for name in classes)]
        numbers = numbers if classes else ["std", "lower", "upper", *["p_above"] * (self.above is not None)]
        labels = empty_labels((*classes, NONE_OF_THESE) if classes and self.reject else classes)
        sets = {"label_set": pd.Series(dtype=object)} if classes and self.conformal else {}
        return pd.DataFrame({"prediction": labels, **dict.fromkeys(numbers, 0.0), **sets})

    def _check(self, has_classes: bool) -> None:
        share(self.level, "The level")
        if self.above is not None and has_classes:
            raise InputError(
                "--above is for numbers, and the target holds classes. Their chances are in p_CLASS."
            )


def empty_labels(classes: Classes) -> pd.Series:
    """A column of predictions without rows."""
    dtype = label_array(classes).dtype if classes else np.dtype(float)
    return pd.Series(dtype=str if dtype.kind == "O" else dtype)


def blank_rows(targets: Targets, table: Table) -> Indices:
    """Positions of the rows to predict, of which there must be some."""
    blanks = np.flatnonzero(~targets.labelled)
    if not len(blanks):
        raise InputError(
            f"Nothing to predict in {table.name}: leave the target empty in the rows to predict, "
            "or give a horizon to forecast a series."
        )
    return blanks


def beside(rows: pd.DataFrame, predictions: pd.DataFrame) -> pd.DataFrame:
    """The rows with their predictions appended. No column of the user's is replaced."""
    names = {name: name for name in predictions}
    for name in predictions.columns.intersection(rows.columns):
        while names[name] in rows:
            names[name] = f"fewbayes_{names[name]}"
        note(f"The table has its own column {name!r}, so the new one is called {names[name]!r}.")
    added = predictions.rename(columns=names).reset_index(drop=True)
    return pd.concat([rows.reset_index(drop=True), added], axis=1).set_axis(rows.index)


def note_unread_labels(targets: Targets) -> None:
    """For a table that is given to a saved posterior."""
    if labelled := int(targets.labelled.sum()):
        note(
            f"The {labelled:,} labelled rows are not learnt from, as a saved posterior may have seen "
            "them already. If they are new, add them with `fewbayes update`."
        )
