"""Reading a sheet of an Excel or OpenDocument workbook."""

import re
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from fewbayes.core.errors import InputError, listing, nearest
from fewbayes.data.cells.limits import BLOCK_BYTES, MOST_CELLS, check_bytes, check_size
from fewbayes.data.cells.read_options import ReadOptions, option
from fewbayes.data.cells.spelling import folded
from fewbayes.data.cells.table import Table
from fewbayes.data.files.grid import table_in
from fewbayes.data.files.sheet_markup import CellAddress, column_number, markup_of, shared_text_size

_DIMENSION = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]*><[^/]')


def read_workbook(path: Path, options: ReadOptions) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if zipfile.is_zipfile(path):
            _check_unpacked(path)
        with CalamineWorkbook.from_path(path) as book:
            shown = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
            if options.sheet is not None:
                shown = [name for name in book.sheet_names if folded(name) == folded(options.sheet)]
                if not shown:
                    advice = nearest(options.sheet, book.sheet_names)
                    raise InputError(f"{path.name} has no sheet {options.sheet!r}. {advice}")
            sheets = [sheet for sheet in map(book.get_sheet_by_name, shown) if sheet.height]
            # A cover or a page of notes, one column wide, is not the table.
            sheets = [sheet for sheet in sheets if sheet.width > 1 and sheet.height > 1] or sheets
            if len(sheets) > 1:
                raise InputError(
                    f"{path.name} has several sheets: {listing(sheet.name for sheet in sheets)}. "
                    f"Choose one with {option('sheet', sheets[0].name)}."
                )
            if not sheets:
                raise InputError(f"{path.name} is empty.")
            check_size(path.name, sheets[0].height, sheets[0].width)
            grid: list[list[Any]] = sheets[0].to_python(skip_empty_area=False)
            uncalculated, merged = markup_of(path, sheets[0].name)
            _fill_merged(grid, sheets[0].merged_cell_ranges or merged)
    except (CalamineError, KeyError, ParseError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path.name} cannot be read as a workbook ({error}). Save it again.") from None
    table = table_in(enumerate(grid, 1), path, options)
    _refuse_uncalculated(table, grid, uncalculated)
    return replace(table, cells=table.cells.map(_as_shown).astype(object))


def _fill_merged(grid: list[list[Any]], ranges: list[tuple[CellAddress, CellAddress]]) -> None:
    """A cell merged down over several rows belongs to each that holds anything."""
    for (top, column), (bottom, _) in ranges:
        for cells in grid[top + 1 : bottom + 1]:
            if column < len(cells) and any(cell != "" for cell in cells):
                cells[column] = grid[top][column]


def _refuse_uncalculated(table: Table, grid: list[list[Any]], cells: list[CellAddress]) -> None:
    """Refuse a formula with no stored value, unless it is in a title or a row of totals."""
    assert table.row_numbers is not None
    kept = {number - 1 for number in table.row_numbers.tolist()}
    header = min(kept, default=0) - 1
    for row, column in cells:
        is_blank = row >= len(grid) or all(cell == "" for cell in grid[row])
        if row in kept or row == header or (row > header and is_blank):
            from xlsxwriter.utility import xl_rowcol_to_cell

            raise InputError(
                f"{table.name}, row {row + 1}: cell {xl_rowcol_to_cell(row, column)} holds a formula with no "
                "stored value. Open the workbook in a spreadsheet program, recalculate it, and save it."
            )


def _check_unpacked(path: Path) -> None:
    """Check the size first: a sheet loads as a full rectangle, so one distant cell could exhaust memory."""
    with zipfile.ZipFile(path) as archive:
        check_bytes(path.name, sum(member.file_size for member in archive.infolist()))
        check_bytes(f"{path.name}, once unpacked,", shared_text_size(archive))
        for member in archive.namelist():
            with archive.open(member) as part:
                block = part.read(BLOCK_BYTES)
                rows, columns = _extent(_DIMENSION.findall(block))
                if rows * columns <= MOST_CELLS:
                    continue
                # The stated size counts cells that are only formatted, which cost nothing.
                rows = columns = 0
                while block:
                    rows, columns = map(max, (rows, columns), _extent(_FILLED_CELL.findall(block)))
                    block = part.read(BLOCK_BYTES)
                check_size(f"{path.name}, with a cell as far down as row {rows:,},", rows, columns)


def _extent(cells: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    """The last row and column of cells named as (b"AB", b"12")."""
    letters = max((column for column, _ in cells), key=lambda column: (len(column), column), default=b"")
    return max((int(row) for _, row in cells), default=0), column_number(letters)


def _as_shown(cell: Any) -> Any:
    """A whole number as an int, since a workbook stores every number as a float."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell
