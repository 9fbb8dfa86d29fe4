"""Filters that keep repeated reading, fitting or predicting from repeating its notes."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from fewbayes.core.feedback import logger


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
def _only(passes: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    """Filter the notes of this thread only, since another may be serving a different caller."""
    thread = threading.get_ident()

    def is_shown(record: logging.LogRecord) -> bool:
        return threading.get_ident() != thread or passes(record)

    logger.addFilter(is_shown)
    try:
        yield
    finally:
        logger.removeFilter(is_shown)
