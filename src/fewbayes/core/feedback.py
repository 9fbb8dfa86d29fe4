"""Notes and progress bars, on standard error and from the first process only."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fewbayes.core.terminal import escaped_lines

logger = logging.getLogger("fewbayes")


class _OfThread(threading.local):
    """Each thread has its own, since another may be serving a different caller."""

    filters: tuple[Callable[[logging.LogRecord], bool], ...] = ()  # innermost first
    has_bars = True


this_thread = _OfThread()
logger.addFilter(lambda record: all(passes(record) for passes in this_thread.filters))


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def note(message: str) -> None:
    """Tell the user something that they should know. It is shown by default, in Python too."""
    if is_first_process():
        logger.warning(escaped_lines(message))


def inform(message: str) -> None:
    """Report on normal work. The shell shows it, and Python does so at logging level INFO."""
    if is_first_process():
        logger.info(escaped_lines(message))


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a bar. It shows on a terminal, for several steps, and is then erased."""
    if not (total > 1 and this_thread.has_bars and sys.stderr and sys.stderr.isatty() and is_first_process()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)
