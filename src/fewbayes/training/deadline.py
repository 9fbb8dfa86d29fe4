"""A limit on the time that training may take, for callers with a budget to keep."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class TimeLimit:
    ends: float
    reached: bool = False


_current: ContextVar[TimeLimit | None] = ContextVar("time_limit", default=None)


@contextmanager
def time_limit(seconds: float) -> Iterator[TimeLimit]:
    """Training inside stops after `seconds`, and keeps its best state."""
    outer, ends = _current.get(), time.monotonic() + seconds
    limit = TimeLimit(min(ends, outer.ends) if outer else ends)
    token = _current.set(limit)
    try:
        yield limit
    finally:
        _current.reset(token)


def out_of_time() -> bool:
    limit = _current.get()
    if limit is None:
        return False
    limit.reached = time.monotonic() >= limit.ends
    return limit.reached
