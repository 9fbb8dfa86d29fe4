"""Lines of delimited text as rows of cells."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress

from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note

_QUOTED = re.compile(r' *"((?:[^"]|"")*)" *')


def records(
    head: list[str], lines: Iterator[str], delimiter: str, name: str, first: int = 1
) -> Iterator[list[str]]:
    """The rows in `lines`, numbered from `first`. The file's `head` shows how it is written."""
    if delimiter == "\t":
        counts = [line.count("\t") for line in head]
        usual = next(iter(Counter(filter(None, counts)).most_common(1)), (0, 0))[0]
        return _tabbed(lines, next((count for count in counts if count >= usual), 0))
    # Spaces before a quoted cell would make its quotes plain text.
    is_spaced = any(re.search(rf'{re.escape(delimiter)} +"[^"{re.escape(delimiter)}]', line) for line in head)
    return _quoted(lines, delimiter, is_spaced, name, first)


def _quoted(
    lines: Iterator[str], delimiter: str, is_spaced: bool, name: str, first: int
) -> Iterator[list[str]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    number, line = first - 1, 0
    is_noted = False
    try:
        for number, cells in enumerate(reader, first):
            breaks, line = reader.line_num - line - 1, reader.line_num
            if breaks and not is_noted and (is_noted := _swallows_rows(cells, delimiter, breaks)):
                note(
                    f"{name}, row {number} has a quoted cell that takes in {breaks:,} more lines, which look "
                    'like rows. If the quote mark is part of the text, write the cell as """so".'
                )
            yield cells
    except csv.Error as error:
        raise InputError(
            f'{name}, row {number + 1} cannot be read ({error}). Close each quote, and write "" for a '
            "quote inside a quoted cell."
        ) from None


def _swallows_rows(cells: list[str], delimiter: str, breaks: int) -> bool:
    widths = {line.count(delimiter) + 1 for line in delimiter.join(cells).splitlines()}
    return widths == {len(cells)} and (len(cells) - 1) * breaks > 2


def _tabbed(lines: Iterator[str], tabs: int) -> Iterator[list[str]]:
    """Quote marks are text, except around a whole cell, which may hold tabs or line breaks but not rows."""
    ahead: deque[str] = deque()
    while (line := ahead.popleft() if ahead else next(lines, None)) is not None:
        cells = line.rstrip("\r\n").split("\t")
        if '"' in line:
            if any(cell.startswith('"') and not _QUOTED.fullmatch(cell) for cell in cells):
                joined = _across_breaks(line, ahead, lines, tabs)
                if joined is not None:
                    yield joined
                    continue
            cells = [match[1].replace('""', '"') if (match := _QUOTED.fullmatch(c)) else c for c in cells]
        yield cells


def _across_breaks(line: str, ahead: deque[str], lines: Iterator[str], tabs: int) -> list[str] | None:
    """The row that starts here, if quoting explains it. Otherwise the lines looked at go back to `ahead`."""
    taken = [line]

    def following() -> Iterator[str]:
        yield line
        while (later := ahead.popleft() if ahead else next(lines, None)) is not None:
            taken.append(later)
            if all(each.count("\t") == tabs for each in taken[-2:]):
                return
            yield later

    with suppress(csv.Error):
        cells = next(csv.reader(following(), delimiter="\t", strict=True))
        if len(cells) == tabs + 1 or (len(taken) == 1 and line.count("\t") != tabs):
            return cells
    ahead.extendleft(reversed(taken[1:]))
    return None
