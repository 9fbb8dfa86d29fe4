"""Numbers and lists as sentences and tables write them."""

import math
from collections.abc import Iterable


def magnitude(size: float) -> tuple[float, str]:
    """The unit in which to write numbers of about this size, and its suffix."""
    units = ((1e15, 1.0, ""), (1e12, 1e12, "T"), (1e9, 1e9, "B"), (1e6, 1e6, "M"), (1e4, 1e3, "k"))
    return next(((unit, suffix) for least, unit, suffix in units if size >= least), (1.0, ""))


def number(value: float, like: float | None = None) -> str:
    """Three significant digits; or the unit and decimals of `like`, so that a column lines up."""
    size = abs(value if like is None else like)
    if size == 0:
        return "0" if value == 0 else number(value)
    if not 1e-4 <= size < 1e15:
        return f"{value:.2e}".replace("-", "−")
    unit, suffix = magnitude(size)
    return f"{value / unit:z,.{max(0, 2 - math.floor(math.log10(size / unit)))}f}{suffix}".replace("-", "−")


def percent(share: float, decimals: int | None = None) -> str:
    if decimals is None:
        # Shares that would round to under 10%, or to 100%, get a decimal.
        decimals = 1 if abs(share) < 0.0995 or 0.99 < share < 1 else 0
    return f"{share:z,.{decimals}%}".replace("-", "−")


def duration(seconds: float) -> str:
    if seconds < 0.095:
        return f"{seconds * 1000:.2g} ms"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:,.0f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else plural(noun)}"


def plural(noun: str) -> str:
    return noun + ("es" if noun.endswith("s") else "s")


def joined(items: Iterable[object]) -> str:
    *first, last = (str(item) for item in items)
    return f"{', '.join(first)} and {last}" if first else last


def sentence(text: str) -> str:
    """The text with its first letter in upper case, and the rest unchanged."""
    return text[0].upper() + text[1:]
