"""Scores of predictions, on NumPy arrays. Each is a mean over rows.

`probs` is (*rows, classes). Its `y` is (*rows,) and holds column numbers of `probs`, or labels if
`classes` names the columns, as `Prediction.classes` does.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbayes.core.errors import InputError, listing

__all__ = [
    "Reliability",
    "accuracy",
    "auroc",
    "brier",
    "coverage",
    "crps",
    "ece",
    "mce",
    "nll",
    "reliability",
    "sample_crps",
    "width",
]

Floats = NDArray[np.float64]
BINS = 15  # the customary number for the expected calibration error
SMALLEST_PROBABILITY = float(np.finfo(np.float64).eps)
_SUM_TOLERANCE = 0.01  # lets through probabilities that were rounded in a file


class Reliability(NamedTuple):
    """The bins that hold any rows, in order of confidence."""

    confidence: Floats  # mean in each bin
    accuracy: Floats
    rows: NDArray[np.int64]

    @property
    def ece(self) -> float:
        """The gap between accuracy and confidence, averaged over rows."""
        return float(np.average(np.abs(self.accuracy - self.confidence), weights=self.rows))

    @property
    def mce(self) -> float:
        """The largest gap in any bin."""
        return float(np.abs(self.accuracy - self.confidence).max())


def accuracy(probs: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> float:
    """The share of rows whose likeliest class is the true one."""
    return float(_top_label(probs, y, classes)[1].mean())


def nll(probs: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> float:
    """Negative log probability of the true class, in nats. A probability of 0 counts as 2.2e-16."""
    table, truth = _classified(probs, y, classes)
    return float(-np.log(table[np.arange(len(truth)), truth].clip(SMALLEST_PROBABILITY)).mean())


def brier(probs: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> float:
    """Squared error of the probabilities, summed over all classes: from 0 to 2, for two classes too."""
    table, truth = _classified(probs, y, classes)
    return float((np.square(table).sum(1) - 2 * table[np.arange(len(truth)), truth] + 1).mean())


def ece(probs: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None, *, bins: int = BINS) -> float:
    """Expected calibration error of the likeliest class. It is biased upward on few rows."""
    return reliability(*_top_label(probs, y, classes), bins=bins).ece


def mce(probs: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None, *, bins: int = BINS) -> float:
    """Maximum calibration error of the likeliest class."""
    return reliability(*_top_label(probs, y, classes), bins=bins).mce


def reliability(
    confidence: ArrayLike, correct: ArrayLike, *, bins: int = BINS, equal_count: bool = False
) -> Reliability:
    """Accuracy against confidence in bins (low, high], the first of which also holds 0.

    The bins are equally wide, or with `equal_count` hold about equally many rows.
    """
    stated, right = _alike(confidence=confidence, correct=correct)
    _check_probabilities("confidence", stated)
    _check_flags("correct", right)
    if not isinstance(bins, int | np.integer) or bins < 1:
        raise InputError(f"bins={bins!r} will not work; pass a whole number of at least 1.")
    index = bin_of(stated, bins, equal_count)
    count = np.bincount(index)
    used = count > 0
    means = (np.bincount(index, values)[used] / count[used] for values in (stated, right))
    return Reliability(next(means), next(means), count[used])


def crps(means: ArrayLike, stds: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> float:
    """Continuous ranked probability score of Gaussians, or of mixtures of them, in the units of `y`.

    `means` and `stds` have the shape of `y`, or (components, *y.shape). `weights` is (components,),
    and equal by default.
    """
    truth, centres, spreads = _numbers("y", y), _numbers("means", means), _numbers("stds", stds)
    if truth.shape not in (centres.shape, centres.shape[1:]) or spreads.shape not in ((), centres.shape):
        raise InputError(
            f"means has shape {centres.shape} and stds {spreads.shape}; "
            f"pass both with the shape of y, {truth.shape}, or with components as a further first axis."
        )
    if spreads.min() < 0:
        raise InputError(f"stds holds {spreads.min():g}; pass standard deviations of at least 0.")
    variances = np.broadcast_to(spreads**2, centres.shape).reshape(-1, truth.size)
    shares = np.ones(len(variances)) if weights is None else _numbers("weights", weights)
    if shares.shape != (len(variances),) or shares.min() < 0 or not shares.any():
        raise InputError(f"weights is {shares}; pass {len(variances)} of at least 0, and not all 0.")
    scores = crps_by_row(centres.reshape(variances.shape), variances, truth.ravel(), shares / shares.sum())
    return float(scores.mean())


def sample_crps(samples: ArrayLike, y: ArrayLike) -> float:
    """An unbiased estimate of the CRPS from `samples` (n, *y.shape), such as `Prediction.sample(n)`."""
    draws, truth = _numbers("samples", samples), _numbers("y", y)
    if draws.shape[1:] != truth.shape or draws.size < 2 * truth.size:
        raise InputError(f"samples has shape {draws.shape}; pass two or more of the shape {truth.shape}.")
    n = len(draws)
    errors = np.sort((draws - truth).reshape(n, -1), axis=0)
    half_spread = (2 * np.arange(n) - n + 1) @ errors / (n * (n - 1))
    return float(np.abs(errors).mean() - half_spread.mean())


def coverage(lower: ArrayLike, upper: ArrayLike, y: ArrayLike) -> float:
    """The share of rows inside their interval, ends included."""
    low, high, truth = _alike(lower=lower, upper=upper, y=y)
    return float(((low <= truth) & (truth <= high)).mean())


def width(lower: ArrayLike, upper: ArrayLike) -> float:
    """The mean width of intervals."""
    low, high = _alike(lower=lower, upper=upper)
    return float((high - low).mean())


def auroc(scores: ArrayLike, positive: ArrayLike) -> float:
    """The chance that a positive row scores above a negative one. Ties count half."""
    values, flags = _alike(scores=scores, positive=positive)
    _check_flags("positive", flags)
    hits, others = values[flags == 1], np.sort(values[flags == 0])
    if not (len(hits) and len(others)):
        raise InputError(f"positive is {bool(flags[0])} in every row; AUROC needs rows of both kinds.")
    below = np.searchsorted(others, hits, "left") + np.searchsorted(others, hits, "right")
    return float(below.mean() / (2 * len(others)))


def bin_of(confidence: Floats, bins: int = BINS, equal_count: bool = False) -> NDArray[np.intp]:
    # Dividing gives the very floats that a user writes, such as 0.6; multiplying by a step does not.
    edges = np.arange(1, bins) / bins
    return np.searchsorted(np.quantile(confidence, edges) if equal_count else edges, confidence, "left")


def crps_by_row(means: Floats, variances: Floats, y: Floats, weights: Floats) -> Floats:
    """E|Y − y| − ½E|Y − Y′| (Grimit et al. 2006), for components (components, rows)."""
    score = weights @ _mean_absolute(means - y, variances) - weights**2 @ np.sqrt(variances / math.pi)
    for i in range(1, len(means)):
        score -= weights[i] * (
            weights[:i] @ _mean_absolute(means[:i] - means[i], variances[:i] + variances[i])
        )
    return score


def _mean_absolute(mean: Floats, variance: Floats) -> Floats:
    """E|Z| for a Gaussian Z, which may be a point."""
    from scipy.special import erf  # slow to import, and predicting does not need it

    scale = np.sqrt(2 * variance)
    with np.errstate(over="ignore"):
        z = mean / scale.clip(np.finfo(np.float64).tiny)
        return scale * np.exp(-(z**2)) / math.sqrt(math.pi) + mean * erf(z)


def _top_label(probs: ArrayLike, y: ArrayLike, classes: ArrayLike | None) -> tuple[Floats, NDArray[np.bool_]]:
    table, truth = _classified(probs, y, classes)
    return table.max(1), table.argmax(1) == truth


def _classified(probs: ArrayLike, y: ArrayLike, classes: ArrayLike | None) -> tuple[Floats, NDArray[Any]]:
    """Probabilities (rows, classes), and each row's true column."""
    table, labels = _numbers("probs", probs), np.asarray(y, dtype=object)
    if table.ndim == 0 or table.shape[:-1] != labels.shape:
        raise InputError(
            f"probs has shape {table.shape} and y {labels.shape}; pass (rows, classes), (rows,)."
        )
    table = table.reshape(labels.size, -1)
    _check_probabilities("probs", table)
    sums = table.sum(1)
    if abs(sums[row := np.abs(sums - 1).argmax()] - 1) > _SUM_TOLERANCE:
        raise InputError(f"Row {row} of probs sums to {sums[row]:g}; pass probabilities that sum to 1.")
    names = list(range(table.shape[1])) if classes is None else np.asarray(classes, dtype=object).tolist()
    if len(names) != table.shape[1]:
        raise InputError(f"classes has {len(names)} names; pass one for each of {table.shape[1]} columns.")
    columns = {name: column for column, name in enumerate(names)}
    try:
        return table, np.array([columns[label] for label in labels.flat])
    except KeyError as error:
        advice = "; for labels, pass classes=" if classes is None else ""
        raise InputError(f"y holds {error}, which is not one of {listing(names)}{advice}.") from None


def _numbers(name: str, values: ArrayLike) -> Floats:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if not array.size or np.isnan(array).any():
        raise InputError(f"{name} {'holds NaN' if array.size else 'is empty'}; pass a number for each row.")
    return array


def _alike(**named: ArrayLike) -> list[Floats]:
    """Flat arrays. Broadcasting (rows,) against (rows, 1) would silently give a wrong score."""
    arrays = {name: _numbers(name, values) for name, values in named.items()}
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"The shapes differ: {shapes}. Pass arrays of one shape.")
    return [array.ravel() for array in arrays.values()]


def _check_probabilities(name: str, values: Floats) -> None:
    outside = values[(values < 0) | (values > 1 + 1e-6)]
    if len(outside):
        raise InputError(f"{name} holds {outside[0]:g}; pass probabilities from 0 to 1, not logits.")


def _check_flags(name: str, values: Floats) -> None:
    other = values[(values != 0) & (values != 1)]
    if len(other):
        raise InputError(f"{name} holds {other[0]:g}; pass True or False for each row.")
