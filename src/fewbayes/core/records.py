"""The one packer: nested records of numbers and arrays, stored as JSON and named tensors.

A record is a dataclass or a named tuple. A class that checks what it reads stores itself instead, by
`to_json` and `from_json`. A module is stored as its buffers, and is made again from those.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fewbayes.core.tensor_file import prefixed, under


def stored(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """`value` as JSON, in which each array is the name under which it was added to `tensors`."""
    if hasattr(value, "to_json"):
        return value.to_json()
    if is_dataclass(value):
        parts = {each.name: getattr(value, each.name) for each in fields(value)}
        return {key: stored(part, f"{name}.{key}", tensors) for key, part in parts.items()}
    if isinstance(value, tuple | list):
        return [stored(each, f"{name}.{place}", tensors) for place, each in enumerate(value)]
    if isinstance(value, nn.Module):
        tensors |= prefixed(name, dict(value.named_buffers()))
    elif isinstance(value, np.ndarray | Tensor):
        tensors[name] = value if isinstance(value, Tensor) else torch.from_numpy(value.copy())
    else:
        return value
    return name


def restored(kind: Any, saved: Any, tensors: Mapping[str, Tensor]) -> Any:
    """The inverse of `stored`. Classes come from the annotation `kind`, and never from the file."""
    origin = get_origin(kind) or kind
    if saved is None:
        return None
    if origin in (Union, UnionType):
        return restored(_member_for(kind, saved), saved, tensors)
    if hasattr(kind, "from_json"):
        return kind.from_json(saved)
    if origin in (tuple, list):
        return origin(restored(get_args(kind)[0], each, tensors) for each in saved)
    # From NumPy 2.5 on, `NDArray` is an alias whose origin is not `np.ndarray`.
    if origin in (get_origin(NDArray[Any]), np.ndarray, Tensor):
        return tensors[saved] if origin is Tensor else tensors[saved].numpy()
    if isinstance(saved, dict | list):
        kinds = get_type_hints(kind)
        parts = saved.items() if isinstance(saved, dict) else zip(kinds, saved, strict=True)
        return kind(**{key: restored(kinds[key], part, tensors) for key, part in parts})
    is_module = isinstance(kind, type) and issubclass(kind, nn.Module)
    return kind(**under(saved, tensors)) if is_module else saved


def _member_for(union: Any, saved: Any) -> Any:
    """Of several kinds of record, the first that has the saved fields."""
    *first, last = (each for each in get_args(union) if each is not NoneType)
    if not isinstance(saved, dict):
        return last
    return next((each for each in first if saved.keys() <= get_type_hints(each).keys()), last)
