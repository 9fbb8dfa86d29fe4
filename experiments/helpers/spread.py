"""Scores of Bayesian meta-learners on made-up tasks whose exact posterior is known."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from experiments.helpers.class_tasks import Rows
from experiments.helpers.intervals import mean_and_interval

DRAWS = 100
NOISE_TASKS = 50  # the fitted noise hardly varies between tasks


class Entrant(NamedTuple):
    """`adapt(examples)` gives something with `log_prob(x, y)`, and `draw(x, n)` of shape (n, rows)."""

    adapt: Callable
    cpu_seconds: float = np.nan


class Adapted:
    """A posterior with the calls that the exact ones have. For two classes, a draw is p(second)."""

    def __init__(self, prior, examples: Rows) -> None:
        self._posterior = prior.adapt(examples)

    def log_prob(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._posterior.predict(x).log_prob(y)

    def noise(self, x: np.ndarray) -> float:
        """Its standard deviation."""
        return np.sqrt(self._posterior.predict(x).aleatoric.mean())

    def draw(self, x: np.ndarray, n: int) -> np.ndarray:
        drawn = self._posterior.draw(x, n)
        return drawn if drawn.ndim == 2 else drawn[..., 1]


def spread_at(posterior, x: np.ndarray) -> np.ndarray:
    """The standard deviation of drawn functions at each row."""
    return posterior.draw(x, DRAWS).std(0)


def _scores(entrant: Entrant, tasks: list[tuple[Rows, Rows]]) -> tuple[pd.Series, np.ndarray, float]:
    """Each task's loss, the spread at every query, and the fitted noise if the target is a number."""
    adapted = [(entrant.adapt(examples), x, y) for examples, (x, y) in tasks]
    losses = pd.Series([-each.log_prob(x, y).mean() for each, x, y in adapted])
    spreads = np.concatenate([spread_at(each, x) for each, x, _ in adapted]).round(9)
    noise = [each.noise(x) for each, x, y in adapted[:NOISE_TASKS] if y.dtype.kind == "f"]
    return losses, spreads, np.mean(noise) if noise else np.nan


def table(entrants: Mapping[str, Sequence[Entrant]], tasks: list[tuple[Rows, Rows]]) -> str:
    """`entrants` has "exact", and a model of each seed for a method. Intervals are over the tasks.

    Spread is in the right places if it ranks queries as the exact spread does.
    """
    scores = {name: [_scores(each, tasks) for each in seeds] for name, seeds in entrants.items()}
    losses = {name: pd.concat([each[0] for each in seeds], axis=1) for name, seeds in scores.items()}
    means, exact_spread, rows = (
        pd.DataFrame({name: each.mean(axis=1) for name, each in losses.items()}),
        scores["exact"][0][1],
        {},
    )
    for name, seeds in scores.items():
        _, spreads, noises = zip(*seeds, strict=True)
        ranks = [spearmanr(each, exact_spread)[0] if each.any() else np.nan for each in spreads]
        rows[name] = {
            "NLL": mean_and_interval(means[name], 3),
            "above exact, by seed": ",".join(
                f"{each:.3f}" for each in losses[name].mean() - means["exact"].mean()
            ),
            "minus maml": mean_and_interval(means[name] - means["maml"], 3) if "maml" in means else "",
            "noise": np.mean(noises),
            "mean spread": f"{np.mean(spreads):.4f}",
            "rank correlation": np.mean(ranks),
            "CPU s": np.mean([each.cpu_seconds for each in entrants[name]]),
        }
    return pd.DataFrame.from_dict(rows, orient="index").round(2).to_string(na_rep="")
