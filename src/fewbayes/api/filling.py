"""The main job: predicting the blank rows of many tasks, in batches."""

import numpy as np
import pandas as pd
import torch

from fewbayes.api.asking import ask_before_forecasting
from fewbayes.api.fitted import Fitted
from fewbayes.api.forecasting import panel_of, timed
from fewbayes.api.parts import ForecastPart, MethodPart, Part
from fewbayes.api.posterior import Posterior
from fewbayes.api.predicted_rows import PredictedRows
from fewbayes.api.prediction import Prediction
from fewbayes.api.storage import HeadName
from fewbayes.api.table_tasks import TableTasks, padded
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note, progress
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.horizon import with_horizon
from fewbayes.data.columns.regular_table import regularised
from fewbayes.data.columns.schema import Targets
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.methods.forecasting import Panel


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


def predict_blanks(fitted: Fitted, table: Table) -> Prediction:
    """Each from the labelled rows of its own task. The rows are taken as they are, with nothing to ask."""
    return predict_tasks(TableTasks.of(fitted, table))


@torch.no_grad()
def predict_tasks(tasks: TableTasks) -> Prediction:
    fitted, table = tasks.fitted, tasks.table
    blanks = blank_rows(Targets(tasks.values, tasks.labelled), table)
    inputs, place = tasks.inputs.rows(blanks), np.cumsum(~tasks.labelled) - 1
    is_method = ~tasks.labelled
    if fitted.outlook:
        asked = panel_of(inputs, tasks.task[blanks])
        is_method[blanks] = ~fitted.outlook.covers(history := _history(tasks), asked)
        if tasks.regular:
            end = history.time.max(initial=-np.inf)
            ask_before_forecasting(fitted.preprocessor, asked.time, ~is_method[blanks], end, tasks.regular)
    episodes = [
        tasks.episode(rows[tasks.believed[rows]], rows[is_method[rows]])
        for rows in tasks.members
        if not tasks.labelled[rows].all()
    ]
    parts: list[Part] = []
    for_method = [each for each in episodes if len(each.queries)]
    with progress("Predicting", len(for_method)) as advance:
        for batch in tasks.batches(for_method):
            places = padded([place[each.queries] for each in batch])
            parts.append(MethodPart.of(tasks.adapt(batch), inputs, places, batch[0].classes).without_state())
            advance(len(batch))
    if fitted.outlook and fitted.outlook.forecaster and len(later := np.flatnonzero(~is_method[blanks])):
        rows = asked.take(later)
        # Tasks whose labels break an inferred kind are forecast apart, with that restriction lifted.
        lifted = {tasks.task[each.examples[0]]: each.fitted for each in episodes if len(each.examples)}
        by_support = {each.preprocessor.target.possible: each for each in lifted.values()}
        for support, own in by_support.items():
            alike = [task for task, each in lifted.items() if each.preprocessor.target.possible == support]
            if (chosen := np.isin(rows.task, alike)).any():
                parts.append(
                    ForecastPart.of(own, fitted.outlook.forecaster, history, rows.take(chosen), later[chosen])
                )
    shown = table.take(tasks.believed if is_method[blanks].all() else tasks.counted)
    return Prediction(parts, PredictedRows(tasks.as_given(blanks), fitted.preprocessor, shown))


def blanks_of(
    posterior: Posterior, table: Table, horizon: int | None = None, head: HeadName = None
) -> Prediction:
    """The blank rows, from the posterior alone."""
    preprocessor, table = posterior._fitted.preprocessor, extended(posterior._fitted, table, horizon)
    schema = preprocessor.schema
    assert isinstance(schema, TableSchema)
    blanks = table.take(blank_rows(schema.targets(table), table))
    preprocessor.check_one_task(blanks)
    shown = regularised(schema, table).believed
    labelled = schema.targets(shown).labelled
    return posterior._predict(blanks, head, shown.take(labelled) if labelled.any() else None, asks=True)


def note_unread_labels(targets: Targets) -> None:
    """For a table that is given to a saved posterior."""
    if labelled := int(targets.labelled.sum()):
        note(
            f"The {labelled:,} labelled rows are not learnt from, as a saved posterior may have seen "
            "them already. If they are new, add them with `fewbayes update`."
        )


def extended(fitted: Fitted, table: Table, horizon: int | None) -> Table:
    schema = fitted.preprocessor.schema
    assert isinstance(schema, TableSchema)
    return table if horizon is None else with_horizon(schema, table, horizon)


def _history(tasks: TableTasks) -> Panel:
    return timed(panel_of(tasks.inputs, tasks.task, tasks.values).take(tasks.counted & (tasks.sides == 0)))
