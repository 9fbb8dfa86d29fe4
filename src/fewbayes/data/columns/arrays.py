"""Arrays and tensors as rows: the counterpart of a table, for researchers."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from fewbayes.core.batches import Kind, Source
from fewbayes.core.errors import InputError, listing
from fewbayes.core.lazy_rows import LazyRows, in_memory
from fewbayes.core.packing import Fields, concatenated, fields_from_json, packed
from fewbayes.data.columns.schema import Targets

LABEL_KEYS = ("labels", "label")


def as_array(values: Any, name: str) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in shape; pad them to one shape.") from None


def is_pair(data: Any) -> bool:
    """Whether `data` is one (x, y), and not a list of two tasks."""
    if isinstance(data, DataLoader | Dataset | Arrays):
        return True
    if not (isinstance(data, tuple | list) and len(data) == 2):
        return False
    if isinstance(data[0], Mapping):
        return not isinstance(data[1], Mapping)
    return hasattr(data[0], "shape") or (isinstance(data, tuple) and isinstance(data[0], list))


@dataclass(frozen=True)
class Arrays:
    x: NDArray[Any]  # (rows, *input_shape); `LazyRows` for a Dataset that is not held in memory
    y: NDArray[Any] | None = None
    name: str = "the arrays"
    fields: Fields = ()  # where `x` is a packed dict

    @classmethod
    def unlabelled(cls, data: Any, name: str = "the arrays") -> "Arrays":
        if isinstance(data, DataLoader):
            return cls._joined([cls.unlabelled(_parts_of(batch)[0], name) for batch in data], name)
        if isinstance(data, Mapping):
            arrays = {k: _numbers(v, repr(k), name) for k, v in data.items() if k not in LABEL_KEYS}
            if len(counts := sorted({len(array) for array in arrays.values()})) != 1:
                raise InputError(f"In {name}, x's entries have {counts} rows; each needs all rows, first.")
            x, fields = packed(arrays)
            return cls(x, None, name, fields)
        x = _numbers(data, "x", name)
        return cls(x[:, None] if x.ndim == 1 else x, None, name)

    @classmethod
    def labelled(cls, data: Any, name: str = "the arrays") -> "Arrays":
        if isinstance(data, Arrays):
            return data
        if isinstance(data, DataLoader):
            whose = f"a batch of {name} (or a dict with 'labels')"
            return cls._joined([cls.labelled(_parts_of(batch), whose) for batch in data], name)
        if not (isinstance(data, tuple | list) and len(data) == 2):
            raise InputError(f"Expected an (x, y) pair as {name}, and found a {type(data).__name__}.")
        rows, y = cls.unlabelled(data[0], name), as_array(data[1], "y")
        if y.shape[:1] != (len(rows),):
            raise InputError(
                f"In {name}, x has {len(rows)} rows and y has shape {y.shape}; pass a y for each."
            )
        return replace(rows, y=y[:, 0] if y.shape[1:] == (1,) else y)

    @classmethod
    def stacked(cls, pairs: list[Any], name: str) -> tuple["Arrays", list[int]]:
        """Several tasks as one set of rows, with the number of rows in each."""
        # A family is drawn at every training step, so plain, matching arrays are checked all at once.
        with suppress(TypeError, ValueError, RuntimeError):
            xs, targets = zip(*pairs, strict=True)
            if (sizes := list(map(len, xs))) == list(map(len, targets)) and set(map(type, xs)) == {
                np.ndarray
            }:
                return cls.labelled((np.concatenate(xs), np.concatenate(targets)), name), sizes
        parts = [cls.labelled(pair, f"task {number} of {name}") for number, pair in enumerate(pairs)]
        return cls._joined(parts, name), [len(part) for part in parts]

    @classmethod
    def _joined(cls, parts: list["Arrays"], name: str) -> "Arrays":
        """Join several tasks, or the batches of a loader."""
        if not parts:
            raise InputError(f"There are no rows in {name}.")
        fields, ys = parts[0].fields, [part.y for part in parts if part.y is not None]
        for part in parts:
            part.check_fields(fields)
        shapes = {(() if fields else p.x.shape[1:], () if p.y is None else p.y.shape[1:]) for p in parts}
        if len(shapes) > 1:
            raise InputError(
                f"Tasks and batches need rows of one shape; the (x, y) rows have {sorted(shapes)}."
            )
        return cls(
            concatenated([part.x for part in parts], fields), np.concatenate(ys) if ys else None, name, fields
        )

    def check_fields(self, wanted: Fields) -> None:
        given, needed = (
            ", ".join(f"{name!r} {shape or ''}".strip() for name, shape, _ in each) or "one array"
            for each in (self.fields, wanted)
        )
        if given != needed:
            raise InputError(f"In {self.name}, x holds {given}, where it must hold {needed}.")

    def __len__(self) -> int:
        return len(self.x)

    def read(self, positions: NDArray[np.int64]) -> "Arrays":
        """Some of the rows, in memory."""
        return replace(self, x=in_memory(self.x[positions]), y=None if self.y is None else self.y[positions])

    def where(self, position: int) -> str:
        return f"{self.name}, row {position}"


@dataclass(frozen=True)
class ArraySchema:
    """The `Schema` of arrays. Bytes are pixels and are divided by 255. NaN or None in y means no label."""

    kind: Kind
    input_shape: tuple[int, ...]
    target_shape: tuple[int, ...]
    fields: Fields = ()

    @classmethod
    def infer(cls, rows: Arrays, kind: Kind | None) -> "ArraySchema":
        assert rows.y is not None
        inferred: Kind = "regression" if rows.y.dtype.kind == "f" else "classification"
        if rows.y.dtype.kind == "f" and rows.y.ndim == 1 and set(np.unique(rows.y)) == {0, 1}:
            inferred = "classification"
        return cls(kind or inferred, rows.x.shape[1:], rows.y.shape[1:], rows.fields)

    @property
    def source(self) -> Source:
        return "array"

    def inputs(self, rows: Arrays) -> NDArray[Any]:
        if not len(rows):
            return np.zeros((0, *self.input_shape))
        if rows.fields or rows.x.shape[1:] != self.input_shape:
            rows.check_fields(self.fields)
        if not self.fields and rows.x.shape[1:] != self.input_shape:
            raise InputError(
                f"x has shape {rows.x.shape}, but the model was made for (rows, "
                f"{', '.join(map(str, self.input_shape))}). Pass the same features, with rows first."
            )
        if isinstance(rows.x, LazyRows):
            return rows.x.changed(lambda x: self.inputs(replace(rows, x=x)))
        _refuse(rows, "x", rows.x, ~np.isfinite(rows.x), "finite numbers; a DataFrame may have empty cells")
        return rows.x / np.float32(255) if rows.x.dtype == np.uint8 and not self.fields else rows.x

    def targets(self, rows: Arrays) -> Targets:
        y = rows.y
        if y is None or not len(y):
            return Targets(np.zeros((len(rows), *self.target_shape)), np.zeros(len(rows), bool))
        if y.shape[1:] != self.target_shape:
            raise InputError(f"y has shape {y.shape}; the model was made for {(len(y), *self.target_shape)}.")
        if self.kind == "regression":
            try:
                y = y.astype(float)
            except ValueError as error:
                raise InputError(f"y must hold numbers for regression: {error}.") from None
        if y.dtype.kind in "biuf" and np.isfinite(y).all():
            return Targets(y, np.ones(len(y), bool))
        labelled = np.asarray(~pd.isna(y).reshape(len(y), -1).all(1))
        if y.dtype.kind == "f":
            bad = ~np.isfinite(y) & labelled.reshape(-1, *[1] * len(self.target_shape))
            _refuse(rows, "y", y, bad, "finite numbers")
        return Targets(y, labelled)

    def tasks(self, rows: Arrays) -> None:
        return None

    def coded_columns(self) -> tuple[list[str], NDArray[np.float64], NDArray[np.float64]]:
        width = math.prod(self.input_shape)
        return [f"x{index}" for index in range(width)], np.zeros(width), np.ones(width)

    def describe(self) -> list[str]:
        if self.fields:
            return [f"Rows of {listing(field.name for field in self.fields)}, for {self.kind}."]
        return [f"Arrays with rows of shape {self.input_shape}, for {self.kind}."]

    def to_json(self) -> Mapping[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "ArraySchema":
        shapes = tuple(saved["input_shape"]), tuple(saved["target_shape"])
        return cls(saved["kind"], *shapes, fields_from_json(saved.get("fields", ())))


def _numbers(values: Any, what: str, name: str) -> NDArray[Any]:
    array = as_array(values, what)
    if array.ndim == 0 or array.dtype.kind not in "biuf":
        found = repr(values)[:60] if array.ndim == 0 else f"values of type {array.dtype}"
        raise InputError(f"In {name}, {what} is {found}; pass an array of numbers, with rows first.")
    return array


def _parts_of(batch: Any) -> list[Any]:
    """A loader's batch as [x] or [x, y]."""
    if isinstance(batch, Mapping):
        return [batch, *(batch[key] for key in LABEL_KEYS if key in batch)][:2]
    return list(batch) if isinstance(batch, tuple | list) else [batch]


def _refuse(rows: Arrays, name: str, values: NDArray[Any], bad: NDArray[np.bool_], wanted: str) -> None:
    if bad.any():
        row = int(np.argwhere(bad)[0, 0])
        raise InputError(f"{rows.where(row)}: {name} holds {values[bad][0]}. Pass {wanted}.")
