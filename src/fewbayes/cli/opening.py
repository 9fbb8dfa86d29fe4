"""From a command's flags to its table and its model. This imports PyTorch, so import it late."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewbayes.api import fitting as api
from fewbayes.api.filling import blank_rows
from fewbayes.api.posterior import Posterior
from fewbayes.api.prior import Prior
from fewbayes.cli.class_list import ClassList
from fewbayes.cli.options import Columns, Learning, Reading, Training, as_flags, flag_of
from fewbayes.core.errors import InputError
from fewbayes.core.model_path import is_model_of_masks
from fewbayes.core.terminal import command_line
from fewbayes.data.cells.read_options import ReadOptions
from fewbayes.data.cells.spelling import folded
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.features import Category
from fewbayes.data.columns.label_qualifiers import QUALIFIERS
from fewbayes.data.columns.roles import TIME_KEYWORDS, Roles
from fewbayes.data.columns.schema_inference import read_targets, with_defaults
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.files.reading import open_table
from fewbayes.labelling.answers import with_answers, with_column

if TYPE_CHECKING:
    from fewbayes.data.partitions.partitioned_table import PartitionedTable


def schema_of(model: Prior | Posterior) -> TableSchema:
    schema = model._fitted.pipeline.schema
    if not isinstance(schema, TableSchema):
        raise InputError("The model was made from arrays, so it cannot read files; use it from Python.")
    return schema


def open_model(
    path: Path, columns: Columns, learning: Learning, training: Training | None = None
) -> Prior | Posterior:
    """A saved model. Flags that contradict it are refused, never passed over."""
    if is_model_of_masks(path):
        raise InputError(f"{path} was made from masks, so it is for `predict`, `suggest` and `update` only.")
    model = api.load(path, device=learning.device)
    given = asdict(columns) | {"method": None if learning.method == "auto" else learning.method}
    given |= Roles(**asdict(columns)).about_time
    schema = schema_of(model)
    for keyword, stored in _made_with(model).items():
        said = as_flags({keyword: given[keyword]})
        if said and list(map(folded, said)) != list(map(folded, has := as_flags({keyword: stored}))):
            has_text = command_line(has) or f"no {flag_of(keyword)}"
            raise InputError(
                f"{path} was made with {has_text}, not {command_line(said)}. "
                "Leave the flag out, or fit again."
            )
    categories = [
        *schema.grouping_columns,
        *(each.name for each in schema.features if isinstance(each, Category)),
    ]
    for name in columns.categories or ():
        if folded(name) not in map(folded, [*categories, *schema.task_columns]):
            flag = command_line(["--category", name])
            raise InputError(f"{path} was made with no {flag}. Leave the flag out, or fit again.")
    if schema.content_column and columns.encoder:
        schema.content_column.content.refuse_other(columns.encoder)
    if unused := _given({"steps": learning.steps, **asdict(training or Training())}):
        raise InputError(f"{unused} is for training, and {path} is already trained. Leave the flag out.")
    return model


def _made_with(model: Prior | Posterior) -> dict[str, Any]:
    """The keywords that would make such a model."""
    schema, content = schema_of(model), schema_of(model).content_column
    ends = tuple(map(float, model._fitted.pipeline.target.possible.ends))
    stored = {
        "target": schema.target,
        "task": list(schema.task_columns),
        "time": schema.time and schema.time.name,
        **{keyword: getattr(schema.time, keyword, None) for keyword in TIME_KEYWORDS},
        "kind": model.kind,
        **{role: getattr(schema.qualifiers, role) for role in QUALIFIERS},
        "bounds": ends if all(map(math.isfinite, ends)) else None,
        "method": model.method.name,
        "text": None,
        "image": None,
        "prompt": content and content.content.prompt,
    }
    return stored | ({content.source: content.name} if content else {"encoder": None})


def read_data(path: Path, reading: Reading) -> Table:
    return open_table(path, ReadOptions(**asdict(reading)))


def with_labels(
    table: Table, path: Path, columns: Columns, model: Prior | Posterior | None, classes: ClassList = None
) -> Table:
    """With any answers from the labelling page. For a model, or named classes, it may lack the target.

    What is made from the table is as private as the model and the answers, too.
    """
    if model:
        table = table.restricted_to(model._fitted.run.permissions)
    roles = Roles(**asdict(columns), classes=classes)
    target = schema_of(model).target if model else with_defaults(table, roles).target
    if target is None:
        return table
    table = with_answers(table, path, target)
    return with_column(table, target) if model or classes else table


def open_data(
    path: Path,
    reading: Reading,
    columns: Columns,
    model: Prior | Posterior | None = None,
    classes: ClassList = None,
) -> Table:
    return with_labels(read_data(path, reading), path, columns, model, classes)


def open_prior(
    purpose: str, path: Path | None, columns: Columns, learning: Learning, training: Training | None = None
) -> Prior | None:
    """The saved prior, if one is named. The `purpose` begins the sentence that refuses a posterior."""
    saved = open_model(path, columns, learning, training) if path else None
    if isinstance(saved, Posterior):
        raise InputError(f"{path} has been adapted to one task. {purpose}, give a prior from `fewbayes fit`.")
    return saved


def open_with_prior(
    command: str, path: Path, model: Path | None, columns: Columns, learning: Learning, reading: Reading
) -> tuple[Table, Prior | None]:
    """For a command about what tasks share: the table, with a saved prior or with tasks to fit one on."""
    saved = open_prior(f"To {command}", model, columns, learning)
    table = open_data(path, reading, columns, saved)
    if not (saved or has_tasks(table, columns)):
        raise InputError(
            f"`{command}` learns from related tasks: name the column that groups rows with --task."
        )
    return table, saved


def has_tasks(table: Table, columns: Columns) -> bool:
    return columns.task is not None or (table.is_image_folder and table.has("task"))


def learn_prior(
    table: "Table | PartitionedTable", columns: Columns, learning: Learning, training: Training
) -> Prior:
    return api.fit(table, **asdict(columns), **asdict(learning), **asdict(training))


def learn_alone(
    table: Table,
    columns: Columns,
    learning: Learning,
    training: Training | None = None,
    classes: ClassList = None,
    head: str | None = None,
) -> Posterior:
    if unused := _given({"task": has_tasks(table, columns), **asdict(training or Training())}):
        raise InputError(f"{unused} is for learning from related tasks: use `fewbayes fit` with --task.")
    roles = {name: value for name, value in asdict(columns).items() if name != "task"}
    return api.adapt(table, **roles, **asdict(learning), classes=classes, head=head)


def learn(
    table: Table, columns: Columns, learning: Learning, training: Training, classes: ClassList = None
) -> Prior | Posterior:
    """A prior where the table has tasks, and otherwise its one task's posterior."""
    if not has_tasks(table, columns):
        return learn_alone(table, columns, learning, training, classes)
    check_no_classes(classes)
    return learn_prior(table, columns, learning, training)


def check_can_predict(
    table: Table, columns: Columns, classes: ClassList, learning: Learning, horizon: int | None
) -> None:
    roles = Roles(**asdict(columns), classes=classes)
    if horizon is None:
        blank_rows(read_targets(table, roles), table)
    api.check_can_forecast(table, roles, learning.method, horizon)


def check_no_classes(classes: ClassList) -> None:
    if classes is not None:
        raise InputError("--classes names the classes of one task, and --task makes several. Leave one out.")


def check_posterior_has(classes: ClassList) -> None:
    if classes is not None:
        raise InputError("A saved posterior keeps the classes that it was made with; leave out --classes.")


def _given(flags: dict[str, object]) -> str | None:
    return next((flag_of(name) for name, value in flags.items() if value), None)
