"""The one error that bad input raises, and wording that its messages share."""

import difflib
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType

from fewbayes.core.terminal import escaped_lines


class InputError(ValueError):
    """Bad input. The message names the place, the value found and what would work."""

    def __str__(self) -> str:
        return escaped_lines(super().__str__())


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values."""
    quoted = [repr(value) for value in values]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def nearest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the closest of `known`, or lists them if none is close."""
    names = [str(each) for each in known]
    close = difflib.get_close_matches(str(name), names, n=1, cutoff=0.5)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from {listing(names, 30)}."


def reason_of(error: Exception) -> str:
    """The first line of another library's error, to stand inside a sentence of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs the extra {extra!r}, as {error.name} is not installed. "
            f'In your copy of fewbayes, run: pip install ".[{extra}]"'
        ) from None
