"""Cells as dates, counted in days since 1970. The order of day and month is never guessed."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbayes.core.errors import InputError
from fewbayes.data.cells.read_options import DATE_ORDERS, option
from fewbayes.data.cells.table import SHOWN_CHARACTERS, Table, once_per_column
from fewbayes.data.cells.words import Words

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
_SERIAL = re.compile(r"[2-5]\d{4}(?:[.,]\d+)?")  # a spreadsheet's count of days, from 1954 to 2064
_SERIAL_OF_EPOCH = 25569  # the days from 1899-12-30, where spreadsheets start to count, to 1970
_PERIOD_NUMBER = re.compile(r"([12]\d{3})(\d\d)(?:[.,]0+)?")
WEEKS = "yw"  # the order of a column in which 202403 is week 3, and not March
# The key in `attrs` under which `read` records each column's order, for a model fitted to its result.
ORDERS_ATTRIBUTE = "date_orders"
DAYS_PER_YEAR = 365.2425  # on average, in the Gregorian calendar
DAYS_PER_MONTH = DAYS_PER_YEAR / 12
MINUTES_PER_DAY = 24 * 60
SECONDS_PER_DAY = 60 * MINUTES_PER_DAY
MILLISECONDS_PER_DAY = 1000.0 * SECONDS_PER_DAY
_PROBED_WORDS = 1000  # enough to show whether a column holds dates, and quick to parse
_LONGEST_SPELT_DATE = 29  # characters; longer texts are not searched for a month's name
_ORDERS = (None, *DATE_ORDERS)  # None reads the dates that need no order


class Dates(NamedTuple):
    days: NDArray[np.float64]  # NaN where the cell is empty
    order: str | None  # None if no cell needed one
    local_days: NDArray[np.float64]  # as the local clock showed them, where `days` are in UTC


def is_date(word: str) -> bool:
    return bool(_readings(word))


def share_of_dates(words: Words) -> float:
    """The share of a column's filled cells that can be dates, judged on its first spellings."""
    judged = np.flatnonzero(~words.is_missing[:_PROBED_WORDS])
    counts, can_be = words.counts()[judged], ~np.isnan(_days_by_order(words, judged)).all(axis=1)
    return int(counts[can_be].sum()) / max(1, int(counts.sum()))


def read_dates(table: Table, name: str, trained_order: str | None = None) -> Dates:
    """A column that must hold dates. The order is the option's, else the trained one, else its own."""
    moments = table.read(name).moments
    if moments is not None:
        days, local_days = (moments - np.datetime64(0, "us")) / np.timedelta64(1, "D")
        return Dates(days, table.attrs.get(ORDERS_ATTRIBUTE, {}).get(name), local_days)
    codes = table.words(name).codes
    days, order, local_days = _dates_of_words(table, name, trained_order)
    return Dates(days[codes], order, local_days[codes])


@once_per_column
def _dates_of_words(table: Table, name: str, trained_order: str | None) -> Dates:
    """Each word is parsed under every order. The column then settles which of them holds."""
    words, in_weeks = table.words(name), trained_order == WEEKS
    by_order = _days_by_order(words)
    days, needs_order = by_order[:, 0], ~np.isnan(by_order[:, 1:]).all(axis=1)
    is_unread = np.isnan(days) & ~needs_order & ~words.is_missing
    days[is_unread] = words.parsed(_parse_date_number, float, in_weeks, among=is_unread)
    if (is_unread := is_unread & np.isnan(days)).any():
        raise _not_a_date(table, name, words.first_row(is_unread), in_weeks)
    order = WEEKS if in_weeks else table.options.date_order or trained_order
    if needs_order.any():
        order = table.options.date_order if in_weeks else order
        order = order or _order_shown(table.whole, name) or _order_shown(table, name)
        days = np.where(needs_order, by_order[:, _ORDERS.index(order)], days)
        if (invalid := needs_order & np.isnan(days)).any():
            fitting = _ORDERS[np.isnan(by_order[invalid.argmax()]).argmin()]
            why = "as in training" if order == trained_order else "like the rest of the column"
            raise InputError(
                f"{table.holds(words.first_row(invalid), name)}, which is no date in the order {order}, "
                f"{why}. Correct it, or if all are written so, pass {option('date_order', fitting)}."
            )
    offsets = words.parsed(_utc_offset, np.int64)
    on_clock = np.round(days * MILLISECONDS_PER_DAY + offsets * 60e3) / MILLISECONDS_PER_DAY
    return Dates(days, order, np.where(offsets == 0, days, on_clock))


def _not_a_date(table: Table, name: str, position: int, in_weeks: bool) -> InputError:
    words = table.words(name)
    word = words.distinct[words.codes[position]]
    if in_weeks and (match := _PERIOD_NUMBER.fullmatch(word)):
        return InputError(
            f"{table.holds(position, name)}, but in the ISO calendar {match[1]} has no week {match[2]}. "
            "Correct it or, if the weeks follow another calendar, write each as its first day."
        )
    return InputError(
        f"{table.holds(position, name)}, where a date is expected. Write it as 2024-03-31, or if it "
        f"means an empty cell, pass {option('missing', word[:SHOWN_CHARACTERS])}."
    )


def _days_by_order(words: Words, among: NDArray[np.intp] | slice = slice(None)) -> NDArray[np.float64]:
    """(words, orders): the day under each of `_ORDERS`, or NaN where that order cannot read the word."""
    return words.parsed(_parse_date, (float, len(_ORDERS)), among=among)


def _parse_date(word: str) -> list[float]:
    readings = _readings(word)
    return [readings.get(order, math.nan) for order in _ORDERS]


def _utc_offset(text: str) -> int:
    """The offset from UTC that ends a time, in minutes."""
    time = _TIME.search(text.casefold()) if ":" in text else None
    return (int(time[6] or 0) * 60 + int(time[7] or 0)) * (-1 if time[5] == "-" else 1) if time else 0


def _parse_date_number(word: str, in_weeks: bool) -> float:
    """The day that a number such as 45365 or 202403 means in a column of dates, or else NaN."""
    if _SERIAL.fullmatch(word):
        return round((float(word.replace(",", ".")) - _SERIAL_OF_EPOCH) * SECONDS_PER_DAY) / SECONDS_PER_DAY
    match = _PERIOD_NUMBER.fullmatch(word)
    return _readings(f"{match[1]}-{'W' * in_weeks}{match[2]}").get(None, math.nan) if match else math.nan


def are_serials(numbers: NDArray[np.float64]) -> bool:
    """Whether these can be a spreadsheet's counts of days, from 1954 to 2064."""
    return bool(numbers.min() >= 20000 and numbers.max() < 60000)


@once_per_column
def _order_shown(table: Table, name: str) -> str | None:
    """The order that reads the most cells, provided that no other does as well with another result."""
    words = table.words(name)
    days = dict(zip(_ORDERS, _days_by_order(words).T, strict=True))
    fits = {order: np.count_nonzero(~np.isnan(days[order])) for order in DATE_ORDERS}
    if not any(fits.values()):
        return None
    best = [order for order in DATE_ORDERS if fits[order] == max(fits.values())]
    # A two-digit year hardly ever comes first before slashes or points.
    if len(best) > 1 and "ymd" in best and not any("-" in word for word in words.distinct):
        best.remove("ymd")
    rivals = np.nan_to_num([days[order] for order in best], nan=math.inf)
    if (differs := (rivals != rivals[0]).any(axis=0)).any():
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
    return {order: (day * SECONDS_PER_DAY + seconds) / SECONDS_PER_DAY for order, day in _days(text).items()}


@lru_cache(maxsize=65536)
def _days(text: str) -> dict[str | None, int]:
    days = {}
    for order, (year, month, day) in _arrangements(_WEEKDAY.sub("", text)).items():
        if len(year) not in (2, 4):
            continue
        # As in POSIX, the two-digit years from 69 to 99 are 1969 to 1999.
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
    if len(text) > _LONGEST_SPELT_DATE:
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
