"""The few ways in which lazy frames are combined. None of them computes anything."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

LazyFrame = Any  # Dask's DataFrame, which has no annotations
PLACE = "place"  # the column that says which partition a row is to go to


def mapped(frame: LazyFrame, work: Callable[..., Any], *shared: Any, like: pd.DataFrame) -> LazyFrame:
    """`work(partition, *shared)` for each partition. What is shared is delayed, or has one partition."""
    return frame.map_partitions(work, *shared, meta=like, enforce_metadata=False, clear_divisions=True)


def numbered(frame: LazyFrame, work: Callable[..., Any], *shared: Any, like: pd.DataFrame) -> LazyFrame:
    """As `mapped`, with the partition's number after the partition."""
    return mapped(frame, partial(_with_number, work), *shared, like=like)


def _with_number(work: Callable[..., Any], rows: Any, *shared: Any, partition_info: Any = None) -> Any:
    return work(rows, partition_info["number"], *shared)


def gathered(frame: LazyFrame) -> LazyFrame:
    return frame.repartition(npartitions=1)


def merged(frame: LazyFrame, merge: Callable[[pd.DataFrame], pd.DataFrame]) -> LazyFrame:
    """One partition, by merging a few at a time. The result must not depend on which those are."""
    return frame.reduction(merge, aggregate=merge, combine=merge, meta=frame._meta)


def placed(frame: LazyFrame, partitions: int, order: list[str]) -> LazyFrame:
    """Each row moved to the partition in its `PLACE`, and sorted there by the columns in `order`."""
    return each_sorted(frame.set_index(PLACE, divisions=list(range(partitions + 1))), order)


def each_sorted(frame: LazyFrame, order: list[str]) -> LazyFrame:
    return mapped(frame, partial(_sorted, order), like=frame._meta.reset_index(drop=True))


def _sorted(order: list[str], rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values(order, ignore_index=True)
