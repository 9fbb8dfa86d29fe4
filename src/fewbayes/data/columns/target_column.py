"""The column to predict: numbers, or class labels that keep their type."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbayes.core.batches import Kind
from fewbayes.core.errors import InputError, listing
from fewbayes.core.feedback import note
from fewbayes.data.cells.censored_cells import limit_sides, without_limit_signs
from fewbayes.data.cells.column_types import ColumnType, column_type, has_plain_fractions, word_among_numbers
from fewbayes.data.cells.limits import MOST_CLASSES
from fewbayes.data.cells.missing_codes import missing_code
from fewbayes.data.cells.numbers import finite_numbers, read_numbers, truth_values
from fewbayes.data.cells.read_options import option
from fewbayes.data.cells.spelling import MISSING_WORDS, NEVER_NAMES, folded, spelling
from fewbayes.data.cells.table import Table
from fewbayes.data.cells.units import unit_of
from fewbayes.data.columns.roles import NUMERIC_KINDS
from fewbayes.data.columns.schema import Targets

LABEL_TYPES = ("str", "int", "float", "bool")
_FEW_VALUES = 10  # a judgement of how many whole numbers may as well be classes
_AS_CLASSES = " If the column holds classes, pass kind='classification' or --kind classification."


@dataclass(frozen=True)
class TargetColumn:
    name: str
    label_type: str | None  # None for regression
    spellings: tuple[str, ...] = ()  # of text labels in training; other cases of them are the same class
    is_open: bool = False  # later tables bring classes of their own, perhaps of another type
    unit: str | None = None

    @property
    def kind(self) -> Kind:
        return "regression" if self.label_type is None else "classification"

    def read(self, table: Table) -> Targets:
        label_type = self._type_in(table) if self.is_open else self.label_type
        if label_type == "str":
            return self._read_words(table)
        if label_type == "bool":
            truths = truth_values(table, self.name)
            return Targets(truths == 1, ~np.isnan(truths))
        if label_type is None:
            table = without_limit_signs(table, self.name)
        numbers = finite_numbers(table, self.name, unit=self.unit)
        labelled = ~np.isnan(numbers)
        values = np.where(labelled, numbers, 0.0)
        if label_type != "int":
            return Targets(values, labelled)
        if (invalid := (values % 1 != 0) | (np.abs(values) > 2**53)).any():
            cell = table.holds(int(invalid.argmax()), self.name)
            raise InputError(f"{cell}; its classes are whole numbers.")
        return Targets(values.astype(np.int64), labelled)

    def _type_in(self, table: Table) -> str | None:
        if any(word.casefold() in self._known for word in table.words(self.name).distinct):
            return "str"
        return _label_type(table, self.name) or self.label_type

    def _read_words(self, table: Table) -> Targets:
        words = table.words(self.name)
        # A label is given back as the user wrote it, not as it was tidied for comparing.
        cells = table.read(self.name).values(np.unique(words.codes, return_index=True)[1]).tolist()
        written = {
            word: cell.strip() if isinstance(cell, str) and word else word
            for word, cell in zip(words.distinct, cells, strict=True)
        }
        usual = [written[word] for word in table.usual_spellings(self.name, words)]
        labels = usual if table.is_image_folder else list(map(self._label, words.distinct, usual))
        labelled = np.array([label != "" for label in labels], dtype=bool)
        return Targets(np.array(labels, dtype=object)[words.codes], labelled[words.codes])

    def _label(self, word: str, usual: str) -> str:
        return "" if word in NEVER_NAMES else self._known.get(word) or self._known.get(word.casefold(), usual)

    @cached_property
    def _known(self) -> dict[str, str]:
        return {tidy(label): label for tidy in (folded, spelling) for label in self.spellings}


def infer_target(table: Table, name: str, kind: str | None, pool: bool, is_open: bool) -> TargetColumn:
    if kind not in (None, "classification", *NUMERIC_KINDS):
        raise InputError(f"kind is {kind!r}; use one of {listing(['classification', *NUMERIC_KINDS])}.")
    unlabelled = f"Column {name!r} of {table.name} has no labels. Fill in the target of some rows."
    if (label_type := _label_type(table, name)) is None:
        raise InputError(unlabelled)
    sides = limit_sides(table, name)
    # Limits with no values beside them are bands, such as <50K and >=50K.
    has_limits = sides.any() and not (pool or table.is_categorical(name) or table.is_image_folder)
    if kind in NUMERIC_KINDS or (kind is None and has_limits and _holds_values(table.take(sides == 0), name)):
        table, label_type = without_limit_signs(table, name), "float"
    is_classes = (kind or _infer_kind(table, name, label_type, pool)) == "classification"
    column = (
        TargetColumn(name, label_type) if is_classes else TargetColumn(name, None, unit=unit_of(table, name))
    )
    values, labelled = column.read(table)
    if not labelled.any():
        raise InputError(unlabelled)
    if not is_classes:
        code = missing_code(table, name, np.where(labelled, values, np.nan))
        if code and code.is_customary and kind is None:
            raise InputError(
                f"{code.message} If it is a true value, pass kind='regression' or --kind regression."
            )
        return column
    classes = sorted(set(values[labelled].tolist()))
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"Column {name!r} of {table.name} has {len(classes):,} classes; the limit is {MOST_CLASSES:,}. "
            "Check that it is the target, or merge rare classes."
        )
    spellings = tuple(classes) if label_type == "str" else ()
    written = set(table.words(name).distinct) - NEVER_NAMES if spellings else set()
    if merged := sorted(written - set(map(spelling, spellings))):
        note(f"Classes that differ only in case are one: {listing(merged)} took the commoner spelling.")
    for label in spellings:
        if label.casefold() in MISSING_WORDS:
            note(f"{label!r} is a class of {name!r}. If it means no label, pass {option('missing', label)}.")
    _note_combined_classes(name, spellings)
    return TargetColumn(name, label_type, spellings, is_open)


def _holds_values(table: Table, name: str) -> bool:
    holds = column_type(table, name) if len(table) else "empty"
    return holds == "number" and len(set(table.words(name).distinct) - {""}) > 1


def _note_combined_classes(name: str, classes: tuple[str, ...]) -> None:
    known = set(map(folded, classes))
    parts = {label: re.split(r" ?[;,|+/&] ?", folded(label)) for label in classes}
    combined = [label for label, each in parts.items() if len(set(each)) > 1 and known.issuperset(each)]
    if combined:
        note(
            f"In {name!r}, {listing(combined, 3)} seems to join other classes. A row has one label, so it is "
            "a class of its own. To predict each apart, give each a column of yes and no."
        )


def _label_type(table: Table, name: str) -> str | None:
    """The type that this column's cells would have as labels; None if all are empty."""
    stored = table.read(name).stored_type
    is_typed = stored in ("integer", "floating", "boolean")
    if not _has_labels(table, name):
        return None
    holds = ("boolean" if stored == "boolean" else "number") if is_typed else _type_as_labels(table, name)
    if holds == "empty" and not table.is_image_folder:
        return None
    # In a DataFrame, the user chose text; and a folder's name is text.
    if holds in ("words", "date") or table.is_image_folder or (stored == "string" and table.path is None):
        return "str"
    if holds == "boolean":
        return "bool"
    numbers, stray = read_numbers(table, name)
    filled = numbers[np.isfinite(numbers)]
    if stray is not None or ((filled % 1 == 0).all() and (np.abs(filled) > 2**53).any() and not is_typed):
        return "str"
    # Whole floats with gaps are how pandas holds integers with gaps.
    is_float = stored == "floating" and table.path is None and len(filled) == len(numbers)
    return "float" if is_float or (filled % 1 != 0).any() else "int"


def _has_labels(table: Table, name: str) -> bool:
    return has_plain_fractions(table, name) or not NEVER_NAMES.issuperset(table.words(name).distinct)


def _type_as_labels(table: Table, name: str) -> ColumnType:
    try:
        return column_type(table, name)
    except InputError:  # such as '5 mg' beside '1 g', which are no numbers but may be classes
        return "words"


def _infer_kind(table: Table, name: str, label_type: str, pool: bool) -> Kind:
    if label_type == "bool" or table.is_categorical(name) or table.is_image_folder:
        return "classification"
    holds = column_type(table, name)
    if holds == "date":
        raise InputError(
            f"Column {name!r} of {table.name} holds dates. Predict a number, such as the days "
            f"since a start.{_AS_CLASSES}"
        )
    if holds != "number" and (pool or holds != "words" or word_among_numbers(table, name) is None):
        return "classification"
    unit = unit_of(table, name)
    if unit and pool and label_type == "str":
        return "classification"
    numbers = finite_numbers(table, name, _AS_CLASSES, unit)
    distinct: NDArray[Any] = np.unique(numbers[~np.isnan(numbers)])
    if (distinct % 1 != 0).any():
        if pool:
            raise InputError(
                f"{table.holds(int((numbers % 1 > 0).argmax()), name)}, but without a task the target must "
                "hold classes. Name the column that groups rows into tasks with task= or --task; or, for a "
                "single task, use adapt."
            )
        return "regression"
    is_few = len(distinct) <= _FEW_VALUES
    if pool or (not unit and (set(distinct.tolist()) <= {0, 1} or (label_type == "str" and is_few))):
        return "classification"
    if is_few and len(distinct) <= (~np.isnan(numbers)).sum() / 2:
        note(f"Column {name!r} is read as numbers, though it has only {len(distinct)} values.{_AS_CLASSES}")
    return "regression"
