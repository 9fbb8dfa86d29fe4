"""Finding the table in a grid of cells: below any title, without empty rows or margins."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute

from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform, note
from fewbayes.data.cells.limits import check_size
from fewbayes.data.cells.read_options import ReadOptions, option
from fewbayes.data.cells.spelling import spelling
from fewbayes.data.cells.table import SHOWN_CHARACTERS, Table
from fewbayes.data.files.formulas import unguarded
from fewbayes.data.files.short_rows import check_short_rows
from fewbayes.data.files.summary_rows import is_summary_label, without_summaries

NumberedRow = tuple[int, Sequence[Any]]  # its number as a spreadsheet shows it, and its cells

HEAD_ROWS = 200  # the header is sought among the first so many rows
_FOOTER_ROWS = 10  # and remarks among the last so many
_CHUNK_CELLS = 200_000  # are held as Python objects at once, which bounds the memory
_FEWEST_CHUNK_ROWS = 200  # so that a wide table is not cut into very many small arrays
_UNIT = re.compile(r"[-–]|[(\[][^\d\s-].*[)\]]")
_REMARK = re.compile(r"(?:[`*(©]|# ).*|.*: .*|\S+(?: \S+){3,}")


def table_in(
    grid: Iterator[NumberedRow], path: Path, options: ReadOptions, delimiter: str | None = None
) -> Table:
    """The cells under the header. With a `delimiter`, they are text."""
    name, header_row = path.name, options.header_row
    rows = ((number, cells) for number, cells in grid if any(map(_is_filled, cells)))
    if header_row is not None:
        rows = (row for row in rows if row[0] >= header_row)
    head = list(islice(rows, HEAD_ROWS))
    if not head:
        raise InputError(f"{name} is empty{f' from row {header_row} on' if header_row else ''}.")
    start = 0 if header_row else _header_position(head)
    number, header = head[start]
    if start:
        inform(f"{name}: the column names are in row {number}; what is above them is skipped.")
    check_size(name, 0, len(header))
    below = head[start + 1 :]
    if below and all(_UNIT.fullmatch(spelling(cell)) for cell in below[0][1] if _is_filled(cell)):
        note(f"{name}, row {below.pop(0)[0]} is skipped: it seems to hold units, not values.")
    # The header recurs where files were joined end to end.
    body: Iterator[NumberedRow] = (row for row in chain(below, rows) if row[1] != header)
    if len(header) > 1:
        body = _without_footer(body, name)
    chunks: list[Any] = []
    numbers: list[int] = []
    short: dict[int, int] = {}
    while chunk := list(islice(body, max(_FEWEST_CHUNK_ROWS, _CHUNK_CELLS // len(header)))):
        numbers += [row[0] for row in chunk]
        check_size(name, len(numbers), len(header))
        short |= {number: len(cells) for number, cells in chunk if len(cells) < len(header)}
        cells = [row[1] if len(row[1]) == len(header) else _fitted(row, head[start], name) for row in chunk]
        chunks.append(_packed(cells) if delimiter else pd.DataFrame(cells, dtype=object))
    if not chunks:
        frame = pd.DataFrame(columns=range(len(header)))
    elif delimiter:
        frame = pyarrow.concat_tables(chunks).to_pandas().set_axis(range(len(header)), axis=1)
    else:
        frame = pd.concat(chunks, ignore_index=True)
    names = [spelling(unguarded(cell) if delimiter else cell) for cell in header]
    kept = [index for index, each in enumerate(names) if each or any(map(_is_filled, frame[index]))]
    frame = frame[kept].set_axis([names[index] or f"Unnamed: {index}" for index in kept], axis=1)
    table = without_summaries(Table(frame, name, options, path, np.array(numbers, dtype=np.int64), delimiter))
    if short:
        check_short_rows(table, short, kept, len(header))
    return table


def _packed(rows: Sequence[Sequence[str]]) -> Any:
    """The rows as an Arrow table, which takes far less memory than Python's strings."""
    height, width = len(rows), len(rows[0])
    by_row = pyarrow.array(list(chain.from_iterable(rows)), pyarrow.large_string())
    if pyarrow.compute.match_substring_regex(by_row, r"^\s*'").true_count:
        by_row = pyarrow.array(map(unguarded, chain.from_iterable(rows)), pyarrow.large_string())
    by_column = by_row.take(np.arange(height * width).reshape(height, width).T.ravel())
    return pyarrow.table({str(at): by_column.slice(at * height, height) for at in range(width)})


def _is_filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _header_position(head: list[NumberedRow]) -> int:
    """The first row about as full as the table's rows. Titles and remarks fill a cell or two."""
    filled = [[index for index, cell in enumerate(cells) if _is_filled(cell)] for _, cells in head]
    widths = Counter(len(cells) for _, cells in head)
    width = max(widths, key=lambda each: (widths[each], each))
    counts = sorted(len(each) for each, (_, cells) in zip(filled, head, strict=True) if len(cells) == width)
    # The fullest row may owe its place to a remark in the margin.
    fullest = counts[-2] if len(counts) > 2 and counts[-2] > 1 else counts[-1]
    for position, (_, cells) in enumerate(head):
        count = len(filled[position])
        is_remark = str(cells[0]).startswith("# ") and len(cells) != width
        # The corner may be blank, above a saved index.
        is_whole = count + (not _is_filled(cells[0]) and count > 0) >= fullest
        if not is_remark and (is_whole or count > max(2, fullest / 2)):
            return position
    return 0


def _without_footer(rows: Iterator[NumberedRow], name: str) -> Iterator[NumberedRow]:
    """Drop remarks from the end, even among totals, unless ordinary rows begin in the same way."""
    held: list[NumberedRow] = []
    ordinary: set[str] = set()
    is_first = True
    for row in rows:
        kind = _footer_kind(row[1])
        if (
            kind
            and kind not in ordinary
            and not is_first
            and len(held) < _FOOTER_ROWS
            and _may_end(row[1], kind)
        ):
            held.append(row)
            continue
        if kind or held:
            ordinary.update([kind], (_footer_kind(cells) for _, cells in held))
            yield from held
            held = []
        is_first = False
        yield row
    for number, cells in held:
        if _footer_kind(cells) == "a total":
            yield number, cells
        else:
            shown = _first_word(cells)[:SHOWN_CHARACTERS]
            note(f"{name}, row {number} is skipped: {shown!r} seems to be a remark.")


def _first_word(cells: Sequence[Any]) -> str:
    return str(next(filter(_is_filled, cells))).strip()


def _footer_kind(cells: Sequence[Any]) -> str:
    first = _first_word(cells)
    return "a remark" if _REMARK.fullmatch(first) else "a total" if is_summary_label(first) else ""


def _may_end(cells: Sequence[Any], kind: str) -> bool:
    """Whether a row may be part of a footer.

    A remark must be its row's only filled cell. In a row of two cells, it may be a text with no label yet.
    """
    return kind != "a remark" or (sum(map(_is_filled, cells)) == 1 and len(cells) != 2)


def _fitted(row: NumberedRow, header: NumberedRow, name: str) -> list[Any]:
    """The row at the header's width. Some programs drop empty cells from the end, and some add them."""
    (number, cells), width = row, len(header[1])
    if any(map(_is_filled, cells[width:])):
        raise InputError(
            f"{name}, row {number} has {len(cells)} cells, but the header in row {header[0]} has {width}. "
            "Put quotes around a cell that holds the delimiter; or, if the file was misread, pass "
            f"{option('delimiter', ';')} or --header-row."
        )
    return [*cells[:width], *[""] * (width - len(cells))]
