"""Whether a column holds numbers, truth values, dates or words, judged from its cells."""

import re
from typing import Literal

import numpy as np

from fewbayes.data.cells.dates import share_of_dates
from fewbayes.data.cells.numbers import CENSORED, plain_numbers, read_numbers
from fewbayes.data.cells.spelling import MISSING_WORDS, TRUTH
from fewbayes.data.cells.table import SAMPLE_ROWS, Table, once_per_column
from fewbayes.data.cells.units import SCALE_LEVELS, are_two_years, unit_of
from fewbayes.data.cells.words import Words

ColumnType = Literal["empty", "number", "boolean", "date", "words"]

# Among a short scale's numbers, words in more rows than both of these are levels and not typing errors.
# Both are judgements.
_MOST_TYPOS, _MOST_TYPO_SHARE = 2, 0.05
_PADDED = re.compile(r"0\d+")
_IMAGE_PATH = re.compile(r".*\.(?:png|jpe?g|gif|bmp|tiff?|webp)", re.IGNORECASE)
_BAND = re.compile(r"(?:[<>≤≥]=? ?\d+|\d+ ?\+|\d+ ?(?:-|–|to) ?\d+|\d+ (?:or|and) \w+)(?: ?[^\W\d]+)?")


@once_per_column
def column_type(table: Table, name: str) -> ColumnType:
    """The column's type. A few words among numbers or dates are mistakes, which reading them refuses."""
    if table.is_categorical(name):
        return "words"
    moments = table.read(name).moments
    if moments is not None:
        return "empty" if np.isnat(moments).all() else "date"
    if has_plain_fractions(table, name):
        return "number"
    if len(table) > SAMPLE_ROWS and _holds_fractions(table.sample, name):
        return "number"
    words = table.words(name)
    filled = {word.casefold() for word in words.filled}
    if not filled:
        return "words" if len(set(words.distinct) - {""}) > 1 else "empty"
    if filled <= TRUTH.keys():
        return "boolean"
    if table.read(name).stored_type in ("floating", "integer", "mixed-integer-float"):
        return "number"
    if _are_codes(words):
        return "words"
    numbers, stray = read_numbers(table, name)
    if stray is None:
        return "number"
    if stray.sum() > (~np.isnan(numbers)).sum() and share_of_dates(words) > 0.5:
        return "number" if are_two_years(words) else "date"
    if unit := unit_of(table, name):
        numbers, stray = read_numbers(table, name, unit)
    if stray is None:
        return "number"
    numbers = numbers[~np.isnan(numbers)]
    odd = [words.distinct[code] for code in np.unique(words.codes[stray])]
    if len(numbers) and all(map(CENSORED.fullmatch, odd)):
        return "words" if _are_bands(numbers, odd) else "number"
    if stray.sum() > len(numbers):
        return "words"
    is_a_scale = len(np.unique(numbers)) <= min(SCALE_LEVELS, len(numbers) / 2)
    is_frequent = is_a_scale and stray.sum() > max(_MOST_TYPOS, _MOST_TYPO_SHARE * len(numbers))
    return "words" if is_frequent or _are_bands(numbers, odd) else "number"


def has_plain_fractions(table: Table, name: str) -> bool:
    """Whether the column is plain numbers that are not all whole, so that its words need not be read."""
    plain = plain_numbers(table, name)
    return plain is not None and bool((np.floor(plain) < plain).any())


def column_unit(table: Table, name: str) -> str | None:
    """`unit_of`, without a look at each cell where all are plain numbers."""
    is_plain_text = table.read(name).arrow_texts is not None and plain_numbers(table, name) is not None
    return None if is_plain_text else unit_of(table, name)


def word_among_numbers(table: Table, name: str) -> int | None:
    """In a column of words that are mostly numbers, the first row with neither a number nor a band (3+)."""
    if table.is_categorical(name) or _are_codes(words := table.words(name)):
        return None
    numbers, stray = read_numbers(table, name)
    if stray is None:
        return None
    count = (~np.isnan(numbers)).sum()
    limits = np.array([bool(CENSORED.fullmatch(word)) for word in words.distinct])[words.codes]
    if count and (limits == stray).all():
        return int(limits.argmax())
    odd = stray & np.array([not _BAND.fullmatch(word) for word in words.distinct])[words.codes]
    return int(odd.argmax()) if odd.any() and stray.sum() <= count else None


def is_image_path(word: str) -> bool:
    return _IMAGE_PATH.fullmatch(word) is not None


def _holds_fractions(sample: Table, name: str) -> bool:
    """Whether the sample holds numbers with fractions. If so, the other rows need not be judged."""
    if column_type(sample, name) != "number":
        return False
    numbers = read_numbers(sample, name).values
    return bool((np.floor(numbers) < numbers).any())


def _are_codes(words: Words) -> bool:
    """Whether the words are digits padded with zeros, such as 007, which are names and not counts."""
    return any(_PADDED.fullmatch(word) for word in words.distinct) and not any(
        "." in word or "," in word for word in words.distinct if word not in MISSING_WORDS
    )


def _are_bands(numbers: np.ndarray, others: list[str]) -> bool:
    """Whether numbers and words together are a short scale, such as 0, 1, 2, 3+."""
    is_short = len(np.unique(numbers)) <= SCALE_LEVELS and (np.floor(numbers) == numbers).all()
    return bool(is_short) and all(map(_BAND.fullmatch, others))
