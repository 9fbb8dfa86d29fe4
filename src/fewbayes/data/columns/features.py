"""How one column becomes features: numbers, dates or categories. Each is learnt once, then stored."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbayes.core.errors import listing
from fewbayes.data.cells.column import Column
from fewbayes.data.cells.dates import DAYS_PER_YEAR, WEEKS, read_dates
from fewbayes.data.cells.numbers import finite_numbers, truth_values
from fewbayes.data.cells.spelling import MISSING_WORDS, YES_OR_NO, name_hash
from fewbayes.data.cells.table import Table
from fewbayes.data.cells.units import unit_name
from fewbayes.data.cells.words import Words
from fewbayes.metrics import Floats

# The thresholds below are judgements.
MOST_LEVELS = 100  # of a category get a feature each, which bounds the width of the inputs
MANY_LEVELS = 15  # a category with more gets a shrunken effect for each level, in place of features
# Beyond its reach, in standard deviations, a feature grows as a logarithm.
USUAL_REACH = 1000.0  # changes no ordinary value, and keeps any other finite in float32
_REACH_WITH_OUTLIERS = 6.0  # keeps the outliers of a training column from dominating the fit
_OUTLIER_DISTANCE = 100  # an outlier is this many times the range of the middle values away from them
_ROWS_PER_TRIMMED = 20  # the middle values leave out one row in this many at each end
_FEWEST_VALUES = 8  # with fewer, nothing is taken for an outlier or a cycle
_FEWEST_PHASES = 4  # the months of a year, or hours of a day, that must occur for its cycle to be learnt
_DAYS_TO_SHOW = {"season": 500, "time of day": 2, "weekday": 20}  # each cycle, as distinct from a trend
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_PERIODS = {"season": DAYS_PER_YEAR, "time of day": 1.0}
CYCLES = (*_PERIODS, "weekday")


class Coded(NamedTuple):
    """A feature is (the user's value − centre) / scale."""

    name: str
    centre: float = 0.0
    scale: float = 1.0


@dataclass(frozen=True)
class Number:
    """A standardised number. An empty cell takes the centre and, if training had any, sets an indicator."""

    name: str
    centre: float
    scale: float
    reach: float
    has_empties: bool
    _: KW_ONLY
    unit: str | None = None
    is_rarely_empty: bool = False  # in the labelled rows, so that an empty cell is an unknown value
    title = "Numbers"

    def details(self) -> list[str]:
        return ([f"in {unit_name(self.unit)}"] if self.unit else []) + ["some empty"] * self.has_empties

    def never_empty(self) -> "Number":
        return replace(self, has_empties=False)

    def empties(self, table: Table) -> NDArray[np.bool_]:
        return np.isnan(self.read(table))

    def coded(self) -> list[Coded]:
        indicator = [Coded(f"{self.name} is empty")] * self.has_empties
        return [Coded(self.name, self.centre, self.scale), *indicator]

    def read(self, table: Table) -> Floats:
        advice = " If the column holds names, pass it to --category; to leave it out, name it in ignore."
        return finite_numbers(table, self.name, advice, self.unit)

    def read_with_extras(self, table: Table, extras: Floats) -> Floats:
        """Return the values, and write the column's further features into `extras`."""
        values = self.read(table)
        if self.has_empties:
            extras[:, 0] = np.isnan(values)
        return values


@dataclass(frozen=True)
class Boolean(Number):
    title = "True or false"

    def read(self, table: Table) -> Floats:
        return truth_values(table, self.name)


@dataclass(frozen=True)
class Date(Number):
    """A trend in days, and the cycles that the training dates went round."""

    order: str | None
    cycles: tuple[str, ...]
    is_local: bool = field(default=False, kw_only=True)  # cycles follow the local clock, and not UTC
    title = "Dates"

    def details(self) -> list[str]:
        reading = "ISO weeks" if self.order == WEEKS else self.order
        return [*[f"read as {reading}"] * bool(reading), "trend", *self.cycles, *super().details()]

    def coded(self) -> list[Coded]:
        parts = {cycle: WEEKDAYS if cycle == "weekday" else ("sine", "cosine") for cycle in self.cycles}
        return super().coded() + [Coded(f"{self.name}: {c} {part}") for c in parts for part in parts[c]]

    def read(self, table: Table) -> Floats:
        return read_dates(table, self.name, self.order).days

    def read_with_extras(self, table: Table, extras: Floats) -> Floats:
        dates = read_dates(table, self.name, self.order)
        values = dates.local_days if self.is_local else dates.days
        start = int(self.has_empties)
        extras[:, :start] = np.isnan(values)[:, None]
        for cycle in self.cycles:
            if cycle == "weekday":
                block = _weekday(values)[:, None] == np.arange(7)
            else:
                angle = 2 * math.pi * (values / _PERIODS[cycle] % 1)
                block = np.where(np.isnan(angle), 0, [np.sin(angle), np.cos(angle)]).T
            extras[:, start : start + block.shape[1]] = block
            start += block.shape[1]
        return dates.days


@dataclass(frozen=True)
class Category:
    """A one-hot category. The level '' stands for an empty cell, and an unknown word is all zeros."""

    name: str
    levels: tuple[str, ...]
    has_rare_levels: bool  # some were too rare for a feature of their own
    is_rarely_empty: bool = False
    is_hashed: bool = False  # the levels are the hashes of tasks' names
    title = "Categories"

    def hashed(self) -> "Category":
        levels = tuple(level and str(name_hash(level)) for level in self.levels)
        return replace(self, levels=levels, is_hashed=True)

    def never_empty(self) -> "Category":
        return replace(self, levels=tuple(filter(None, self.levels)))

    def empties(self, table: Table) -> NDArray[np.bool_]:
        words = table.words(self.name)
        return np.array([self._is_empty(word.casefold()) for word in words.distinct])[words.codes]

    def details(self) -> list[str]:
        count = sum(level != "" for level in self.levels)
        levels = f"its {count} commonest" if self.has_rare_levels else str(count)
        return [levels, *["some empty"] * ("" in self.levels)]

    def coded(self) -> list[Coded]:
        return [Coded(f"{self.name}={level}" if level else f"{self.name} is empty") for level in self.levels]

    def write(self, table: Table, out: Floats, note: Callable[[str], None]) -> NDArray[np.bool_]:
        """Fill in the features, and say which cells are empty."""
        slots = self._exact_slots(table.read(self.name))
        if slots is None:
            slots, empty = self._slots_of_words(table.words(self.name), note), self.empties(table)
        else:
            empty = slots == self._exact.get("", -1)
        out[:] = slots[:, None] == np.arange(len(self.levels))
        return empty

    def knows(self, table: Table) -> bool:
        """Whether every cell is one of its levels."""
        return all(self._slot(word.casefold()) >= 0 for word in table.words(self.name).distinct)

    def grown(self, table: Table) -> "Category":
        """This category with the table's new levels after its own, as far as there is room."""
        found = learn_category(self.name, table.words(self.name)).levels
        levels = (*self.levels, *(each for each in found if each and self._slot(each.casefold()) < 0))
        return replace(
            self,
            levels=levels[:MOST_LEVELS],
            has_rare_levels=self.has_rare_levels or len(levels) > MOST_LEVELS,
        )

    def _exact_slots(self, column: Column) -> NDArray[np.intp] | None:
        """A shortcut for a few cells that are all spelt as in training, which need no tidying."""
        if column.is_short:
            with suppress(KeyError, TypeError):
                return np.array([self._exact[cell] for cell in column.values().tolist()], dtype=np.intp)
        return None

    def _slots_of_words(self, words: Words, note: Callable[[str], None]) -> NDArray[np.intp]:
        slots = [self._slot(word.casefold()) for word in words.distinct]
        unseen = [word for word, slot in zip(words.distinct, slots, strict=True) if slot < 0]
        unseen = [word for word in unseen if not (self.is_rarely_empty and self._is_empty(word.casefold()))]
        if unseen and not self.has_rare_levels:
            shown = listing(word or "(empty)" for word in sorted(unseen))
            note(f"Column {self.name!r} holds {shown}, not seen in training: read as none of its categories.")
        return np.array(slots, dtype=np.intp)[words.codes]

    def _is_empty(self, key: str) -> bool:
        return not key or (key in MISSING_WORDS and self._stored(key) not in self._slots)

    def _stored(self, key: str) -> str:
        return str(name_hash(key)) if self.is_hashed and key else key

    def _slot(self, key: str) -> int:
        if self._stored(key) in self._slots:
            return self._slots[self._stored(key)]
        if key in MISSING_WORDS:
            return self._slots.get("", -1)
        return self._slots.get(self._stored(key.removesuffix(".")), self._aliases.get(_alias(key), -1))

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {level: slot for slot, level in enumerate(self.levels)}

    @cached_property
    def _slots(self) -> dict[str, int]:
        return {level.casefold(): slot for slot, level in enumerate(self.levels)}

    @cached_property
    def _aliases(self) -> dict[str, int]:
        aliases = {_alias(key): slot for key, slot in self._slots.items()}
        is_yes_or_no = self._slots.keys() - {""} <= YES_OR_NO.keys() and {"0", "1"} <= aliases.keys()
        is_padded = all(key.isdecimal() for key in self._slots if key)
        return aliases if len(aliases) == len(self._slots) and (is_yes_or_no or is_padded) else {}


Feature = Number | Category


class LeftOut(NamedTuple):
    name: str
    reason: str

    @property
    def is_content(self) -> bool:
        """Whether an encoder could learn from the column."""
        return self.reason.startswith(("free text", "paths of images"))


def _alias(key: str) -> str:
    """A key that survives a spreadsheet, which turns 007 into 7 and yes into TRUE."""
    return str(int(YES_OR_NO[key])) if key in YES_OR_NO else key.lstrip("0") or key[:1]


def _weekday(days: Floats) -> Floats:
    return (np.floor(days) + 3) % 7  # 1970 began on a Thursday


def standardised(values: Floats, centres: Floats, scales: Floats, reaches: Floats) -> Floats:
    """Standardise (rows, columns), with 0 for an empty cell."""
    with np.errstate(over="ignore"):
        scores = (values / 2 - centres / 2) / scales * 2
    scores[np.isnan(scores)] = 0
    excess = np.abs(scores) - reaches
    if (excess > 0).any():
        damped = np.copysign(reaches + np.log1p(excess.clip(0, 1e300)), scores)
        return np.where(excess > 0, damped, scores)
    return scores


def robust_scaling(values: Floats) -> tuple[float, float, float, bool]:
    """A `Number`'s centre, scale, reach and `has_empties`. Outliers do not set the centre or scale."""
    filled = np.sort(values[~np.isnan(values)])  # sorted, so that the order of rows does not matter
    trimmed = math.ceil(len(filled) / _ROWS_PER_TRIMMED) if len(filled) >= _FEWEST_VALUES else 0
    low, high = float(filled[trimmed]), float(filled[-1 - trimmed])
    margin = _OUTLIER_DISTANCE * (high - low) or math.inf
    usual = filled[(filled >= low - margin) & (filled <= high + margin)]
    reach = USUAL_REACH if len(usual) == len(filled) else _REACH_WITH_OUTLIERS
    has_empties = len(filled) < len(values)
    if usual[0] == usual[-1]:
        return float(usual[0]), max(abs(float(usual[0])), 1.0), reach, has_empties
    # A power of two divides exactly, and keeps squares from overflowing.
    unit = 2.0 ** (math.frexp(max(-usual[0], usual[-1]))[1] - 1)
    scale = max(float((usual / unit).std()) * unit, np.finfo(np.float64).tiny.item())
    return float((usual / unit).mean()) * unit, scale, reach, has_empties


def supported_cycles(days: Floats) -> tuple[str, ...]:
    """The cycles that these dates go round often enough, and at enough points, to tell from a trend."""
    seen = np.unique(days[~np.isnan(days)])
    if len(seen) < _FEWEST_VALUES:
        return ()
    span = seen[-1] - seen[0]
    supported = {
        "season": len(np.unique(np.round(seen / _PERIODS["season"] * 12) % 12)) >= _FEWEST_PHASES,
        "time of day": len(np.unique(np.round(seen * 24) % 24)) >= _FEWEST_PHASES,
        # A series of business days has five weekdays, and gaps of at most three days.
        "weekday": len(np.unique(_weekday(seen))) >= 5 and np.median(np.diff(seen)) <= 3,
    }
    return tuple(cycle for cycle in CYCLES if supported[cycle] and span >= _DAYS_TO_SHOW[cycle])


def learn_category(name: str, words: Words) -> Category:
    spellings = words.usual_spellings()
    # Beside true blanks, NA or None is likely a name (North America, no treatment), and so is - beside +.
    names = ("na", "none", "nil") * ("" in spellings) + ("-", "--") * ("+" in spellings)
    counts: dict[str, int] = {}
    for word, count in zip(words.distinct, words.counts().tolist(), strict=True):
        key = word.casefold()
        key = "" if key in MISSING_WORDS and key not in names else key
        if key.endswith(".") and key[:-1] in spellings and key[:-1] not in MISSING_WORDS:
            key = key[:-1]
        counts[key] = counts.get(key, 0) + count
    kept = sorted(counts, key=lambda key: (-counts[key], key))
    if len(kept) > MOST_LEVELS:
        kept = [key for key in kept[:MOST_LEVELS] if counts[key] > 1]
    return Category(name, tuple(spellings.get(key, "") for key in sorted(kept)), len(kept) < len(counts))
