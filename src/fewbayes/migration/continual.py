"""Format 2's models of the methods in `methods/continual/`."""

from typing import Any

from torch import Tensor


def from_format_2(
    header: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    return header, tensors
