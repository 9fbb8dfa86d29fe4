"""Packing a network's named inputs into one vector for each row, so that methods need handle no dicts.

Fields of fixed shape come first. Sequences follow, position by position, so their length can be read from
the vector's, and zeros at its end are masked padding.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.errors import InputError, listing


class TensorField(NamedTuple):
    name: str
    shape: tuple[int, ...] | None  # of one row; None for a sequence of any length
    dtype: str  # "int64", "bool", or "float" for that of the network


Fields = tuple[TensorField, ...]
_LARGEST_WHOLE = 2**24  # float32 holds whole numbers exactly up to here


def packed(arrays: Mapping[str, NDArray[Any]]) -> tuple[NDArray[Any], Fields]:
    """The rows and their fields. `input_ids`, masks and whole numbers of the same shape are sequences."""
    marked = {name: a.shape for name, a in arrays.items() if a.ndim == 2 and _marks_sequences(name)}
    if len(set(marked.values())) > 1:
        marked = {}  # sequences of different lengths are treated as fields of fixed shape
    fields = []
    for name, array in sorted(arrays.items()):
        dtype = {"b": "bool", "f": "float"}.get(array.dtype.kind, "int64")
        is_sequence = name in marked or (dtype != "float" and array.shape in marked.values())
        fields.append(TensorField(name, None if is_sequence else array.shape[1:], dtype))
        if dtype == "int64" and np.abs(array).max(initial=0) > _LARGEST_WHOLE:
            raise InputError(
                f"{name!r} holds whole numbers above {_LARGEST_WHOLE:,}, which would be rounded."
            )
    parts = [arrays[field.name] for field in fields if field.shape is not None]
    if marked:
        parts.append(np.stack([arrays[field.name] for field in fields if field.shape is None], axis=2))
    return np.hstack([part.reshape(len(part), math.prod(part.shape[1:])) for part in parts]), tuple(fields)


def unpacked(x: Tensor, fields: Fields) -> dict[str, Tensor]:
    tensors, first = {}, 0
    for name, shape, _ in fields:
        if shape is not None:
            tensors[name] = x[:, first : (first := first + math.prod(shape))].reshape(len(x), *shape)
    sequences = [field.name for field in fields if field.shape is None]
    tensors |= {name: x[:, first + place :: len(sequences)] for place, name in enumerate(sequences)}
    return {
        name: tensors[name].to(x.dtype if dtype == "float" else getattr(torch, dtype))
        for name, _, dtype in fields
    }


def concatenated(parts: Sequence[NDArray[Any]], fields: Fields) -> NDArray[Any]:
    """Sets of rows one after another, with shorter sequences padded."""
    if not fields or len(widths := {part.shape[1] for part in parts}) == 1:
        return np.concatenate(parts)
    if not any(field.shape is None and field.name.endswith("mask") for field in fields):
        raise InputError(
            f"The sequences differ in length, and there is no mask among {listing(f.name for f in fields)} "
            "to hide padding with. Add an attention_mask, or pad them all to one length."
        )
    return np.concatenate([np.pad(part, [(0, 0), (0, max(widths) - part.shape[1])]) for part in parts])


def fields_from_json(saved: Sequence[Any]) -> Fields:
    return tuple(
        TensorField(name, None if shape is None else tuple(shape), dtype) for name, shape, dtype in saved
    )


def _marks_sequences(name: str) -> bool:
    return name == "input_ids" or name.endswith("mask")
