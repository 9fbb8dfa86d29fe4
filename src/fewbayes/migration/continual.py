"""Format 2's models of the methods in `methods/continual/`."""

from typing import Any

from torch import Tensor

from fewbayes.core.tensor_file import prefixed, under


def from_format_2(
    header: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """`vcl` had no replay, and `ewc` had one noise level, which it worked out from its held-out errors."""
    if header["method"] == "vcl":
        header = header | {"settings": header["settings"] | {"replay": False}}
    if header["method"] == "ewc":
        noises = {
            head: (squares / count + (1 + count) ** -3)[None]
            for head, (count, squares) in under("state.errors", tensors).items()
        }
        tensors = tensors | prefixed("state.noise", noises)
    return header, tensors
