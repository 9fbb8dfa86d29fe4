"""Training data in any of its forms: its schema, its labelled rows and its tasks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.batches import Kind
from fewbayes.core.errors import InputError
from fewbayes.core.permissions import UNRESTRICTED
from fewbayes.core.randomness import Stream, numpy_generator
from fewbayes.data.cells.spelling import name_hash
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.ambiguity import ambiguities, remembering
from fewbayes.data.columns.arrays import Arrays, ArraySchema, is_pair
from fewbayes.data.columns.regular_table import regularised
from fewbayes.data.columns.roles import Roles
from fewbayes.data.columns.schema import Schema
from fewbayes.data.columns.schema_inference import infer_schema
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.files.reading import is_table, open_table
from fewbayes.likelihoods.kinds import KINDS, checked_bounds
from fewbayes.likelihoods.support import is_whole

TaskFamily = Callable[[np.random.Generator], Any]
_TASKS_TO_SAMPLE = 200
_FEWEST_TO_SEE_A_CEILING, _NEAR, _RISES_WITH = 20, 0.6, 0.2


@dataclass(frozen=True)
class TrainingData:
    """The labelled rows of the data."""

    name: str
    schema: TableSchema | ArraySchema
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


def time_features(schema: TableSchema | ArraySchema) -> list[int]:
    """Those made from the time column, its own value first."""
    if not isinstance(schema, TableSchema) or schema.time is None or schema.source != "table":
        return []
    name = schema.time.name
    names = enumerate(schema.coded_columns()[0])
    return [at for at, coded in names if coded == name or coded.startswith((f"{name}: ", f"{name} is empty"))]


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
    known: TableSchema | ArraySchema | None = None,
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
        rows = Arrays.labelled(data, "the examples")
        return _labelled(rows, ArraySchema.infer(rows, kind), None)
    if callable(data):
        rng = numpy_generator(seed, Stream.CODING)
        return _of_tasks([data(rng) for _ in range(_TASKS_TO_SAMPLE)], "the task family", kind, data)
    if not (isinstance(data, list | tuple) and data):
        found = "empty" if isinstance(data, list | tuple) else f"a {type(data).__name__}"
        raise InputError(
            f"The data is {found}. Pass a path, a DataFrame, a list of (x, y) tasks, one (x, y) pool, "
            "or a function that draws a task."
        )
    return _of_tasks(list(data), "the list of tasks", kind)


def _of_tasks(
    pairs: list[Any], name: str, kind: Kind | None, family: TaskFamily | None = None
) -> TrainingData:
    rows, sizes = Arrays.stacked(pairs, name)
    return _labelled(rows, ArraySchema.infer(rows, kind), np.repeat(np.arange(len(sizes)), sizes), family)


def _labelled(
    rows: Table | Arrays,
    schema: TableSchema | ArraySchema,
    task: NDArray[Any] | None,
    family: TaskFamily | None = None,
) -> TrainingData:
    reader: Schema = schema
    values, labelled = reader.targets(rows)
    if not (labelled.any() or (isinstance(schema, TableSchema) and schema.stated_classes)):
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
