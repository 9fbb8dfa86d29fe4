"""Writing new dates and numbers as a column writes its own."""

import datetime
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pandas as pd

from fewbayes.data.cells.spelling import spelling
from fewbayes.data.cells.units import first_year

_TOKEN = re.compile(r"\d+|[^\W\d_]+|.")
_NUMBER = re.compile(r"-?(\d+)(?:([.,])(\d+))?")
DatePart = Callable[[pd.Timestamp], str]


def _by_format(code: str) -> DatePart:
    return lambda date: date.strftime(code)


_CODES = "%Y %m %d %y %H %M %S %I %b %B %a %A %p %Y%m%d %Y%m"
_PADDED = [_by_format(code) for code in _CODES.split()]
_BARE: list[DatePart] = [
    lambda date: str(date.month),
    lambda date: str(date.day),
    lambda date: str(date.hour),
    lambda date: date.strftime("%I").lstrip("0"),
]
_OTHERS: list[DatePart] = [
    lambda date: str(date.quarter),
    lambda date: str(date.week),
    lambda date: date.strftime("%b").upper(),
    lambda date: date.strftime("%b").lower(),
    lambda date: str((date.tz_localize(None) - pd.Timestamp("1899-12-30")).days),  # a spreadsheet's count
]
_OF_WEEKS = [_by_format("%G"), _by_format("%V"), _by_format("%G%V")]


def dates_like(
    cells: Sequence[Any], theirs: pd.DatetimeIndex, new: pd.DatetimeIndex, in_weeks: bool
) -> list[Any]:
    """`new` in the type and spelling of `cells`, which mean `theirs`. The last cell is the model."""
    model = cells[-1]
    if isinstance(model, datetime.date):
        return list(new if isinstance(model, datetime.datetime) else new.date)
    tokens = _TOKEN.findall(spelling(model))
    split = [(_TOKEN.findall(spelling(cell)), date) for cell, date in zip(cells, theirs, strict=True)]
    alike = [(each, date) for each, date in split if len(each) == len(tokens)]

    def field_at(position: int, candidates: list[DatePart]) -> DatePart | None:
        return next((f for f in candidates if all(f(date) == each[position] for each, date in alike)), None)

    # 12/25 does not show whether January is 01 or 1, but a bare 5 elsewhere in the date does.
    is_bare = any(field_at(at, _BARE[:2]) and not field_at(at, _PADDED) for at in range(len(tokens)))
    candidates = [*_OF_WEEKS * (in_weeks or "W" in tokens), *_BARE[:2] * is_bare, *_PADDED, *_BARE, *_OTHERS]
    fields = [field_at(position, candidates) for position in range(len(tokens))]
    offset = [at for at, token in enumerate(tokens) if token in "+-"][-1:] if new.tz else []
    if offset and ":" in "".join(tokens[: offset[0]]):  # the offset changes with the clocks
        tokens, fields = (
            tokens[: offset[0] + 1],
            [*fields[: offset[0]], partial(_offset, "".join(tokens[offset[0] :]))],
        )
    texts = [
        "".join(f(date) if f else token for f, token in zip(fields, tokens, strict=True)) for date in new
    ]
    return texts if isinstance(model, str) else [type(model)(text) for text in texts]


def _offset(model: str, date: pd.Timestamp) -> str:
    """The offset from UTC as +01:00, +0100 or +01, whichever `model` is like."""
    text = date.strftime("%z")
    return f"{text[:3]}:{text[3:]}" if ":" in model else text[: len(model)]


def _years_on(years: int, digits: re.Match[str]) -> str:
    return f"{int(digits[0]) + years:04}"[-len(digits[0]) :]


def numbers_like(model: Any, new: Sequence[float], mark: str) -> list[Any]:
    """`new` in the type and spelling of one cell, such as 7, '007', '1,5' or 'week 7'."""
    new = [float(f"{number:.12g}") for number in new]
    if isinstance(model, datetime.timedelta):
        return [pd.Timedelta(hours=number) for number in new]
    if not isinstance(model, str):
        return [number if isinstance(model, float) or number % 1 else int(number) for number in new]
    if year := first_year(spelling(model)):
        return [re.sub(r"\d+", partial(_years_on, int(number) - year), model) for number in new]
    match = _NUMBER.search(model)
    assert match
    width = len(match[1]) if match[1].startswith("0") else 0
    texts = [f"{n:.{len(match[3] or '')}f}" for n in new]
    if [float(text) for text in texts] != new:
        texts = [f"{number:.12g}" for number in new]
    before, after = model[: match.start()], model[match.end() :]
    return [before + text.zfill(width).replace(".", match[2] or mark) + after for text in texts]
