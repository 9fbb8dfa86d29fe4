"""How a table's columns become arrays: inferred once from the training rows, and stored with the model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.batches import Kind, Source
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note
from fewbayes.data.cells.limits import check_size
from fewbayes.data.cells.missing_codes import missing_code
from fewbayes.data.cells.numbers import read_numbers
from fewbayes.data.cells.table import Table
from fewbayes.data.cells.units import unit_name
from fewbayes.data.columns.content_column import ContentColumn
from fewbayes.data.columns.design_matrix import DesignMatrix
from fewbayes.data.columns.features import Feature, LeftOut
from fewbayes.data.columns.groups import Names, level_names, nested_level_names, task_names
from fewbayes.data.columns.label_qualifiers import LabelQualifiers
from fewbayes.data.columns.schema import Targets
from fewbayes.data.columns.stored_columns import (
    feature_from_json,
    feature_to_json,
    names_from_json,
    record_from_json,
    time_from_json,
)
from fewbayes.data.columns.target_column import TargetColumn
from fewbayes.data.columns.time_column import TimeColumn
from fewbayes.data.files.reading import is_table, open_table
from fewbayes.data.files.wide import refuse_if_wide
from fewbayes.data.labels import Label
from fewbayes.metrics import Floats

_FEWEST_ROWS_FOR_CODES = 10  # `missing_code` needs two rows with the code and eight without
_MOST_NOTES = 100  # so that a long loop over faulty rows fills neither memory nor the screen
_MOST_DESCRIBED = 30  # columns that one line of `describe` names


@dataclass(frozen=True)
class TableSchema:
    """The `Schema` of tables."""

    target_column: TargetColumn
    task_columns: tuple[str, ...] = ()  # outermost first
    features: tuple[Feature, ...] = ()
    content_column: ContentColumn | None = None
    left_out: tuple[LeftOut, ...] = ()
    time: TimeColumn | None = None
    grouping_columns: tuple[str, ...] = ()  # whose levels get shrunken effects, in place of features
    qualifiers: LabelQualifiers = field(default_factory=LabelQualifiers)
    _noted: set[str] = field(default_factory=set, compare=False, repr=False)

    @property
    def width(self) -> int:
        """The number of coded features."""
        return self._design.width

    @property
    def task(self) -> str | None:
        """The task column, or the innermost of nested ones."""
        return self.task_columns[-1] if self.task_columns else None

    @property
    def target(self) -> str:
        return self.target_column.name

    @property
    def kind(self) -> Kind:
        return self.target_column.kind

    @property
    def source(self) -> Source:
        return "table" if self.content_column is None else self.content_column.source

    @property
    def stated_classes(self) -> tuple[Label, ...]:
        """The classes that the user named for a text, whether or not they have examples."""
        return tuple(self.content_column.classes) if self.content_column else ()

    def on(self, device: str) -> "TableSchema":
        """This schema with its encoder, if it has one, running on that device."""
        return replace(self, content_column=self.content_column and self.content_column.on(device))

    def without_content(self) -> "TableSchema":
        """This schema for work that reads no text or image, and so need not carry an encoder."""
        return replace(self, content_column=None, _noted=set())

    def open(self, data: Any, labelled: bool = False) -> Table:
        """Open a table or, for a model of texts or images, a list of texts or of paths.

        Rows of totals are dropped from a frame of examples. A frame to predict keeps all its rows.
        """
        is_list = isinstance(data, list | tuple | np.ndarray | pd.Series) and all(
            isinstance(e, str | PathLike) for e in data
        )
        if self.content_column and is_list and not is_table(data):
            return Table(pd.DataFrame({self.content_column.name: data}), "the list")
        if not is_table(data):
            raise InputError(
                f"The model was made from a table; pass a DataFrame or path, not a {type(data).__name__}."
            )
        return open_table(data, every_row=not labelled)

    def inputs(self, rows: Table) -> NDArray[Any]:
        if self.content_column is not None:
            return self.content_column.inputs(rows, self.features, self.note_once)
        return self.inputs_and_unknown(rows)[0]

    def inputs_and_unknown(self, rows: Table) -> tuple[Floats, NDArray[np.bool_]]:
        """The ordinary columns' `inputs` and `unknown_features`, computed together."""
        if self.time and not rows.has(self.time.name):
            refuse_if_wide(rows)
        return self._design.of(rows, self.note_once)

    def unknown_features(self, rows: Table) -> NDArray[np.bool_]:
        """(rows, features): whether the cell is empty, in a column that labelled rows nearly always had."""
        return self.inputs_and_unknown(rows)[1]

    def targets(self, rows: Table) -> Targets:
        if self.stated_classes and not rows.has(self.target):
            if len(rows):
                self.note_once(
                    f"{rows.name} has no column {self.target!r}, so none of its rows is an example."
                )
            return Targets(np.full(len(rows), self.stated_classes[0], object), np.zeros(len(rows), bool))
        is_blank = not rows.headers and not len(rows)
        targets = self.target_column.read(Table(pd.DataFrame(columns=[self.target])) if is_blank else rows)
        if self.kind == "regression" and len(rows) >= _FEWEST_ROWS_FOR_CODES:
            code = missing_code(rows, self.target, np.where(targets.labelled, targets.values, np.nan))
            if code:
                self.note_once(code.message)
        return targets

    def sides(self, rows: Table) -> NDArray[np.int64]:
        """For each label that is a limit, the side on which the true value lies. Other labels have 0."""
        if self.kind != "regression":
            return np.zeros(len(rows), np.int64)
        return self.qualifiers.sides(rows, self.target)

    def tasks(self, rows: Table) -> Names | None:
        return task_names(rows, self.task_columns, self.note_once)

    def times(self, rows: Table) -> Floats:
        """Each row's time, as days since 1970 or as the column's number. It is NaN if there is none."""
        return self.time.read(rows) if self.time else np.full(len(rows), np.nan)

    def groupings(self, rows: Table) -> dict[str, Names]:
        """Each row's level, in each of `grouping_columns`; '' where it is empty."""
        return {name: self._levels(rows, name) for name in self.grouping_columns}

    def _levels(self, rows: Table, name: str) -> Names:
        if name in self.task_columns:
            return nested_level_names(rows, self.task_columns[: self.task_columns.index(name) + 1])
        return level_names(rows, name) if len(rows) else np.zeros(0, dtype=object)

    def labels_of(self, values: Iterable[Any]) -> NDArray[Any]:
        """Values that a user typed, as this target's labels or numbers."""
        cells = pd.DataFrame({self.target: pd.Series(list(values), dtype=object)})
        table = Table(cells, "the labels given")
        column = replace(self.target_column, is_open=False)
        if self.target_column.is_open and read_numbers(table, self.target).stray is not None:
            column = replace(column, label_type="str")
        labels, labelled = column.read(table)
        if not labelled.all():
            raise InputError(f"{table.where(int(labelled.argmin()))}: the label is empty.")
        return labels

    def knowing(self, classes: Sequence[Any]) -> "TableSchema":
        """This schema for a task with these classes: later rows take their type and spelling."""
        labels = np.asarray(classes, dtype=object).tolist()
        if self.kind == "regression" or not labels:
            return self
        label_type = type(np.asarray(labels[0]).item()).__name__
        spellings = tuple(labels) if label_type == "str" else ()
        return replace(self, target_column=TargetColumn(self.target, label_type, spellings))

    def coded_columns(self) -> tuple[list[str], Floats, Floats]:
        """Each feature's name, centre and scale: feature = (the user's value − centre) / scale."""
        coded = [each for feature in self.features for each in feature.coded()]
        centres, scales = np.array([each[1:] for each in coded]).reshape(-1, 2).T
        return [each.name for each in coded], centres, scales

    @cached_property
    def time_features(self) -> tuple[int, ...]:
        """The places of the features that are made from the time column, its own value first."""
        if self.time is None or self.source != "table":
            return ()
        name, names = self.time.name, enumerate(self.coded_columns()[0])
        derived = f"{name}: ", f"{name} is empty"
        return tuple(at for at, coded in names if coded == name or coded.startswith(derived))

    def spans(self) -> dict[str, range]:
        """The places of each column's features."""
        return self._design.spans

    def describe(self) -> list[str]:
        lines = [f"Target: {self.target} ({'numbers' if self.kind == 'regression' else 'classes'})"]
        if unit := self.target_column.unit:
            lines = [f"Target: {self.target} (numbers, in {unit_name(unit)})"]
        if self.task_columns:
            lines.append(f"Task: {' within '.join(reversed(self.task_columns))}")
        if self.time:
            lines.append(f"Time: {self.time.describe()}")
        lines += [f"{role.title()}: {name}" for role, name in self.qualifiers.named.items()]
        if self.grouping_columns:
            lines.append(f"Groups, with an effect for each level: {', '.join(self.grouping_columns)}")
        groups: dict[str, list[str]] = {}
        if column := self.content_column:
            groups[self.source.title()] = [f"{column.name} ({column.content.describe()})"]
        elif not (self.features or self.grouping_columns):
            lines.append("Features: none")
        for feature in self.features:
            details = ", ".join(feature.details())
            groups.setdefault(feature.title, []).append(feature.name + f" ({details})" * bool(details))
        for title, entries in groups.items():
            lines.append(f"{title}: {_first_few(entries, ', ')}")
        if self.left_out:
            lines.append("Left out: " + _first_few([f"{name}, {why}" for name, why in self.left_out], "; "))
        return lines

    def to_json(self) -> Mapping[str, Any]:
        return {
            "target": asdict(self.target_column),
            "task": list(self.task_columns) if len(self.task_columns) > 1 else self.task,
            "time": self.time and asdict(self.time),
            "groupings": list(self.grouping_columns),
            "qualifiers": asdict(self.qualifiers),
            "features": [feature_to_json(feature) for feature in self.features],
            "content": self.content_column and self.content_column.to_json(),
            "left_out": [list(each) for each in self.left_out],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "TableSchema":
        try:
            schema = cls(
                record_from_json(TargetColumn, stored["target"]),
                names_from_json(stored["task"]),
                tuple(feature_from_json(feature) for feature in stored["features"]),
                None if stored["content"] is None else ContentColumn.from_json(stored["content"]),
                tuple(LeftOut(str(name), str(reason)) for name, reason in stored["left_out"]),
                None if stored.get("time") is None else time_from_json(stored["time"]),
                names_from_json(stored.get("groupings")),
                record_from_json(LabelQualifiers, stored.get("qualifiers", {})),
            )
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"The model's schema is damaged ({error}). Fit the model again.") from None
        check_size("The model", 0, schema.width, "features")
        if schema.content_column and len(schema.content_column.scales) != schema.width:
            raise InputError("The model's columns and their weights do not match. Fit the model again.")
        return schema

    def with_own_notes(self) -> "TableSchema":
        """This schema with no record of what it has noted, so that it notes each thing afresh."""
        return replace(self, _noted=set())

    def note_once(self, message: str) -> None:
        """Note something once, however many times a loop predicts."""
        if message not in self._noted and len(self._noted) < _MOST_NOTES:
            self._noted.add(message)
            note(message)

    @cached_property
    def _design(self) -> DesignMatrix:
        return DesignMatrix(self.features)


def _first_few(entries: list[str], between: str) -> str:
    more = len(entries) - _MOST_DESCRIBED
    return between.join(entries[:_MOST_DESCRIBED]) + (f" and {more:,} more" if more > 0 else "")
