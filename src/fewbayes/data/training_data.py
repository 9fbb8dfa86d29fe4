"""Training data in any of its forms: its schema, its labelled rows and its tasks."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn

from fewbayes.core.batches import Kind, Problem
from fewbayes.core.errors import InputError, listing
from fewbayes.core.feedback import note
from fewbayes.core.permissions import UNRESTRICTED
from fewbayes.core.randomness import Stream, numpy_generator
from fewbayes.core.wording import counted
from fewbayes.data.cells.spelling import name_hash
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.ambiguity import ambiguities, remembering
from fewbayes.data.columns.arrays import Arrays, ArraySchema, is_pair
from fewbayes.data.columns.datasets import as_task, open_arrays
from fewbayes.data.columns.features import WEEKDAYS, Category, Date
from fewbayes.data.columns.regular_table import regularised
from fewbayes.data.columns.roles import Roles
from fewbayes.data.columns.schema import Schema
from fewbayes.data.columns.schema_inference import infer_schema
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.files.reading import is_table, open_table
from fewbayes.data.labels import Classes, classes_in, label_array
from fewbayes.likelihoods.categorical import class_indices
from fewbayes.likelihoods.kinds import KINDS, checked_bounds
from fewbayes.likelihoods.support import is_whole

AnySchema = TableSchema | ArraySchema
TaskFamily = Callable[[np.random.Generator], Any]
_TASKS_TO_SAMPLE = 200  # of a family, which give each centre to within 1 / √200 = 7% of the tasks' spread
# A column looks like trials if, over enough rows to rule out chance, the target reaches this share of it and
# has this correlation with it. They are judgements, and decide only whether a note is given.
_FEWEST_TO_SEE_A_CEILING, _NEAR, _RISES_WITH = 20, 0.6, 0.2


@dataclass(frozen=True)
class TrainingData:
    """The labelled rows of the data."""

    name: str
    schema: AnySchema
    x: NDArray[Any]
    y: NDArray[Any]  # as the user gave it
    task: NDArray[np.int64] | None  # 0, 1, 2, ...
    family: TaskFamily | None = None  # if set, the rows are only a sample of it
    table: Table | None = None  # that holds just these rows
    kind: str | None = None  # as stated
    bounds: tuple[float, float] | None = None

    def rows(self, kept: NDArray[np.bool_]) -> "TrainingData":
        if kept.all():
            return self
        task = None if self.task is None else pd.factorize(self.task[kept])[0].astype(np.int64)
        return replace(
            self, x=self.x[kept], y=self.y[kept], task=task, table=self.table and self.table.take(kept)
        )

    def where(self, position: int) -> str:
        return self.table.where(position) if self.table else f"{self.name}, labelled row {position}"

    @cached_property
    def sizes(self) -> NDArray[np.float64] | None:
        """Each row's exposure or trials, if the table has those."""
        if not (self.table and isinstance(self.schema, TableSchema) and self.schema.qualifiers.size_column):
            return None
        return self.schema.qualifiers.sizes(self.table)

    @property
    def rates(self) -> NDArray[Any]:
        """The labels, for each unit of any exposure."""
        return self.y if self.sizes is None else self.y / self.sizes

    @cached_property
    def is_limit(self) -> NDArray[np.bool_]:
        if not (self.table and isinstance(self.schema, TableSchema)):
            return np.zeros(len(self.y), bool)
        return self.schema.sides(self.table) != 0

    @property
    def is_qualified(self) -> bool:
        """Whether labels have an exposure or trials, or may be limits."""
        named = isinstance(self.schema, TableSchema) and self.schema.qualifiers.named
        return bool(named or self.is_limit.any())

    @property
    def likely_trials(self) -> str | None:
        """A column of whole numbers that the target rises with, comes near, and never passes."""
        schema, y = self.schema, self.y
        if (
            not (isinstance(schema, TableSchema) and schema.source == "table")
            or schema.qualifiers.size_column
        ):
            return None
        if len(y) < _FEWEST_TO_SEE_A_CEILING or y.min() < 0 or not (y.std() and is_whole(y)):
            return None
        for name, centre, scale, values in zip(*schema.coded_columns(), self.x.T, strict=True):
            sizes = (values * scale + centre).round(6)
            is_ceiling = (y <= sizes).all() and sizes.min() > 0 and is_whole(sizes) and sizes.std() > 0
            if is_ceiling and (y / sizes).max() > _NEAR and np.corrcoef(y, sizes)[0, 1] > _RISES_WITH:
                return name
        return None

    @property
    def task_numbers(self) -> NDArray[np.int64]:
        return np.zeros(len(self.y), np.int64) if self.task is None else self.task

    @property
    def task_hashes(self) -> NDArray[np.int64]:
        """(tasks,); of each one's name or, where tasks have none, of its labels and features."""
        if self.table and isinstance(self.schema, TableSchema):
            names = self.schema.tasks(self.table)
            return np.array([] if names is None else list(map(name_hash, pd.unique(names))), np.int64)
        members = pd.Series(self.task_numbers).groupby(self.task_numbers).indices.values()
        contents = (
            f"{self.x[rows].astype(np.float32).tobytes().hex()}{self.y[rows].tolist()}" for rows in members
        )
        return np.array(list(map(name_hash, contents)), np.int64)

    @property
    def permissions(self) -> int:
        return UNRESTRICTED if self.table is None else self.table.permissions

    @property
    def time(self) -> int | None:
        """The feature that holds the time."""
        return time_features(self.schema)[0] if self.table and time_features(self.schema) else None

    @property
    def last_time(self) -> float:
        assert isinstance(self.schema, TableSchema)
        assert self.table is not None
        return float(np.fmax.reduce(self.schema.times(self.table)))

    @property
    def pool_classes(self) -> NDArray[np.int64]:
        """Each row's class in a pool. The same label in two tasks is two classes."""
        classes = classes_in(self.y)
        labels = class_indices(self.y, classes).numpy()
        return labels if self.task is None else pd.factorize(self.task * len(classes) + labels, sort=True)[0]

    @property
    def extent(self) -> str:
        if self.family:
            return "a family of tasks"
        if self.task is None:
            return f"{len(self.y):,} labelled rows of {len(classes_in(self.y)):,} classes"
        extent = f"{len(self.y):,} labelled rows of {counted(int(self.task.max()) + 1, 'task')}"
        return extent + f", an even sample of the table's {self.sampled_from:,}" * bool(self.sampled_from)

    @property
    def sampled_from(self) -> int:
        """The number of tasks that these are a sample of, or 0 if they are all."""
        return 0 if self.table is None else self.table.sampled_from

    def problem(self, network: nn.Module | None) -> Problem:
        """What a method would get from the schema alone, at the precision of the user's `network`."""
        schema, weights = self.schema, [] if network is None else network.parameters()
        dtype = next((each.dtype for each in weights if each.is_floating_point()), torch.get_default_dtype())
        problem = Problem(schema.kind, schema.source, self.x.shape[1:], self.y.shape[1:])
        problem = replace(problem, precision="float64") if dtype == torch.float64 else problem
        if isinstance(schema, TableSchema):
            return with_layout(problem, schema) if self.table and schema.source == "table" else problem
        if schema.fields and network is None:
            raise InputError("A dict as x needs the module that takes it, as in Laplace(network=module).")
        return replace(problem, fields=schema.fields)


def with_layout(problem: Problem, schema: TableSchema) -> Problem:
    """Knowing which features are the time, which belong to one category, and which are cycles."""
    categories, cycles = [], []
    for feature, span in zip(schema.features, schema.spans().values(), strict=True):
        if isinstance(feature, Category):
            categories.append((span.start, len(span)))
        elif isinstance(feature, Date):
            at = span.start + 1 + feature.has_empties
            cycles += [at + 2 * place for place, cycle in enumerate(feature.cycles) if cycle != "weekday"]
            categories += [(span.stop - len(WEEKDAYS), len(WEEKDAYS))] * ("weekday" in feature.cycles)
    time = next(iter(time_features(schema)), None)
    return replace(problem, time=time, categories=tuple(categories), cycles=tuple(cycles))


def note_once(schema: AnySchema, message: str) -> None:
    """For a table, a note is given once, however many times a loop predicts."""
    (schema.note_once if isinstance(schema, TableSchema) else note)(message)


def stated_classes(schema: AnySchema) -> Classes:
    return schema.stated_classes if isinstance(schema, TableSchema) else ()


def own_classes(schema: AnySchema, values: NDArray[Any]) -> Classes:
    """The classes of a task with these labels, along with any that the user stated."""
    found, stated = classes_in(values), stated_classes(schema)
    if stated and (others := [label for label in found if label not in stated]):
        note_once(
            schema, f"The labels {listing(others)} are not among the classes that were named, and are added."
        )
    return classes_in(label_array((*stated, *found))) if stated else found


def roles_among(keywords: Mapping[str, Any]) -> Roles:
    """Those keywords of `fit`, `adapt` or `compare` that speak of columns."""
    return Roles(**{each.name: keywords[each.name] for each in fields(Roles) if each.name in keywords})


def time_features(schema: AnySchema) -> list[int]:
    """The places of the features that are made from the time column. Arrays have none."""
    return list(schema.time_features) if isinstance(schema, TableSchema) else []


def levels_of(schema: TableSchema, rows: Table) -> dict[str, NDArray[Any]]:
    """Every row's level in each grouping that may have shared effects. Its time is one."""
    return schema.groupings(rows) | (
        {schema.time.name: np.nan_to_num(schema.times(rows))} if schema.time else {}
    )


def read_training_data(
    data: Any,
    roles: Roles,
    seed: int,
    related: bool,
    shrinks: bool = True,
    known: AnySchema | None = None,
) -> TrainingData:
    """`related` says whether the data is to be many tasks (or a pool of classes), or one task.

    A `known` schema, that of a prior to start from, takes the place of an inferred one.
    """
    bounds = checked_bounds(roles.kind, roles.bounds)
    if roles.classes is not None and is_nothing(data):
        roles = replace(roles, text=roles.text or "text")
        data = Table(pd.DataFrame(columns=[roles.text]), "the examples")
    if known and isinstance(known, TableSchema) != is_table(data):
        raise InputError("Only one of start's data and this data is a table; give both in one form.")
    if is_table(data):
        table, pool = open_table(data), related and roles.task is None
        schema = (
            known
            if isinstance(known, TableSchema)
            else infer_schema(table, roles, pool, shrinks and not pool)
        )
        if known and roles.target not in (None, schema.target):
            raise InputError(f"start predicts {schema.target!r}, not {roles.target!r}.")
        for keyword, value in roles.about_time.items():
            if (stored := getattr(schema.time, keyword, None)) != value:
                raise InputError(f"start was made with {keyword}={stored!r}, not {value!r}. Leave it out.")
        regular = regularised(schema, table)
        schema, table = remembering(schema, ambiguities(schema, regular, roles.may_count)), regular.believed
        read = _labelled(table, schema, schema.tasks(table))
    else:
        stated = roles.kind or ("bounded" if bounds else None)
        read = _of_arrays(data, roles, KINDS[stated].coded_as if stated else None, seed, related)
    return replace(read, kind=roles.kind, bounds=bounds)


def is_nothing(data: Any) -> bool:
    return data is None or (isinstance(data, list | tuple | pd.DataFrame) and not len(data))


def _of_arrays(data: Any, roles: Roles, kind: Kind | None, seed: int, related: bool) -> TrainingData:
    if named := [
        name for name, value in vars(roles).items() if value and name not in ("kind", "bounds", "device")
    ]:
        raise InputError(f"{named[0]}= is for tables, and the data is a {type(data).__name__}; leave it out.")
    if is_pair(data) or not related:
        rows = open_arrays(data, "the examples", True, 0 if related else math.inf)
        return _labelled(rows, ArraySchema.infer(rows, kind), None)
    if callable(data):
        rng = numpy_generator(seed, Stream.CODING)

        def family(rng: np.random.Generator) -> Any:
            return as_task(data(rng))

        return _of_tasks([family(rng) for _ in range(_TASKS_TO_SAMPLE)], "the task family", kind, family)
    if not (isinstance(data, list | tuple) and data):
        found = "empty" if isinstance(data, list | tuple) else f"a {type(data).__name__}"
        raise InputError(
            f"The data is {found}. Pass a path, a DataFrame, a list of (x, y) tasks, one (x, y) pool, "
            "a Dataset, or a function that draws a task."
        )
    return _of_tasks(list(map(as_task, data)), "the list of tasks", kind)


def _of_tasks(
    pairs: list[Any], name: str, kind: Kind | None, family: TaskFamily | None = None
) -> TrainingData:
    rows, sizes = Arrays.stacked(pairs, name)
    return _labelled(rows, ArraySchema.infer(rows, kind), np.repeat(np.arange(len(sizes)), sizes), family)


def _labelled(
    rows: Table | Arrays,
    schema: AnySchema,
    task: NDArray[Any] | None,
    family: TaskFamily | None = None,
) -> TrainingData:
    reader: Schema = schema
    values, labelled = reader.targets(rows)
    if not (labelled.any() or stated_classes(schema)):
        raise InputError(f"There are no labelled rows in {rows.name}; give at least one row a target.")
    numbers = None if task is None else pd.factorize(task[labelled])[0].astype(np.int64)
    table = rows.take(labelled) if isinstance(rows, Table) else None
    return TrainingData(
        rows.name, schema, inputs_of(schema, rows, labelled), values[labelled], numbers, family, table
    )


def inputs_of(schema: Schema, rows: Table | Arrays, wanted: NDArray[np.bool_]) -> NDArray[Any]:
    """Features of the wanted rows. A table's other rows are not read, as embedding them takes time."""
    if wanted.all():
        return schema.inputs(rows)
    if isinstance(rows, Table):
        return schema.inputs(rows.take(np.flatnonzero(wanted)))
    return schema.inputs(rows)[wanted]
