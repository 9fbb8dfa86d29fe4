"""Keeping float32 arithmetic at its full precision.

PyTorch may multiply float32 as TF32 or bfloat16: by default in a GPU's convolutions, and elsewhere if any
code in the process has asked for it. That keeps three digits, too few for a Cholesky factor or a curvature.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

# The settings belong to the process, so the first caller changes them and the last restores them.
_lock, _restore, _callers = threading.Lock(), ExitStack(), 0


@contextmanager
def full_precision() -> Iterator[None]:
    global _callers
    with _lock:
        if not _callers:
            _switch_off_rounding()
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _restore.close()


@contextmanager
def single_precision() -> Iterator[None]:
    """Full float32, even in a program whose default type is another."""
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with full_precision():
            yield
    finally:
        torch.set_default_dtype(usual)


def _switch_off_rounding() -> None:
    """PyTorch has older and newer switches, and refuses to read one that another contradicts."""
    backends: Any = torch.backends
    cudnn, onednn = backends.cudnn, backends.mkldnn
    operations = (backends.cuda.matmul, cudnn.conv, cudnn.rnn, onednn.matmul, onednn.conv, onednn.rnn)
    for each in operations:
        _restore.callback(setattr, each, "fp32_precision", each.fp32_precision)
    with suppress(RuntimeError):
        if (products := torch.get_float32_matmul_precision()) != "highest":
            _restore.callback(torch.set_float32_matmul_precision, products)
            torch.set_float32_matmul_precision("highest")
    with suppress(RuntimeError):
        if cudnn.allow_tf32:
            _restore.callback(setattr, cudnn, "allow_tf32", True)
            cudnn.allow_tf32 = False
    for each in operations:
        each.fp32_precision = "ieee"
