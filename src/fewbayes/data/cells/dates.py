"""Cells as dates, counted in days since 1970. The order of day and month is never guessed."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbayes.core.errors import InputError
from fewbayes.data.cells.read_options import DATE_ORDERS, option
from fewbayes.data.cells.spelling import MISSING_WORDS
from fewbayes.data.cells.table import Table, Words

_EPOCH, _DAY = datetime(1970, 1, 1, tzinfo=UTC), timedelta(days=1)
_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:length]: number for number, name in enumerate(_NAMES.split(), 1) for length in (3, 4, 9)}
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_TIME = re.compile(
    r"(?:,? |t| at )(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)? ?"
    r"(?:z|utc|gmt)?(?:([-+])(\d\d):?(\d\d)?)?$"
)
_DIGITS = re.compile(r"(\d{1,4})([-/. ]) ?(\d\d?)\2 ?(\d{1,4})\.?")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)")
_YEAR_AND_MONTH = re.compile(r"([12]\d{3})(?:[-/]|[- ]?m)(\d\d?)|(\d\d?)[-/]([12]\d{3})")
_QUARTER = re.compile(r"([12]\d{3})[- ]?q([1-4])|q([1-4])[- /]([12]\d{3})")
_WEEK = re.compile(r"([12]\d{3})[- ]?w(\d\d?)")
_SPAN = re.compile(r"\d{4}-\d\d-\d\d/\d{4}-\d\d-\d\d")  # as pandas writes a week
_SERIAL, _SERIAL_OF_EPOCH = re.compile(r"[2-5]\d{4}(?:[.,]\d+)?"), 25569
_PERIOD_NUMBER = re.compile(r"([12]\d{3})(\d\d)(?:[.,]0+)?")
WEEKS = "yw"  # the order of a column in which 202403 is week 3, and not March
# Where `read` notes each date column's order, so that a model fitted to its result knows it too.
ORDERS_ATTRIBUTE = "date_orders"


class Dates(NamedTuple):
    days: NDArray[np.float64]  # NaN where the cell is empty
    order: str | None  # None if no cell needed one
    local_days: NDArray[np.float64]  # as the local clock showed them, where `days` are in UTC


def is_date(word: str) -> bool:
    return bool(_readings(word))


def share_of_dates(words: Words) -> float:
    """The share of a column's filled cells that can be dates, judged on its first thousand spellings."""
    filled = [
        (word, count)
        for word, count in zip(words.distinct[:1000], words.counts(), strict=False)
        if word.casefold() not in MISSING_WORDS
    ]
    return sum(count for word, count in filled if _readings(word)) / max(1, sum(count for _, count in filled))


def read_dates(table: Table, name: str, trained_order: str | None = None) -> Dates:
    """A column that must hold dates. An option outranks the order in training, and that the column's own."""
    moments = table.moments(name)
    if moments is not None:
        days, local_days = (moments - np.datetime64(0, "us")) / np.timedelta64(1, "D")
        return Dates(days, table.cells.attrs.get(ORDERS_ATTRIBUTE, {}).get(name), local_days)
    words = table.words(name)
    readings = [_readings_in_dates(word, trained_order == WEEKS) for word in words.distinct]
    if not all(readings):
        position = words.first_row([not each for each in readings])
        if trained_order == WEEKS and (
            match := _PERIOD_NUMBER.fullmatch(words.distinct[words.codes[position]])
        ):
            raise InputError(
                f"{table.holds(position, name)}, but in the ISO calendar {match[1]} has no week {match[2]}. "
                "Correct it or, if the weeks follow another calendar, write each as its first day."
            )
        raise InputError(
            f"{table.holds(position, name)}, where a date is expected. Write it as 2024-03-31, or if it "
            f"means an empty cell, pass {option('missing', words.distinct[words.codes[position]][:60])}."
        )
    order = WEEKS if trained_order == WEEKS else table.options.date_order or trained_order
    if any(None not in each for each in readings):
        order = (table.options.date_order if order == WEEKS else order) or _order_shown(table.whole, name)
        invalid = [None not in each and order not in each for each in readings]
        if any(invalid):
            fitting = next(iter(readings[invalid.index(True)]))
            why = "as in training" if order == trained_order else "like the rest of the column"
            raise InputError(
                f"{table.holds(words.first_row(invalid), name)}, which is no date in the order {order}, "
                f"{why}. Correct it, or if all are written so, pass {option('date_order', fitting)}."
            )
    days = np.array([each[None] if None in each else each[order] for each in readings], dtype=np.float64)
    offsets = np.array([_utc_offset(word) for word in words.distinct])
    local_days = np.where(offsets == 0, days, np.round(days * 86400e3 + offsets * 60e3) / 86400e3)
    return Dates(days[words.codes], order, local_days[words.codes])


def _utc_offset(text: str) -> int:
    """In minutes."""
    time = _TIME.search(text.casefold()) if ":" in text else None
    return (int(time[6] or 0) * 60 + int(time[7] or 0)) * (-1 if time[5] == "-" else 1) if time else 0


def _readings_in_dates(word: str, in_weeks: bool) -> dict[str | None, float]:
    """In a column known to hold dates, a cell may also be empty, or a date that lost its format."""
    if word.casefold() in MISSING_WORDS:
        return {None: np.nan}
    if _SERIAL.fullmatch(word):
        return {None: round((float(word.replace(",", ".")) - _SERIAL_OF_EPOCH) * 86400) / 86400}
    match = _PERIOD_NUMBER.fullmatch(word)
    return _readings(f"{match[1]}-{'W' * in_weeks}{match[2]}" if match else word)


def are_serials(numbers: NDArray[np.float64]) -> bool:
    """Whether these can be a spreadsheet's counts of days, from 1954 to 2064."""
    return bool(numbers.min() >= 20000 and numbers.max() < 60000)


def _order_shown(table: Table, name: str) -> str:
    """The order that reads the most cells, provided that no other does as well with another result."""
    words = table.words(name)
    readings = [_readings(word) for word in words.distinct]
    fits = {order: sum(order in each for each in readings) for order in DATE_ORDERS}
    best = [order for order in DATE_ORDERS if fits[order] == max(fits.values())]
    # A two-digit year hardly ever comes first before slashes or points.
    if len(best) > 1 and "ymd" in best and not any("-" in word for word in words.distinct):
        best.remove("ymd")
    differs = [len({each.get(order) for order in best}) > 1 for each in readings]
    if any(differs):
        raise InputError(
            f"{table.holds(words.first_row(differs), name)}, and the column does not settle the order of "
            f"day, month and year. Pass {option('date_order', best[0])}, or --date-order {best[1]}."
        )
    return best[0]


def _readings(text: str) -> dict[str | None, float]:
    """The day under each order that can read `text`; under None alone if it needs no order."""
    if len(text) >= 10 and text[4] == text[7] == "-":
        with suppress(ValueError):
            moment = datetime.fromisoformat(text[:10] if _SPAN.fullmatch(text) else text)
            return {None: (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / _DAY}
    text, seconds = text.casefold(), 0.0
    if time := _TIME.search(text):
        hour, minute, second = int(time[1]), int(time[2]), float((time[3] or "0").replace(",", "."))
        if hour > (12 if time[4] else 24) or minute > 59 or second >= 61:
            return {}
        hour = hour % 12 + 12 * (time[4] == "p") if time[4] else hour
        text, seconds = text[: time.start()], (hour * 60 + minute - _utc_offset(text)) * 60 + second
    return {order: (day * 86400 + seconds) / 86400 for order, day in _days(text).items()}


@lru_cache(maxsize=65536)
def _days(text: str) -> dict[str | None, int]:
    days = {}
    for order, (year, month, day) in _arrangements(_WEEKDAY.sub("", text)).items():
        if len(year) not in (2, 4):
            continue
        # As POSIX reads a two-digit year: 69 to 99 are of the last century.
        full = int(year) + (0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000)
        if full >= 1000:
            with suppress(ValueError, OverflowError):
                days[order] = (datetime(full, int(month), int(day), tzinfo=UTC) - _EPOCH).days
    return days


def _arrangements(text: str) -> dict[str | None, tuple[str, str | int, str | int]]:
    """(year, month, day) under each order that the shape of `text` allows."""
    if match := _DIGITS.fullmatch(text):
        first, _, second, third = match.groups()
        if len(first) == 4:
            return {None: (first, second, third)}
        return {"dmy": (third, second, first), "mdy": (third, first, second), "ymd": (first, second, third)}
    if match := _COMPACT.fullmatch(text):
        return {None: (match[1], match[2], match[3])}
    if match := _YEAR_AND_MONTH.fullmatch(text):
        return {None: (match[1] or match[4], match[2] or match[3], 1)}
    if match := _QUARTER.fullmatch(text):
        return {None: (match[1] or match[4], 3 * int(match[2] or match[3]) - 2, 1)}
    if match := _WEEK.fullmatch(text):
        with suppress(ValueError):
            monday = datetime.fromisocalendar(int(match[1]), int(match[2]), 1)
            return {None: (str(monday.year), monday.month, monday.day)}
    if len(text) >= 30:
        return {}
    tokens = re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=\d)(?:st|nd|rd|th)\b| of\b", "", text))
    months = [MONTHS[token] for token in tokens if token in MONTHS]
    numbers = [token for token in tokens if token.isdecimal()]
    if len(months) != 1 or len(numbers) != len(tokens) - 1:
        return {}
    # A spreadsheet shows a month as Jan-24, and a day as 24-Jan.
    if len(numbers) == 1 and (len(numbers[0]) == 4 or re.fullmatch(r"[a-z]{3}-\d\d", text)):
        return {None: (numbers[0], months[0], 1)}
    if len(numbers) == 2:
        year, day = numbers if len(numbers[0]) == 4 else numbers[::-1]
        return {None: (year, months[0], day)}
    return {}
