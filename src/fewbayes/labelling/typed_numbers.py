"""Numbers as they are typed and shown beside one table, with its decimal mark."""

from contextlib import suppress
from dataclasses import replace

import pandas as pd

from fewbayes.core.errors import InputError
from fewbayes.data.cells.numbers import finite_numbers
from fewbayes.data.cells.spelling import spelling
from fewbayes.data.cells.table import Table

_LARGEST = 1e30  # well inside the range of float32, which ends at 3.4e38
# A number this many times the largest label is taken for a typo. Float32 holds about seven digits, so the
# other labels would round to nearly one value beside it.
_LARGEST_RATIO = 1e6
_LABELS_TO_JUDGE_BY = 3  # fewer labels say too little about the target's scale


class TypedNumbers:
    def __init__(self, table: Table, target: str) -> None:
        self._table, self._target = table, target
        self.mark = table.options.decimal  # None if neither the options nor the cells show it
        with suppress(InputError):
            self.mark = "," if self._read("1,234", self.mark) < 2 else "."

    def parse(self, typed: str | float) -> float:
        """The number typed. The table's own mark always means decimals, and the other if unambiguous."""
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
        """`number`, as Python writes it, with the table's decimal mark."""
        return number.replace(".", self.mark or ".")

    def _read(self, typed: str | float, mark: str | None) -> float:
        cell = pd.DataFrame({self._target: pd.Series([typed], dtype=object)})
        options = replace(self._table.options, decimal=mark)
        table = replace(self._table, cells=cell, options=options, row_numbers=None, taken_from=self._table)
        return float(finite_numbers(table, self._target)[0])


def check_magnitude(number: float, labels: list[float]) -> None:
    """Refuse a number that is far too large beside the other labels."""
    largest = max(map(abs, labels), default=0.0)
    is_judged = len(labels) >= _LABELS_TO_JUDGE_BY and largest > 0
    if abs(number) > (_LARGEST_RATIO * max(largest, 1) if is_judged else max(_LARGEST, 1e3 * largest)):
        beside = f" beside the other labels, which reach {largest:g}" if is_judged else ""
        raise InputError(f"{number:g} is too large to learn from{beside}. Check it, or skip the row.")
