"""From the flags of `suggest` and `label` to a worklist. This imports PyTorch, so import it late."""

import difflib
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from fewbayes.api.posterior import Posterior
from fewbayes.api.prior import Prior
from fewbayes.api.suggestion import check_strategy
from fewbayes.cli.class_list import ClassList, read_classes
from fewbayes.cli.opening import check_no_classes, check_posterior_has, learn_prior, open_model, read_data
from fewbayes.cli.options import Columns, Learning, Reading, Training
from fewbayes.core.arguments import whole_number
from fewbayes.core.errors import InputError, listing, nearest
from fewbayes.core.feedback import inform, note
from fewbayes.core.permissions import permissions_from
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.content import Content
from fewbayes.data.columns.content_column import ContentColumn
from fewbayes.data.columns.roles import Roles
from fewbayes.data.columns.schema_inference import with_defaults
from fewbayes.labelling.answers import answered_kind, answers_path, filled, with_answers, with_column
from fewbayes.labelling.learners import (
    Answers,
    FromModel,
    FromTasks,
    Learner,
    from_scratch,
    has_labels,
    has_related_tasks,
)
from fewbayes.labelling.worklist import Worklist
from fewbayes.training.processes import choose_device
from fewbayes.training.run import Run

_MOST_NAMED = 10  # unreadable items that a note lists


@dataclass(frozen=True)
class OpenRows:
    """The table to choose rows from, and the learner that takes its labels."""

    table: Table  # without the page's answers
    learner: Learner
    unreadable: Collection[int]
    is_kind_unknown: bool = False  # no flag or label says what the target holds, so classes are assumed

    def worklist(self, strategy: str, seed: int, most_rows: int | None = None) -> Worklist:
        return Worklist(self.table, self.learner, strategy, seed, most_rows, self.unreadable)


def open_rows(
    data: Path,
    columns: Columns,
    learning: Learning,
    reading: Reading,
    model: Path | None,
    head: str | None,
    strategy: str,
    classes: Path | None = None,
) -> OpenRows:
    check_strategy(strategy)
    whole_number(learning.seed, "--seed", 0)
    names = read_classes(classes)
    opened = open_model(model, columns, learning) if model else None
    if isinstance(opened, Posterior):
        check_posterior_has(names)
    saved = FromModel(opened, head, names) if opened else None
    if head is not None and not saved:
        raise InputError("--head names a task of a saved posterior; give that with --model.")
    table = read_data(data, reading).restricted_to(permissions_from(model, classes, answers_path(data)))
    if not len(table):
        raise InputError(f"{table.name} has no rows to choose from.")
    if not saved:
        return _without_model(table, data, columns, learning, names)
    table = with_column(table, saved.schema.target)
    saved.check(table)
    return OpenRows(table, saved, _unreadable(table, saved.schema.content_column))


def _without_model(
    table: Table, data: Path, columns: Columns, learning: Learning, classes: ClassList
) -> OpenRows:
    run = Run(learning.seed, learning.steps, device=choose_device(learning.device))
    roles = with_defaults(table, Roles(**asdict(columns), classes=classes, device=run.device))
    target = _target(table, data, roles)
    table = with_column(table, target)
    kind = roles.kind if _says_kind(roles) else _kind_of_answers(table, data, target)
    roles = replace(roles, target=target, kind=kind)
    columns = replace(columns, target=target, kind=kind, time=roles.time)
    if roles.task:
        check_no_classes(classes)
    unreadable = _unreadable(table, _content_column(roles, run.device))

    def readable(rows: Table) -> Table:
        return rows.take(np.setdiff1d(np.arange(len(rows)), list(unreadable))) if unreadable else rows

    def learn_again(answers: Answers) -> Prior:
        return learn_prior(readable(filled(table, target, answers)), columns, learning, Training())

    answered = readable(with_answers(table, data, target, quietly=True))
    if has_related_tasks(answered, target, roles.task):
        return OpenRows(
            table, FromTasks(learn_again, learn_prior(answered, columns, learning, Training())), unreadable
        )
    is_kind_unknown = not (_says_kind(roles) or has_labels(answered, target) or table.is_image_folder)
    if is_kind_unknown:
        inform(f"{target!r} has no labels yet. Unless you say otherwise, as with --kind, it holds classes.")
    return OpenRows(table, from_scratch(answered, roles, learning.method, run), unreadable, is_kind_unknown)


def _content_column(roles: Roles, device: str) -> ContentColumn | None:
    if roles.text:
        return ContentColumn(roles.text, "text", Content.create("text", roles.encoder, roles.prompt, device))
    if roles.image:
        return ContentColumn(roles.image, "image", Content.create("image", roles.encoder, device=device))
    return None


def _unreadable(table: Table, column: ContentColumn | None) -> Collection[int]:
    problems = column.unreadable(table) if column else {}
    lines = [f"{table.where(row)}: {why}" for row, why in list(problems.items())[:_MOST_NAMED]]
    if len(problems) == len(table):
        raise InputError(f"No item of {table.name} can be read. {lines[0]}")
    if problems:
        more = [f"and {len(problems) - len(lines):,} more"] if len(problems) > len(lines) else []
        note("\n  ".join(["Skipped, as they cannot be read:", *lines, *more]))
    return problems.keys()


def _kind_of_answers(table: Table, data: Path, target: str) -> str | None:
    """The kind that the answers imply. Where the table has numbers too, it is left to be inferred."""
    kind = answered_kind(data, target)
    return None if kind == "regression" and has_labels(table, target) else kind


def _says_kind(roles: Roles) -> bool:
    return bool(roles.kind or roles.bounds or roles.classes)


def _target(table: Table, data: Path, roles: Roles) -> str:
    """The target's name. It may name a new column, unless it looks like a typo for one that exists."""
    has_content = bool(roles.text or roles.image)
    target = roles.target or ("label" if has_content else None)
    if target is None:
        raise InputError(
            f"Name the column to label with --target. {table.name} has {listing(table.headers)}."
        )
    is_meant = _says_kind(roles) or (has_content and not difflib.get_close_matches(target, table.headers))
    if not (table.has(target) or is_meant or answered_kind(data, target)):
        raise InputError(
            f"{table.name} has no column {target!r}. {nearest(target, table.headers)} To start a new "
            "column, say what it holds: --kind classification or --kind regression."
        )
    return target
