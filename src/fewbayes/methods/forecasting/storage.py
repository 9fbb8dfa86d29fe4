"""Nested dataclasses of numbers and arrays, as JSON and named tensors."""

from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
import torch
from torch import Tensor

from fewbayes.core.tensor_file import prefixed, under
from fewbayes.methods.gp.basis import Basis


def packed(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """`value` as JSON, in which each array is the name under which it was added to `tensors`."""
    if is_dataclass(value):
        return {
            each.name: packed(getattr(value, each.name), f"{name}.{each.name}", tensors)
            for each in fields(value)
        }
    if isinstance(value, Basis):
        tensors |= prefixed(name, dict(value.named_buffers()))
        return name
    if isinstance(value, tuple):
        return [packed(each, f"{name}.{place}", tensors) for place, each in enumerate(value)]
    if isinstance(value, np.ndarray):
        tensors[name] = torch.from_numpy(value.copy())
        return name
    return value


def unpacked(kind: Any, stored: Any, tensors: dict[str, Tensor]) -> Any:
    """The inverse of `packed`. Classes come from the annotations, never from the file."""
    if get_origin(kind) is UnionType:
        return None if stored is None else unpacked(get_args(kind)[0], stored, tensors)
    if kind is Basis:
        return Basis(**under(stored, tensors))
    if isinstance(stored, dict):
        kinds = get_type_hints(kind)
        return kind(**{name: unpacked(kinds[name], each, tensors) for name, each in stored.items()})
    if get_origin(kind) is tuple:
        return tuple(unpacked(get_args(kind)[0], each, tensors) for each in stored)
    return tensors[stored].numpy() if isinstance(stored, str) and kind is not str else stored
