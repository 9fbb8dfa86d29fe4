"""Calling a user's module as it expects, as with named inputs and outputs in a Hugging Face model."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from fewbayes.core.packing import Fields, unpacked


def name_inputs(module: nn.Module, fields: Fields) -> None:
    """Note on a private copy, and so on any further copy, that its rows are a packed dict."""
    vars(module)["input_fields"] = fields


def input_fields(module: nn.Module) -> Fields:
    return vars(module).get("input_fields", ())


def arguments(module: nn.Module, x: Tensor) -> tuple[tuple[Any, ...], dict[str, Tensor]]:
    """The positional and named arguments for rows `x`. A dict goes by name, if `forward` takes that."""
    if not (fields := input_fields(module)):
        return (x.clone(),), {}  # the copy keeps a module that works in place off the caller's rows
    named = unpacked(x.clone(), fields)
    pad = getattr(getattr(module, "config", None), "pad_token_id", None)
    if pad is not None and {"input_ids", "attention_mask"} <= named.keys():
        # Packed rows are padded with zeros, and some models find a row's end by this token.
        named["input_ids"] = named["input_ids"].masked_fill(named["attention_mask"] == 0, pad)
    try:
        inspect.signature(module.forward).bind(**named)
    except TypeError:
        return (named,), {}
    return (), named


def main_output(output: Any) -> Any:
    """The logits of a `ModelOutput` or, from a model with no head, its vector for the whole row."""
    if isinstance(output, Mapping):
        for name in ("logits", "pooler_output"):
            if name in output:
                return output[name]
        if "last_hidden_state" in output:
            return output["last_hidden_state"][:, 0]
    return output
