"""Which columns matter and how, which tasks stand out, and how much is left to noise."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fewbayes.api.explanation import sentences
from fewbayes.api.explanation.counterfactuals import Counterfactuals
from fewbayes.api.explanation.effects import grids_of, partial_dependence, with_shared_posterior
from fewbayes.api.explanation.importance import column_importance
from fewbayes.api.explanation.pairs import pairs_acting_together
from fewbayes.api.explanation.variation import levels_and_shares
from fewbayes.api.filling import TableRows
from fewbayes.api.fitted import Fitted
from fewbayes.api.predicting import believed_rows
from fewbayes.core.errors import InputError
from fewbayes.core.notebook import html_summary
from fewbayes.core.terminal import escaped
from fewbayes.core.wording import counted
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.metrics import Floats
from fewbayes.plots.findings import Findings, Outcome

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CLASSES = 50  # that the sentences and charts speak of; the tables have them all
_ESTIMATES = ["effect", "lower", "upper"]


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """Made by `Prior.explain`. Printing it gives a few sentences. It shows associations, not causes.

    `lower` and `upper` bound 90% intervals. For two classes, an `effect` is on the probability of the
    second; with more, `effects` and `tasks` have a row for each `class`.
    """

    _findings: Findings
    _effects: pd.DataFrame
    _tasks: pd.DataFrame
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
        return self._effects.copy()

    @property
    def pairs(self) -> pd.DataFrame:
        """For each `column` and `other` that act together: the `mean` target at values of both."""
        rows = [
            (pair.column, value, pair.other, at, pair.outcome.label, *mean)
            for pair in self._findings.pairs
            for value, curve in pair.curves.items()
            for at, *mean in curve.itertuples()
        ]
        names = ["column", "value", "other", "other_value", "class", "mean", "lower", "upper"]
        pairs = pd.DataFrame(rows, columns=names)
        return pairs if self._findings.outcomes[0].is_chance else pairs.drop(columns="class")

    @property
    def tasks(self) -> pd.DataFrame:
        """For each task, with its labelled `rows`: how far it lies from a typical one with those rows."""
        return self._tasks.copy()

    @property
    def variation(self) -> pd.DataFrame:
        """The `share` of the target's variance whose `source` is the columns, the tasks or noise."""
        return self._findings.variation.copy()

    def plot(self) -> "Figure":
        """A Matplotlib figure of the importances, the shares, the tasks and the strongest effects."""
        from fewbayes.plots.explanation import overview  # Matplotlib takes a second to import

        return overview(self._findings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that needs no other, and no network."""
        from fewbayes.plots.explanation import save_page

        save_page(path, self._findings, self._source, self._permissions)


def explain(fitted: Fitted, table: Table) -> Explanation:
    schema = fitted.pipeline.schema
    if not isinstance(schema, TableSchema):
        raise InputError("`explain` is for priors fitted on a table, whose columns have names.")
    if fitted.pipeline.problem.new_classes:
        raise InputError(
            "This prior adapts to new classes, which have no effects in common to explain. "
            "Fit one on tasks that share their classes, by naming the task column."
        )
    rng = np.random.default_rng(fitted.run.seed)
    probe = Counterfactuals(fitted, schema, table.take(believed_rows(TableRows(fitted, table))), rng)
    importance, (levels, variation) = column_importance(probe, rng), levels_and_shares(probe)
    grids = grids_of(probe, importance["column"].tolist())
    shared = with_shared_posterior(probe) if grids else fitted
    effects, clear = partial_dependence(shared, probe, grids)
    tasks, names = _tasks_of(probe)
    outcomes = []
    for at, label in enumerate(probe.labels):
        by_value = {
            grid.name: pd.DataFrame(effects[grid.name][:, at], grid.values, _ESTIMATES) for grid in grids
        }
        by_task = pd.DataFrame(levels[:, at], names or None, _ESTIMATES)
        ranked = by_task.sort_values("effect", ascending=False, kind="stable")
        outcomes.append(Outcome(schema.target, label, by_value, ranked))
    pairs = pairs_acting_together(shared, probe, grids, outcomes) if grids else []
    shown, headline = outcomes[:_MOST_CLASSES], sentences.headline(schema.target, importance)
    details = sentences.details(shown, variation, clear, pairs)
    points = [(grid.name, value) for grid in grids for value in grid.values]
    tried = pd.DataFrame(points, columns=["column", "value"], dtype=object)
    if all(isinstance(value, float) for _, value in points):
        tried = tried.astype({"value": float})
    rows = f"{counted(len(probe.y), 'labelled row')} of {counted(len(tasks), 'task')}"
    origin = f" in {table.path.name}" if table.path else ""
    return Explanation(
        Findings(schema.target, headline, details, importance, variation, shown, pairs),
        _with_estimates(tried, np.concatenate([levels[:0], *effects.values()]), probe.labels),
        _with_estimates(tasks, levels, probe.labels),
        f"{rows}{origin}, as predicted by {fitted.method.name}",
        fitted.run.permissions & table.permissions,
    )


def _tasks_of(probe: Counterfactuals) -> tuple[pd.DataFrame, list[str]]:
    """A row and a name for each task. In a name, a bare number comes after its column's name."""
    _, firsts, sizes = np.unique(probe.task, return_index=True, return_counts=True)
    cells = {name: probe.table.series(name).array[firsts] for name in probe.schema.task_columns}
    tasks = pd.DataFrame(cells, range(len(firsts)))
    names = [
        ", ".join(f"{column} {name}" if str(name).isdecimal() else str(name) for column, name in task.items())
        for task in tasks.to_dict("records")
    ]
    return _beside(tasks, {"rows": sizes}), names


def _with_estimates(frame: pd.DataFrame, estimates: Floats, labels: tuple[object, ...]) -> pd.DataFrame:
    """`estimates` is (rows, outcomes, 3). With several outcomes, each row is repeated for each class."""
    if labels[1:]:
        repeated = frame.loc[frame.index.repeat(len(labels))].reset_index(drop=True)
        frame = _beside(repeated, {"class": list(labels) * len(frame)})
    return _beside(frame, dict(zip(_ESTIMATES, estimates.reshape(-1, 3).T, strict=True)))


def _beside(frame: pd.DataFrame, added: dict[str, Any]) -> pd.DataFrame:
    """A task column that has one of the added names, such as `class`, is renamed."""
    return frame.rename(columns={name: f"{name}_given" for name in added}).assign(**added)
