"""Which columns matter and how, which tasks stand out, and how much is left to noise."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fewbayes.api.explanation.counterfactuals import Counterfactuals
from fewbayes.api.explanation.findings import Findings, find
from fewbayes.api.fitted import Fitted
from fewbayes.core.errors import InputError
from fewbayes.core.notebook import html_summary
from fewbayes.core.terminal import escaped
from fewbayes.core.wording import counted
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.table_schema import TableSchema

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """Made by `Prior.explain`. Printing it gives a few sentences. It shows associations, not causes.

    `lower` and `upper` bound 90% intervals. For two classes, an `effect` is on the probability of the
    second; with more, `effects` and `tasks` have a row for each `class`.
    """

    _findings: Findings
    _source: str  # the model and the rows
    _permissions: int  # the most that the page may have

    def __repr__(self) -> str:
        return f"<Explanation: {escaped(self._findings.headline)}>"

    def __str__(self) -> str:
        return escaped(" ".join([self._findings.headline, *self._findings.sentences]))

    def _repr_html_(self) -> str:
        return html_summary("Explanation", [str(self)], self.importance)

    @property
    def importance(self) -> pd.DataFrame:
        """For each `column`, largest first: the rise in held-out CRPS, or log loss, when it is unknown."""
        return self._findings.importance.copy()

    @property
    def effects(self) -> pd.DataFrame:
        """For each `column` and `value`: the average target there, less its average over those values."""
        return self._findings.effects.copy()

    @property
    def pairs(self) -> pd.DataFrame:
        """For each `column` and `other` that act together: the `mean` target at values of both."""
        findings = self._findings
        rows = [
            (
                pair.lines.name,
                value,
                pair.along.name,
                at,
                *findings.classes[pair.output :][:1],
                *pair.means[:, i, j],
            )
            for pair in findings.pairs
            for i, value in enumerate(pair.lines.values)
            for j, at in enumerate(pair.along.values)
        ]
        names = ["column", "value", "other", "other_value", *["class"] * bool(findings.classes)]
        return pd.DataFrame(rows, columns=[*names, "mean", "lower", "upper"])

    @property
    def tasks(self) -> pd.DataFrame:
        """For each task, with its labelled `rows`: how far it lies from a typical one with those rows."""
        return self._findings.tasks.copy()

    @property
    def variation(self) -> pd.DataFrame:
        """The `share` of the target's variance whose `source` is the columns, the tasks or noise."""
        return self._findings.variation.copy()

    def plot(self) -> "Figure":
        """A Matplotlib figure of the importances, the shares, the tasks and the strongest effects."""
        from fewbayes.api.explanation.page import overview  # Matplotlib takes a second to import

        return overview(self._findings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that needs no other, and no network."""
        from fewbayes.api.explanation.page import save_page

        save_page(path, self._findings, self._source, self._permissions)


def explain(fitted: Fitted, table: Table) -> Explanation:
    schema = fitted.preprocessor.schema
    if not isinstance(schema, TableSchema):
        raise InputError("`explain` is for priors fitted on a table, whose columns have names.")
    if fitted.preprocessor.problem.new_classes:
        raise InputError(
            "This prior adapts to new classes, which have no effects in common to explain. "
            "Fit one on tasks that share their classes, by naming the task column."
        )
    rng = np.random.default_rng(fitted.run.seed)
    probe = Counterfactuals(fitted, schema, table, rng)
    rows = f"{counted(len(probe.y), 'labelled row')} of {counted(probe.task.max() + 1, 'task')}"
    origin = f" in {table.path.name}" if table.path else ""
    source = f"{rows}{origin}, as predicted by {fitted.method.name}"
    return Explanation(find(fitted, probe, rng), source, fitted.run.permissions & table.permissions)
