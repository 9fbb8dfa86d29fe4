"""The choices that settle an ambiguous file. It imports little, so that `--help` is quick."""

from collections.abc import Sequence
from dataclasses import dataclass

from fewbayes.core.errors import InputError, listing
from fewbayes.core.terminal import command_line

DATE_ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True)
class ReadOptions:
    """An option that is None is worked out from the file. If that would be a guess, reading stops."""

    decimal: str | None = None  # "." or ","
    date_order: str | None = None  # of dates such as 01/02/03: "dmy", "mdy" or "ymd"
    missing: str | Sequence[str] | None = None  # further spellings of an empty cell, such as "-999"
    delimiter: str | None = None  # one character, or "tab"
    encoding: str | None = None  # UTF-8 by default
    sheet: str | None = None  # a workbook's sheet, by name
    header_row: int | None = None  # the row of column names, counted from 1
    wide: bool = False  # columns headed by times become rows

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark is {self.decimal!r}; use '.' or ','.")
        if self.date_order not in (None, *DATE_ORDERS):
            raise InputError(f"The date order is {self.date_order!r}; use one of {listing(DATE_ORDERS)}.")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(
                f"The delimiter is {self.delimiter!r}; use one character, such as ';', or 'tab'."
            )
        if self.header_row is not None and not (isinstance(self.header_row, int) and self.header_row >= 1):
            raise InputError(f"The header row is {self.header_row!r}; use a whole number, counting from 1.")

    @property
    def separator(self) -> str | None:
        return "\t" if self.delimiter in ("tab", "\\t") else self.delimiter

    @property
    def missing_words(self) -> tuple[str, ...]:
        if self.missing is None:
            return ()
        words = [self.missing] if isinstance(self.missing, str | int | float) else self.missing
        return tuple(str(word) for word in words)


def option(name: str, value: object) -> str:
    """How to give a reading option, in the shell and in Python."""
    return f"--{name.replace('_', '-')} {command_line([value])} (in Python, read(path, {name}={value!r}))"
