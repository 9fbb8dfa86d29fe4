"""The one splitter: rows, tasks or classes are dealt round the folds like cards."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbayes.core.episodes import Indices


def assign_folds(turns: Indices, folds: int, strata: NDArray[Any] | None = None) -> Indices:
    """Each item's fold, from 0. The folds' sizes differ by at most one, and so do their shares of a stratum.

    Args:
        turns: When each item is dealt: `rng.permutation(n)` for random folds, or `np.arange(n)`.
        strata: A label for each item, such as its class. The strata are dealt one after another.
    """
    order = np.lexsort([turns] if strata is None else [turns, strata])
    return order.argsort() % folds
