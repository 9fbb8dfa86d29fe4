"""Filters that keep repeated reading, fitting or predicting from repeating its notes."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from fewbayes.core.feedback import this_thread


def each_note_once() -> AbstractContextManager[None]:
    said: set[str] = set()

    def is_news(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    return _only(is_news)


def warnings_only() -> AbstractContextManager[None]:
    return _only(lambda record: record.levelno >= logging.WARNING)


def silenced() -> AbstractContextManager[None]:
    return _only(lambda _: False)


@contextmanager
def held_back() -> Iterator[list[str]]:
    """Yield a list that takes the notes, for work that is a part of a larger job. It shows no bars either."""
    notes: list[str] = []

    def hold(record: logging.LogRecord) -> bool:
        notes.extend([record.getMessage()] * (record.levelno >= logging.WARNING))
        return False

    had_bars, this_thread.has_bars = this_thread.has_bars, False
    try:
        with _only(hold):
            yield notes
    finally:
        this_thread.has_bars = had_bars


@contextmanager
def _only(passes: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    outer = this_thread.filters
    this_thread.filters = passes, *outer
    try:
        yield
    finally:
        this_thread.filters = outer
