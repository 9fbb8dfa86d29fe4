"""The labelled rows that a comparison works on, from data in any of its forms."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform
from fewbayes.core.lazy_rows import LazyRows, in_memory
from fewbayes.core.note_filters import warnings_only
from fewbayes.core.wording import counted
from fewbayes.data.cells.table import Table
from fewbayes.data.columns import datasets
from fewbayes.data.columns.ambiguity import refuse_if_ambiguous
from fewbayes.data.columns.arrays import Arrays, ArraySchema
from fewbayes.data.columns.regular_table import regularised
from fewbayes.data.columns.roles import Roles
from fewbayes.data.columns.schema_inference import infer_schema
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.files.reading import is_table, open_table
from fewbayes.data.labels import Classes, classes_in, refuse_outside
from fewbayes.data.training_data import TrainingData, read_training_data
from fewbayes.evaluation.baselines.scales import best_scale
from fewbayes.likelihoods.base import Target
from fewbayes.likelihoods.categorical import class_indices
from fewbayes.likelihoods.kinds import candidates, checked_bounds

FEWEST_UNITS = 4  # held-out tasks or classes; a judgement of the fewest that are worth resampling
_FEWEST_EMBEDDED = 2 * FEWEST_UNITS  # so that as many are left to train on
# These limits keep a comparison within its time. Texts and images get few rows, as each must be embedded.
MOST_ROWS = 200_000
_ROWS_EACH = {"table": 5000, "text": 40, "image": 20}  # of each task or class
_ROWS_TO_SCORE = 10  # kept beyond the most shots, whatever the line above says
_FAMILY_TASKS = 400  # drawn from a function that makes tasks
_EMBEDDED_AT_ONCE = {"text": 200, "image": 20}  # between looks at the clock
_EMBEDDING_SHARE = 0.4  # of the budget; it is doubled while too few tasks or classes have been embedded

BudgetClock = Callable[[float], float]  # from a share of the budget to the time when it is spent


@dataclass(frozen=True)
class Dataset:
    data: TrainingData
    table: Table | None  # the same rows, as the user's cells
    task_names: list[str]
    stated: Roles
    remarks: tuple[str, ...] = ()  # on rows that were left out
    has_blanks: bool = False  # whether the whole table has rows to predict

    def keywords(self, positions: Indices) -> dict[str, Any]:
        """The keywords for `fit` on those rows, so that it reads the target as the whole table was read."""
        roles, schema = self.stated, self.data.schema
        could_be_classes = not self.numeric or np.isin(self.data.y[positions], (0, 1)).all()
        if could_be_classes and not (roles.kind or roles.bounds):
            roles = replace(roles, kind=schema.kind)
        # Repeats and absent steps have been dealt with already. A step that this sample lacks is not a zero.
        roles = replace(roles, absent=roles.absent and "unknown", repeats=roles.repeats and "mean")
        return {name: value for name, value in vars(roles).items() if value is not None and name != "device"}

    def baseline_scale(self, positions: Indices) -> Target:
        """The kind of target, and its warp, that those rows favour. Arrays are taken as they come."""
        kind, bounds, task = self.stated.kind, self.stated.bounds, self.data.task
        kind = kind or (None if bounds or self.table is not None else "regression")
        groups = np.zeros_like(positions) if task is None else task[positions]
        return best_scale(self.data.y[positions], groups, kind, bounds)

    @property
    def numeric(self) -> bool:
        return self.data.schema.kind == "regression"

    @property
    def is_pool(self) -> bool:
        return _is_pool(self.data.schema, self.data.task)

    @property
    def classes(self) -> Classes:
        return () if self.numeric else classes_in(self.data.y)

    @property
    def target(self) -> str:
        return self.data.schema.target if isinstance(self.data.schema, TableSchema) else "y"

    def rows(self, positions: Indices) -> Table | Arrays:
        return Arrays(self.data.x[positions]) if self.table is None else self.table.take(positions)

    def for_fit(self, positions: Indices) -> Any:
        """Those rows, in the form that the data came in."""
        data = self.data
        if data.family:
            return data.family
        if self.table is not None:
            return self.table.take(positions)
        if data.task is None:
            return data.x[positions], data.y[positions]
        tasks = pd.Series(positions).groupby(data.task[positions])
        return [(data.x[rows], data.y[rows]) for _, rows in tasks]


def open_dataset(
    data: Any,
    roles: Roles,
    most_shots: int,
    clock: BudgetClock,
    rng: np.random.Generator,
    as_series: bool = False,
) -> Dataset:
    """Read the labelled rows, leaving out tasks or classes that there is no time to embed.

    With `as_series`, a task that has too many rows keeps its latest ones, and not a random sample.
    """
    roles = replace(roles, bounds=checked_bounds(roles.kind, roles.bounds))
    if is_table(data):
        dataset = _of_table(open_table(data), roles, most_shots, clock, rng, as_series)
    else:
        dataset = _of_arrays(read_training_data(data, roles, 0, related=True), roles, most_shots, rng)
    if dataset.data.y.ndim > 1:
        raise InputError(
            f"compare scores one number or class a row, and y has rows of shape {dataset.data.y.shape[1:]}. "
            "Score such predictions with fewbayes.metrics."
        )
    if dataset.numeric and dataset.data.task is None and not as_series:
        raise InputError(
            "A numeric target needs related tasks: name the task column, or pass a list of (x, y)."
        )
    if dataset.numeric and (roles.kind or roles.bounds):
        y, table = dataset.data.y, dataset.table
        where = table.where if table else "Labelled row {}".format
        refuse_outside(candidates(y, roles.kind, roles.bounds)[0], y, where)
    if len(distinct := pd.unique(dataset.data.y)) == 1:
        raise InputError(
            f"Every target in {dataset.data.name} is {distinct.tolist()[0]!r}: there is nothing to learn."
        )
    return dataset


def _is_pool(schema: TableSchema | ArraySchema, task: Indices | None) -> bool:
    return schema.kind == "classification" and (task is None or schema.source in ("text", "image"))


def _of_arrays(data: TrainingData, roles: Roles, most_shots: int, rng: np.random.Generator) -> Dataset:
    if isinstance(data.x, LazyRows):
        return _of_lazy_pool(data, roles, most_shots, rng)
    if data.family and isinstance(data.schema, ArraySchema):
        # From the comparison's own generator, so these are none of the tasks that a method will train on.
        rows, sizes = Arrays.stacked([data.family(rng) for _ in range(_FAMILY_TASKS)], data.name)
        task = np.repeat(np.arange(len(sizes)), sizes)
        data = replace(data, x=data.schema.inputs(rows), y=data.schema.targets(rows).values, task=task)
    count = 0 if data.task is None else int(data.task.max()) + 1
    return Dataset(data, None, [f"Task {number}" for number in range(count)], roles)


def _of_lazy_pool(data: TrainingData, roles: Roles, most_shots: int, rng: np.random.Generator) -> Dataset:
    """As many rows as fit the budget of memory, since each method and baseline reads them many times."""
    remarks = []
    if data.x.size > datasets.MOST_VALUES and data.schema.kind == "classification" and data.y.ndim == 1:
        group, rows = groups_of(data.y, None, True), datasets.MOST_VALUES * len(data.y) // data.x.size
        classes = int(group.max()) + 1
        each = max(rows // classes, most_shots + _ROWS_TO_SCORE)
        order = _in_order_of_use(rng.permutation(len(group)), group, group, each, rng)
        kept = order[: max(rows // each, 2 * _FEWEST_EMBEDDED) * each]
        remarks.append(
            f"To save memory, at most {each:,} rows each of {len(np.unique(group[kept])):,} of the "
            f"{counted(classes, 'class')} were used, picked at random."
        )
        data = data.rows(np.isin(np.arange(len(group)), kept))
    return Dataset(replace(data, x=in_memory(data.x)), None, [], roles, tuple(remarks))


def _of_table(
    table: Table, roles: Roles, most_shots: int, clock: BudgetClock, rng: np.random.Generator, as_series: bool
) -> Dataset:
    # To the baselines, an exposure or the trials are a column like any other.
    is_sized = roles.exposure is not None or roles.trials is not None
    plain = replace(roles, exposure=None, trials=None, kind=roles.kind or "regression") if is_sized else roles
    if is_sized and roles.about_time:
        infer_schema(table, roles)  # raises, since these roles cannot be combined
    schema, remarks = infer_schema(table, plain, pool=roles.task is None and not as_series), []
    regular = regularised(schema, table)
    if as_series and not is_sized:
        refuse_if_ambiguous(schema, regular, roles.may_count)
    table = regular.believed
    values, labelled = schema.targets(table)
    has_blanks = not labelled.all()
    if (is_limit := labelled & (schema.sides(table) != 0)).any():
        remarks.append(
            f"Limits cannot be scored, and so are left out: {counted(int(is_limit.sum()), 'row')}."
        )
        labelled = labelled & ~is_limit
    if as_series and schema.time and (undated := labelled & np.isnan(schema.times(table))).any():
        remarks.append(f"Left out {counted(int(undated.sum()), 'row')} with no {schema.time.name}.")
        labelled = labelled & ~undated
    table, y = table.take(labelled), values[labelled]
    names = schema.tasks(table)
    task = None if names is None else pd.factorize(names)[0]
    group = groups_of(y, task, _is_pool(schema, task))
    each = max(_ROWS_EACH[schema.source], most_shots + _ROWS_TO_SCORE)
    preferred = np.argsort(-schema.times(table), kind="stable") if as_series else rng.permutation(len(group))
    order = _in_order_of_use(preferred, group, group if task is None else task, each, rng)
    x = _inputs(schema, table, order, group[order], clock)
    kept, noun = order[: len(x)], "class" if _is_pool(schema, task) else "task"
    reached, groups = len(np.unique(group[kept])), int(group.max()) + 1
    if np.bincount(group).max() > each:
        which = "only the latest" if as_series else "at most"
        remarks.append(f"To save time, {which} {each:,} rows of each {noun} were used.")
    if len(kept) < len(order):
        remarks.append(
            f"There was time to embed {reached:,} of {counted(groups, noun)}. Embeddings are cached, "
            "so another run gets further."
        )
        if reached < _FEWEST_EMBEDDED:
            raise InputError(f"{remarks[-1]} That is too few to compare on: run again, or raise the budget.")
    elif reached < groups:
        remarks.append(f"To save time, {reached:,} of {counted(groups, noun)} were used, picked at random.")
    x, kept = x[np.argsort(kept)], np.sort(kept)
    task = None if task is None else pd.factorize(task[kept])[0]
    titles = (
        []
        if names is None
        else [f"{' / '.join(schema.task_columns)} {name}" for name in pd.unique(names[kept])]
    )
    return Dataset(
        TrainingData(table.name, schema, x, y[kept], task),
        table.take(kept),
        titles,
        roles,
        tuple(remarks),
        has_blanks,
    )


def groups_of(y: NDArray[Any], task: Indices | None, is_pool: bool) -> Indices:
    """Each row's task or, in a pool, its class. The same label in two tasks is two classes."""
    if task is not None and not is_pool:
        return task
    labels = class_indices(y, classes_in(y)).numpy() if is_pool else np.zeros(len(y), np.int64)
    return labels if task is None else pd.factorize(task * (labels.max() + 1) + labels)[0]


def _in_order_of_use(
    preferred: Indices, group: Indices, task: Indices, each: int, rng: np.random.Generator
) -> Indices:
    """Each group's `each` most `preferred` rows, sorted by group within tasks that come in random order."""
    rows = preferred[pd.Series(preferred).groupby(group[preferred]).cumcount().to_numpy() < each]
    return rows[np.lexsort((group[rows], rng.permutation(task.max() + 1)[task[rows]]))][:MOST_ROWS]


def _inputs(
    schema: TableSchema, table: Table, order: Indices, group: Indices, clock: BudgetClock
) -> NDArray[Any]:
    """Features of the rows in `order`, or of as many whole groups as there is time to embed."""
    if schema.content_column is None:
        return schema.inputs(table.take(order))
    inform(f"Embedding up to {counted(len(order), schema.source)}.")
    starts = np.flatnonzero(np.diff(group, prepend=-1))
    _, firsts = np.unique(starts // _EMBEDDED_AT_ONCE[schema.source], return_index=True)
    parts = []
    for rows in np.split(order, starts[firsts][1:]):
        with warnings_only():
            parts.append(schema.inputs(table.take(rows)))
        enough = np.searchsorted(starts, sum(map(len, parts))) >= _FEWEST_EMBEDDED
        if time.monotonic() > clock(_EMBEDDING_SHARE * (1 if enough else 2)):
            break
    return np.concatenate(parts)
