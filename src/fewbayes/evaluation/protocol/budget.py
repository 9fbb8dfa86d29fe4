"""The time from which a comparison's budget counts."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_spent = ContextVar("spent", default=0.0)


@contextmanager
def already_spent(seconds: float) -> Iterator[None]:
    """Count these seconds, such as a command's start-up, against the budget of a comparison made inside."""
    token = _spent.set(seconds)
    try:
        yield
    finally:
        _spent.reset(token)


def start_of(budget: float) -> float:
    """When the budget began. Start-up is charged at most a quarter of it, so that time is left to work."""
    return time.monotonic() - min(_spent.get(), budget / 4)
