"""Columns that put rows into groups: tasks, perhaps nested, and the levels of a shrunken effect."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.batches import LEVEL_BITS
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError, listing
from fewbayes.core.feedback import note
from fewbayes.core.terminal import command_line
from fewbayes.data.cells.column_types import column_type, has_plain_fractions
from fewbayes.data.cells.numbers import read_numbers
from fewbayes.data.cells.spelling import NEVER_NAMES, name_hash, spelling
from fewbayes.data.cells.table import Table
from fewbayes.data.columns import column_names

Names = NDArray[np.object_]
TaskNumbers = NDArray[np.intp] | None  # each row's task, numbered from 0

_JOINER = " / "
_COLUMNS_TRIED = 30  # as outer groups, which bounds the time on a wide table
# These are judgements, and decide only whether a note is given.
_FEWEST_ROWS_PER_LEVEL = 4  # of an outer group
_LEAST_RESTARTING = 0.9  # the share of rows whose task must fit a count that restarts in each outer group
_MANY_OUTER_LEVELS = 4  # enough to be schools or sites, and not the arms of a trial
_FRACTION = re.compile(r"-?\d*[.,]\d+(?:e-?\d+)?")


def task_names(table: Table, columns: Sequence[str], note: Callable[[str], None]) -> Names | None:
    """One name for each combination, as text: 7 and '7' are one task, and '007' is another."""
    present = [name for name in columns if table.has(name)]
    if not present:
        return None
    names = reduce(lambda outer, inner: outer + _JOINER + inner, (_names(table, c, note) for c in present))
    if (absent := [name for name in columns if name not in present]) and len(set(names)) > 1:
        raise InputError(
            f"{table.name} has no column {absent[0]!r}, and a task is one combination of {listing(columns)}."
        )
    return names


def _names(table: Table, column: str, note: Callable[[str], None]) -> Names:
    words = table.words(column)
    if "" in words.distinct:
        place = table.where(words.first_row([not word for word in words.distinct]))
        raise InputError(f"{place}: the task column {column!r} is empty. Name each row's task.")
    usual = table.usual_spellings(column, words)
    if merged := listing(sorted(set(words.distinct) - set(usual))):
        note(f"Tasks that differ only in case are one: {merged} took the commoner spelling.")
    return np.array(usual, dtype=object)[words.codes]


def level_names(table: Table, column: str) -> Names:
    """Each row's level, or '' if it is empty. It is in lower case, so that any two tables agree."""
    words = table.words(column)
    levels = ["" if word in NEVER_NAMES else word.casefold() for word in words.distinct]
    return np.array(levels, dtype=object)[words.codes]


def nested_level_names(table: Table, columns: Sequence[str]) -> Names:
    """Each row's innermost level, joined to the outer ones. All are '' if a column is absent."""
    if not all(map(table.has, columns)):
        return np.full(len(table), "", dtype=object)
    return reduce(lambda outer, inner: outer + _JOINER + inner, (level_names(table, c) for c in columns))


def level_hashes(levels: NDArray[Any]) -> NDArray[np.int64]:
    """(rows, 2): the halves of the hash of each row's level, as `Problem.groupings` has them."""
    codes, distinct = pd.factorize(levels, use_na_sentinel=False)
    hashes = np.array([name_hash(spelling(level)) for level in distinct.tolist()], np.int64)[codes]
    return np.stack([hashes >> LEVEL_BITS, hashes], 1) % 2**LEVEL_BITS


def follows_task(codes: NDArray[np.intp], groups: TaskNumbers) -> bool:
    """Whether each of several tasks has one value throughout."""
    if groups is None or groups.max() == 0:
        return False
    of_task = np.zeros(groups.max() + 1, dtype=np.intp)
    of_task[groups] = codes
    return bool((of_task[groups] == codes).all())


def filled_rows(table: Table, name: str, tasks: Indices) -> tuple[Indices, NDArray[np.bool_]]:
    """(tasks,) twice: a row whose cell is filled, or else -1, and whether another holds another value."""
    rows, varies = np.full(tasks.max() + 1, -1), np.zeros(tasks.max() + 1, bool)
    with suppress(InputError):  # lists and the like are not carried
        codes = _cell_codes(table, name)
        filled = np.flatnonzero(codes >= 0)
        rows[tasks[filled]] = filled
        varies[tasks[filled][codes[filled] != codes[rows[tasks[filled]]]]] = True
    return rows, varies


def _cell_codes(table: Table, name: str) -> Indices:
    """A number for each distinct value, and -1 for an empty cell."""
    if has_plain_fractions(table, name):  # which are too many to spell out
        return pd.factorize(read_numbers(table, name).values)[0]
    words = table.words(name)
    return np.where(words.is_missing[words.codes], -1, words.codes)


def note_if_nested(table: Table, task: str, others: Sequence[str]) -> None:
    """Note if tasks are called 1, 2, 3 or A, B, C afresh in each level of another column."""
    words = table.words(task)
    ranks = _ranks_in_count([word.casefold() for word in words.distinct])
    if ranks is None:
        return
    inner = ranks[words.codes]
    is_named_so = column_names.INNER_GROUP.fullmatch(column_names.name_words(task)) is not None
    for name in others[:_COLUMNS_TRIED]:
        if has_plain_fractions(table, name):
            continue
        outer, levels = pd.factorize(level_names(table, name))
        is_axis = column_names.AXIS.search(column_names.name_words(name))
        if (
            is_axis
            or not 2 <= len(levels) <= len(table) / _FEWEST_ROWS_PER_LEVEL
            or any(map(_FRACTION.fullmatch, levels))
        ):
            continue
        pairs = np.unique(outer * len(ranks) + inner)
        tasks_in = np.bincount(pairs // len(ranks))
        restarts = (inner < tasks_in[outer]).mean() > _LEAST_RESTARTING and np.median(tasks_in) >= 2
        comes_first = table.position(name) < table.position(task) and len(levels) >= len(ranks)
        is_in_blocks = np.count_nonzero(np.diff(outer)) == len(levels) - 1 > 1
        is_many = is_named_so and len(levels) >= _MANY_OUTER_LEVELS and column_type(table, name) == "words"
        if restarts and len(table) >= 2 * len(pairs) and (comes_first or is_in_blocks or is_many):
            note(
                f"The tasks in {task!r} are numbered afresh in each {name!r}, and those with one number are "
                f"taken as one task. If they are different tasks, pass task=[{name!r}, {task!r}] or "
                f"{command_line(['--task', name, '--task', task])}."
            )
            return


def _ranks_in_count(names: list[str]) -> NDArray[np.intp] | None:
    """Each name's place, if a few names differ only by counting from 0, 1 or A."""
    stems = {name.rstrip("0123456789") if name[-1].isdigit() else name[:-1] for name in names}
    if not (2 <= len(names) <= len(ascii_lowercase) and len(stems) == 1):
        return None
    ends = [name.removeprefix(next(iter(stems))).lstrip("0") or "0" for name in names]
    for count in (list(ascii_lowercase), [*map(str, range(27))], [*map(str, range(1, 27))]):
        if set(ends) == set(count[: len(ends)]):
            return np.array([count.index(end) for end in ends])
    return None
