"""`Prior.check` of a table in partitions. The order and the threshold for suspects are those of all rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.api.checking import (
    FALSE_DISCOVERIES,
    as_judged,
    check_has_labels,
    judged_rows,
    suspect_threshold,
)
from fewbayes.api.filling import beside, empty_labels
from fewbayes.api.fitted import Fitted
from fewbayes.api.partitioned.job import Batch, Job
from fewbayes.core.arguments import share
from fewbayes.data.partitions.layout import ORDER, by_position, unpacked, with_index
from fewbayes.data.partitions.lazy import PLACE, LazyFrame, gathered, mapped, placed

# The rows are sorted by these, in which a row that cannot be judged comes last.
_P_VALUE, _USUALNESS = "p_value", "usualness"
_SAMPLED = 1000  # rows of each partition, which place the partitions' borders to within a few per cent


def checked(fitted: Fitted, data: Any, level: float) -> LazyFrame:
    """Rows from files also get the columns `file` and `row`."""
    level, job = share(level, "The level"), Job.of(fitted, data, check_has_labels)
    layout, count, classes = job.tasks.layout, job.tasks.rows.npartitions, fitted.pipeline.classes
    numbers = ["probability"] if classes else ["lower", "upper"]
    added = pd.DataFrame({"prediction": empty_labels(classes)} | dict.fromkeys([*numbers, "p_value"], 0.0))
    if layout.path:
        added = pd.concat([pd.DataFrame({"file": pd.Series(dtype=str), "row": 0}), added], axis=1)
    like = beside(layout.empty, added.assign(suspect=False))
    rows = job.mapped(
        partial(_judged, level, added.columns.tolist()), like=_packed(like.iloc[:, :-1], 0.0, 0.0, 0)
    )
    summaries = gathered(mapped(rows, _summary, like=_summary(rows._meta)))
    verdict = mapped(summaries, partial(_verdict, count), like=_verdict(count, summaries._meta))
    mark = partial(_marked, like.shape[1] - 1)
    rows = mapped(rows, mark, verdict, like=mark(rows._meta, verdict._meta))
    return mapped(placed(rows, count, [_P_VALUE, _USUALNESS, ORDER]), partial(unpacked, like=like), like=like)


def _packed(rows: pd.DataFrame, p_value: Any, usualness: Any, order: Any) -> pd.DataFrame:
    return with_index(rows).assign(**{_P_VALUE: p_value, _USUALNESS: usualness, ORDER: order})


def _judged(level: float, columns: list[str], batches: Iterator[Batch]) -> Iterator[pd.DataFrame]:
    for rows, packed in batches:
        if not rows.labelled.any():
            continue
        assert rows.regular is not None
        judged = judged_rows(rows, level)
        given = as_judged(rows, judged.index.to_numpy())
        if given.row_numbers is not None:
            judged = judged.assign(file=pd.Series(given.parts).astype(str).array, row=given.row_numbers)
        frame = pd.concat([by_position(given.cells), by_position(judged.reindex(columns=columns))], axis=1)
        p_value, usualness = judged["p_value"].fillna(2).to_numpy(), -judged["surprise"].fillna(0).to_numpy()
        order = packed[ORDER].to_numpy()[rows.regular.source[judged.index]]
        yield _packed(frame.set_axis(given.cells.index), p_value, usualness, order)


def _ranks(rows: pd.DataFrame) -> NDArray[np.complex128]:
    """Complex numbers sort by their real part, and then by the other."""
    return rows[_P_VALUE].to_numpy() + 1j * np.nan_to_num(rows[_USUALNESS].to_numpy())


def _summary(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that might be suspects, and a sample of all in which each `stands_for` some."""
    rows = rows[[_P_VALUE, _USUALNESS]]
    sample = rows.iloc[:: 1 + len(rows) // _SAMPLED]
    counts = np.diff(np.linspace(0, len(rows), len(sample) + 1).astype(np.int64))
    least = rows[rows[_P_VALUE] <= FALSE_DISCOVERIES]
    return pd.concat([sample.assign(stands_for=counts), least.assign(stands_for=0)])


def _verdict(partitions: int, summary: pd.DataFrame) -> pd.DataFrame:
    """The last row of each partition of the result, each with the `threshold`."""
    summary = summary.sort_values([_P_VALUE, _USUALNESS])
    sample, least = summary[summary["stands_for"] > 0], summary[summary["stands_for"] == 0]
    count = int(sample["stands_for"].sum())
    lasts = sample["stands_for"].cumsum().searchsorted(count * np.arange(1, partitions + 1) // partitions)
    threshold = suspect_threshold(least[_P_VALUE].to_numpy(), count)
    return sample.iloc[lasts if count else []].assign(threshold=threshold)


def _marked(position: int, rows: pd.DataFrame, verdict: pd.DataFrame) -> pd.DataFrame:
    marked = rows.assign(**{PLACE: _ranks(verdict)[:-1].searchsorted(_ranks(rows))})
    marked.insert(position, str(position), rows[_P_VALUE] <= verdict["threshold"].max())
    return marked
