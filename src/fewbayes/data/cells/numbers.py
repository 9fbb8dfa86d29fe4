"""Cells as numbers, however they are written: 1234.5, 1.234,5, $1,234.50, (12), 15%."""

import datetime
import math
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow
from numpy.typing import NDArray
from pandas.api.types import infer_dtype
from pyarrow import compute

from fewbayes.core.errors import InputError
from fewbayes.data.cells.read_options import option
from fewbayes.data.cells.spelling import MISSING_WORDS, TRUTH, YES_OR_NO, spelling
from fewbayes.data.cells.table import Table, Words
from fewbayes.data.cells.units import (
    CLOCK,
    MINUTES,
    UNITS_ATTRIBUTE,
    YEARS,
    clock_unit,
    first_year,
    minutes_in,
    split_unit,
    unit_key,
    unit_name,
)

_CURRENCY = r"(?:[$€£¥₹₩₽]|R\$|US\$|USD|EUR|GBP|CHF)"
_FORMATTED = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<inner>-?)(?P<digits>[\d.,](?:[\d.,'’ ]*[\d.,])?)"
    rf"(?P<exponent>[eE][-+]?\d+)? ?(?P<after>%|{_CURRENCY})?(?P<trailing>-?)"
)
_BY_MARK = {
    mark: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}([{group}'’ ])(?:\d{{3}}\1)*\d{{3}}|[1-9]\d?(?:{re.escape(group)}\d\d)+"
        rf"{re.escape(group)}\d{{3}})(?:{re.escape(mark)}\d*)?"
    )
    for mark, group in (".,", ",.")
}
_UNIT = re.compile(rf"[%:]|{_CURRENCY}")
CENSORED = re.compile(r"(?:[<>≤≥]=?|less than|below|above) ?-?[\d.,]*\d(?: ?\D{1,15})?", re.IGNORECASE)
_NUMERIC = frozenset({"floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty"})
_marks_of_tables: "WeakKeyDictionary[Table, set[str]]" = WeakKeyDictionary()


class Numbers(NamedTuple):
    values: NDArray[np.float64]  # NaN where the cell is empty or stray; may be infinite
    stray: NDArray[np.bool_] | None = None  # the cells that are neither numbers nor empty, if any are


def finite_numbers(table: Table, name: str, advice: str = "", unit: str | None = None) -> NDArray[np.float64]:
    """A column that must hold numbers, bare or in `unit`. Empty cells are NaN."""
    values, stray = read_numbers(table, name, unit)
    read_in = table.cells.attrs.get(UNITS_ATTRIBUTE, {}).get(name, unit)
    if unit and unit_key(read_in) != unit_key(unit):
        raise InputError(f"Column {name!r} of {table.name} is in {read_in}, and was in {unit} in training.")
    if stray is not None:
        position = int(stray.argmax())
        cell = str(table.values(name)[position]).strip()[:60]
        if CENSORED.fullmatch(cell):
            remedy = ". That is a limit, not a value, and only a target of numbers may hold those"
        else:
            remedy = ". Correct it"
        expected = f"a number in {unit_name(unit)}" if unit else "a number"
        raise InputError(
            f"{table.holds(position, name)}, where {expected} is expected{remedy}, "
            f"or if it means an empty cell, pass {option('missing', cell)}.{advice}"
        )
    infinite = np.isinf(values)
    if infinite.any():
        raise InputError(
            f"{table.holds(int(infinite.argmax()), name)}, which is infinite. "
            "Give a finite number, or leave the cell empty."
        )
    return values


def truth_values(table: Table, name: str) -> NDArray[np.float64]:
    """A column that must hold true or false, as 1 or 0. Empty cells are NaN."""
    words = table.words(name)
    keys = [word.casefold() for word in words.distinct]
    stray = [key not in YES_OR_NO and key not in MISSING_WORDS for key in keys]
    if any(stray):
        raise InputError(
            f"{table.holds(words.first_row(stray), name)}. Write true or false, or leave it empty."
        )
    return np.array([YES_OR_NO.get(key, np.nan) for key in keys])[words.codes]


def plain_numbers(table: Table, name: str) -> NDArray[np.float64] | None:
    """A column that is numbers as Python writes them, which is far quicker to read. Else None."""
    texts = table.texts(name) if table.options.decimal != "," else None
    if texts is not None and any(_mark_shown(c) == "." for c in texts[:20].to_pylist() if c and "." in c):
        with suppress(ValueError):
            is_empty = compute.is_in(texts, pyarrow.array(["", "NA"], texts.type))
            return np.array(compute.if_else(is_empty, None, texts).cast("float64"), dtype=np.float64)
    cells = table.values(name)
    dtype = infer_dtype(cells)
    with suppress(TypeError, ValueError, OverflowError):
        if dtype in _NUMERIC:
            return cells.astype(np.float64)
        if dtype == "string" and _is_plain(table, cells):
            return np.where((cells == "") | (cells == "NA"), "nan", cells).astype(np.float64)
    return None


def read_numbers(table: Table, name: str, unit: str | None = None) -> Numbers:
    if (plain := plain_numbers(table, name)) is not None:
        return Numbers(plain)
    cells = table.values(name)
    dtype = infer_dtype(cells)
    if dtype.startswith("timedelta"):
        hour = datetime.timedelta(hours=1)
        return Numbers(np.array([c / hour if isinstance(c, datetime.timedelta) else np.nan for c in cells]))
    return _read_each(table, name, unit)


def number_in(word: str) -> float | None:
    """One cell's number, under either decimal mark and in any unit; None if it has none."""
    text = word if word[:1].isalpha() else split_unit(word)[0]
    return next(iter(_readings(text).values()), None)


def _is_plain(table: Table, cells: NDArray[Any]) -> bool:
    """Whether Python's `float` reads these texts rightly, if it reads them at all."""
    joined = "".join(cells)
    if "_" in joined or "," in joined:
        return False
    if "." not in joined:
        return True
    return table.options.decimal != "," and any(_mark_shown(cell) == "." for cell in cells if "." in cell)


def _read_each(table: Table, name: str, unit: str | None) -> Numbers:
    words = table.words(name)
    cells = table.values(name)
    # A cell that was a number already has no other reading: 1.234 in a workbook, among texts.
    only_text = infer_dtype(cells) == "string"
    typed = set() if only_text else {spelling(cell) for cell in cells if isinstance(cell, float | Decimal)}
    values = np.full(len(words.distinct), np.nan)
    stray = np.zeros(len(values), dtype=bool)
    mark = table.options.decimal
    unit = unit or clock_unit(table, name, words)
    for code, word in enumerate(words.distinct):
        lowered = word.casefold()
        if lowered in MISSING_WORDS:
            continue
        readings = {".": float(word)} if word in typed else _readings_in(word, unit)
        if table.options.decimal and word not in typed:
            readings = {each: value for each, value in readings.items() if each == mark}
        if len(set(readings.values())) > 1:
            mark = mark or _decimal_mark(table, name, words.first_row(np.arange(len(values)) == code))
            values[code] = readings[mark]
        elif readings:
            values[code] = next(iter(readings.values()))
        else:
            stray[code] = True
    if not stray.any() and unit != MINUTES:
        _refuse_mixed_units(table, name, words, values)
    return Numbers(values[words.codes], stray[words.codes] if stray.any() else None)


def _refuse_mixed_units(table: Table, name: str, words: Words, values: NDArray[np.float64]) -> None:
    """12 among percentages may mean 12% or 1200%, and dollars are not euros."""
    if not _UNIT.search("".join(words.distinct)):
        return
    units = np.array([match[0] if (match := _UNIT.search(word)) else "" for word in words.distinct])
    usual = Counter(units[units != ""].tolist()).most_common(1)[0][0]
    most_if_bare = {"%": 1, ":": 0}.get(usual, math.inf)
    others = (units != usual) & ((units != "") | (np.abs(values) > most_if_bare))
    if others.any():
        raise InputError(
            f"{table.holds(words.first_row(others), name)}, among cells such as "
            f"{words.distinct[int((units == usual).argmax())]!r}. Write the whole column in one unit."
        )


def _readings_in(text: str, unit: str | None) -> dict[str, float]:
    if unit == MINUTES and (minutes := minutes_in(text)) is not None:
        return dict.fromkeys(".,", minutes)
    if unit == YEARS and (year := first_year(text)):
        return dict.fromkeys(".,", year)
    number, written = split_unit(text) if unit else (text, None)
    return _readings(number if unit and written and unit_key(written) == unit_key(unit) else text)


def _readings(text: str) -> dict[str, float]:
    """The value of `text` under each decimal mark that can read it."""
    text = text.replace("−", "-").replace("–", "-").removeprefix("'")
    is_bracketed = text.startswith("(") and text.endswith(")")
    parts = _FORMATTED.fullmatch(text[1:-1] if is_bracketed else text)
    if parts is None:
        value = _special_value(text.casefold())
        return {} if value is None else dict.fromkeys(".,", value)
    minuses = is_bracketed + (parts["sign"] == "-") + bool(parts["inner"]) + bool(parts["trailing"])
    readings = {}
    for mark, pattern in _BY_MARK.items():
        if minuses <= 1 and parts["digits"] != mark and pattern.fullmatch(parts["digits"]):
            digits = re.sub(rf"[^\d{mark}]", "", parts["digits"]).replace(mark, ".")
            if parts["after"] == "%" and not parts["exponent"]:
                digits += "e-2"  # exact, where dividing by 100 would round twice
            readings[mark] = float("-" * minuses + digits + (parts["exponent"] or ""))
    return readings


def _special_value(text: str) -> float | None:
    """Truth values, infinities, and times of day as hours."""
    if text.lstrip("+-") in ("inf", "infinity", "∞"):
        return math.inf
    if clock := CLOCK.fullmatch(text):
        hours = int(clock[1]) % 12 + 12 * (clock[4] == "p") if clock[4] else int(clock[1])
        return hours + float(clock[2]) / 60 + float(clock[3] or 0) / 3600
    return TRUTH.get(text)


def _mark_shown(text: str) -> str | None:
    """The decimal mark that this cell proves, if any."""
    readings = _readings(text.strip())
    return next(iter(readings)) if len(readings) == 1 else None


def _marks_shown(cells: Iterable[Any]) -> set[str]:
    texts = {cell for cell in cells if isinstance(cell, str) and ("." in cell or "," in cell)}
    return {mark for text in texts if (mark := _mark_shown(" ".join(text.split())))}


def _decimal_mark(table: Table, name: str, position: int) -> str:
    """Settle a cell such as 1,234 by the rest of its column, or else by the rest of the file."""
    whole = table.whole
    marks = _marks_shown(split_unit(word)[0] for word in whole.values(name) if isinstance(word, str))
    if not marks:
        if whole not in _marks_of_tables:
            _marks_of_tables[whole] = _marks_shown(whole.sample.cells.to_numpy(dtype=object).ravel())
        marks = _marks_of_tables[whole]
    if len(marks) == 1:
        return next(iter(marks))
    # A point is the decimal mark, unless semicolons between cells, or 950 beside 1.050, hint otherwise.
    has_hint = any(
        "," in word or (len(word) == 3 and word.isdecimal()) for word in whole.words(name).distinct
    )
    if not (marks or has_hint or table.delimiter == ";"):
        return "."
    raise InputError(
        f"{table.holds(position, name)}, whose mark may set off decimals or thousands. "
        f"Name the decimal mark: {option('decimal', ',')}, or --decimal '.'."
    )
