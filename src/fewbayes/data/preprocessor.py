"""The translation between a user's rows and tensors, fixed when a model is made."""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.batches import Problem
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError, listing
from fewbayes.core.feedback import note
from fewbayes.core.packing import fields_from_json
from fewbayes.core.tensor_file import prefixed, under
from fewbayes.data.cells.censored_cells import AT_LEAST
from fewbayes.data.cells.limits import MOST_CLASSES
from fewbayes.data.cells.spelling import spelling
from fewbayes.data.cells.table import Table
from fewbayes.data.column_powers import ColumnPowers
from fewbayes.data.columns.ambiguity import ambiguities, remembering
from fewbayes.data.columns.arrays import Arrays, ArraySchema
from fewbayes.data.columns.duplicates import duplicate_rows
from fewbayes.data.columns.groups import level_hashes
from fewbayes.data.columns.regular_table import regularised
from fewbayes.data.columns.schema import Schema
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.imputation import Imputation
from fewbayes.data.labels import Classes, classes_in, label_array, refuse_above_trials, refuse_outside
from fewbayes.data.shared_effects import FOLDS, Levels, SharedEffects
from fewbayes.data.training_data import TrainingData, inputs_of, is_nothing, levels_of, time_features
from fewbayes.likelihoods.base import Distribution, Predictive, Target
from fewbayes.likelihoods.kinds import target_from_json
from fewbayes.likelihoods.scaled import Scaled
from fewbayes.likelihoods.support import Support


@dataclass(frozen=True)
class Scaling:
    """coded = (value − centre) / scale, for each feature."""

    centre: NDArray[np.float64]
    scale: NDArray[np.float64]

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Scaling":
        """Standardises along the first axis. A constant is scaled by its own size."""
        centre, spread = np.asarray(values.mean(0, dtype=float)), values.std(0, dtype=float)
        constant = spread <= 1e-13 * np.abs(centre)
        return cls(centre, np.where(constant, np.where(centre == 0, 1, np.abs(centre)), spread))

    def apply(self, values: NDArray[Any]) -> NDArray[Any]:
        return (values - self.centre) / self.scale

    def to_json(self) -> Mapping[str, Any]:
        return {"centre": self.centre.tolist(), "scale": self.scale.tolist()}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Scaling":
        return cls(np.array(saved["centre"], dtype=float), np.array(saved["scale"], dtype=float))


class Inputs(NamedTuple):
    """Coded rows."""

    x: Tensor
    unknown: Tensor | None = None  # (rows, features); True where `x` only stands in for an empty cell
    times: NDArray[np.float64] | None = None
    covariates: NDArray[np.float64] | None = None  # the features not made from the time; NaN if unknown

    def rows(self, chosen: NDArray[Any]) -> "Inputs":
        return Inputs(*(None if part is None else part[chosen] for part in self))  # type: ignore[arg-type]


class Examples(NamedTuple):
    """One task's labelled rows."""

    inputs: Inputs
    values: NDArray[Any]  # the targets as the user gave them
    table: Table | None = None
    task: Mapping[str, str] = {}  # its name in each task column that the rows have
    ambiguities: Mapping[str, str] = {}  # what a forecast from them would have to ask

    def rows(self, kept: NDArray[np.bool_]) -> "Examples":
        if kept.all():
            return self
        table = self.table and self.table.take(kept)
        return self._replace(inputs=self.inputs.rows(kept), values=self.values[kept], table=table)

    def where(self, position: int) -> str:
        return self.table.where(position) if self.table else f"The examples, row {position}"


@dataclass(frozen=True)
class Preprocessor:
    schema: TableSchema | ArraySchema
    problem: Problem
    target: Target
    features: Scaling | None = None  # of an array; a table's schema scales its own
    classes: Classes = ()  # where all tasks have the same ones
    powers: ColumnPowers | None = None
    effects: SharedEffects | None = None
    imputation: Imputation | None = None
    last_time: float | None = None  # of the related tasks that were learnt from
    screens: bool = False  # whether a row that was pasted twice counts once, and slips are set aside
    later_features: tuple[int, ...] = ()  # levels that came after the forecaster was fitted

    def open(self, data: Any, labelled: bool) -> Table | Arrays:
        if isinstance(self.schema, TableSchema):
            return self.schema.open(data, labelled)
        if isinstance(data, str | os.PathLike | Table):
            raise InputError("The model was made from arrays, so it cannot read a file; pass it arrays.")
        return Arrays.labelled(data, "the examples") if labelled else Arrays.unlabelled(data)

    def knowing(self, classes: Classes) -> "Preprocessor":
        """The preprocessor for further rows of a task with these classes: their spelling and type prevail."""
        if not (classes and isinstance(self.schema, TableSchema)) or self.classes:
            return self
        return replace(self, schema=self.schema.knowing(classes))

    @property
    def stated_classes(self) -> Classes:
        return self.schema.stated_classes if isinstance(self.schema, TableSchema) else ()

    @property
    def may_count(self) -> bool:
        return self.target.kind == "count"

    def remembering(self, found: Mapping[str, str]) -> "Preprocessor":
        """For a model that has also learnt from rows with these ambiguities."""
        if not (found and isinstance(self.schema, TableSchema)):
            return self
        return replace(self, schema=remembering(self.schema, found))

    def own_classes(self, values: NDArray[Any]) -> Classes:
        """Those of a task with these labels, along with any that were stated."""
        found, stated = classes_in(values), self.stated_classes
        if stated and (others := [label for label in found if label not in stated]):
            self.note(
                f"The labels {listing(others)} are not among the classes that were named, and are added."
            )
        return classes_in(label_array((*stated, *found))) if stated else found

    def on(self, device: str) -> "Preprocessor":
        """With any encoder running there."""
        return replace(self, schema=self.schema.on(device)) if isinstance(self.schema, TableSchema) else self

    def x(
        self,
        inputs: NDArray[Any],
        rows: Table | None = None,
        labelled: bool = False,
        folds: Indices | None = None,
    ) -> Tensor:
        """The schema's features as the model takes them, followed by what else it needs of their `rows`.

        Only `labelled` rows are looked at for limits.
        """
        values = self.features.apply(inputs) if self.features else inputs
        values = self.powers.apply(values) if self.powers else values
        if rows is not None and (further := self._further_columns(rows, labelled, folds)):
            values = np.column_stack([values, *further])
        return torch.tensor(np.ascontiguousarray(values), dtype=self.problem.dtype)

    def _further_columns(self, rows: Table, labelled: bool, folds: Indices | None) -> list[NDArray[Any]]:
        schema, problem, columns = self.schema, self.problem, list[NDArray[Any]]()
        assert isinstance(schema, TableSchema)
        if self.effects:
            levels, own_folds = self.levels(rows)
            columns.append(self.effects.features(levels, own_folds if folds is None else folds))
        if problem.groupings:
            columns += map(level_hashes, list(levels_of(schema, rows).values())[: problem.groupings])
        sides = schema.sides(rows) if labelled else np.zeros(len(rows))
        if problem.qualifies_labels:
            columns += [schema.qualifiers.sizes(rows), sides]
        elif sides.any():
            raise InputError(
                f"{rows.holds(int((sides != 0).argmax()), schema.target)}, a limit, which this model cannot "
                "take. Fit one with the default method, or replace the limit with a number."
            )
        return columns

    def training_inputs(self, data: TrainingData) -> Tensor:
        return self.x(data.x, data.table, True, np.arange(len(data.x)) % FOLDS if data.task is None else None)

    def levels(self, rows: Table) -> tuple[Levels, Indices]:
        """What shared effects need to know of these rows."""
        assert self.effects is not None
        assert isinstance(self.schema, TableSchema)
        return levels_of(self.schema, rows), self.effects.folds(self.schema.tasks(rows), len(rows))

    def y(self, values: NDArray[Any], classes: Classes, x: Tensor) -> Tensor:
        """The labels of the coded rows `x`, as the model takes them."""
        values = self.per_unit(values, x)
        if self.problem.qualifies_labels and (step := self.target.possible.step):
            # The model's limits include their value, unless it sees steps as a rounded continuous number.
            sides = x[..., -1].numpy()
            values = values + np.sign(sides) * step * (
                np.abs(sides) - AT_LEAST - (not self.problem.counting) / 2
            )
        return self.target.encode(values, classes, self.problem.dtype)

    def units(self, x: Tensor) -> Tensor | None:
        """For each coded row, the target's unit in the user's units; None unless rows differ in that."""
        if not (isinstance(self.schema, TableSchema) and self.schema.qualifiers.size_column):
            return None
        return self.target.row_units(self.problem.size_and_side(x.cpu())[0])

    def per_unit(self, values: NDArray[Any], x: Tensor) -> NDArray[Any]:
        units = self.units(x)
        return values if units is None else values / units.numpy()

    def decode(self, predictive: Predictive, x: Tensor) -> Distribution:
        """The predictive of the coded rows `x` (tasks, rows, ...), in the user's units."""
        decoded, units = self.target.decode(predictive), self.units(x)
        return decoded if units is None else Scaled.of(decoded, units, bool(self.problem.counting))

    def decode_functions(self, drawn: Tensor, x: Tensor) -> NDArray[np.float64]:
        decoded, units = self.target.decode_functions(drawn), self.units(x)
        return decoded if units is None else decoded * units.numpy()

    @property
    def possible(self) -> Support:
        """The values that any row's target can take, in the user's units."""
        is_scaled = self.units(torch.ones(1, 2)) is not None
        return replace(self.target.possible, step=0.0) if is_scaled else self.target.possible

    def inputs(self, rows: Table | Arrays) -> Tensor:
        reader: Schema = self.schema
        return self.x(reader.inputs(rows), rows if isinstance(rows, Table) else None)

    def read(self, rows: Table | Arrays, labelled: bool = False) -> Inputs:
        """As `inputs`, with what forecasts and empty cells need besides."""
        schema = self.schema
        if not (isinstance(rows, Table) and isinstance(schema, TableSchema)):
            return Inputs(self.inputs(rows))
        if schema.source != "table":
            return Inputs(self.x(schema.inputs(rows), rows, labelled))
        features, unknown = schema.inputs_and_unknown(rows)
        inputs = Inputs(self.x(features, rows, labelled))
        if self.imputation and unknown.any():
            padding = (0, 0), (0, inputs.x.shape[1] - unknown.shape[1])
            inputs = inputs._replace(unknown=torch.from_numpy(np.pad(unknown, padding)))
        if schema.time is None:
            return inputs
        covariates = np.where(unknown, np.nan, features)[:, self.covariates]
        return inputs._replace(times=schema.times(rows), covariates=covariates)

    @cached_property
    def covariates(self) -> Indices:
        """The features that the forecaster takes."""
        assert isinstance(self.schema, TableSchema)
        others = [*time_features(self.schema), *self.later_features]
        return np.setdiff1d(np.arange(self.schema.width), others)

    def for_labels(self, values: NDArray[Any], x: Tensor, where: Callable[[int], str]) -> "Preprocessor":
        """For a task with these labels. A stated kind refuses those outside it, and an inferred one copes."""
        refuse_outside(self.target, values, where)
        if self.problem.counting == "successes":
            trials = self.problem.size_and_side(x)[0].numpy()
            refuse_above_trials(self.per_unit(values, x), trials, where)
        elif self.problem.counting and (values % 1 != 0).any():
            self.note(
                "The target was taken to hold counts, and some labels do not. They are predicted as counts."
            )
        target = self.target.accommodating(self.per_unit(values, x))
        if target.possible != self.target.possible:
            self.note(
                f"The target was taken to hold {self.target.possible}, and some labels do not. "
                f"Their tasks are predicted as {target.possible}."
            )
        return self if target is self.target else replace(self, target=target)

    def note(self, message: str) -> None:
        """Once, however many times a loop predicts."""
        (self.schema.note_once if isinstance(self.schema, TableSchema) else note)(message)

    def check_one_task(self, rows: Table | Arrays) -> None:
        reader: Schema = self.schema
        tasks = reader.tasks(rows)
        names = [] if tasks is None else list(dict.fromkeys(tasks.tolist()))
        if len(names) > 1:
            raise InputError(
                f"The rows of {rows.name} come from {len(names):,} tasks ({listing(names, 3)}), and "
                "a posterior is about one. Pass one task's rows, or give the whole table to a prior: "
                "`Prior.fill`, or `fewbayes predict`."
            )

    def task_of(self, rows: Table) -> dict[str, str]:
        """The first row's name in each task column that the rows have."""
        assert isinstance(self.schema, TableSchema)
        return {name: spelling(rows.values(name)[0]) for name in self.schema.task_columns if rows.has(name)}

    def placed_in(self, task: Mapping[str, str], rows: Table) -> Table:
        """With the task columns that they lack, where shared effects depend on them."""
        has_effects = self.effects or self.problem.groupings
        absent = {name: value for name, value in task.items() if has_effects and not rows.has(name)}
        return replace(rows, cells=rows.cells.assign(**absent)) if absent else rows

    def examples(
        self, data: Any, task: Mapping[str, str] | None = None, earlier: NDArray[np.float64] | None = None
    ) -> Examples:
        """`task` and the times in `earlier` are those of a posterior that these rows are added to."""
        reader: Schema = self.schema
        rows = None if is_nothing(data) else self.open(data, labelled=True)
        if rows is None or not len(rows):
            x = torch.zeros(0, *self.problem.input_shape, dtype=self.problem.dtype)
            return Examples(Inputs(x), np.zeros((0, *self.problem.target_shape)))
        self.check_one_task(rows)
        if not isinstance(rows, Table):
            values, labelled = reader.targets(rows)
            return Examples(Inputs(self.x(inputs_of(reader, rows, labelled))), values[labelled])
        assert isinstance(self.schema, TableSchema)
        regular = regularised(self.schema, rows, earlier)
        rows, found = regular.believed, ambiguities(self.schema, regular, self.may_count)
        values, labelled = reader.targets(rows)
        table, values = rows if labelled.all() else rows.take(labelled), values[labelled]
        inputs = self.read(self.placed_in(task or {}, table), labelled=True)
        examples = Examples(inputs, values, table, self.task_of(rows), found)
        return examples.rows(~self.copies(table, inputs.x, values))

    def copies(self, rows: Table, x: Tensor, labels: NDArray[Any]) -> NDArray[np.bool_]:
        """Labelled rows that were pasted twice. Coded inputs and labels show cheaply when none was."""
        assert isinstance(self.schema, TableSchema)
        coded = (row.tobytes() for row in x.numpy())
        if not self.screens or len(set(zip(coded, labels.tolist(), strict=True))) == len(x):
            return np.zeros(len(x), bool)
        return duplicate_rows(self.schema, rows)

    def stored(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        effects, tensors = self.effects.stored() if self.effects else (None, {})
        header = {
            "layout": self.schema.to_json(),
            "problem": asdict(self.problem),
            "target": self.target.to_json(),
            "features": self.features and self.features.to_json(),
            "classes": self.classes,
            "powers": self.powers and asdict(self.powers),
            "effects": effects,
            "last_time": self.last_time,
            "screens": self.screens,
            "later_features": self.later_features,
        }
        imputation = vars(self.imputation) if self.imputation else {}
        return header, prefixed("effects", tensors) | prefixed("imputation", imputation)

    @classmethod
    def restore(cls, saved: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> "Preprocessor":
        stored = saved["problem"]
        shapes = {name: tuple(stored.get(name, ())) for name in ("input_shape", "target_shape", "cycles")}
        shapes["categories"] = tuple(map(tuple, stored.get("categories", ())))
        problem = Problem(**stored | shapes | {"fields": fields_from_json(stored.get("fields", ()))})
        if not 0 <= problem.classes <= MOST_CLASSES:
            raise InputError(f"it claims {problem.classes} classes, and the limit is {MOST_CLASSES:,}.")
        imputation = under("imputation", tensors)
        schema = (ArraySchema if problem.source == "array" else TableSchema).from_json(saved["layout"])
        if isinstance(schema, TableSchema) and schema.source == "table":
            held = schema.width + (len(saved["effects"]) + 2 if saved["effects"] else 0)
            if problem.features != held:
                raise InputError(
                    f"it claims {problem.features:,} features, and there are {held:,} in the file."
                )
        return cls(
            schema,
            problem,
            target_from_json(saved["target"]),
            saved["features"] and Scaling.from_json(saved["features"]),
            tuple(saved["classes"]),
            saved["powers"] and ColumnPowers(**saved["powers"]),
            saved["effects"] and SharedEffects.restore(saved["effects"], under("effects", tensors)),
            Imputation(**imputation) if imputation else None,
            saved["last_time"] and float(saved["last_time"]),
            bool(saved["screens"]),
            tuple(map(int, saved["later_features"])),
        )
