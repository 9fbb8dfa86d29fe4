"""The one splitter: rows, tasks or classes are dealt round the folds like cards."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def assign_folds(
    turns: NDArray[np.int64], folds: int, strata: NDArray[Any] | None = None
) -> NDArray[np.int64]:
    """Each item's fold, from 0. The folds' sizes differ by at most one, and so do their shares of a stratum.

    Args:
        turns: When each item is dealt: `rng.permutation(n)` for random folds, or `np.arange(n)`.
        strata: A label for each item, such as its class. The strata are dealt one after another.
    """
    order = np.lexsort([turns] if strata is None else [turns, strata])
    return order.argsort() % folds


def hold_out(
    order: NDArray[np.int64], count: int, turn: int = 0
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """A single split of the items in `order`: those to learn from, and `count` to hold out.

    Each further `turn` holds out the next `count` items, and starts again when all have been held out.
    """
    rotated = np.roll(order, -turn * count)
    return rotated[count:], rotated[:count]
