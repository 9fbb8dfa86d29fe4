"""How a command lives in its process: messages, signals, and the way that it ends."""

import atexit
import codecs
import gc
import io
import logging
import os
import signal
import sys
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fewbayes.core.errors import InputError
from fewbayes.core.feedback import logger
from fewbayes.core.terminal import escaped

_PLAINER = dict(zip("−–—×‘’“”≈·", "---x''\"\"~.", strict=True)) | {"±": "+/-", "≤": "<=", "≥": ">=", "°": ""}


@contextmanager
def as_a_command() -> Iterator[None]:
    """Bad input exits with 2 and a failure of the system with 1, each with one message."""
    _print_what_the_console_can()
    with _messages_shown(), _unwinding_on_signals():
        try:
            yield
        except InputError as error:
            logger.error("Error: %s", error)
            sys.exit(2)
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            logger.error("Error: %s.", escaped(f"{place}{error.strerror or error}"))
            _drop_unwritten_output()
            sys.exit(1)


@contextmanager
def standard_output() -> Iterator[None]:
    """Around whatever prints results, so that a failure shows before success is reported."""
    if sys.stdout is None:
        raise InputError("Standard output is closed. Name a file with -o.")
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # the reader has had enough, as `head` does, and Typer ends quietly
    except OSError as error:
        raise OSError(error.errno, error.strerror, "Cannot write to standard output") from error


def tune_memory() -> None:
    """For a process that runs one command and nothing else."""
    # Importing PyTorch makes very many objects that are never garbage. Do not search them over and over.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Once glibc has freed a block this large, it keeps twice as much between training steps, instead of
    # faulting it in again at each. The block is never touched.
    bytes(31 * 2**20)


def let_waiting_threads_sleep() -> None:
    """Before PyTorch is imported. A thread that spins keeps the one that it waits for off a busy core."""
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def _drop_unwritten_output() -> None:
    """Or Python would try it again as it exits, and complain a second time."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _messages_shown() -> Iterator[None]:
    handler, level = logging.StreamHandler(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """By default these end the process on the spot, which leaves its temporary files behind."""
    stops = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    with ExitStack() as restore:
        for stop in stops if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(stop) is signal.SIG_DFL:
                signal.signal(stop, lambda number, _: sys.exit(128 + number))
                restore.callback(signal.signal, stop, signal.SIG_DFL)
        yield


def _print_what_the_console_can() -> None:
    codecs.register_error("fewbayes.plainer", _plainer)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="fewbayes.plainer")


def _plainer(error: UnicodeError) -> tuple[str, int]:
    """For a character that the console lacks: a look-alike, the letter without its accent, or an escape."""
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    bare = unicodedata.normalize("NFKD", character).encode("ascii", "ignore").decode()
    return _PLAINER.get(character, bare or ascii(character)[1:-1]), error.start + 1
