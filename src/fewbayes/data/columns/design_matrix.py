"""The features of all columns, side by side."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from fewbayes.core.errors import listing
from fewbayes.data.cells.limits import check_size
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.features import Category, Feature, Number, standardised
from fewbayes.metrics import Floats

_FAR_SCORE = 100  # standard deviations; a judgement of when a value is likely to be in another unit


class DesignMatrix:
    def __init__(self, features: Sequence[Feature]) -> None:
        self._features = features
        self._widths = [len(feature.coded()) for feature in features]
        *self._starts, self.width = accumulate(self._widths, initial=0)
        places = zip(features, self._starts, self._widths, strict=True)
        self.spans = {each.name: range(start, start + width) for each, start, width in places}
        self._numbers = [each for each in features if isinstance(each, Number)]
        self._slots = [i for i, each in zip(self._starts, features, strict=True) if isinstance(each, Number)]
        self._scaling = np.array([(n.centre, n.scale, n.reach) for n in self._numbers]).reshape(-1, 3).T
        self._rarely_empty = np.array([each.is_rarely_empty for each in features], dtype=bool)

    def of(self, rows: Table, note: Callable[[str], None]) -> tuple[Floats, NDArray[np.bool_]]:
        """The features, and which of them stand in for a cell that training nearly always had."""
        check_size(rows.name, len(rows), self.width, "features once its categories are coded")
        coded = np.zeros((len(rows), self.width))
        if not len(rows):
            return coded, coded.astype(bool)
        empty = np.empty((len(self._features), len(rows)), dtype=bool)
        values = np.empty((len(self._numbers), len(rows)))
        numbered = iter(values)
        for index, feature in enumerate(self._features):
            out = coded[:, self._starts[index] : self._starts[index] + self._widths[index]]
            if isinstance(feature, Category):
                empty[index] = feature.write(rows, out, note)
            else:
                column = next(numbered)
                column[:] = feature.read_with_extras(rows, out[:, 1:])
                np.isnan(column, out=empty[index])
        coded[:, self._slots] = scores = standardised(values.T, *self._scaling)
        _note_empties([self._features[i] for i in np.flatnonzero(empty.any(axis=1)).tolist()], note)
        for index in np.flatnonzero(
            (np.abs(scores) > _FAR_SCORE).any(axis=0) & (self._scaling[2] > _FAR_SCORE)
        ).tolist():
            note(
                f"Column {self._numbers[index].name!r} has values more than {_FAR_SCORE} standard deviations "
                "from its mean in training. Check that its unit is the same."
            )
        return coded, np.repeat(empty.T & self._rarely_empty, self._widths, axis=1)


def _note_empties(features: Sequence[Feature], note: Callable[[str], None]) -> None:
    unknown = [each.name for each in features if each.is_rarely_empty]
    filled = [
        each.name
        for each in features
        if isinstance(each, Number) and not each.is_rarely_empty and not each.has_empties
    ]
    if unknown:
        columns, are, them = ("Columns", "are", "them") if unknown[1:] else ("Column", "is", "it")
        note(
            f"{columns} {listing(unknown)} {are} empty in some rows, unlike in most that were learnt from. "
            f"The intervals allow for not knowing {them}."
        )
    if filled:
        columns, have, whose = ("Columns", "have", "each one's") if filled[1:] else ("Column", "has", "its")
        note(f"{columns} {listing(filled)} {have} empty cells, unlike in training: {whose} mean is used.")
