"""Format 2's models of the methods that train on episodes."""

from typing import Any

from torch import Tensor


def from_format_2(
    header: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """No last layer was solved exactly."""
    settings = header["settings"]
    if "inner_steps" in settings or header["method"] == "versa":
        header = header | {"settings": settings | {"exact_rank": 0}}
    return header, tensors
