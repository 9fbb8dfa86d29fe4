"""Which columns help beside an embedding, and how much each should count against it.

The labels are modelled by a Gaussian process whose kernel is the embedding's plus a multiple of each
column's. Classes are its outputs, one-hot. The multiples are chosen by the marginal likelihood.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fewbayes.metrics import Floats

# Both grids rise about fivefold at each step, around the variance 1 of the embedding's kernel.
_MULTIPLES = (0.03, 0.15, 0.75, 4.0)
_NOISES = (0.02, 0.1, 0.5, 2.5, 12.0)
_LEAST_GAIN = 3.0  # nats, or a Bayes factor of 20; the log of the number of columns tried is added
_MEAN_VARIANCE = 100  # a wide prior on the mean that was taken out of the targets


def column_scales(
    embedded: Floats, columns: Sequence[Floats], targets: Floats, tasks: NDArray[np.intp] | None
) -> list[float]:
    """A factor for each column's features (rows, features); 0 where it does not help."""
    base, size = _unit_kernel(embedded)
    if tasks is not None:
        base = base + (tasks[:, None] == tasks)
    targets = targets - targets.mean(0)
    if not (size and targets.any()):
        return [0.0] * len(columns)
    penalty, multiples = _LEAST_GAIN + math.log(len(columns)), [0.0] * len(columns)
    # The second sweep finds the columns that a stronger one had hidden, and drops those that echo it.
    for _ in range(2):
        without = _log_evidence(base, targets)
        for at, column in enumerate(columns):
            kernel = _column_kernel(column)
            if multiples[at]:
                base = base - multiples[at] * kernel
                without = _log_evidence(base, targets)
            evidence = {each: _log_evidence(base + each * kernel, targets) for each in _MULTIPLES}
            best = max(evidence, key=evidence.__getitem__)
            multiples[at] = best if evidence[best] > without + penalty else 0.0
            if multiples[at]:
                base, without = base + best * kernel, evidence[best]
        if not any(multiples):
            break
    return [
        multiple and math.sqrt(multiple * size / column.var(0).sum())
        for multiple, column in zip(multiples, columns, strict=True)
    ]


def _unit_kernel(x: Floats) -> tuple[Floats, float]:
    """The linear kernel, divided by the total variance, and that variance."""
    centred, variance = x - x.mean(0), float(x.var(0).sum())
    return centred @ centred.T / (variance or 1), variance


def _column_kernel(x: Floats) -> Floats:
    """A kernel that is half linear and half squared-exponential, so that a curved effect counts too."""
    linear = _unit_kernel(x)[0]
    squares = linear.diagonal()
    return (linear + np.exp(linear - (squares[:, None] + squares) / 2)) / 2


def _log_evidence(kernel: Floats, targets: Floats) -> float:
    """The log marginal likelihood, up to a constant, at the best of `_NOISES` and the best amplitude."""
    from scipy.linalg import cho_factor, cho_solve  # slow to import, and only fitting needs it

    rows, outputs = targets.shape

    def at(noise: float) -> float:
        factor = cho_factor(kernel + _MEAN_VARIANCE + noise * np.eye(rows), lower=True, check_finite=False)
        squares = (targets * cho_solve(factor, targets, check_finite=False)).sum()
        log_determinant = 2 * np.log(factor[0].diagonal()).sum()
        return float(-max(outputs - 1, 1) * ((rows - 1) * np.log(squares) + log_determinant) / 2)

    return max(map(at, _NOISES))
