"""From predictions to a score for each row, and from those to a table with intervals."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from fewbayes import metrics
from fewbayes.evaluation.baselines.catalogue import Baseline
from fewbayes.evaluation.results.resampling import Bootstrap, Estimate
from fewbayes.likelihoods.base import Distribution
from fewbayes.metrics import Floats

LEVEL = 0.9  # of intervals and label sets
_NLL_OF_IMPOSSIBLE = 50.0  # nats; large enough to show, and finite so that a mean can be taken
NUMERIC_SCORES = ("crps", "mae", "rmse", "nll", "coverage", "width")
CLASS_SCORES = ("nll", "accuracy", "brier", "ece", "mce", "coverage", "width")
SHARES = ("accuracy", "ece", "mce", "coverage")  # scores between 0 and 1, which are shown as percentages

RowScores = dict[str, NDArray[Any]]  # by the score's name; (episodes, rows)


@dataclass(frozen=True)
class MethodResult:
    """How one method or baseline did."""

    name: str
    # One line per predicted row: `count` (of labels or steps ahead), `unit` (such as a task) and scores.
    rows: pd.DataFrame = field(repr=False)
    fit_seconds: float  # for one fold
    predict_seconds: dict[int, float]  # for one episode, by count
    baseline: Baseline | None = None
    cut_short: bool = False  # the budget stopped its training

    @property
    def numeric(self) -> bool:
        return "crps" in self.rows

    @property
    def phrase(self) -> str:
        return self.baseline.phrase if self.baseline else self.name

    def at(self, counts: list[int]) -> pd.DataFrame:
        return self.rows[self.rows["count"].isin(counts)]

    def loss(self, counts: list[int]) -> float:
        return float(np.nanmean(self.losses(counts)))

    def losses(self, counts: list[int]) -> Floats:
        """Each unit's mean of the score that decides: CRPS for numbers, log loss for classes."""
        return by_unit(self.at(counts), "crps" if self.numeric else "nll")


def score_rows(predictive: Distribution, y: Tensor) -> RowScores:
    """Each row's scores against its true value in `y`, as arrays."""
    return {name: values.numpy() for name, values in predictive.scores(y, LEVEL).items()}


def finite(columns: RowScores, real: NDArray[np.bool_] | slice = slice(None)) -> pd.DataFrame:
    """A frame with a line for each `real` row. Raises `ArithmeticError` if a score is not finite."""
    scores = pd.DataFrame({name: values[real].ravel() for name, values in columns.items()})
    # The kind of target is inferred from the training rows, so it may give a held-out value no probability.
    scores["nll"] = scores["nll"].replace(np.inf, _NLL_OF_IMPOSSIBLE)
    if not np.isfinite(scores.to_numpy(float)).all():
        raise ArithmeticError("some of its predictions are not finite")
    return scores


def by_unit(rows: pd.DataFrame, score: str) -> Floats:
    """Each unit's mean score, which is NaN for a unit that has none of these rows."""
    return rows.groupby("unit", observed=False)[score].mean().to_numpy(float)


def row_weights(rows: pd.DataFrame) -> Floats:
    """Weights that sum to 1 in each unit, so that a large task counts no more than a small one."""
    return 1 / rows.groupby("unit", observed=True)["unit"].transform("size").to_numpy(float)


def errors(rows: pd.DataFrame | RowScores) -> Floats:
    """Absolute errors, or 1 for each wrong class."""
    return np.asarray(rows["mae"], float) if "mae" in rows else 1 - np.asarray(rows["accuracy"], float)


def binned(rows: pd.DataFrame) -> NDArray[np.float64]:
    """(3, units, bins): the share of each unit's rows in a bin, and that times accuracy and confidence."""
    confidence, weights = rows["confidence"].to_numpy(), row_weights(rows)
    unit = pd.factorize(rows["unit"], sort=True)[0]
    sums = np.zeros((3, unit.max() + 1, metrics.BINS))
    for total, values in zip(sums, np.array([np.ones(len(rows)), rows["accuracy"], confidence]), strict=True):
        np.add.at(total, (unit, metrics.bin_of(confidence)), weights * values)
    return sums


def reliability_bins(rows: pd.DataFrame) -> Floats:
    """(3, bins that hold any): their share of the rows, confidence and accuracy, weighted as in the ECE."""
    sums = binned(rows).mean(1)
    share, right, stated = sums[:, sums[0] > 0]
    return np.array([share, stated / share, right / share])


def _resampled(rows: pd.DataFrame, score: str, bootstrap: Bootstrap) -> Floats:
    if score in ("ece", "mce"):
        share, right, stated = bootstrap.means(binned(rows))
        gaps = np.abs(right - stated)
        return gaps.sum(1) if score == "ece" else (gaps / share.clip(1e-300)).max(1)
    if score == "rmse":
        return np.sqrt(bootstrap.means(by_unit(rows.assign(squared=rows["mae"] ** 2), "squared")))
    return bootstrap.means(by_unit(rows, score))


def estimate(rows: pd.DataFrame, score: str, bootstrap: Bootstrap) -> Estimate:
    """A score's value over these rows, with its interval."""
    # Calibration is judged at each number of labels, or errors of opposite sign would cancel.
    parts = [each for _, each in rows.groupby("count")] if score in ("ece", "mce") else [rows]
    statistic = np.mean([_resampled(each, score, bootstrap) for each in parts], 0)
    floor = -np.inf if score == "nll" and "crps" in rows else 0  # a density can exceed 1
    return Estimate(*np.clip(bootstrap.estimate(statistic), floor, 1 if score in SHARES else np.inf).tolist())


def score_table(results: list[MethodResult], column: str, bootstrap: Bootstrap) -> pd.DataFrame:
    """One line per count, which goes in `column`, and method, in the order of `results`."""
    lines = []
    for result in results:
        for count, seconds in result.predict_seconds.items():
            rows, names = result.at([count]), NUMERIC_SCORES if result.numeric else CLASS_SCORES
            estimates = {score: estimate(rows, score, bootstrap) for score in names}
            line = {"method": result.name, "baseline": result.baseline is not None, column: count}
            line |= {score: each.value for score, each in estimates.items()}
            line |= {"fit_seconds": result.fit_seconds, "predict_seconds": seconds}
            line |= {"cut_short": result.cut_short}
            for score, each in estimates.items():
                line |= {f"{score}_low": each.low, f"{score}_high": each.high}
            lines.append(line)
    return pd.DataFrame(lines).sort_values(column, kind="stable", ignore_index=True)
