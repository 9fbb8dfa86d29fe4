"""Rows that repeat an earlier one exactly, and so are no new evidence."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.episodes import Indices
from fewbayes.core.wording import counted
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.table_schema import TableSchema

# These thresholds are judgements. They trade counting a row twice against dropping a real one.
_CHANCE_MARGIN = 5  # repeats are copies if there are this many times more than chance would give
_EXTRA_REPEATS = 3  # and this many more besides, since a small count varies
_LEAST_COPIED = 0.05  # and if they are at least this share of the rows
_RARE_TARGET = 0.03  # only the repeats of a target that a smaller share of rows have are evidence
_COPIES_P_VALUE = 0.01  # the most that the chance of all the repeated targets may be
_FEWEST_DISTINCT_ROWS = 10  # fewer may each occur equally often by chance
_LEAST_AGREEING = 0.9  # if this share of otherwise equal pairs share the target, the columns identify rows
_LEAST_DISTINCT = 0.4  # if a smaller share of rows is distinct, a few combinations fill the table
# Targets with fractions seldom agree by chance, so they are discounted in two ways.
_FINE_OWN_COUNT = 0.98  # nearly all of a row's own count is taken out of its target's frequency
_FINE_AGREEMENT = 0.2  # two agree at least this often, relative to a uniform draw from those seen


class AlikeRows(NamedTuple):
    """A table's labelled rows."""

    rows: Indices
    tasks: Indices
    columns: list[pd.Series]  # all but the target
    values: NDArray[Any]
    alike: Indices  # equal for rows that are the same but for the target
    same: Indices  # equal for rows that are the same throughout

    @classmethod
    def of(cls, schema: TableSchema, table: Table) -> "AlikeRows | None":
        """None if no two are alike."""
        values, labelled = schema.target_column.read(table)
        rows = np.flatnonzero(labelled)
        alike, columns = np.zeros(len(rows), dtype=np.int64), []
        for at, name in enumerate(table.headers):
            if at != table.position(schema.target):
                columns.append(table.series(name).iloc[rows])
                alike = _combined(alike, columns[-1])
                if alike.max(initial=-1) + 1 == len(rows):
                    return None
        names = schema.tasks(table)
        tasks = np.zeros(len(rows), dtype=np.int64) if names is None else pd.factorize(names[rows])[0]
        same = _combined(alike, pd.factorize(values[rows])[0])
        return cls(rows, tasks, columns, values[rows], alike, same) if len(rows) else None

    @property
    def earlier(self) -> Indices:
        """How many rows before each are the same as it."""
        return np.asarray(pd.Series(self.same).groupby(self.same).cumcount(), np.int64)


def duplicate_rows(schema: TableSchema, table: Table) -> NDArray[np.bool_]:
    """(rows,): labelled rows that copy an earlier one in every column, with a note of how many.

    Where targets take few values, as ratings do, different rows are often equal. Those are not marked.
    """
    copies, own = np.zeros(len(table), dtype=bool), AlikeRows.of(schema, table)
    if own and (whole := own if table.reference is None else AlikeRows.of(schema, table.reference)):
        counts = np.bincount(whole.same)
        if len(counts) >= _FEWEST_DISTINCT_ROWS and (times := np.gcd.reduce(counts)) > 1:
            # The whole table is there several times over.
            copies[own.rows] = own.earlier >= np.bincount(own.same)[own.same] / times
        elif _are_copies(whole):
            copies[own.rows] = own.earlier > 0
    if count := int(copies.sum()):
        schema.note_once(
            f"{table.name} has {counted(count, 'exact duplicate')} of earlier rows, starting with "
            f"{table.where(int(copies.argmax()))}. Each row is counted once. If they are separate "
            "measurements, add a column that tells them apart."
        )
    return copies


def _are_copies(rows: AlikeRows) -> bool:
    _, tasks, columns, values, alike, same = rows
    target = pd.factorize(values)[0]
    _, firsts, counts = np.unique(same, return_index=True, return_counts=True)
    # The chance that another row has each one's target. Whole numbers may come from a short scale.
    is_fine = values.dtype.kind == "f" and (values % 1 != 0).any()
    chance = (np.bincount(target[firsts])[target[firsts]] - (_FINE_OWN_COUNT if is_fine else 0)) / len(firsts)
    if _pairs(same) >= _LEAST_AGREEING * _pairs(alike):  # the other columns tell different rows apart
        # The same happens where they determine the target and a few combinations fill the table.
        is_sparse = len(firsts) >= _LEAST_DISTINCT * len(same)
        is_unlikely = is_sparse and _pairs(same) > _CHANCE_MARGIN * _chance_pairs(tasks, columns, firsts)
        is_significant = np.log(chance[counts > 1]).sum() < np.log(_COPIES_P_VALUE)
        are_copies = (is_unlikely or chance.mean() < _RARE_TARGET) and is_significant
    else:
        rare = chance[same] < _RARE_TARGET
        distinct = firsts[chance < _RARE_TARGET]
        agreeing = _pairs(_combined(tasks[distinct], target[distinct])) / max(_pairs(tasks[distinct]), 1)
        expected = _pairs(alike[rare]) * max(
            agreeing, (_FINE_AGREEMENT if is_fine else 1) / (target.max() + 1)
        )
        repeats = np.count_nonzero(rows.earlier[rare])
        are_copies = repeats > max(_CHANCE_MARGIN * expected + _EXTRA_REPEATS, _LEAST_COPIED * len(same))
    return bool(are_copies)


def _chance_pairs(tasks: Indices, columns: list[pd.Series], rows: Indices) -> float:
    """How many pairs of a task's `rows` would agree in all columns, if those were independent."""
    pairs = max(_pairs(tasks[rows]), 1)
    return pairs * math.prod(_pairs(_combined(tasks[rows], each.iloc[rows])) / pairs for each in columns)


def _combined(codes: Indices, column: pd.Series | Indices) -> Indices:
    others, levels = pd.factorize(column.astype(str) if column.dtype == object else column)
    return pd.factorize(codes * (len(levels) + 1) + others + 1)[0].astype(np.int64)


def _pairs(codes: Indices) -> float:
    counts = np.bincount(codes)
    return float(counts @ (counts - 1)) / 2
