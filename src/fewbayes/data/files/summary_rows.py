"""Rows that sum up others, such as Total and Average. A word is not enough: 'Average' may be a grade."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.errors import InputError, listing
from fewbayes.core.feedback import note
from fewbayes.data.cells.dates import share_of_dates
from fewbayes.data.cells.numbers import read_numbers
from fewbayes.data.cells.spelling import folded
from fewbayes.data.cells.table import Table
from fewbayes.data.cells.units import unit_of

_TOTAL = r"(?:(?:grand|sub)[ -]?)?totals?|sum|totaal|totale|sous-total|(?:zwischen)?summe|(?:ins)?gesamt"
_AVERAGE = r"averages?|avg|mean|median|mittelwert|durchschnitt|moyenne|promedio"
_SOUGHT = rf"\b(?:{_TOTAL}|{_AVERAGE}|overall|all)\b"
_WORD = re.compile(_SOUGHT)
_PLAIN_TOTAL = re.compile(rf"(?:overall )?(?:{_TOTAL}):?")
_STATISTIC = re.compile(
    r"(?:min|max)(?:imum)?|count|n|s[de]|std?\.? ?(?:dev\w*)?|standard \w+|variance|range"
)
# These bound the time that is spent on a large table.
_LABEL_COLUMNS = 5  # the first so many columns are searched for summary words
_JUDGED_COLUMNS = 40  # and the first so many are checked for sums
_JUDGED_LABELS = 20  # of the rows with one word
_CLOSING_ROWS = 8  # at the end of the table are searched for statistics such as Min and Max
_MANY_ROWS = 2000  # from about here, Arrow searches a column faster than Python
_LARGEST = 1e150  # the square of a larger number may overflow
# The thresholds below are judgements.
_LONGEST_LABEL = 60  # characters; a longer cell is a text that happens to hold the word
_MOST_SUMMARIES = 0.4  # a word in a larger share of rows is a grade, such as Average
_LEAST_ADDING_UP = 0.8  # the share of a word's rows that must hold the right sums or averages
_SUM_TOLERANCE = 0.02  # the largest relative error in a sum that is put down to rounding
_ROUNDINGS_PER_SPREAD = 4  # an average is evidence only if the values spread over more rounding errors


def is_summary_label(text: str) -> bool:
    return len(text) <= _LONGEST_LABEL and _WORD.search(text.casefold()) is not None


def without_summaries(table: Table) -> Table:
    labels = dict(_labels(table)) if len(table) > 2 and table.cells.shape[1] > 1 else {}
    if not labels:
        return table
    dropped = _SummaryFinder(table, labels).summaries()
    if not dropped:
        return table
    rows = sorted(dropped)
    more = f", and {len(rows) - 1:,} more like it, are" if len(rows) > 1 else " is"
    note(
        f"{table.where(rows[0])}{more} skipped: {listing(dict.fromkeys(dropped[row] for row in rows), 3)} "
        "seems to be a total or summary of other rows. To keep such a row, rename it."
    )
    return replace(table.take(np.delete(np.arange(len(table)), rows)), taken_from=None)


def _labels(table: Table) -> Iterator[tuple[int, pd.Series]]:
    """Columns with summary words, and those cells by their row's position. The index is column −1."""
    cells = table.cells
    dtypes = [cells.index.get_level_values(0).dtype, *cells.dtypes.tolist()[:_LABEL_COLUMNS]]
    for at, dtype in enumerate(dtypes, -1):
        if dtype.kind != "O":
            continue
        column = cells.index.get_level_values(0) if at < 0 else cells.iloc[:, at]
        texts: Iterable[tuple[int, object]]
        if len(column) > _MANY_ROWS and getattr(dtype, "storage", "") == "pyarrow":
            maybe = np.flatnonzero(column.str.contains(_SOUGHT, case=False, na=False))
            texts = zip(maybe.tolist(), column.array[maybe].tolist(), strict=True)
        else:
            texts = enumerate(column.to_numpy(dtype=object))
        if found := {row: c.strip() for row, c in texts if isinstance(c, str) and is_summary_label(c)}:
            yield at, pd.Series(found, dtype=object)


class _SummaryFinder:
    """Decides which rows are summaries. Rows with the same word in the same column are judged together."""

    def __init__(self, table: Table, labels: dict[int, pd.Series]) -> None:
        cells = table.cells.iloc[:, :_JUDGED_COLUMNS]
        # Columns are named by position, since headers may repeat.
        self._table = Table(cells.set_axis(range(cells.shape[1]), axis=1), options=table.options)
        self._labels = labels
        self._headers = {header.casefold() for header in table.headers}
        self._ordinary = np.ones(len(table), dtype=bool)

    def summaries(self) -> dict[int, str]:
        """The label of each summary row, by the row's position."""
        families: dict[tuple[int, str, bool], list[int]] = defaultdict(list)
        for at, labels in self._labels.items():
            for row, label in zip(labels.index.tolist(), labels.tolist(), strict=True):
                word = _WORD.findall(label.casefold())[-1]
                families[at, word, word == folded(label).strip(":.")].append(row)
        # A grade such as Average fills many rows, and is among those that a total adds up.
        families = {
            key: rows for key, rows in families.items() if len(rows) <= _MOST_SUMMARIES * len(self._table) + 1
        }
        self._ordinary[[row for rows in families.values() for row in rows]] = False
        found: dict[int, str] = {}
        for (at, word, _), rows in families.items():
            if self._ordinary.any() and self._are_summaries(at, word, np.array(rows)):
                found |= {row: self._labels[at][row] for row in rows}
        return found | self._statistics_beside(found) if found else {}

    def _are_summaries(self, at: int, word: str, rows: NDArray[np.intp]) -> bool:
        filled = self._filled[rows]
        leads = at < 0 or not filled[:, :at].any()
        has_numbers = (~np.isnan(self._numbers[rows])).any(axis=1).all()
        closes = rows[0] > 0 and self._ordinary[rows[0] :].sum() <= self._closing_statistics
        if len(rows) == 1 and closes and leads and _PLAIN_TOTAL.fullmatch(folded(self._labels[at][rows[0]])):
            return bool(has_numbers or (filled.sum() == 1 and filled.shape[1] > 2))
        if not has_numbers:
            return False
        is_total, is_vague = re.fullmatch(_TOTAL, word), word == "all"
        if not is_vague and (self._is_out_of_place(at) or (leads and self._leaves_keys_empty(at, rows))):
            return True
        is_placed = len(rows) >= 3 or (leads and (closes or is_total))
        return bool(is_placed and (filled == filled[0]).all()) and self._add_up(at, rows)

    def _is_out_of_place(self, at: int) -> bool:
        """Whether the words stand in a column of many numbers or dates, and so are no level of a scale."""
        if at < 0:
            return False
        ordinary = self._table.take(self._ordinary & self._filled[:, at])
        numbers = self._numbers[self._ordinary & self._filled[:, at], at]
        if len(numbers) and not np.isnan(numbers).any():
            return len(np.unique(numbers)) > 1
        return share_of_dates(ordinary.words(str(at))) == 1

    def _leaves_keys_empty(self, at: int, rows: NDArray[np.intp]) -> bool:
        """Whether a key is empty, as the week is in 'Average,,67.8'. Later empty cells may be targets."""
        keys = (self._filled[self._ordinary].mean(axis=0) > 0.98) & ~self._filled[rows].any(axis=0)
        last_number = np.flatnonzero(~np.isnan(self._numbers[rows]).all(axis=0))[-1]
        labels = self._labels[at][rows].tolist()
        # 'Mean Girls' is a film, and 'North Total' follows the rows of North.
        is_label = all(self._is_about_others(label) for label in labels[:_JUDGED_LABELS])
        return bool(is_label and keys[:last_number].any())

    def _is_about_others(self, label: str) -> bool:
        rest = re.sub(r"\b(?:for|of|by|per)\b|[():,]| - ", " ", _WORD.sub(" ", folded(label))).split()
        return not rest or bool({" ".join(rest), rest[-1]} & self._names)

    def _add_up(self, at: int, rows: NDArray[np.intp]) -> bool:
        """Whether nearly all hold the sums or averages of the rows above, below, or with the same key."""
        is_member = np.isin(np.arange(len(self._table)), rows)
        scopes = [is_member * 0, is_member.cumsum() - is_member, is_member.cumsum()]
        keys = [key for key in range(min(_LABEL_COLUMNS, self._filled.shape[1])) if key != at]
        scopes += [pd.factorize(self._table.cells[key].astype(str))[0] for key in keys]
        shown = self._numbers[rows]
        # The rounding error is half a unit in the last decimal place that is shown.
        rounding = np.select([np.round(shown, d) == shown for d in range(3)], [0.5, 0.05, 0.005], 0.0005)
        agrees = np.zeros(len(rows), dtype=bool)
        for scope in scopes:
            groups = pd.DataFrame(self._numbers[self._ordinary]).groupby(scope[self._ordinary])
            total, mean, median, spread, count = (
                groups.agg(each).reindex(scope[rows]).to_numpy(dtype=float)
                for each in ("sum", "mean", "median", "std", "count")
            )
            judged = ~np.isnan(shown) & (spread > 0)
            # A rounded average of a short scale agrees by chance.
            is_sharp = (rounding < spread / _ROUNDINGS_PER_SPREAD) & (count >= 3)
            is_average = np.fmin(np.abs(shown - mean), np.abs(shown - median)) <= rounding * 1.001
            is_sum = np.abs(shown - total) <= np.minimum(
                rounding * np.sqrt(count), _SUM_TOLERANCE * np.abs(total)
            )
            sums, averages = (is_sum & judged).sum(axis=1), (is_average & judged).sum(axis=1)
            agrees |= (sums > 0) & (2 * (sums + averages) >= judged.sum(axis=1))
            agrees |= (is_average & is_sharp).any(axis=1) & (averages == judged.sum(axis=1))
        is_one_value = len(rows) > 1 and len(np.unique(np.nan_to_num(shown), axis=0)) == 1
        return bool(agrees.mean() >= _LEAST_ADDING_UP and not is_one_value)

    def _statistics_beside(self, found: dict[int, str]) -> dict[int, str]:
        """Min, Max, SD and any other summary word, in an unbroken run with the rows found."""
        beside: dict[int, str] = {}
        for start in found:
            for step in (1, -1):
                row = start + step
                while (
                    0 <= row < len(self._table) and row not in found and self._is_lone_statistic(row, found)
                ):
                    beside[row] = self._first_words.iloc[row]
                    row += step
        return beside

    def _is_lone_statistic(self, row: int, found: dict[int, str]) -> bool:
        word = self._first_words.iloc[row]
        key = word.casefold().strip(":.")
        is_statistic = _STATISTIC.fullmatch(key) or _WORD.fullmatch(key)
        # A patient called Max has rows of his own.
        return bool(is_statistic) and self._word_counts[word] <= max(
            1, len(found) // len(set(found.values()))
        )

    @cached_property
    def _first_words(self) -> pd.Series:
        at = min(self._labels)
        column = self._table.cells.index.get_level_values(0) if at < 0 else self._table.cells[at]
        return pd.Series([str(cell).strip() for cell in column.tolist()], dtype=object)

    @cached_property
    def _word_counts(self) -> dict[object, int]:
        return dict(self._first_words.value_counts().items())

    @cached_property
    def _closing_statistics(self) -> int:
        return sum(
            bool(_STATISTIC.fullmatch(word.casefold().strip(":.")))
            for word in self._first_words.iloc[-_CLOSING_ROWS:]
        )

    @cached_property
    def _names(self) -> set[str]:
        """The headers' and the first columns' words."""
        names = set(self._headers)
        for name in self._table.headers[:_LABEL_COLUMNS]:
            with suppress(InputError):
                names |= {word.casefold() for word in self._table.words(name).distinct}
        return names

    @cached_property
    def _filled(self) -> NDArray[np.bool_]:
        filled = np.ones(self._table.cells.shape, dtype=bool)
        for at in range(filled.shape[1]):
            with suppress(InputError):  # a column of lists counts as filled
                words = self._table.words(str(at))
                filled[:, at] = ~words.is_missing[words.codes]
        return filled

    @cached_property
    def _numbers(self) -> NDArray[np.float64]:
        numbers = np.full(self._table.cells.shape, np.nan)
        for at in range(numbers.shape[1]):
            with suppress(InputError):  # the fault is reported later, if the column is used
                numbers[:, at] = read_numbers(self._table, str(at), unit_of(self._table, str(at))).values
        return np.where(np.abs(numbers) < _LARGEST, numbers, np.nan)
