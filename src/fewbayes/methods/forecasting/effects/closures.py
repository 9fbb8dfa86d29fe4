"""Values of columns that have always meant a target of exactly zero, as a closed day does.

Each task either obeys such a value or ignores it, and the share that obey is learnt. One label above zero
shows that a task ignores it.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fewbayes.core.episodes import Indices
from fewbayes.methods.forecasting.season import LEAST_EVIDENCE
from fewbayes.methods.forecasting.series import Mask, Panel, group_sums
from fewbayes.methods.forecasting.shocks import log_chance
from fewbayes.metrics import Floats

FEW_VALUES = 10  # In a column with more values, only the least and the greatest are tried, to save time.
SHARES = np.linspace(0.05, 1, 20)  # The share of tasks that obey a value is found on this grid.


class Closed(NamedTuple):
    labels: Mask  # which labelled rows were closed
    chance: Floats  # for each row to forecast


@dataclass(frozen=True)
class Closures:
    columns: Indices
    values: Floats
    shares: Floats  # of tasks that obey each
    # The user's columns have always marked these days of the calendar too, and overrule them where known.
    is_implied: Mask
    user_columns: int  # those of the calendar come after them

    @classmethod
    def fit(cls, panel: Panel, of_user: Mask, of_calendar: Mask) -> Self:
        """The masks say which of the user's columns, and then of the calendar's, may mean closed."""
        found = _closing_values(panel, np.flatnonzero(of_user))
        marked = np.any([panel.x[:, column] == value for column, value, _ in found], 0)
        days = _closing_values(panel, len(of_user) + np.flatnonzero(of_calendar))
        is_implied = [False] * len(found) + [
            bool(np.all(marked | (panel.x[:, column] != value) | (panel.y != 0))) for column, value, _ in days
        ]
        columns, values, shares = np.reshape(found + days, (-1, 3)).T
        return cls(columns.astype(np.int64), values, shares, np.array(is_implied, bool), len(of_user))

    def of(self, history: Panel, rows: Panel) -> Closed:
        """A row whose column is unknown is as likely to be closed as its task's past ones were."""
        if not len(self.columns):
            return Closed(np.zeros(len(history.y), bool), np.zeros(len(rows.y)))
        past, coming = (np.isclose(each.x[:, self.columns], self.values) for each in (history, rows))
        ratios = _log_ratios(history, past, past.sum(1, keepdims=True) == 0)
        obeys = ratios + np.log(self.shares) > np.log(1 - self.shares + 1e-9)
        past, coming = past & obeys[history.task], coming & obeys[rows.task]
        is_own, is_unknown = self.columns < self.user_columns, np.isnan(rows.x[:, self.columns])
        is_closed = (coming & (~self.is_implied | is_unknown.any(1, keepdims=True))).any(1)
        ordinary = ~past[:, ~is_own].any(1, keepdims=True)
        counts = group_sums(history.task, np.column_stack([past & ordinary, ordinary]))
        rates = (counts[:, :-1] / np.maximum(counts[:, -1:], 1))[rows.task]
        # A task needs a label to be forecast from, even if all of its days were closed.
        labels = past.any(1) & (np.bincount(history.task, ~past.any(1)) > 0)[history.task]
        return Closed(labels, np.maximum(is_closed, 1 - np.prod(1 - rates * is_unknown, 1)))


def _closing_values(panel: Panel, columns: Indices) -> list[tuple[int, float, float]]:
    """Column, value and share, the clearest first. Each is judged on the rows that the earlier ones leave."""
    is_zero, candidates = panel.y == 0, list[tuple[int, float]]()
    for column in columns.tolist() if is_zero.any() else []:
        values = np.unique(panel.x[:, column])
        tried = values if len(values) <= FEW_VALUES else values[[0, -1]]
        candidates += [(column, value) for value in tried.tolist() if len(values) > 1]
    if not candidates:
        return []
    matches = np.column_stack([panel.x[:, column] == value for column, value in candidates])
    left, found = np.ones(len(is_zero), bool), list[tuple[int, float, float]]()
    while True:
        ratios = _log_ratios(panel, matches & left[:, None], left[:, None] & ~matches)
        with np.errstate(divide="ignore"):
            odds = np.log(SHARES)[:, None, None] + ratios, np.log(1 - SHARES)[:, None, None]
        evidence = np.logaddexp(*odds).sum(1)
        share, best = np.unravel_index(evidence.argmax(), evidence.shape)
        if evidence[share, best] < LEAST_EVIDENCE + np.log(len(candidates)):
            return found
        found.append((*candidates[best], float(SHARES[share])))
        left &= ~(matches[:, best] & (ratios[:, best] > 0)[panel.task])


def _log_ratios(panel: Panel, matches: Mask, others: Mask) -> Floats:
    """The log Bayes factor (tasks, candidates) that a task obeys, against its rows being like `others`."""
    is_zero = (panel.y == 0)[:, None]
    count, zeros, other_count, other_zeros = (
        group_sums(panel.task, each) for each in (matches, matches & is_zero, others, others & is_zero)
    )
    # This is the chance that so many further rows are all zero, given the task's others.
    chance = log_chance(other_zeros + zeros, other_count + zeros) - log_chance(other_zeros, other_count)
    return np.where(zeros == count, -chance, -np.inf)
