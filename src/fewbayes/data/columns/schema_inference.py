"""Inferring a table's schema from its training rows and what the user says about them."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.errors import InputError, listing
from fewbayes.core.feedback import note
from fewbayes.data.cells.column_types import column_unit
from fewbayes.data.cells.limits import check_size
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.absent_steps import usual_steps
from fewbayes.data.columns.content_inference import with_content
from fewbayes.data.columns.feature_choice import choose_features
from fewbayes.data.columns.features import MANY_LEVELS, MOST_LEVELS, Category, Feature, LeftOut, Number
from fewbayes.data.columns.groups import note_if_nested
from fewbayes.data.columns.label_qualifiers import QUALIFIERS, LabelQualifiers
from fewbayes.data.columns.roles import Roles, as_names
from fewbayes.data.columns.schema import Targets
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.columns.target_column import TargetColumn, infer_target
from fewbayes.data.columns.time_column import TimeColumn, infer_time
from fewbayes.data.columns.timeline import Timeline
from fewbayes.data.files import wide

# Both are judgements.
_RARELY_EMPTY = 0.02  # a column that is empty in at most this share of labelled rows counts as always known
_ENOUGH_LABELS = 10  # a column that is filled in this many labelled rows, and in all, needs no indicator


def infer_schema(table: Table, roles: Roles, pool: bool = False, shrink: bool = False) -> TableSchema:
    """The schema of a training table.

    With `pool`, tasks will be drawn from the classes. Without it or a task column, the rows are one task.
    With `shrink`, categories with many levels, and the outer levels of nested tasks, are not features.
    """
    roles, columns = checked_roles(table, roles)
    taken = {name for role, names in columns.items() if role not in ("time", "categories") for name in names}
    others = [name for name in table.headers if name not in taken]
    pool = pool and roles.task is None
    source: Literal["text", "image"] = "text" if columns["text"] else "image"
    target = _target(table, roles, pool, is_open=pool or bool(columns[source]))
    left_out = tuple(LeftOut(name, "ignored") for name in columns["ignore"])
    named = {role: columns[role][0] for role in QUALIFIERS if columns[role]}
    unit = column_unit(table, named["exposure"]) if "exposure" in named else None
    qualifiers = LabelQualifiers(**named, size_unit=unit)
    schema = TableSchema(target, columns["task"], left_out=left_out, qualifiers=qualifiers)
    if roles.about_time:
        _check_is_forecast(schema, table, roles)
    if columns[source]:
        return with_content(schema, table, source, columns[source][0], others, roles)
    schema = _with_features(schema, table, others, columns, pool, roles.repeats is not None)
    if roles.about_time:
        schema = replace(schema, time=_as_stated(schema, table, roles))
    if shrink:
        schema = _with_groupings(schema)
    check_size(table.name, len(table), schema.width, "features once its categories are coded")
    return schema


def read_targets(table: Table, roles: Roles) -> Targets:
    """The targets as the table's schema would read them, without the cost of inferring it."""
    roles, columns = checked_roles(table, roles)
    return _target(table, roles, False, is_open=bool(columns["text"] or columns["image"])).read(table)


def checked_roles(table: Table, roles: Roles) -> tuple[Roles, dict[str, tuple[str, ...]]]:
    """The roles with their defaults, and the headers that each names. No rows are needed for that."""
    roles = with_defaults(table, roles)
    _check(table, roles)
    return roles, _columns_by_role(table, roles)


def with_defaults(table: Table, roles: Roles) -> Roles:
    """Add the default roles of a folder of images, of a wide sheet, or of a task with named classes."""
    if table.is_image_folder:
        task = roles.task or ("task" if table.has("task") else None)
        return replace(roles, target=roles.target or "label", image=roles.image or "image", task=task)
    if roles.target is None and roles.classes is not None:
        return replace(roles, target="label")
    if roles.target is None and table.has(wide.TIME) and table.has(wide.VALUE):
        is_free = wide.TIME not in (
            *as_names(roles.task),
            *as_names(roles.ignore),
            *as_names(roles.categories),
        )
        return replace(roles, target=wide.VALUE, time=roles.time or (wide.TIME if is_free else None))
    return roles


def _check(table: Table, roles: Roles) -> None:
    has_target = isinstance(roles.target, str) and table.has(roles.target)
    hint = wide.wide_hint(table, roles.target if has_target else None)
    if roles.target is None:
        advice = f"Name the column to predict with target= or --target: {listing(table.headers, 30)}."
        raise InputError(f"{advice} {hint}" if hint else advice)
    if hint and not has_target:
        raise InputError(f"{table.name} has no column {roles.target!r}. {hint}")
    if hint:
        note(hint)
    if roles.text is not None and roles.image is not None:
        raise InputError("Both text and image are given. A model learns from one of them.")
    if roles.encoder is not None and roles.text is None and roles.image is None:
        raise InputError(
            f"The encoder {roles.encoder!r} needs a column to encode: name it with text or image."
        )
    if roles.text is None and (roles.prompt is not None or roles.classes is not None):
        given = "prompt= goes before each text" if roles.classes is None else "classes= names the classes"
        raise InputError(f"{given} of a text column: name that with text= or --text.")
    if roles.classes is not None and (roles.kind not in (None, "classification") or roles.bounds is not None):
        raise InputError("classes= says that the target holds classes; leave out kind and bounds.")
    if roles.bounds is not None and roles.kind == "classification":
        raise InputError("bounds= is for numbers, and kind is 'classification'. Leave out one of them.")
    named = [role for role in QUALIFIERS if getattr(roles, role) is not None]
    if roles.exposure is not None and roles.trials is not None:
        raise InputError("Both exposure and trials are given, and a target has one or the other.")
    if named and (roles.kind == "classification" or roles.classes is not None):
        raise InputError(f"{named[0]}= is for a target of numbers, and not of classes. Leave it out.")
    kinds = (None, "count") if roles.trials is not None else (None, "regression", "amount", "count")
    if {"exposure", "trials"} & set(named) and (roles.kind not in kinds or roles.bounds is not None):
        raise InputError(f"{named[0]}= says what the target can be; leave out kind and bounds.")


def _check_is_forecast(schema: TableSchema, table: Table, roles: Roles) -> None:
    """Refuse a keyword about time where it would do nothing. Only plain numbers in a table are forecast."""
    obstacles = {
        "rows with a text or an image are": roles.text or roles.image,
        f"{schema.target!r} holds classes, which are": schema.kind != "regression",
        "a target with an exposure, trials or limits is": schema.qualifiers.named
        or schema.sides(table).any(),
    }
    if obstacle := next((text for text, holds in obstacles.items() if holds), None):
        keyword = next(iter(roles.about_time))
        advice = " If the target is a quantity, pass kind='count' or --kind count."
        raise InputError(
            f"{keyword}= (--{keyword}) is for forecasts, and {obstacle} not forecast. Leave it out."
            + advice
            * (schema.target_column.label_type in ("int", "float") and not (roles.text or roles.image))
        )


def _as_stated(schema: TableSchema, table: Table, roles: Roles) -> TimeColumn:
    if (time := schema.time) is None:
        keyword = next(iter(roles.about_time))
        raise InputError(
            f"{keyword}= (--{keyword}) needs a column of times, and none in {table.name} clearly is that. "
            "Name it with time= or --time."
        )
    if roles.holidays and not time.is_date:
        raise InputError(
            f"holidays= (--holidays) needs dates, and the time column {time.name!r} holds plain numbers. "
            "Name a column of dates with time= or --time, or leave the holidays out."
        )
    steps = usual_steps(Timeline.of(schema, table).without_far_rows()) if roles.absent == "zero" else None
    return replace(time, holidays=roles.holidays, absent=roles.absent, repeats=roles.repeats, steps=steps)


def _columns_by_role(table: Table, roles: Roles) -> dict[str, tuple[str, ...]]:
    """The headers that each role names. No column has two."""
    columns: dict[str, tuple[str, ...]] = {}
    role_of: dict[str, str] = {}
    for role in ("target", "task", "text", "image", "time", *QUALIFIERS, "categories", "ignore"):
        names = as_names(getattr(roles, role))
        if role in ("target", "text", "image", "time", *QUALIFIERS) and len(names) > 1:
            raise InputError(f"{role}= takes one column, and got {listing(names)}.")
        if role == "target" and roles.classes is not None and not table.has(roles.target):
            names = ()
        columns[role] = tuple(dict.fromkeys(map(table.header, names)))
        for header in columns[role]:
            earlier = role_of.setdefault(header, role)
            if earlier != role and role == "ignore":
                raise InputError(f"Column {header!r} is the {earlier}, so it cannot be ignored.")
            if earlier != role and (earlier, role) != ("task", "categories"):
                raise InputError(f"Column {header!r} cannot be both the {earlier} and the {role}.")
    return columns


def _target(table: Table, roles: Roles, pool: bool, is_open: bool) -> TargetColumn:
    (name,) = as_names(roles.target)
    if roles.classes is not None:
        return TargetColumn(table.header(name) if table.has(name) else name, "str")
    is_numeric = roles.bounds is not None or any(getattr(roles, role) is not None for role in QUALIFIERS)
    kind = roles.kind or ("regression" if is_numeric else None)
    return infer_target(table, table.header(name), kind, pool, is_open)


def _with_features(
    schema: TableSchema,
    table: Table,
    names: list[str],
    columns: dict[str, tuple[str, ...]],
    pool: bool,
    may_repeat: bool,
) -> TableSchema:
    tasks = schema.tasks(table)
    groups = None if tasks is None else pd.factorize(tasks)[0]
    outermost, time = schema.task_columns[:-1][:1], next(iter(columns["time"]), None)
    features, unused = choose_features(
        table,
        [*outermost, *names],
        groups,
        tasks is None and not pool,
        outermost + columns["categories"],
        time,
    )
    if not features and (unnamed := next((each for each in unused if each.is_content), None)):
        raise InputError(
            f"Nothing in {table.name} is left to learn from: {unnamed.name!r} holds {unnamed.reason}. "
            "To do without it, name it in ignore."
        )
    if len(schema.task_columns) == 1:
        note_if_nested(table, schema.task_columns[0], [name for name in names if name != time])
    labelled = schema.target_column.read(table).labelled
    features = [_given_labelled_rows(feature, table, labelled) for feature in features]
    features = [
        each.hashed() if isinstance(each, Category) and each.name in outermost else each for each in features
    ]
    stated = [TimeColumn.of(each) for each in features if each.name == time and isinstance(each, Number)]
    clock = stated[0] if stated else None if pool else infer_time(table, features, groups, may_repeat)
    return replace(schema, features=tuple(features), left_out=(*schema.left_out, *unused), time=clock)


def _given_labelled_rows(feature: Feature, table: Table, labelled: NDArray[np.bool_]) -> Feature:
    """Drop the indicator of an empty cell if no labelled row has one, since it could not be learnt."""
    has_empties = feature.has_empties if isinstance(feature, Number) else "" in feature.levels
    share = feature.empties(table)[labelled].mean() if has_empties else 0
    if share == 0 and labelled.sum() >= _ENOUGH_LABELS:
        feature = feature.never_empty()
    return replace(feature, is_rarely_empty=bool(share <= _RARELY_EMPTY))


def _with_groupings(schema: TableSchema) -> TableSchema:
    # A single task keeps more levels as features, since those go on learning from later labels.
    most = MANY_LEVELS if schema.task_columns else MOST_LEVELS
    many = [
        each.name
        for each in schema.features
        if isinstance(each, Category) and (each.has_rare_levels or len(each.levels) > most)
    ]
    names = tuple(dict.fromkeys([*schema.task_columns[:-1], *many]))
    features = tuple(each for each in schema.features if each.name not in names)
    return replace(schema, features=features, grouping_columns=names)
