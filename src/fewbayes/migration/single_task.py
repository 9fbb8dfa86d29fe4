"""Format 2's models of the methods in `methods/single_task/`."""

from typing import Any

from torch import Tensor


def from_format_2(
    header: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A process took its scales as known, and no network had waves."""
    if header["method"] in ("laplace", "dropout", "ensemble"):
        header = header | {"settings": header["settings"] | {"waves": False}}
    if header["method"] == "streaming-gp":
        header = header | {"settings": header["settings"] | {"integrate": False}}
        tensors = tensors | {"state.factors": tensors["state.log_settings"].new_zeros(1, 3)}
    return header, tensors
