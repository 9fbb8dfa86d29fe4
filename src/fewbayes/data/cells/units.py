"""The unit in which a column's numbers are written: 70.8 kg, 59:00 beside 1:00:50, week 3."""

import re
from collections import Counter

import numpy as np

from fewbayes.core.errors import InputError
from fewbayes.data.cells.table import Table, once_per_column
from fewbayes.data.cells.words import Words

# The key in `attrs` under which `read` records each column's unit, for a model fitted to its result.
UNITS_ATTRIBUTE = "units"
MINUTES = "minutes:seconds"
YEARS = "years such as 2023/24"
CLOCK = re.compile(r"(\d{1,3}):([0-5]\d(?:\.\d+)?)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])m)?", re.IGNORECASE)

_QUANTITY = re.compile(
    r"([<>≤≥]?=? ?[-+−]?[\d.,'’ ]*\d(?:[eE][-+]?\d+)?) ?((?:[^\W\d_]|[°/])(?:[^\W_]|[°/^·. ]){0,15})"
)
_TWO_YEARS = re.compile(r"(?:[A-Z]{2} ?)?([12]\d{3}) ?[-/–] ?(\d\d|\d{4})")
_OPEN_BAND = re.compile(r"\d (?:or|and) ")  # 4 or less hours
_SPELT_DURATION = re.compile(
    r"(?=\d)(?:(\d+) ?h(?:rs?|ours?)? ?)?(?:(\d+) ?m(?:ins?|inutes?)? ?)?"
    r"(?:(\d+(?:\.\d+)?) ?s(?:ecs?|econds?)?)?",
    re.IGNORECASE,
)
_COUNTED = re.compile(r"([^\W\d]+)[ .-]?(-?\d+(?:\.\d+)?)")
_OF_TIME = "ms s sec second min minute h hr hour day wk week month yr year"
_OF_OTHERS = (
    "kg g mg µg μg ug mcg ng lb oz kilo gram pound tonne ton km m cm mm µm μm nm mi mile ft inch in yd metre "
    "meter l ml dl cl µl μl litre liter gal floz mol mmol µmol μmol umol nmol iu meq ° °c °f ºc ºf deg mmhg "
    "kpa hpa mpa pa psi bar bpm rpm mph kph kmh kw kwh mw mwh hp kj kcal cal hz khz mhz ghz db mv ppm ppb kb "
    "mb gb tb m2 m² m3 m³ cc sqft sqm ha acre"
)
_TIME_UNITS = frozenset(_OF_TIME.split())
_UNITS = _TIME_UNITS | frozenset(_OF_OTHERS.split())
_PROBED_ROWS = 5000  # a column with no unit in its first so many rows is not searched further
# The thresholds below are judgements.
SCALE_LEVELS = 12  # the most values that a short scale has, such as a rating or the months
_LEAST_AGREEING = 0.8  # the share of cells that must carry known units, or else one and the same word
# Read as h:mm, a time in m:ss is 60 times too long. A ratio to the h:mm:ss cells between these is unclear.
_RATIO_IF_HOURS, _RATIO_IF_MINUTES = 2, 10


@once_per_column
def unit_of(table: Table, name: str) -> str | None:
    """The unit that most cells carry, if they are quantities and not codes like 3A. A mix is refused."""
    column = table.read(name)
    if column.stored_type not in ("string", "mixed", "mixed-integer"):
        return table.attrs.get(UNITS_ATTRIBUTE, {}).get(name)
    head = [cell for cell in column.values(slice(_PROBED_ROWS)).tolist() if isinstance(cell, str)]
    if not re.search(r"\d ?[^\d\s,.\0-]|\d{4}-\d", "\0".join(head)):
        return None
    words = table.words(name)
    if are_two_years(words):
        return YEARS
    # Some duration must have two parts, since 5m alone may be metres.
    spelt = filter(None, map(_SPELT_DURATION.fullmatch, words.distinct))
    if any(match.groups().count(None) < 2 for match in spelt):
        return MINUTES
    return clock_unit(table, name) or _written_unit(table, name, words)


def _written_unit(table: Table, name: str, words: Words) -> str | None:
    matches = [None if _OPEN_BAND.search(word) else _QUANTITY.fullmatch(word) for word in words.distinct]
    keys = [match and unit_key(match[2]) for match in matches]
    rows: Counter[str | None] = Counter()
    for key, count in zip(keys, (words.counts() * ~words.is_missing).tolist(), strict=True):
        rows[key] += count
    if rows.pop(None, 0) >= rows.total():
        return None
    usual, count = rows.most_common(1)[0]
    numbers = {match[1] for match in matches if match}
    if all(number[0] in "<>≤≥" for number in numbers):  # bands, such as <6m and >6m
        return None
    is_varied = len(numbers) > SCALE_LEVELS or any("." in number for number in numbers)
    known = sum(rows[key] for key in rows if key and key.partition("/")[0] in _UNITS)
    is_a_scale = len(rows) > 1 and rows.keys() <= _TIME_UNITS and not is_varied  # 2 weeks, 6 months, 1 year
    is_one_word = " " not in str(usual) and count >= _LEAST_AGREEING * rows.total()
    if is_a_scale or not (known >= _LEAST_AGREEING * rows.total() or (is_varied and is_one_word)):
        return None
    first = words.first_row([key == usual for key in keys])
    if len(rows) > 1:
        other = words.first_row([key not in (None, usual) for key in keys])
        raise InputError(
            f"{table.holds(other, name)}, and {table.where(first)} holds {table.cell(first, name)!r}. "
            "Write the whole column in one unit; or, if it holds names, pass "
            f"categories=[{name!r}] or --category."
        )
    return min(match[2] for match in matches if match)


def minutes_in(word: str) -> float | None:
    """The minutes in a duration such as 59:00, 1:00:50 or 1h 30m."""
    if clock := CLOCK.fullmatch(word):
        parts = clock.group(1, 2, 3) if clock[3] else ("0", clock[1], clock[2])
    elif spelt := _SPELT_DURATION.fullmatch(word):
        hours, minutes, seconds = spelt.groups("0")
        parts = hours, minutes, seconds
    else:
        return None
    return 60 * int(parts[0]) + float(parts[1]) + float(parts[2]) / 60


def first_year(word: str) -> int | None:
    """The year in which a financial or school year such as 2023/24 starts."""
    match = _TWO_YEARS.fullmatch(word)
    return int(match[1]) if match and str(int(match[1]) + 1).endswith(match[2]) else None


def are_two_years(words: Words) -> bool:
    """Whether the words are years such as 2023/24. It takes two, since 2011-12 alone may be a month."""
    filled = words.filled
    return len(filled) > 1 and all(map(first_year, filled))


def unit_name(unit: str) -> str:
    return {MINUTES: "minutes", YEARS: "years"}.get(unit, unit)


def unit_key(unit: str) -> str:
    """One key for 'lb', 'Lbs' and 'lb.'. A single letter keeps its case, as 5G is not five grams."""
    unit = re.sub("(?<=°) |(?<=fl) |(?<=sq) ", "", unit.rstrip(". "))
    key = unit if len(unit) == 1 and unit != "L" else unit.casefold()
    return key.removesuffix("s") if len(key) > 2 and "/" not in key else key


def split_unit(word: str) -> tuple[str, str | None]:
    """The number and the unit of '70.8 kg', or of 'week 3'. Any other word has no unit."""
    if match := _QUANTITY.fullmatch(word):
        return match[1], match[2]
    match = _COUNTED.fullmatch(word)
    return (match[2], match[1].rstrip("_")) if match else (word, None)


def counting_word(words: Words) -> str | None:
    """The word that is counted: 'week', if the cells are 'week 1', 'week 2' and so on."""
    filled = words.filled
    if not all(map(_COUNTED.fullmatch, filled)):
        return None
    units = {split_unit(word)[1] or "" for word in filled}
    return min(units) if len(set(map(unit_key, units))) == 1 else None


@once_per_column
def clock_unit(table: Table, name: str) -> str | None:
    """MINUTES where 59:00 stands beside 1:00:50; None where 13:30 stands beside 13:45:10, or alone."""
    words = table.words(name)
    clocks = {word: match for word in words.distinct if ":" in word and (match := CLOCK.fullmatch(word))}
    short = {word: int(c[1]) + float(c[2]) / 60 for word, c in clocks.items() if not c[3]}
    long = {word: int(c[1]) + float(c[2]) / 60 + float(c[3]) / 3600 for word, c in clocks.items() if c[3]}
    if any(clock[4] for clock in clocks.values()) or not (short and long):
        return MINUTES if any("." in word for word in short) else None
    as_hours, hours = np.median(list(short.values())), np.median(list(long.values()))
    if as_hours > _RATIO_IF_MINUTES * hours:
        return MINUTES
    if as_hours < _RATIO_IF_HOURS * hours or as_hours <= max(long.values()):
        return None
    raise InputError(
        f"{table.holds(words.first_row([word in short for word in words.distinct]), name)}, beside "
        f"{next(iter(long))!r}, and may be hours and minutes or minutes and seconds. Write all as h:mm:ss."
    )
