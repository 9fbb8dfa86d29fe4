"""A column as its distinct texts, so that each text is parsed once however many rows hold it."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from fewbayes.data.cells.spelling import MISSING_WORDS, spelling


class Words:
    """Row i holds `distinct[codes[i]]`. An empty cell is ''."""

    def __init__(
        self,
        codes: NDArray[np.intp],
        distinct: list[str],
        source: "tuple[Words, NDArray[np.intp]] | None" = None,
    ) -> None:
        """`source` holds other words whose parsing these share, and each word's code there or else -1."""
        self.codes, self.distinct, self._source = codes, distinct, source
        self._parsed: dict[Hashable, tuple[NDArray[Any], NDArray[np.bool_]]] = {}

    @classmethod
    def of(cls, cells: Any, earlier: "Words | None" = None) -> "Words":
        """Tidy the cells of an array. Any word that `earlier` has too will not be parsed a second time."""
        codes, values = pd.factorize(cells)
        distinct = [spelling(value) for value in values.tolist()]
        if len(codes) and codes.min() < 0:
            codes = np.where(codes < 0, len(distinct), codes)
            distinct.append("")
        if len(set(distinct)) < len(distinct):
            merged, unique = pd.factorize(np.array(distinct, dtype=object))
            codes, distinct = merged[codes], unique.tolist()
        if earlier is None:
            return cls(codes, distinct)
        known = np.array([earlier._code_of.get(word, -1) for word in distinct], np.intp)
        return cls(codes, distinct, (earlier, known))

    def take(self, rows: NDArray[np.intp]) -> "Words":
        """The words of those rows. The row -1 is an empty cell."""
        codes = self.codes[rows]
        if (is_blank := rows < 0).any():
            codes[is_blank] = self.distinct.index("") if "" in self.distinct else -1
        codes, kept = pd.factorize(codes)
        return Words(
            codes, [self.distinct[code] if code >= 0 else "" for code in kept.tolist()], (self, kept)
        )

    def parsed(
        self, parse: Callable[..., Any], dtype: DTypeLike, *settings: Hashable, among: Any = slice(None)
    ) -> NDArray[Any]:
        """`parse(word, *settings)` for each distinct word, or for those that the index `among` picks.

        The result must depend on nothing else, since every table that has the word shares it.
        """
        count, key = len(self.distinct), (parse, settings)
        if key not in self._parsed:
            self._parsed[key] = np.empty(count, dtype), np.zeros(count, bool)
        results, is_done = self._parsed[key]
        wanted = np.arange(count)[among]
        new = own = wanted[~is_done[wanted]]
        if len(new) and self._source:
            words, codes = self._source
            shared, own = new[codes[new] >= 0], new[codes[new] < 0]
            results[shared] = words.parsed(parse, dtype, *settings, among=codes[shared])
        if len(own):
            results[own] = np.fromiter(
                (parse(self.distinct[code], *settings) for code in own.tolist()), dtype
            )
        is_done[new] = True
        return results[wanted]

    @cached_property
    def is_missing(self) -> NDArray[np.bool_]:
        """For each distinct word, whether it means an empty cell among numbers or dates."""
        return np.array([word.casefold() in MISSING_WORDS for word in self.distinct], bool)

    @property
    def filled(self) -> list[str]:
        """The distinct words that do not mean an empty cell."""
        return [self.distinct[code] for code in np.flatnonzero(~self.is_missing).tolist()]

    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.codes, minlength=len(self.distinct))

    def first_row(self, chosen: Sequence[bool] | NDArray[np.bool_]) -> int:
        """The position of the first cell whose word is chosen."""
        return int(np.asarray(chosen)[self.codes].argmax())

    def usual_spellings(self) -> dict[str, str]:
        """Each word's commonest spelling, by its case-folded form."""
        ranked = sorted(zip(-self.counts(), self.distinct, strict=True), reverse=True)
        return {word.casefold(): word for _, word in ranked}

    @cached_property
    def _code_of(self) -> dict[str, int]:
        return {word: code for code, word in enumerate(self.distinct)}
