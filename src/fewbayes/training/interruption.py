"""Giving up on a model so slow that one step, or its calibration, would overrun a caller's budget."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import nn

_ends = ContextVar("interrupted_at", default=math.inf)


class OutOfTime(BaseException):
    """The time is up. It is not an `Exception`, so code that reports a network's errors lets it through."""


def check_time(ends: float) -> None:
    if time.monotonic() > ends:
        raise OutOfTime


@contextmanager
def interrupted_at(ends: float) -> Iterator[None]:
    """After the time `ends`, the next call of a layer that was made interruptible raises `OutOfTime`."""
    token = _ends.set(ends)
    try:
        yield
    finally:
        _ends.reset(token)


def make_interruptible(model: nn.Module) -> None:
    """Make each layer check the time when it is called. Outside `interrupted_at`, this does nothing."""
    for layer in model.modules() if _ends.get() < math.inf else ():
        layer.register_forward_pre_hook(lambda *_: check_time(_ends.get()))
