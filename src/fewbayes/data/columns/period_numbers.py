"""Whether numbers such as 202403 are weeks or months of a year."""

from typing import Literal

import numpy as np

from fewbayes.data.columns import column_names
from fewbayes.metrics import Floats

_TO_NEW_YEAR = {"month": (12,), "week": (52, 53)}
_FORTNIGHTS, _ACCOUNTING_PERIODS = 26, 13  # in a year; such numbers must not be taken for weeks


def period_of(name: str, numbers: Floats, is_time: bool = False) -> Literal["week", "month"] | None:
    """The kind of period, if any. Unless the column is the time or is so named, it must span a new year."""
    if not (numbers.min() > 190000 and numbers.max() < 210000 and (numbers % 1 == 0).all()):
        return None
    words, distinct = column_names.name_words(name), np.unique(numbers)
    years, parts = np.divmod(distinct, 100)
    period: Literal["week", "month"]
    if parts.max() > 53:
        return None
    if column_names.WEEK.search(words):
        return "week"
    if parts.min() >= 1 and parts.max() <= 12:
        period = "month"
    elif parts.max() > (_FORTNIGHTS if np.ptp(years) else _ACCOUNTING_PERIODS) and "month" not in words:
        period = "week"
    else:
        return None
    patterns = column_names.MONTH, column_names.DATE, column_names.MAYBE_TIME
    if is_time or any(pattern.search(words) for pattern in patterns):
        return period
    runs_on = np.isin(parts[:-1], _TO_NEW_YEAR[period]) & (parts[1:] == 1) & (np.diff(years) == 1)
    return period if runs_on.any() and parts.min() >= 1 and not column_names.ID.fullmatch(words) else None
