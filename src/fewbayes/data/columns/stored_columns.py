"""Fitted columns as JSON. A model file may be damaged, so each field is checked on the way in."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any, TypeVar

from fewbayes.core.public_holidays import place_code
from fewbayes.data.cells.dates import WEEKS
from fewbayes.data.cells.read_options import DATE_ORDERS
from fewbayes.data.columns.features import (
    CYCLES,
    MOST_LEVELS,
    USUAL_REACH,
    Boolean,
    Category,
    Date,
    Feature,
    Number,
)
from fewbayes.data.columns.label_qualifiers import QUALIFIERS
from fewbayes.data.columns.roles import MEANINGS, as_names
from fewbayes.data.columns.steps import Steps
from fewbayes.data.columns.target_column import LABEL_TYPES
from fewbayes.data.columns.time_column import TimeColumn

Record = TypeVar("Record")

_TYPES: dict[str, type[Feature]] = {"number": Number, "boolean": Boolean, "date": Date, "category": Category}


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool)


def _are_words(value: Any) -> bool:
    return isinstance(value, list | tuple) and len({w for w in value if isinstance(w, str)}) == len(value)


_CHECKS: dict[str, Callable[[Any], bool]] = {
    "name": lambda value: isinstance(value, str),
    "centre": _is_finite,
    "scale": lambda value: _is_finite(value) and value > 0,
    "reach": lambda value: _is_finite(value) and 0 < value <= USUAL_REACH,
    "has_empties": _is_flag,
    "order": lambda value: value in (None, WEEKS, *DATE_ORDERS),
    "cycles": lambda value: _are_words(value) and set(value) <= set(CYCLES),
    "levels": lambda value: _are_words(value) and len(value) <= MOST_LEVELS,
    "has_rare_levels": _is_flag,
    "label_type": lambda value: value in (None, *LABEL_TYPES),
    "spellings": _are_words,
    "is_open": _is_flag,
    "unit": lambda value: isinstance(value, str | None),
    "is_rarely_empty": _is_flag,
    "is_hashed": _is_flag,
    "is_local": _is_flag,
    "is_date": _is_flag,
    "holidays": lambda value: value is None or (isinstance(value, str) and bool(place_code(value))),
    "absent": lambda value: value in (None, *MEANINGS["absent"]),
    "repeats": lambda value: value in (None, *MEANINGS["repeats"]),
    "unsettled": lambda value: value is None or (_are_words(value) and set(value) <= set(MEANINGS)),
    "length": lambda value: _is_finite(value) and value > 0,
    "months": lambda value: type(value) is int and 0 <= value < 12 * 10_000,  # years have four digits
    "closed": lambda value: isinstance(value, list | tuple) and all(type(each) is int for each in value),
    **dict.fromkeys((*QUALIFIERS, "size_unit"), lambda value: isinstance(value, str | None)),
}


def record_from_json(record: type[Record], stored: Mapping[str, Any]) -> Record:
    for key, value in dict(stored).items():
        if not _CHECKS[key](value):
            raise ValueError(f"{key} is {value!r:.60}")
    return record(**{key: tuple(each) if isinstance(each, list) else each for key, each in stored.items()})


def time_from_json(stored: Mapping[str, Any]) -> TimeColumn:
    fields = dict(stored)
    steps = fields.pop("steps", None)
    time = record_from_json(TimeColumn, fields)
    return time if steps is None else replace(time, steps=record_from_json(Steps, steps))


def names_from_json(stored: Any) -> tuple[str, ...]:
    names = as_names(stored)
    if not _are_words(names):
        raise ValueError(f"{stored!r:.60} does not name columns")
    return names


def feature_from_json(stored: Mapping[str, Any]) -> Feature:
    fields = dict(stored)
    return record_from_json(_TYPES[fields.pop("type")], fields)


def feature_to_json(feature: Feature) -> dict[str, Any]:
    return {"type": next(name for name, each in _TYPES.items() if type(feature) is each), **asdict(feature)}
