"""The four situations in which a table is scored, and the scores.

fill    A new task with three labelled rows, chosen at random. Predict its other rows.
start   A new task with its first three rows. Predict the later ones.
few     As `fill`, with only five tasks to learn from.
future  Every task is labelled up to a date. Predict the last fifth of the calendar.

Tables whose tasks have five rows or fewer get two labelled rows.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.helpers.quantiles import LOWER, UPPER, coverage, crps
from benchmarks.tables.accuracy.tables import Table

SITUATIONS = ("fill", "start", "few", "future")
FOLDS, FEW_TASKS, MOST_QUERIES = 3, 5, 24

# From one task's labelled rows, and its rows without a target, to quantiles (rows, LEVELS).
Predictor = Callable[[pd.DataFrame, pd.DataFrame], np.ndarray]


class Episode(NamedTuple):
    situation: str
    labelled: pd.DataFrame
    rows: pd.DataFrame  # These are to be predicted, and have no target.
    truth: np.ndarray

    @classmethod
    def hiding(cls, situation: str, labelled: pd.DataFrame, hidden: pd.DataFrame) -> "Episode":
        return cls(situation, labelled, hidden.iloc[:, :-1], hidden.iloc[:, -1].to_numpy(float))


def trials(table: Table, wanted: list[str]) -> Iterator[tuple[pd.DataFrame, list[Episode]]]:
    """Each set of rows to learn from, with the episodes that are scored after learning from it."""
    rng = np.random.default_rng(0)
    tasks = [rows for _, rows in table.rows.groupby(table.rows.columns[0])]
    tasks = [tasks[place] for place in rng.permutation(len(tasks))]
    shuffled = [rows.sample(frac=1, random_state=rng) for rows in tasks]
    shots = 3 if np.median([len(rows) for rows in tasks]) > 5 else 2

    def new_tasks(situation: str, tested: list[pd.DataFrame]) -> list[Episode]:
        parts = [(rows[:shots], rows[shots:][:MOST_QUERIES]) for rows in tested if len(rows) > shots]
        return [Episode.hiding(situation, *part) for part in parts if situation in wanted]

    for fold in range(FOLDS):
        episodes = new_tasks("fill", shuffled[fold::FOLDS])
        episodes += new_tasks("start", tasks[fold::FOLDS] if table.time else [])
        if episodes:
            yield pd.concat(rows for place, rows in enumerate(tasks) if place % FOLDS != fold), episodes
    if episodes := new_tasks("few", shuffled[FEW_TASKS:]):
        yield pd.concat(tasks[:FEW_TASKS]), episodes
    if table.calendar and "future" in wanted:
        calendar = table.rows[table.time].drop_duplicates().sort_values()
        today = calendar.iloc[-max(2, len(calendar) // 5)]
        parts = [(rows[rows[table.time] < today], rows[rows[table.time] >= today]) for rows in tasks]
        episodes = [
            Episode.hiding("future", past, later) for past, later in parts if len(past) and len(later)
        ]
        yield pd.concat(past for past, _ in parts), episodes


def possible_range(table: Table) -> tuple[float, float]:
    """A scale's ends are not stated, so they are taken to be a tenth of its range beyond the values."""
    least, most = table.rows.iloc[:, -1].agg(["min", "max"])
    if table.kind == "scale":
        return least - (most - least) / 10, most + (most - least) / 10
    return -np.inf if table.kind == "number" else 0, np.inf


def scores(predict: Predictor, episode: Episode, possible: tuple[float, float]) -> dict[str, float]:
    """The CRPS, and how often the 90% interval holds the truth or reaches impossible values."""
    quantiles = predict(episode.labelled, episode.rows)
    if not np.isfinite(quantiles).all():
        raise ValueError(f"A quantile is not finite, in the situation {episode.situation!r}.")
    lower, upper = quantiles[:, LOWER], quantiles[:, UPPER]
    return {
        "crps": crps(quantiles, episode.truth).mean(),
        "coverage": coverage(quantiles, episode.truth),
        "impossible": np.mean((lower < possible[0]) | (upper > possible[1])),
    }
