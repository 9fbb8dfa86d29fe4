"""Reading delimited text and JSON Lines."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, groupby, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd

from fewbayes.core.errors import InputError
from fewbayes.data.cells.limits import BLOCK_BYTES, check_size
from fewbayes.data.cells.read_options import ReadOptions, option
from fewbayes.data.cells.table import SHOWN_CHARACTERS, Table
from fewbayes.data.files.grid import HEAD_ROWS, table_in
from fewbayes.data.files.quoting import records
from fewbayes.data.files.summary_rows import without_summaries

_DELIMITERS = "\t;|,"  # a tie goes to the first, which is the least likely to be part of a cell
_SNIFFED_LINES = 60  # enough to get past a title and remarks to the table's rows
_MOST_NULS = 0.2  # the share of characters; UTF-16 read as UTF-8 has about a half
_BREAK = re.compile(r"\r\n?|\n")


@contextmanager
def _open_text(path: Path, options: ReadOptions) -> Iterator[TextIO]:
    try:
        with path.open(encoding=options.encoding or "utf-8-sig", newline="") as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{path.name} is not {options.encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding: "
            f"{option('encoding', 'cp1252')} for Excel's plain CSV, or utf-16 for its Unicode Text."
        ) from None
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(f"{options.encoding!r} is no encoding. Use one such as utf-8 or cp1252.") from None


def _head(lines: Iterator[str], name: str, options: ReadOptions) -> tuple[list[str], str]:
    """The first lines, and the delimiter."""
    head = list(islice(lines, _SNIFFED_LINES))
    if "".join(head).count("\0") > _MOST_NULS * len("".join(head)):
        raise InputError(f"{name} is not a text table. If it is UTF-16, pass {option('encoding', 'utf-16')}.")
    # Excel lets a first line such as sep=; state the delimiter.
    if stated := head and re.fullmatch(r"sep=([^\r\n])[\r\n]*", head[0], re.IGNORECASE):
        head[0] = "\n"
    return head, options.separator or (stated[1] if stated else _sniff(head))


def read_delimited(path: Path, options: ReadOptions) -> Table:
    with _open_text(path, options) as file:
        head, delimiter = _head(file, path.name, options)
        if head and path.is_file():  # a pipe can be read only once
            _check_lines(path, min(line.count(delimiter) for line in head[len(head) // 2 :]) + 1)
        rows = records(head, chain(head, file), delimiter, path.name)
        return table_in(enumerate(rows, 1), path, options, delimiter)


class Stretch(NamedTuple):
    """Some successive rows of delimited text."""

    position: int  # of the first, as `seek` takes it
    rows: range  # as a spreadsheet numbers them


def stretches(path: Path, options: ReadOptions, characters: int) -> list[Stretch]:
    """The file in stretches of about that length. It is read through, since a cell may hold a line break."""
    with _open_text(path, options) as file:
        head, delimiter = _head(file, path.name, options)
        read = used = length = number = 0

        def lines() -> Iterator[str]:
            nonlocal read
            file.seek(0)
            while line := file.readline():  # iterating over the file itself would disable `tell`
                read += 1
                yield line

        starts, top = [(0, 1)], _top_rows(options)
        for number, cells in enumerate(records(head, lines(), delimiter, path.name), 1):
            text = delimiter.join(cells)
            length, used = length + len(text), used + 1
            if "\n" in text or "\r" in text:
                used += len(_BREAK.findall(text))
            if length > characters and number > top and used == read:  # the reader may have looked ahead
                starts.append((file.tell(), number + 1))
                length = 0
    ends = [*(first for _, first in starts[1:]), number + 1]
    return [Stretch(at, range(first, end)) for (at, first), end in zip(starts, ends, strict=True)]


def read_stretch(path: Path, options: ReadOptions, stretch: Stretch) -> Table:
    """The top of the file is read too, so that every stretch finds the same header."""
    with _open_text(path, options) as file:
        head, delimiter = _head(file, path.name, options)
        lines, top = chain(head, file), []
        if stretch.position:
            top = list(enumerate(islice(records(head, lines, delimiter, path.name), _top_rows(options)), 1))
            file.seek(stretch.position)
        rows = records(head, file if top else lines, delimiter, path.name, stretch.rows.start)
        table = table_in(chain(top, zip(stretch.rows, rows, strict=False)), path, options, delimiter)
    assert table.row_numbers is not None
    return table.take(table.row_numbers >= stretch.rows.start)


def _top_rows(options: ReadOptions) -> int:
    return HEAD_ROWS + (options.header_row or 0)


def _check_lines(path: Path, columns: int) -> None:
    """Refuse too large a file at once, by counting its lines, which is far quicker than reading them."""
    with path.open("rb") as file:
        lines = sum(block.count(b"\n") for block in iter(lambda: file.read(BLOCK_BYTES), b""))
    check_size(path.name, lines - 1, columns)


def _sniff(lines: list[str]) -> str:
    """The delimiter that gives the longest run of equally wide rows.

    CleverCSV is not used, because it splits rows such as `38,27;38,27` at their commas, even below `a;b`.
    """
    rows = [line for line in re.split("[\r\n]", re.sub(r'"[^"]*"', "q", "".join(lines))) if line.strip()]

    def longest_run(delimiter: str) -> int:
        counts = [row.count(delimiter) for row in rows]
        # A mark that is in neither the first line nor a third of the others is text, not a delimiter.
        if not any(counts[:1]) and sum(map(bool, counts)) < max(2, len(rows) / 3):
            return 0
        return max(len(list(run)) for count, run in groupby(counts) if count)

    best = max(_DELIMITERS, key=longest_run)
    return best if longest_run(best) else ","


def read_json_lines(path: Path, options: ReadOptions) -> Table:
    _check_lines(path, 1)
    objects, numbers = [], []
    keys: set[str] = set()
    with _open_text(path, options) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"{path.name}, row {number} holds {line.strip()[:SHOWN_CHARACTERS]!r}. "
                    'JSON Lines has one object on each line, such as {"dose": 2, "score": null}.'
                )
            objects.append(record)
            numbers.append(number)
            keys.update(record)
            check_size(path.name, len(objects), len(keys))
    if not keys:
        raise InputError(f"{path.name} is empty.")
    cells = pd.DataFrame(objects, dtype=object)
    return without_summaries(Table(cells, path.name, options, path, np.array(numbers)))
