"""`fit`, `predict` and `check` on a cluster. This imports PyTorch and Dask, so import it late."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from fewbayes.api.filling import rows_to_fill
from fewbayes.api.fitted import Fitted
from fewbayes.api.partitioned.checking import checked
from fewbayes.api.partitioned.filling import filled
from fewbayes.api.partitioned.learning import TrainingSample
from fewbayes.api.partitioned.totals import totals
from fewbayes.api.prior import Prior
from fewbayes.cli.answering import asked_in
from fewbayes.cli.opening import check_can_predict, learn_prior, open_prior, schema_of
from fewbayes.cli.options import Columns, Learning, Questions, Reading, Training
from fewbayes.core.errors import InputError
from fewbayes.core.note_filters import each_note_once, silenced
from fewbayes.data.cells.read_options import ReadOptions
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.roles import Roles
from fewbayes.data.partitions.lazy import LazyFrame
from fewbayes.data.partitions.part_files import open_parts
from fewbayes.data.partitions.part_folder import write_parts
from fewbayes.data.partitions.partitioned_table import PartitionedTable, with_column
from fewbayes.labelling.answers import answers_path
from fewbayes.methods.registry import resolve


def fit(data: Path, columns: Columns, learning: Learning, training: Training, reading: Reading) -> Prior:
    return learn_prior(_opened(data, reading, columns, None), columns, learning, training)


def predict(
    data: Path,
    model: Path | None,
    folder: Path,
    columns: Columns,
    learning: Learning,
    training: Training,
    reading: Reading,
    questions: Questions,
) -> int:
    """Returns the number of rows written."""
    saved = open_prior("For --cluster", model, columns, learning, training)
    table, horizon = _opened(data, reading, columns, saved), questions.horizon
    for name in questions.total_by or ():
        table.layout.table().header(name)  # a mistyped column is refused before the slow fitting
    fitted = saved._fitted if saved else _fitted_to_predict(table, columns, learning, training, horizon)
    if questions.sums:
        results = totals(fitted, table, asked_in(questions), horizon, questions.total_by or ())
    else:
        results = filled(fitted, table, asked_in(questions), horizon)
    with table.reports.bar("Predicting"):
        return _write(results, folder, table, fitted)[0]


def check(
    data: Path,
    model: Path | None,
    folder: Path,
    columns: Columns,
    learning: Learning,
    reading: Reading,
    level: float,
) -> tuple[int, int]:
    """Returns the numbers of rows and of suspects."""
    saved = open_prior("For --cluster", model, columns, learning)
    table = _opened(data, reading, columns, saved)
    fitted = (saved or learn_prior(table, columns, learning, Training()))._fitted
    results = checked(fitted, table, level)
    with table.reports.bar("Checking"):
        return _write(results, folder, table, fitted, results.columns[-1])


def _opened(data: Path, reading: Reading, columns: Columns, saved: Prior | None) -> PartitionedTable:
    if not (saved or columns.task):
        raise InputError(
            "--cluster divides a table by its tasks: name the column that groups rows with --task."
        )
    if (answers := answers_path(data)).exists():
        raise InputError(
            f"--cluster does not read the answers in {answers}. Leave it out, or move that file away."
        )
    table = open_parts(data, ReadOptions(**asdict(reading)))
    return with_column(table, schema_of(saved).target) if saved else table


def _fitted_to_predict(
    table: PartitionedTable, columns: Columns, learning: Learning, training: Training, horizon: int | None
) -> Fitted:
    """The trend of all tasks takes far longer than their forecasts, which do not use it."""
    method = None if learning.method == "auto" else resolve(learning.method)
    sample = TrainingSample.drawn(table, Roles(**asdict(columns)), method)
    with each_note_once():
        check_can_predict(sample.table, columns, None, learning, horizon)
        fitted = learn_prior(sample.table, columns, learning, training)._fitted
    return fitted if _are_all_forecasts(fitted, sample.table, horizon) else sample.completed(fitted)


def _are_all_forecasts(fitted: Fitted, reference: Table, horizon: int | None) -> bool:
    with silenced():
        rows = rows_to_fill(fitted.with_own_notes(), reference, horizon)
        blanks = np.flatnonzero(~rows.labelled)
        timed = rows.inputs.rows(blanks).panel(rows.task[blanks])
        return timed is not None and bool(rows.label_history().forecasts(timed).all())


def _write(
    results: LazyFrame, folder: Path, table: PartitionedTable, fitted: Fitted, counted: str | None = None
) -> tuple[int, int]:
    empty, permissions = table.layout.table(), table.layout.permissions & fitted.run.permissions
    names = [empty.header(name) for name in fitted.pipeline.table_schema.task_columns if empty.has(name)]
    return write_parts(results, folder, permissions, names, counted)
