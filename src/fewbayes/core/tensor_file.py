"""The container of models and checkpoints: one safetensors file with a JSON header."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from fewbayes.core.atomic import replacing
from fewbayes.core.errors import InputError
from fewbayes.core.model_path import check_model_path
from fewbayes.core.permissions import UNRESTRICTED

FORMAT = 3
_PICKLE_OPENINGS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05", b"PK\x03\x04")


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `prefixed`."""
    start = f"{prefix}."
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


def digest(text: str, tensors: Mapping[str, Tensor]) -> str:
    """SHA-256 of a text and of named tensors."""
    total = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        total.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        if tensor.numel():
            total.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()


def write_tensor_file(
    path: str | os.PathLike[str],
    holds: str,
    header: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    permissions: int = UNRESTRICTED,
) -> None:
    """Write atomically. `holds` is "model" or "checkpoint"."""
    check_model_path(path, holds)
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    text = json.dumps({"format": FORMAT, "holds": holds, **header})
    with replacing(path, permissions) as temporary:
        temporary.write_bytes(save(copies, {"fewbayes": text, "sha256": digest(text, copies)}))


def read_tensor_file(path: str | os.PathLike[str], holds: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and the tensors, on the CPU. Anything but a whole file of ours is refused."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"There is no {holds} file at {path}.")
    foreign = f"{path} is not a fewbayes {holds}"
    try:
        with safe_open(file, framework="pt") as opened:
            metadata = opened.metadata() or {}
            if "fewbayes" not in metadata:
                raise InputError(f"{foreign}: it is a safetensors file from another program.")
            tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
    except SafetensorError:
        raise InputError(f"{foreign}: {_what_it_is(file)}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    damaged = InputError(f"{path} is damaged: its contents do not match its checksum. Use another copy.")
    try:
        header = json.loads(metadata["fewbayes"])
        newer = header["format"] > FORMAT
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged from None
    if newer:
        raise InputError(
            f"{path} is in format {header['format']}, and this fewbayes reads up to format {FORMAT}. "
            "Upgrade fewbayes."
        )
    if metadata.get("sha256") != digest(metadata["fewbayes"], tensors):
        raise damaged
    if header.get("holds") != holds:
        raise InputError(f"{foreign}: it is a {header.get('holds')}.")
    return header, tensors


def _what_it_is(file: Path) -> str:
    with file.open("rb") as stream:
        opening = stream.read(9)
    if opening[8:] == b"{":
        return "it is truncated or damaged. Use a whole copy"
    if opening.startswith(_PICKLE_OPENINGS):
        return "it is a pickle or a zip archive, which is never opened because a pickle can run code"
    return "it is some other kind of file. Models are written by `fewbayes fit` and by `save`"
