"""`Prior.fill` of a table in partitions."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fewbayes.api.filling import Asked, beside, blank_rows
from fewbayes.api.fitted import Fitted
from fewbayes.api.partitioned.job import Batch, Job
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.schema import Targets
from fewbayes.data.partitions.layout import KEY, ORDER, POSITION_BITS, ROW, by_position, unpacked, with_index
from fewbayes.data.partitions.lazy import PLACE, LazyFrame, mapped, placed
from fewbayes.data.partitions.partitioned_table import place_of

_STEP = "step"  # orders one task's rows of the horizon


def filling_job(fitted: Fitted, data: Any, horizon: int | None) -> Job:
    return Job.of(fitted, data, partial(_check_has_blanks, horizon), horizon)


def filled(fitted: Fitted, data: Any, asked: Asked, horizon: int | None) -> LazyFrame:
    """The given rows come in their order. Those of the horizon follow, in the order of their keys."""
    added, job = asked.empty(fitted.pipeline.classes), filling_job(fitted, data, horizon)
    like, count = beside(empty_rows(job), added), job.tasks.rows.npartitions
    rows = job.mapped(partial(_filled, asked, count), like=_packed(like, 0, 0, 0))
    rows = placed(rows, 2 * count if horizon else count, [ORDER, _STEP])
    return mapped(rows, partial(unpacked, like=like), like=like)


def empty_rows(job: Job) -> pd.DataFrame:
    """The columns of the rows that are predicted. A horizon leaves the target empty."""
    layout = job.tasks.layout
    target = layout.table().column(job.fitted.pipeline.table_schema.target)
    is_whole = isinstance(dtype := layout.empty[target].dtype, np.dtype) and dtype.kind in "iu"
    return layout.empty.astype({target: float}) if is_whole else layout.empty


def _check_has_blanks(horizon: int | None, targets: Targets, reference: Table) -> None:
    if not (horizon and len(reference)):
        blank_rows(targets, reference)


def _packed(rows: pd.DataFrame, place: Any, order: Any, step: Any) -> pd.DataFrame:
    return with_index(rows).assign(**{PLACE: place, ORDER: order, _STEP: step})


def _filled(asked: Asked, partitions: int, batches: Iterator[Batch]) -> Iterator[pd.DataFrame]:
    for rows, packed in batches:
        if rows.labelled.all():
            continue
        assert rows.regular is not None
        prediction, source = rows.predict_blanks(), rows.regular.source[~rows.labelled]
        cells, added = prediction.rows, asked.of(prediction)
        is_given, given = source < len(packed), source.clip(max=len(packed) - 1)
        firsts = rows.regular.source[np.unique(rows.task, return_index=True)[1]]
        keys = packed[KEY].to_numpy()[firsts[rows.task[~rows.labelled]]]
        order = np.where(is_given, packed[ORDER].to_numpy()[given], keys)
        place = np.where(is_given, order >> POSITION_BITS, partitions + place_of(keys, partitions))
        if not rows.table.index_columns:  # no partition could number new rows without knowing of all others
            new = -1 if packed[ROW].dtype.kind in "iuf" else None
            cells = cells.set_axis(cells.index.where(is_given, new))
        frame = pd.concat([by_position(cells), by_position(_of_one_type(added))], axis=1)
        yield _packed(frame.set_axis(cells.index), place, order, source)


def _of_one_type(added: pd.DataFrame) -> pd.DataFrame:
    """A column can cross between workers only with one type, and "none of these" is text."""
    return added.astype({"prediction": str}) if added["prediction"].dtype == object else added
