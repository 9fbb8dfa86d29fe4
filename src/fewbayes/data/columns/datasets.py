"""A `torch.utils.data.Dataset` of (x, y) items as rows, whose inputs may stay in it until they are needed."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset, IterableDataset

from fewbayes.core.errors import InputError
from fewbayes.core.feedback import progress
from fewbayes.core.lazy_rows import LazyRows
from fewbayes.core.packing import concatenated
from fewbayes.data.columns.arrays import LABEL_KEYS, Arrays, as_array

# A budget of memory: 256 MB of float32, which holds MNIST. Coding rows makes a few copies of them.
MOST_VALUES = 2**26
_NAME = "the Dataset"


def open_arrays(data: Any, name: str, labelled: bool, most_values: float = math.inf) -> Arrays:
    """Rows in any form but a table's. A Dataset whose inputs hold more than `most_values` stays lazy."""
    if not isinstance(data, Dataset):
        return Arrays.labelled(data, name) if labelled else Arrays.unlabelled(data, name)
    if isinstance(data, IterableDataset):  # which cannot be read in another order
        return _scanned(_rows(data, labelled), None, math.inf)
    if not isinstance(data, Sized):
        raise InputError(f"The Dataset, a {type(data).__name__}, has no length; give its class a __len__.")
    return _scanned(_rows((data[place] for place in range(len(data))), labelled), data, most_values)


def as_task(data: Any) -> Any:
    """One task of a list or of a family, which may be a Dataset of its rows."""
    return open_arrays(data, _NAME, labelled=True) if isinstance(data, Dataset) else data


def _scanned(rows: Iterator[Arrays], dataset: Any, most_values: float) -> Arrays:
    """One pass over all items, which checks them and keeps their labels."""
    if (first := next(rows, None)) is None:
        raise InputError("The Dataset is empty; it needs at least one item.")
    count = 0 if dataset is None else len(dataset)
    is_kept = count * first.x.size <= most_values
    if is_kept:
        _check_room(count * first.x.size)
    xs, ys, widest = [], [], first
    with progress("Reading", count) as advance:
        for row in chain([first], rows):
            _check_alike(row, first)
            widest = row if row.x.size > widest.x.size else widest
            # Copies, as an item may be a view of something large, or of a buffer that the next overwrites.
            xs += [row.x.copy()] if is_kept else []
            ys += [] if row.y is None else [row.y.copy()]
            advance(1)
    shape = widest.x.shape[1:]
    x: Any = (
        concatenated(xs, first.fields)
        if is_kept
        else LazyRows(_ItemReader(dataset, replace(widest, y=None)), np.arange(count), shape)
    )
    return Arrays(x, _joined_labels(ys) if ys else None, _NAME, first.fields)


@dataclass(frozen=True)
class _ItemReader:
    dataset: Dataset[Any]
    widest: Arrays  # one item. Shorter sequences are padded to its length

    def __call__(self, positions: NDArray[np.int64]) -> NDArray[Any]:
        like = self.widest.x
        _check_room(len(positions) * like.size)
        dtype = like.dtype if like.dtype.kind == "f" or like.dtype == np.uint8 else np.float64
        values = np.zeros((len(positions), *like.shape[1:]), dtype)
        for own, place in zip(values, positions.tolist(), strict=True):
            _check_alike(row := _row(self.dataset[place], place, labelled=False), self.widest)
            own[: row.x.shape[1]] = row.x[0, : len(own)]
        return values


def _rows(items: Iterable[Any], labelled: bool) -> Iterator[Arrays]:
    return (_row(item, place, labelled) for place, item in enumerate(items))


def _row(item: Any, place: int, labelled: bool) -> Arrays:
    """An item as one row. Where no label is wanted, it may be x alone."""
    name = f"item {place} of {_NAME}"
    if isinstance(item, Mapping):
        parts = [item, *(item[key] for key in LABEL_KEYS if key in item)][:2]
    else:
        parts = list(item) if isinstance(item, tuple | list) else [item]
    if not labelled and isinstance(item, list) and all(isinstance(each, int | float) for each in item):
        parts = [item]
    if len(parts) != 2 and (labelled or len(parts) != 1):
        found = f"{type(item).__name__} of length {len(item)}" if isinstance(item, tuple | list) else None
        raise InputError(
            f"Item {place} of {_NAME} is a {found or type(item).__name__}. "
            "Each item must be an (x, y) pair, or a dict of tensors with 'labels'."
        )
    if isinstance(parts[0], Mapping):
        x: Any = {key: _values(value, name)[None] for key, value in parts[0].items()}
    else:
        x = _values(parts[0], name)[None]
    y = as_array(parts[1], name)[None] if labelled else None
    row = Arrays.labelled((x, y), name) if labelled else Arrays.unlabelled(x, name)
    if row.x.dtype.kind == "f" and not np.isfinite(row.x).all():
        raise InputError(f"In {name}, x holds {row.x[~np.isfinite(row.x)][0]}. Pass finite numbers.")
    return row


def _values(x: Any, name: str) -> NDArray[Any]:
    if isinstance(x, bytes | bytearray):
        return np.frombuffer(x, np.uint8)
    if hasattr(x, "getbands"):  # a Pillow image, whose channels come last
        return np.atleast_3d(x).transpose(2, 0, 1)
    return as_array(x, name)


def _check_alike(row: Arrays, first: Arrays) -> None:
    def refuse(here: str, there: str, advice: str) -> None:
        raise InputError(f"In {row.name}, {here}, and in {first.name} {there}. {advice}")

    if row.fields != first.fields:
        row.check_fields(first.fields)
    can_pad = any(field.shape is None and field.name.endswith("mask") for field in row.fields)
    if row.x.shape != first.x.shape and not can_pad:
        advice = "Resize or pad all items to one shape" + ", or add an attention_mask" * bool(row.fields)
        refuse(f"x has shape {row.x.shape[1:]}", f"it has {first.x.shape[1:]}", f"{advice}.")
    if (row.x.dtype == np.uint8) != (first.x.dtype == np.uint8):
        advice = "Only uint8 is divided by 255, so give all items one type."
        refuse(f"x is of type {row.x.dtype}", f"it is of type {first.x.dtype}", advice)
    if row.y is not None and first.y is not None and row.y.shape != first.y.shape:
        advice = "Give all labels one shape."
        refuse(f"y has shape {row.y.shape[1:]}", f"it has {first.y.shape[1:]}", advice)


def _joined_labels(labels: list[NDArray[Any]]) -> NDArray[Any]:
    """Among words, numbers stay numbers."""
    is_mixed = len({label.dtype.kind in "biuf" for label in labels}) > 1
    return np.concatenate(labels, dtype=object if is_mixed else None)


def _check_room(values: int) -> None:
    """A clear refusal, where the system would otherwise kill the process."""
    needed = values * np.dtype(np.float32).itemsize
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    if needed > memory:
        raise InputError(
            f"This needs all items of {_NAME} in memory at once. They take {needed / 1e9:,.0f} GB, and "
            f"there are {memory / 1e9:,.0f}. Pass a Subset, or adapt with a sequential method such as 'vcl'."
        )
