"""The schema of a table with a column of texts or images: its encoder, its classes and the other columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.errors import InputError, listing
from fewbayes.core.feedback import note
from fewbayes.data.cells.limits import MOST_CLASSES
from fewbayes.data.cells.spelling import NEVER_NAMES, folded, spelling
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.content import PIXELS, Content
from fewbayes.data.columns.content_column import ContentColumn, words_in
from fewbayes.data.columns.content_weights import column_scales
from fewbayes.data.columns.feature_choice import choose_features
from fewbayes.data.columns.features import Feature, LeftOut
from fewbayes.data.columns.groups import TaskNumbers
from fewbayes.data.columns.roles import Roles, as_names
from fewbayes.data.columns.schema import Schema
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.labels import Label

# These judgements concern the labelled rows that decide whether a column helps.
_FEWEST_ROWS = 8  # fewer cannot show it
_MOST_ROWS = 300  # a budget of time, since the cost grows with the cube of the rows
_ROWS_PER_GROUP = 10  # of one task or class are sampled together


def with_content(
    schema: TableSchema,
    table: Table,
    source: Literal["text", "image"],
    name: str,
    others: Sequence[str],
    roles: Roles,
) -> TableSchema:
    """`schema`, learning from the column `name` and from those of the `others` that help."""
    content = Content.create(source, roles.encoder, roles.prompt, roles.device)
    schema = replace(
        schema, content_column=ContentColumn(name, source, content, reads_names=source == "text")
    )
    if roles.classes is not None:
        schema = with_classes(schema, roles.classes)
    schema.tasks(table)  # so that a fault in them is found before anything is embedded
    return _with_helpful_columns(schema, table, others, roles) if others else schema


def with_classes(schema: Schema, classes: Iterable[Label] | Mapping[Label, str | None]) -> TableSchema:
    """`schema` for a task with these classes, given as names or as a description for each name."""
    column = schema.content_column if isinstance(schema, TableSchema) else None
    if not isinstance(schema, TableSchema) or column is None or column.source != "text":
        raise InputError("classes names the classes of a text column, and this model has no such column.")
    if schema.kind != "classification":
        raise InputError(f"{schema.target!r} holds numbers, so it has no classes to name.")
    stated = _checked(classes)
    if codes := [label for label, description in stated.items() if not (description or words_in(label))]:
        note(f"The classes {listing(codes)} are not named in words. Describe them, or give each an example.")
    return replace(
        schema.knowing(list(stated)), content_column=replace(column, reads_names=True, classes=stated)
    )


def _checked(classes: Any) -> dict[Label, str]:
    if isinstance(classes, str | bytes | pd.DataFrame) or not isinstance(classes, Iterable):
        raise InputError(
            f"classes is a {type(classes).__name__}; pass a list of names, or a dict of their descriptions."
        )
    pairs = classes.items() if isinstance(classes, Mapping) else ((name, None) for name in classes)
    stated: dict[Label, str] = {}
    for name, description in pairs:
        label = name.item() if isinstance(name, np.generic) else name
        if not isinstance(label, Label) or spelling(label) in NEVER_NAMES:
            raise InputError(f"classes holds {label!r}, which cannot name a class. Use text or a number.")
        if not isinstance(description, str | None):
            raise InputError(f"The description of the class {label!r} is {description!r}; pass text or None.")
        stated[label.strip() if isinstance(label, str) else label] = (description or "").strip()
    if len({type(label) for label in stated}) > 1:
        stated = {spelling(label): description for label, description in stated.items()}
    names = pd.Series(list(stated), dtype=object)
    if len(twins := names[names.map(folded).duplicated(keep=False)]):
        raise InputError(f"The classes {listing(twins)} differ only in case or spaces. Keep one of each.")
    if not 2 <= len(stated) <= MOST_CLASSES:
        raise InputError(f"classes holds {len(stated):,} different names; pass from 2 to {MOST_CLASSES:,}.")
    return stated


def _with_helpful_columns(
    schema: TableSchema, table: Table, names: Sequence[str], roles: Roles
) -> TableSchema:
    column = schema.content_column
    assert column is not None
    values, labelled = schema.targets(table)
    rows = np.flatnonzero(labelled)
    if column.content.encoder == PIXELS or len(rows) < _FEWEST_ROWS:
        reason = (
            "not used beside raw pixels" if column.content.encoder == PIXELS else "too few labels to judge it"
        )
        note(f"Only the {column.source} is learnt from, and not {listing(names)}.")
        return replace(schema, left_out=(*schema.left_out, *(LeftOut(name, reason) for name in names)))
    tasks = schema.tasks(table)
    groups = None if tasks is None else pd.factorize(tasks)[0]
    candidates, left_out = _usable_features(table, names, groups, roles, labelled)
    rows = np.random.default_rng(0).permutation(rows)
    if groups is not None or schema.kind == "classification":
        # A sample in which each task or class has several rows shows more than one spread over them all.
        units = pd.factorize(values[rows] if groups is None else groups[rows])[0]
        rank = pd.Series(units).groupby(units).cumcount().to_numpy()
        rows = rows[np.lexsort((units, rank // _ROWS_PER_GROUP))]
    rows = rows[:_MOST_ROWS]
    sample = table.take(rows)
    coded = [replace(schema, content_column=None, features=(each,)).inputs(sample) for each in candidates]
    is_class = schema.kind == "classification"
    targets = pd.get_dummies(values[rows]).to_numpy(float) if is_class else values[rows, None].astype(float)
    embedded = schema.inputs(sample).astype(float)
    scales = (
        column_scales(embedded, coded, targets, None if groups is None else groups[rows]) if coded else []
    )
    features, feature_scales = [], []
    for feature, block, scale in zip(candidates, coded, scales, strict=True):
        if scale:
            features.append(feature)
            feature_scales += [scale] * block.shape[1]
        else:
            left_out.append(LeftOut(feature.name, f"no help beside the {column.source}"))
    return replace(
        schema,
        features=tuple(features),
        content_column=replace(column, scales=tuple(feature_scales)),
        left_out=(*schema.left_out, *left_out),
    )


def _usable_features(
    table: Table, names: Sequence[str], groups: TaskNumbers, roles: Roles, labelled: NDArray[np.bool_]
) -> tuple[list[Feature], list[LeftOut]]:
    """As `choose_features`, but an unreadable column is left out, since the model can do without it."""
    categories = [table.header(name) for name in as_names(roles.categories)]
    time = roles.time and table.header(roles.time)
    features: list[Feature] = []
    left_out: list[LeftOut] = []
    for name in names:
        try:
            chosen, unused = choose_features(
                table, [name], groups, False, categories, time, beside_content=True
            )
        except InputError as error:
            note(f"Column {name!r} is left out. {error}")
            chosen, unused = [], [LeftOut(name, "unreadable")]
        if chosen and _comes_with_the_label(chosen[0].empties(table), labelled):
            chosen, unused = [], [LeftOut(name, "empty in most rows to predict")]
        features += chosen
        left_out += unused
    return features, left_out


def _comes_with_the_label(is_empty: NDArray[np.bool_], labelled: NDArray[np.bool_]) -> bool:
    """Whether a column is filled mostly in labelled rows, and so would help only in training."""
    return not labelled.all() and bool(is_empty[~labelled].mean() - is_empty[labelled].mean() > 0.5)
