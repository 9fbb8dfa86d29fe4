"""Text for a terminal: what is safe to show there, and commands that its shell reads as meant."""

import re
import shlex
import sys
from collections.abc import Iterable

# Unicode's control characters, and those that reverse the direction of the text after them.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PLAIN_ON_WINDOWS = re.compile(r"[\w+:./\\-]+")


def escaped(text: str) -> str:
    """The text with its control characters escaped, so that a terminal does not obey them."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def escaped_lines(text: str) -> str:
    """As `escaped`, but line breaks are kept."""
    return "\n".join(map(escaped, text.split("\n")))


def command_line(words: Iterable[object]) -> str:
    """The words as one command, quoted for this system's shell."""
    return " ".join(map(_for_windows if sys.platform == "win32" else shlex.quote, map(str, words)))


def _for_windows(word: str) -> str:
    """Double quotes are the only ones that both cmd and PowerShell understand."""
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    # A backslash escapes a quote that follows it, so those before one are doubled.
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'
