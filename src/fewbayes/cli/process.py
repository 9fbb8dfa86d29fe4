"""How a command sets up its process: messages, signals, memory and exit codes."""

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

# ASCII stand-ins, for a console that cannot print these characters.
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
    """Wrap the printing of results, so that a failure to write shows before success is reported."""
    if sys.stdout is None:
        raise InputError("Standard output is closed. Name a file with -o.")
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # the reader, such as `head`, has closed the pipe, and Typer exits quietly
    except OSError as error:
        raise OSError(error.errno, error.strerror, "Cannot write to standard output") from error


def tune_memory() -> None:
    """Tune the garbage collector and the allocator, for a process that runs one command and exits."""
    # Importing PyTorch makes very many objects that are never garbage. Do not search them over and over.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Freeing a large block makes glibc keep up to twice as much freed memory, so training steps do not fault
    # it in again. Blocks above 32 MiB do not have that effect. This one is never touched.
    bytes(31 * 2**20)


def let_waiting_threads_sleep() -> None:
    """Call this before importing PyTorch. On a busy machine, spinning threads starve the working ones."""
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def _drop_unwritten_output() -> None:
    """Discard output that cannot be written, which Python would otherwise retry and report again on exit."""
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
    """Turn SIGTERM and SIGHUP into an orderly exit, so that temporary files are removed."""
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
    """Replace an unprintable character by a look-alike, by the letter without its accent, or by an escape."""
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    bare = unicodedata.normalize("NFKD", character).encode("ascii", "ignore").decode()
    return _PLAINER.get(character, bare or ascii(character)[1:-1]), error.start + 1
