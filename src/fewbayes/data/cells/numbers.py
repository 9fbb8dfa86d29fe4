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
from fewbayes.data.cells.column import Column
from fewbayes.data.cells.read_options import option
from fewbayes.data.cells.spelling import TRUTH, YES_OR_NO
from fewbayes.data.cells.table import SHOWN_CHARACTERS, Table, once_per_column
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
from fewbayes.data.cells.words import Words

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
_SYMBOL = re.compile(rf"[%:]|{_CURRENCY}")
CENSORED = re.compile(r"(?:[<>≤≥]=?|less than|below|above) ?-?[\d.,]*\d(?: ?\D{1,15})?", re.IGNORECASE)
_NUMERIC = frozenset({"floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty"})
_MARKS = (".", ",")
_PROBED_CELLS = 20  # the first so many must show a decimal point, for Arrow to read the column
_marks_of_samples: "WeakKeyDictionary[Table, set[str]]" = WeakKeyDictionary()


class Numbers(NamedTuple):
    values: NDArray[np.float64]  # NaN where the cell is empty or is no number; may be infinite
    stray: NDArray[np.bool_] | None = None  # the cells that are neither numbers nor empty, if any are


def finite_numbers(table: Table, name: str, advice: str = "", unit: str | None = None) -> NDArray[np.float64]:
    """A column that must hold numbers, bare or in `unit`. Empty cells are NaN."""
    values, stray = read_numbers(table, name, unit)
    if unit and unit_key(read_in := table.attrs.get(UNITS_ATTRIBUTE, {}).get(name, unit)) != unit_key(unit):
        raise InputError(f"Column {name!r} of {table.name} is in {read_in}, and was in {unit} in training.")
    if stray is not None:
        position = int(stray.argmax())
        cell = str(table.cell(position, name)).strip()[:SHOWN_CHARACTERS]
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
    if np.count_nonzero(infinite):  # quicker than `any` on the few rows of a single prediction
        raise InputError(
            f"{table.holds(int(infinite.argmax()), name)}, which is infinite. "
            "Give a finite number, or leave the cell empty."
        )
    return values.copy()


def truth_values(table: Table, name: str) -> NDArray[np.float64]:
    """A column that must hold true or false, as 1 or 0. Empty cells are NaN."""
    words = table.words(name)
    truths = words.parsed(_truth, float)
    if (stray := np.isnan(truths) & ~words.is_missing).any():
        raise InputError(
            f"{table.holds(words.first_row(stray), name)}. Write true or false, or leave it empty."
        )
    return truths[words.codes]


def plain_numbers(table: Table, name: str) -> NDArray[np.float64] | None:
    """A column's numbers if it writes them as Python does, which is far quicker to read, or else None."""
    return table.read(name).parsed(_parse_plain)


def read_numbers(table: Table, name: str, unit: str | None = None) -> Numbers:
    """A column's numbers, bare or in `unit`. The arrays are kept with the column, so do not edit them."""
    plain = table.read(name).parsed(_parse_plain)
    return _written_numbers(table, name, unit) if plain is None else Numbers(plain)


def number_in(word: str) -> float | None:
    """One cell's number, under either decimal mark and in any unit; None if it has none."""
    text = word if word[:1].isalpha() else split_unit(word)[0]
    return next(iter(_readings(text).values()), None)


def _parse_plain(column: Column) -> NDArray[np.float64] | None:
    if not (column.is_short or column.options.missing_words) and column.dtype.kind in "iuf":
        return column.series.to_numpy(np.float64, na_value=np.nan)  # nullable ones too, without any objects
    allows_point = column.options.decimal != ","
    texts = column.arrow_texts if allows_point else None
    if texts is not None and _show_a_point(texts[:_PROBED_CELLS].drop_null().to_pylist()):
        with suppress(ValueError):
            is_empty = compute.is_in(texts, pyarrow.array(["", "NA"], texts.type))
            return np.array(compute.if_else(is_empty, None, texts).cast("float64"), dtype=np.float64)
    cells = column.values()
    stored = infer_dtype(cells)
    try:
        if stored in _NUMERIC:
            return cells.astype(np.float64, copy=False)
        is_plain = stored == "string" and _float_is_right(cells, allows_point)
        return (
            np.where((cells == "") | (cells == "NA"), "nan", cells).astype(np.float64) if is_plain else None
        )
    except (TypeError, ValueError, OverflowError):
        return None


def _float_is_right(cells: NDArray[Any], allows_point: bool) -> bool:
    """Whether Python's `float` reads these texts rightly, if it reads them at all."""
    joined = "".join(cells)
    if "_" in joined or "," in joined:
        return False
    return "." not in joined or (allows_point and _show_a_point(cells))


def _show_a_point(texts: Iterable[str]) -> bool:
    return any(_mark_shown(text) == "." for text in texts if "." in text)


@once_per_column
def _written_numbers(table: Table, name: str, unit: str | None) -> Numbers:
    """Each word is parsed under both decimal marks. The column then settles which of them holds."""
    column = table.read(name)
    if column.stored_type.startswith("timedelta"):
        hour = datetime.timedelta(hours=1)
        hours = [cell / hour if isinstance(cell, datetime.timedelta) else np.nan for cell in column.values()]
        return Numbers(np.array(hours))
    words, unit = column.words, unit or clock_unit(table, name)
    is_typed = _is_typed(column) & ~words.is_missing
    is_text = ~(is_typed | words.is_missing)
    by_mark = np.full((len(words.distinct), len(_MARKS)), np.nan)
    by_mark[is_text] = words.parsed(_parse_number, (float, len(_MARKS)), unit, among=is_text)
    if table.options.decimal:
        values = by_mark[:, _MARKS.index(table.options.decimal)]
    else:
        values = np.fmin(*by_mark.T)
        if (is_ambiguous := values < np.fmax(*by_mark.T)).any():
            mark = _decimal_mark(table, name, words.first_row(is_ambiguous))
            values[is_ambiguous] = by_mark[is_ambiguous, _MARKS.index(mark)]
    values[is_typed] = words.parsed(_parse_typed, float, among=is_typed)
    stray = is_text & np.isnan(values)
    if not stray.any() and unit != MINUTES:
        _refuse_mixed_units(table, name, words, values)
    return Numbers(values[words.codes], stray[words.codes] if stray.any() else None)


def _is_typed(column: Column) -> NDArray[np.bool_]:
    """Which words were numbers already, as 1.234 is in a workbook, and so have only one reading."""
    is_typed = np.zeros(len(column.words.distinct), bool)
    if column.stored_type != "string":
        rows = [row for row, cell in enumerate(column.values()) if isinstance(cell, float | Decimal)]
        is_typed[column.words.codes[rows]] = True
    return is_typed


def _parse_typed(word: str) -> float:
    # pandas takes True and 1.0 for one value, which is spelt as whichever came first.
    return float(TRUTH.get(word.casefold(), word))


def _parse_number(word: str, unit: str | None) -> tuple[float, float]:
    """The value under each of `_MARKS`, or NaN where that mark cannot read the word."""
    readings = _readings_in(word, unit)
    return readings.get(".", math.nan), readings.get(",", math.nan)


def _truth(word: str) -> float:
    return YES_OR_NO.get(word.casefold(), math.nan)


def _symbol(word: str) -> str:
    return match[0] if (match := _SYMBOL.search(word)) else ""


def _refuse_mixed_units(table: Table, name: str, words: Words, values: NDArray[np.float64]) -> None:
    """Refuse a mix, since 12 among percentages may mean 12% or 1200%, and dollars are not euros."""
    units = words.parsed(_symbol, object)
    if (units == "").all():
        return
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
        return dict.fromkeys(_MARKS, minutes)
    if unit == YEARS and (year := first_year(text)):
        return dict.fromkeys(_MARKS, year)
    number, written = split_unit(text) if unit else (text, None)
    return _readings(number if unit and written and unit_key(written) == unit_key(unit) else text)


def _readings(text: str) -> dict[str, float]:
    """The value of `text` under each decimal mark that can read it."""
    text = text.replace("−", "-").replace("–", "-").removeprefix("'")
    is_bracketed = text.startswith("(") and text.endswith(")")
    parts = _FORMATTED.fullmatch(text[1:-1] if is_bracketed else text)
    if parts is None:
        value = _special_value(text.casefold())
        return {} if value is None else dict.fromkeys(_MARKS, value)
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
    """The number for a truth value, an infinity, or a time of day (in hours)."""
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


@once_per_column
def _marks_in_column(table: Table, name: str) -> set[str]:
    """Judged on the cells as typed, since tidying turns 2.0 into 2."""
    texts = {cell for cell in table.values(name) if isinstance(cell, str)}
    return _marks_shown(split_unit(text)[0] for text in texts)


def _marks_in_sample(sample: Table) -> set[str]:
    if sample not in _marks_of_samples:
        _marks_of_samples[sample] = _marks_shown(sample.cells.to_numpy(dtype=object).ravel())
    return _marks_of_samples[sample]


def _decimal_mark(table: Table, name: str, position: int) -> str:
    """Settle a cell such as 1,234 by the rest of its column, or else by the rest of the file."""
    whole = table.whole
    marks = _marks_in_column(whole, name) or _marks_in_column(table, name) or _marks_in_sample(whole.sample)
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
