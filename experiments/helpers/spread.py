"""Scores of Bayesian meta-learners on made-up tasks whose exact posterior is known."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from experiments.helpers.class_tasks import Rows
from experiments.helpers.intervals import mean_and_interval

DRAWS = 100


class Entrant(NamedTuple):
    """`adapt(examples)` gives something with `log_prob(x, y)`, and `draw(x, n)` of shape (n, rows)."""

    adapt: Callable
    cpu_seconds: float = np.nan


class Adapted:
    """A posterior with the two calls that the exact ones have. For two classes, a draw is p(second)."""

    def __init__(self, prior, examples: Rows) -> None:
        self._posterior = prior.adapt(examples)

    def log_prob(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._posterior.predict(x).log_prob(y)

    def draw(self, x: np.ndarray, n: int) -> np.ndarray:
        drawn = self._posterior.draw(x, n)
        return drawn if drawn.ndim == 2 else drawn[..., 1]


def spread_at(posterior, x: np.ndarray) -> np.ndarray:
    """The standard deviation of drawn functions at each row."""
    return posterior.draw(x, DRAWS).std(0)


def table(entrants: Mapping[str, Entrant], tasks: list[tuple[Rows, Rows]]) -> str:
    """`entrants` has "exact". Spread is in the right places if it ranks queries as the exact spread does."""
    losses, spread = {}, {}
    for name, (adapt, _) in entrants.items():
        adapted = ((adapt(examples), x, y) for examples, (x, y) in tasks)
        found = [(-each.log_prob(x, y).mean(), spread_at(each, x)) for each, x, y in adapted]
        losses[name] = pd.Series([loss for loss, _ in found])
        spread[name] = np.concatenate([deviations for _, deviations in found]).round(9)
    rows = {}
    for name, entrant in entrants.items():
        rows[name] = {
            "NLL": mean_and_interval(losses[name], 3),
            "minus maml": mean_and_interval(losses[name] - losses["maml"], 3) if "maml" in losses else "",
            "mean spread": spread[name].mean(),
            "rank correlation": spearmanr(spread[name], spread["exact"])[0] if spread[name].any() else np.nan,
            "CPU s": entrant.cpu_seconds,
        }
    return pd.DataFrame.from_dict(rows, orient="index").round(2).to_string(na_rep="")
