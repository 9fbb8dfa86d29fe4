"""What becomes of a Dataset that is too large for memory, where a method would need all its rows at once."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from fewbayes.core.episodes import Indices
from fewbayes.core.feedback import note
from fewbayes.core.lazy_rows import LazyRows
from fewbayes.core.randomness import Stream, numpy_generator
from fewbayes.data.columns import datasets
from fewbayes.methods.base import Method


def batches_of(examples: Any, method: Method | None, seed: int) -> Iterator[Any]:
    """The examples as they are; or, if they are too large and the method is sequential, in random batches."""
    if not (isinstance(examples, Dataset) and method and method._traits.sequential):
        yield examples
        return
    rows = datasets.open_arrays(examples, "the examples", True, datasets.MOST_VALUES)
    if not isinstance(rows.x, LazyRows):
        yield rows
        return
    count = min(math.ceil(rows.x.size / datasets.MOST_VALUES), len(rows))
    note(
        f"To save memory, {method.name} takes the Dataset in {count:,} batches, as by `update`. "
        "To learn from all items at once, pass them as arrays."
    )
    for positions in np.array_split(numpy_generator(seed, Stream.SPLIT).permutation(len(rows)), count):
        yield rows.read(np.sort(positions))


def sample_of(pool: Tensor, fewest: int, seed: int) -> tuple[Tensor, Indices]:
    """Coded rows to choose from, and their places. Of a lazy pool, they are a sample that fits in memory."""
    if not isinstance(pool, LazyRows):
        return pool, np.arange(len(pool))
    count = max(datasets.MOST_VALUES * len(pool) // pool.size, fewest)
    places = np.sort(numpy_generator(seed, Stream.SPLIT).permutation(len(pool))[:count])
    note(
        f"To save memory, the choice is among {len(places):,} of the {len(pool):,} items, drawn by the seed."
    )
    return pool[places].read(), places
