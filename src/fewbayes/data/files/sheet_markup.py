"""What only a workbook's XML tells: formulas with no stored value, merged cells, and its texts' size."""

import re
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

CellAddress = tuple[int, int]  # row and column, from 0

_FORMULA = re.compile(
    rb'<(?:\w+:)?c\b(?=[^>]*\br="([A-Z]{1,3})(\d+)")([^>/]*)>\s*<(?:\w+:)?f\b[^>]*>(?:[^<]*</(?:\w+:)?f>)?\s*'
    rb"(?:<(?:\w+:)?v>([^<]*))?"
)
_SHARED_TEXT = re.compile(rb'\bt="s"[^>]*>\s*<(?:\w+:)?v>(\d{1,9})<')
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


class Markup(NamedTuple):
    uncalculated: list[CellAddress]
    merged: list[tuple[CellAddress, CellAddress]]


def column_number(letters: bytes) -> int:
    """The number of a column such as AB, counting A as 1."""
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def markup_of(path: Path, sheet: str) -> Markup:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if "xl/workbook.xml" in archive.namelist():
                return Markup(_uncalculated_in_excel(archive, sheet), [])
            if "content.xml" in archive.namelist():
                return _of_open_document(archive.read("content.xml"), sheet)
    return Markup([], [])


def shared_text_size(archive: zipfile.ZipFile) -> int:
    """Excel stores a text once, however many cells hold it. This counts its bytes for each of them."""
    if "xl/sharedStrings.xml" not in archive.namelist():
        return 0
    texts = re.split(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>", archive.read("xl/sharedStrings.xml"))
    sizes = [len(re.sub(rb"<[^>]*>", b"", text)) for text in texts]
    sheets = (name for name in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name))
    places = (int(found[1]) for name in sheets for found in _SHARED_TEXT.finditer(archive.read(name)))
    return sum(sizes[place] for place in places if place < len(sizes))


def _uncalculated_in_excel(archive: zipfile.ZipFile, sheet: str) -> list[CellAddress]:
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    entry = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet)
    key = next(value for name, value in entry.items() if name.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    part = next(each.get("Target", "") for each in links if each.get("Id") == key)
    markup = archive.read(part[1:] if part.startswith("/") else f"xl/{part}")
    stored: dict[int, dict[int, bytes]] = defaultdict(dict)
    for letters, row, attributes, value in _FORMULA.findall(markup) if b"f>" in markup else ():
        if value or b't="str"' not in attributes:  # an empty text is a result
            stored[column_number(letters) - 1][int(row) - 1] = value
    # Programs that cannot calculate store 0 for every formula, and ask for a recalculation on opening.
    is_pending = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
    return sorted(
        (row, column)
        for column, values in stored.items()
        for all_zero in [is_pending and set(values.values()) <= {b"0", b""}]
        for row, value in values.items()
        if all_zero or not value
    )


def _of_open_document(content: bytes, sheet: str) -> Markup:
    found = Markup([], [])
    if b"rows-spanned" not in content and b":formula" not in content:
        return found
    tables = ElementTree.fromstring(content).iter(f"{_TABLE}table")
    row = 0
    for cells in next(each for each in tables if each.get(f"{_TABLE}name") == sheet).iter(
        f"{_TABLE}table-row"
    ):
        column = 0
        for cell in cells:
            if (height := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
                found.merged.append(((row, column), (row + height - 1, column)))
            if cell.get(f"{_TABLE}formula") and cell.get(_VALUE_TYPE) is None and not len(cell):
                found.uncalculated.append((row, column))
            column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        row += int(cells.get(f"{_TABLE}number-rows-repeated", 1))
    return found
