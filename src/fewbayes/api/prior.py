"""What related tasks have in common."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from fewbayes.api.checking import checked_rows, note_suspects
from fewbayes.api.contrast import contrast
from fewbayes.api.filling import Asked, beside, rows_to_fill
from fewbayes.api.fitted import Fitted
from fewbayes.api.one_task import read_one_task
from fewbayes.api.parts import ForecastPart
from fewbayes.api.posterior import Posterior, condition
from fewbayes.api.prediction import Prediction
from fewbayes.api.storage import save_model
from fewbayes.api.updating import updated
from fewbayes.core.errors import InputError
from fewbayes.core.notebook import html_summary
from fewbayes.core.terminal import escaped
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.regular_table import regularised
from fewbayes.data.files.frames import is_partitioned
from fewbayes.methods.base import Method
from fewbayes.training.history import COLUMNS, History

if TYPE_CHECKING:
    from fewbayes.api.explanation.explanation import Explanation


@dataclass(frozen=True, repr=False, eq=False)
class Prior:
    """What related tasks have in common, from `fewbayes.fit`. It never changes.

    Examples:
        >>> import numpy as np
        >>> import fewbayes
        >>> rng, x = np.random.default_rng(0), np.arange(6.0)
        >>> prior = fewbayes.fit([(x, level + x + rng.normal(0, 0.1, 6)) for level in range(10)])
        >>> posterior = prior.adapt(([0.0], [4.0]))  # one label of a new task
        >>> posterior.predict([5.0]).mean.round()
        array([9.])
    """

    _fitted: Fitted

    def __repr__(self) -> str:
        return f"<Prior: {self.method.name}, for {self.kind}>"

    def _repr_html_(self) -> str:
        return html_summary("Prior", self._fitted.summary, self._fitted.overview())

    @property
    def kind(self) -> str:
        """The target's kind: "regression", "amount", "count", "bounded", "rating" or "classification"."""
        return self._fitted.pipeline.target.kind

    @property
    def method(self) -> Method:
        """The method's settings; `.name` is its name."""
        return self._fitted.method

    @property
    def summary(self) -> str:
        """How each column was read, and how well held-out tasks were predicted. For people to read."""
        return "\n".join(map(escaped, self._fitted.summary))

    @property
    def history(self) -> pd.DataFrame:
        """Each training step's `step` and `loss`, and its `held_out_loss` where one was taken."""
        columns = self._fitted.history or History().columns()
        return pd.DataFrame({name: columns[name].numpy() for name in COLUMNS}, copy=True)

    def adapt(
        self, examples: Any = None, *, classes: Sequence[Any] | Mapping[Any, str] | None = None
    ) -> Posterior:
        """The posterior of one task, from its rows: a DataFrame, a path, an (x, y) pair or a Dataset.

        Rows whose target is empty are passed over. There may be no examples at all.

        Args:
            classes: The classes of a text task: names, or a dict from each name to its description.
                A class may have no examples.
        """
        fitted = self._fitted.stating(classes)
        new = read_one_task(fitted.pipeline, examples, {})
        return condition(new.remembered_by(fitted), None, new.examples, None, new.names)

    def predict(self, table: Any, *, horizon: int | None = None) -> Prediction:
        """Predict the rows whose target is empty, each from the labelled rows of its own task.

        Args:
            horizon: Also predict this many steps after the table's last time, for every task.
        """
        rows = rows_to_fill(self._fitted, self._table(table), horizon)
        prediction = rows.predict_blanks()
        # The method's view of a label says little about a forecast, which weighs the labels itself.
        are_forecasts = [isinstance(part, ForecastPart) for part in prediction._parts]
        shown = rows.table.take(rows.counted if any(are_forecasts) else rows.believed)
        if not all(are_forecasts):
            note_suspects(rows)
        return prediction._beside(shown)

    def fill(
        self,
        table: Any,
        *,
        level: float = 0.9,
        conformal: bool = False,
        reject: float | None = None,
        horizon: int | None = None,
    ) -> pd.DataFrame:
        """The rows of `predict`, in order, followed by the columns of `Prediction.to_frame`.

        The keywords are those of `predict` and `to_frame`. A Dask DataFrame gives a lazy one.
        """
        asked = Asked(level, conformal, reject)
        if is_partitioned(table):
            from fewbayes.api.partitioned.filling import filled

            return filled(self._fitted, table, asked, horizon)
        prediction = self.predict(table, horizon=horizon)
        return beside(prediction.rows, asked.of(prediction))

    def check(self, table: Any, *, level: float = 0.9) -> pd.DataFrame:
        """The labelled rows, most surprising first, each judged by the other rows of its task.

        They are followed by `prediction`, `lower` and `upper` (for classes, the label's `probability`),
        `p_value`, and `suspect`, which allows for the number of rows that were looked at.
        A Dask DataFrame gives a lazy one.
        """
        if is_partitioned(table):
            from fewbayes.api.partitioned.checking import checked

            return checked(self._fitted, table, level)
        return checked_rows(self._fitted, self._table(table), level)

    def contrast(self, table: Any, a: Mapping[str, Any], b: Mapping[str, Any]) -> Prediction:
        """The average target with the columns set as in `a`, less that under `b`. It holds no noise.

        The average is over all tasks, with the other columns as the table has them. For two classes it is
        a difference in the chance of the second; with more, there is a row for each class.
        """
        return contrast(self._fitted, self._regular(table), a, b)

    def update(self, tasks: Any) -> "Prior":
        """A new prior that has seen these further tasks too, given in the form that `fit` took.

        The earlier tasks are not needed: the posterior over what they share is the prior for these.
        """
        if is_partitioned(tasks):
            from fewbayes.api.partitioned.learning import updated_in_partitions

            return Prior(updated_in_partitions(self._fitted, tasks))
        return Prior(updated(self._fitted, tasks))

    def explain(self, table: Any) -> "Explanation":
        """Which columns matter and how, which tasks stand out, and how much of the labels is noise."""
        from fewbayes.api.explanation.explanation import explain  # it loads SciPy, which is slow

        return explain(self._fitted, self._regular(table))

    def _regular(self, data: Any) -> Table:
        table = self._table(data)
        return regularised(self._fitted.pipeline.table_schema, table).believed

    def _table(self, data: Any) -> Table:
        opened = self._fitted.pipeline.open(data, labelled=True)
        if not isinstance(opened, Table):
            raise InputError("This is for tables; with arrays, call `adapt` and `predict` for each task.")
        return opened

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `fewbayes.load` opens."""
        save_model(path, self._fitted, None)
