"""Finding the table in a grid of cells: below any title, without empty rows or margins."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.data.cells import spelling
from fewbayes.data.limits import check_size
from fewbayes.data.read_options import option
from fewbayes.errors import InputError
from fewbayes.feedback import inform

Row = tuple[int, Sequence[Any]]  # its number as a spreadsheet shows it, and its cells

_HEAD_ROWS = 200
_CHUNK_CELLS = 200_000


def table_in(
    grid: Iterator[Sequence[Any]], name: str, header_row: int | None, is_text: bool
) -> tuple[pd.DataFrame, NDArray[np.int64]]:
    """The cells under the header, and their row numbers. In text, rows must be as wide as the header."""
    rows = ((number, cells) for number, cells in enumerate(grid, 1) if any(map(_is_filled, cells)))
    if header_row is not None:
        rows = (row for row in rows if row[0] >= header_row)
    head = list(islice(rows, _HEAD_ROWS))
    if not head:
        raise InputError(f"{name} is empty{f' from row {header_row} on' if header_row else ''}.")
    start = 0 if header_row else _header_position(head)
    number, header = head[start]
    if start:
        inform(f"{name}: the column names are in row {number}; what is above them is skipped.")
    check_size(name, 0, len(header))
    body = (row for row in chain(head[start + 1 :], rows) if row[1] != header)
    chunks, numbers = [], []
    while chunk := list(islice(body, _CHUNK_CELLS // len(header))):
        numbers += [row[0] for row in chunk]
        check_size(name, len(numbers), len(header))
        cells = [row[1] if len(row[1]) == len(header) else _fitted(row, head[start], name) for row in chunk]
        chunks.append(pd.DataFrame(cells, dtype="str" if is_text else object))
    frame = pd.concat(chunks, ignore_index=True) if chunks else pd.DataFrame(columns=range(len(header)))
    names = [spelling(cell) for cell in header]
    kept = [index for index, each in enumerate(names) if each or any(map(_is_filled, frame[index]))]
    frame = frame[kept].set_axis([names[index] or f"Unnamed: {index}" for index in kept], axis=1)
    return frame, np.array(numbers, dtype=np.int64)


def _is_filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _header_position(head: list[Row]) -> int:
    """The first row about as full as the table's rows. Titles and remarks fill a cell or two."""
    filled = [[index for index, cell in enumerate(cells) if _is_filled(cell)] for _, cells in head]
    widths = Counter(len(cells) for _, cells in head)
    width = max(widths, key=lambda each: (widths[each], each))
    fullest = max(len(each) for each, (_, cells) in zip(filled, head, strict=True) if len(cells) == width)
    for position, (_, cells) in enumerate(head):
        count = len(filled[position])
        is_remark = str(cells[0]).startswith("# ") and len(cells) != width
        # The corner may be blank, above a saved index.
        is_whole = count + (not _is_filled(cells[0]) and count > 0) >= fullest
        if not is_remark and (is_whole or count > max(2, fullest / 2)):
            return position
    return 0


def _fitted(row: Row, header: Row, name: str) -> list[Any]:
    """Some programs drop empty cells from the end of a row, and some add them."""
    (number, cells), width = row, len(header[1])
    if any(map(_is_filled, cells[width:])):
        raise InputError(
            f"{name}, row {number} has {len(cells)} cells, but the header in row {header[0]} has {width}. "
            "Put quotes around a cell that holds the delimiter; or, if the file was misread, pass "
            f"{option('delimiter', ';')} or --header-row."
        )
    return [*cells[:width], *[""] * (width - len(cells))]
