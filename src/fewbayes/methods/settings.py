"""Fields of a method's settings that state their own limits, and the check of them."""

import dataclasses
import math
from numbers import Integral, Real
from typing import Any, TypeVar

from torch import nn

from fewbayes.core.errors import InputError, listing

Value = TypeVar("Value")
MOST_LAYERS = 64  # the longest tuple in a setting, so that a model file cannot ask for an endless network


def within(default: Value, low: float, high: float = math.inf, *, whole: bool = False) -> Value:
    """A number, or a tuple of them, in [low, high]. It may be None if the default is.

    It must be whole if the default is, or if `whole` says so.
    """
    first = default[0] if isinstance(default, tuple) and default else default
    return dataclasses.field(default=default, metadata={"range": (low, high, whole or type(first) is int)})


def one_of(default: Value, *others: Value) -> Value:
    return dataclasses.field(default=default, metadata={"choices": (default, *others)})


def checked(owner: str, field: dataclasses.Field[Any], value: Any) -> Any:
    """The value as plain Python, which JSON can hold."""

    def refusal(wanted: str) -> InputError:
        return InputError(f"{owner}({field.name}={value!r}) will not work; pass {wanted}.")

    if value is None and field.default is None:
        return None
    if field.name == "network" and not isinstance(value, nn.Module):
        raise refusal("a torch.nn.Module")
    if isinstance(field.default, bool) and not isinstance(value, bool):
        raise refusal("True or False")
    if "choices" in field.metadata and value not in field.metadata["choices"]:
        raise refusal(f"one of {listing(field.metadata['choices'])}")
    if "range" not in field.metadata:
        return value
    low, high, whole = field.metadata["range"]
    noun = f"{'whole ' if whole else ''}number"
    span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"

    def number(each: Any, wanted: str) -> float:
        if not (isinstance(each, Integral if whole else Real) and low <= float(each) <= high):
            raise refusal(wanted)
        return int(float(each)) if whole else float(each)

    if isinstance(value, tuple | list) and (field.default is None or isinstance(field.default, tuple)):
        if len(value) > MOST_LAYERS:
            raise refusal(f"at most {MOST_LAYERS} {noun}s")
        return tuple(number(each, f"{noun}s {span}") for each in value)
    if isinstance(field.default, tuple):
        raise refusal(f"a tuple of {noun}s {span}")
    return number(value, f"a {noun} {span}")
