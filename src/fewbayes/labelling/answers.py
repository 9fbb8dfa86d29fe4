"""The file of answers that lies beside a data file, and how it fills that file's empty targets.

It is JSON Lines. Each answer carries its row's cells, so it finds that row again after the data
has been sorted or added to, and is never given to a different one.
"""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fewbayes.core.atomic import replacing
from fewbayes.core.batches import Kind
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform, note
from fewbayes.core.permissions import UNRESTRICTED, permissions_from
from fewbayes.data.cells.read_options import ReadOptions
from fewbayes.data.cells.spelling import folded, spelling
from fewbayes.data.cells.table import Table
from fewbayes.data.cells.words import Words


@dataclass(frozen=True)
class Renaming:
    """A class was renamed or merged. It is kept only so that it can be undone."""

    name: str
    to: str
    positions: list[int]  # of the answers that it changed

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and isinstance(self.to, str) and isinstance(self.positions, list)):
            raise ValueError("its renaming is not described")


@dataclass(frozen=True)
class Answer:
    target: str
    answer: str | float | None  # a class, a number, or None for a skipped row
    position: int  # among the data's rows, from 0, when it was given
    cells: dict[str, str]  # the whole row at that time
    renamings: tuple[Renaming, ...] = ()  # those made after this answer, and before the next

    def __post_init__(self) -> None:
        is_number = isinstance(self.answer, int | float) and math.isfinite(self.answer)
        if not (is_number or isinstance(self.answer, str | None)):
            raise ValueError(f"{self.answer!r} is neither a class nor a number")
        if not (isinstance(self.position, int) and self.position >= 0 and isinstance(self.cells, dict)):
            raise ValueError("its row is not described")
        if not all(isinstance(each, str) for each in (self.target, *self.cells.values())):
            raise ValueError("its target and cells must be text")

    def is_about(self, target: str) -> bool:
        return folded(self.target) == folded(target)

    @cached_property
    def line(self) -> str:
        fields = {name: value for name, value in asdict(self).items() if value != ()}
        return json.dumps(fields, ensure_ascii=False) + "\n"

    @classmethod
    def of_line(cls, line: bytes) -> "Answer":
        stored = cls(**json.loads(line))
        renamings: Iterable[Any] = stored.renamings
        return replace(stored, renamings=tuple(Renaming(**each) for each in renamings))


def answers_path(data: str | os.PathLike[str]) -> Path:
    whole = Path(data).expanduser().resolve()
    return whole.parent / f"{whole.name}.answers.jsonl"


def read_answers(path: Path) -> list[Answer]:
    try:
        lines = path.read_bytes().splitlines() if path.exists() else []
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    answers = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                answers.append(Answer.of_line(line))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{path}, line {number}, is not an answer ({error}). Correct or delete that line."
            ) from None
    return answers


def write_answers(path: Path, answers: Iterable[Answer], permissions: int = UNRESTRICTED) -> None:
    """Write the answers through to the disk. A kill at any moment leaves either the old file or the new."""
    with replacing(path, permissions) as temporary:
        # A file name that is not valid Unicode becomes the JSON escape that reads back as it.
        temporary.write_text(
            "".join(each.line for each in answers), encoding="utf-8", errors="backslashreplace"
        )
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class RowTexts:
    """A table's rows as text that does not depend on reading options or the working folder."""

    def __init__(self, table: Table) -> None:
        plain = replace(table, options=ReadOptions())
        self._count = len(table)
        self._columns: dict[str, Words] = {}
        for name in table.headers:
            with suppress(InputError):  # a column of lists, which nothing is learnt from
                self._columns[name] = plain.words(name)
        if table.is_image_folder and table.path is not None:
            paths = [Path(each).relative_to(table.path).as_posix() for each in table.values("image")]
            self._columns["image"] = Words(np.arange(len(table)), paths)

    def __len__(self) -> int:
        return self._count

    def has(self, names: Iterable[str]) -> bool:
        return all(name in self._columns for name in names)

    def remaining(self, row: Mapping[str, str]) -> dict[str, str]:
        """An earlier row's cells, in the columns that are still here."""
        return {name: cell for name, cell in row.items() if name in self._columns}

    def row(self, position: int, names: Iterable[str] | None = None) -> dict[str, str]:
        columns = self._columns if names is None else {name: self._columns[name] for name in names}
        return {name: words.distinct[words.codes[position]] for name, words in columns.items()}


def with_column(table: Table, target: str) -> Table:
    """`table` with an empty target column, if it has none yet."""
    return table if table.has(target) else table.with_columns({target: None})


def place(answers: Sequence[Answer], cells: RowTexts, target: str) -> dict[int, int]:
    """The row that each answer about `target` belongs to, by the answer's index."""
    by_columns: dict[tuple[str, ...], dict[int, Answer]] = defaultdict(dict)
    for index, each in enumerate(answers):
        if each.is_about(target):
            by_columns[tuple(each.cells)][index] = each
    rows: dict[int, int] = {}
    moved = []
    for names, group in by_columns.items():
        in_place, elsewhere = _sorted_by_place(group, cells, target)
        if not cells.has(names):
            if not cells.remaining(dict.fromkeys(names, "")).keys() - {target}:
                continue
            if elsewhere:
                # Rows have moved, and those that differed only in a lost column cannot be told apart.
                twins = _positions(cells, cells.remaining(answers[elsewhere[0]].cells))
                is_sole = {index: len(twins[_key(cells, each)]) == 1 for index, each in group.items()}
                in_place, elsewhere = (
                    [each for each in part if is_sole[each]] for part in (in_place, elsewhere)
                )
        rows |= {index: group[index].position for index in in_place}
        moved.append(elsewhere)
    taken = set(rows.values())
    for indices in filter(None, moved):
        same = _positions(cells, cells.remaining(answers[indices[0]].cells))
        for index in indices:
            row = next((at for at in same[_key(cells, answers[index])] if at not in taken), None)
            if row is not None:
                rows[index] = row
                taken.add(row)
    return dict(sorted(rows.items()))


def _sorted_by_place(
    answers: Mapping[int, Answer], cells: RowTexts, target: str
) -> tuple[list[int], list[int]]:
    """The answers whose row is where it was, and those whose row has moved or changed.

    An answer whose row has since been given a label in the data is in neither list.
    """
    in_place, elsewhere = [], []
    for index, each in answers.items():
        then = cells.remaining(each.cells)
        now = cells.row(each.position, then) if each.position < len(cells) else {}
        if now == then:
            in_place.append(index)
        elif now | {target: ""} != then | {target: ""}:
            elsewhere.append(index)
    return in_place, elsewhere


def _key(cells: RowTexts, answer: Answer) -> tuple[str, ...]:
    return tuple(cells.remaining(answer.cells).values())


def _positions(cells: RowTexts, names: Iterable[str]) -> dict[tuple[str, ...], list[int]]:
    positions = defaultdict(list)
    for position in range(len(cells)):
        positions[tuple(cells.row(position, names).values())].append(position)
    return positions


def tell_of_use(
    answers: Sequence[Answer], rows: Mapping[int, int], cells: RowTexts, target: str, source: Path
) -> None:
    """Tell the user how many answers were read, and how many no longer match a row."""

    def is_in_the_data(each: Answer) -> bool:
        copied = cells.remaining(each.cells) | {target: spelling(each.answer)}
        return each.position < len(cells) and cells.row(each.position, copied) == copied

    labels = [
        index for index, each in enumerate(answers) if each.is_about(target) and each.answer is not None
    ]
    unused = [index for index in labels if index not in rows and not is_in_the_data(answers[index])]
    if labels:
        inform(f"Answers read from {source}: {len(labels) - len(unused):,}.")
    if unused:
        note(
            f"Not used: {len(unused):,} of the answers in {source}, such as number {unused[0] + 1}. "
            "Their rows have since been changed, removed or given a label in the data itself."
        )


def filled(table: Table, target: str, labels: Mapping[int, str | float | None]) -> Table:
    """`table` with those rows' targets set. Labels given as text are classes, even 1, 2 and 3."""
    position = table.position(target)
    values = table.cells.iloc[:, position].to_numpy(dtype=object, copy=True)
    for row, label in labels.items():
        if label is not None:
            values[row] = label
    cells = table.cells.copy(deep=False)
    column = pd.Series(values, cells.index, dtype=object)
    has_numerals = any(isinstance(label, str) and _is_numeral(label) for label in labels.values())
    is_category = has_numerals or table.is_categorical(target)
    cells[table.column(target)] = column.astype("category") if is_category else column
    return replace(table, cells=cells, taken_from=None)


def _is_numeral(label: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.,]+", label) is not None


def with_answers(table: Table, path: str | os.PathLike[str], target: str, quietly: bool = False) -> Table:
    """`table`, read from `path`, with the targets that were given on the labelling page filled in."""
    source = answers_path(path)
    answers = read_answers(source)
    if not any(each.is_about(target) for each in answers):
        return table
    table = with_column(table, target).restricted_to(permissions_from(source))
    target = table.headers[table.position(target)]
    cells = RowTexts(table)
    rows = place(answers, cells, target)
    if not quietly:
        tell_of_use(answers, rows, cells, target, source)
    return filled(table, target, {row: answers[index].answer for index, row in rows.items()})


def answered_kind(path: str | os.PathLike[str], target: str) -> Kind | None:
    """Whether the latest answer about `target` was given as a number or as a class, such as 1, 2 or 3."""
    for each in reversed(read_answers(answers_path(path))):
        if each.is_about(target) and each.answer is not None:
            return "classification" if isinstance(each.answer, str) else "regression"
    return None
