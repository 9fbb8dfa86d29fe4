"""Months and days as whole numbers, both counted from the start of 1970."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def month_numbers(days: NDArray[Any]) -> NDArray[np.int64]:
    return np.floor(days).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def first_days(months: NDArray[np.int64]) -> NDArray[np.int64]:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
