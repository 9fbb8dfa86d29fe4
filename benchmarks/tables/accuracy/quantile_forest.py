"""A quantile regression forest as a rival. It learns from episodes that are played on the training tasks.

Its inputs are a row's columns and summaries of its task's labels. Its target is the change from the label
that is nearest in time, or from the labels' mean in a table with no time.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.preprocessing import normalize

from benchmarks.helpers.quantiles import LEVELS
from benchmarks.tables.accuracy.features import features, numbers, targets
from benchmarks.tables.accuracy.situations import MOST_QUERIES, Predictor
from benchmarks.tables.accuracy.tables import Table

EPISODES, QUERIES_OF_AN_EPISODE = 1000, 4
TREES, ROWS_OF_A_LEAF = 40, 15
RECENT_LABELS = 5  # A task's slope is that of its latest labels.


def played(rng: np.random.Generator, size: int, in_time: bool) -> tuple[np.ndarray, np.ndarray]:
    """The places of labels and queries in a task: a few labels anywhere, its first few, or its past."""
    style = rng.choice(["fill", "start", "future"]) if in_time else "fill"
    order = rng.permutation(size) if style == "fill" else np.arange(size)
    labels = rng.integers(size // 2, size) if style == "future" else min(rng.integers(2, 4), size - 1)
    return order[:labels], rng.permutation(order[labels:][:MOST_QUERIES])[:QUERIES_OF_AN_EPISODE]


def quantile_forest(train: pd.DataFrame, table: Table) -> Predictor:
    x, rng = features(train, table), np.random.default_rng(0)
    times = numbers(train, table)[table.time].to_numpy() if table.time else np.zeros(len(x))

    def inputs_and_origins(
        seen: np.ndarray, y: np.ndarray, asked: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`seen` and `asked` are rows of the table, and `y` holds the labels of the former."""
        gaps = times[asked, None] - times[seen]
        is_nearest = np.abs(gaps) == np.abs(gaps).min(1, keepdims=True)  # With no time, all labels tie.
        weights = is_nearest / is_nearest.sum(1, keepdims=True)
        origin, gap = weights @ y, (weights * gaps).sum(1)
        recent = times[seen].argsort()[-RECENT_LABELS:]
        centred = times[seen][recent] - times[seen][recent].mean()
        slope = centred @ y[recent] / (centred @ centred + 1e-9)
        summaries = np.broadcast_arrays(origin, origin - y.mean(), gap, gap * slope, y.std(), len(y))
        return np.column_stack([x[asked], x[asked] - weights @ x[seen], *summaries]), origin

    tasks = [(rows.index.to_numpy(), targets(rows)) for _, rows in train.groupby(train.columns[0])]
    tasks, inputs, changes = [task for task in tasks if len(task[0]) > 1], [], []
    for number in rng.integers(len(tasks), size=EPISODES):
        places, y = tasks[number]
        seen, asked = played(rng, len(y), table.time is not None)
        rows, origin = inputs_and_origins(places[seen], y[seen], places[asked])
        inputs.append(rows)
        changes.append(y[asked] - origin)
    order = np.concatenate(changes).argsort()
    inputs, changes = np.vstack(inputs)[order], np.concatenate(changes)[order]
    forest = ExtraTreesRegressor(TREES, min_samples_leaf=ROWS_OF_A_LEAF, max_features=0.5, random_state=0)
    forest.fit(inputs, changes)
    first_nodes = np.cumsum([0, *(tree.tree_.node_count for tree in forest)])

    def leaves(rows: np.ndarray) -> sparse.csr_array:
        """(rows, nodes of all trees), with a 1 at each tree's leaf."""
        found = [tree.apply(rows.astype(np.float32), check_input=False) for tree in forest]
        nodes = (np.column_stack(found) + first_nodes[:-1]).ravel()
        starts = np.arange(0, len(nodes) + 1, TREES)
        return sparse.csr_array((np.ones(len(nodes)), nodes, starts), (len(rows), first_nodes[-1]))

    members = normalize(leaves(inputs).T.tocsr(), "l1")  # Each leaf shares its weight among its rows.

    def predict(labelled: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
        asked, origin = inputs_and_origins(
            labelled.index.to_numpy(), targets(labelled), rows.index.to_numpy()
        )
        distributions = (leaves(asked) @ members).toarray().cumsum(1) / TREES
        return origin[:, None] + changes[[each.searchsorted(LEVELS) for each in distributions]]

    return predict
