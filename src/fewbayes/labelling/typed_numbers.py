"""Numbers as they are typed and shown beside one table, with its decimal mark."""

from contextlib import suppress
from dataclasses import replace

import pandas as pd

from fewbayes.core.errors import InputError
from fewbayes.data.cells.numbers import finite_numbers
from fewbayes.data.cells.spelling import spelling
from fewbayes.data.cells.table import Table

_LARGEST = 1e30
# A number this many times the largest label is a slip, beside which the others would all round to zero.
_LARGEST_RATIO, _LABELS_TO_JUDGE_BY = 1e6, 3


class TypedNumbers:
    def __init__(self, table: Table, target: str) -> None:
        self._table, self._target = table, target
        self.mark = table.options.decimal  # None if neither the options nor the cells show it
        with suppress(InputError):
            self.mark = "," if self._read("1,234", self.mark) < 2 else "."

    def parse(self, typed: str | float) -> float:
        """Either mark is taken for decimals where it can be nothing else. The table's own always is."""
        readings, own = {}, self.mark or "."
        for mark in ".,":
            with suppress(InputError):
                if not pd.isna(number := self._read(typed, mark)):
                    readings[mark] = number
        if not readings:
            example = self.spelt("12.5")
            raise InputError(f"{typed!r} is not a number. Type one such as {example}, or skip the row.")
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if own in str(typed):
            return readings[own]
        low, high = (self.spelt(spelling(each)) for each in sorted(readings.values(), key=abs))
        raise InputError(f"Is {typed!r} {low} or {high}? Type the one that you mean.")

    def spelt(self, number: str) -> str:
        """From Python's spelling."""
        return number.replace(".", self.mark or ".")

    def _read(self, typed: str | float, mark: str | None) -> float:
        cell = pd.DataFrame({self._target: pd.Series([typed], dtype=object)})
        options = replace(self._table.options, decimal=mark)
        table = replace(self._table, cells=cell, options=options, row_numbers=None, taken_from=self._table)
        return float(finite_numbers(table, self._target)[0])


def check_magnitude(number: float, labels: list[float]) -> None:
    largest = max(map(abs, labels), default=0.0)
    is_judged = len(labels) >= _LABELS_TO_JUDGE_BY and largest > 0
    if abs(number) > (_LARGEST_RATIO * max(largest, 1) if is_judged else max(_LARGEST, 1e3 * largest)):
        beside = f" beside the other labels, which reach {largest:g}" if is_judged else ""
        raise InputError(f"{number:g} is too large to learn from{beside}. Check it, or skip the row.")
