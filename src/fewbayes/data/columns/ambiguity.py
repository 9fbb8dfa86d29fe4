"""Questions that a table leaves open, and whose wrong answer would make a forecast far too high or low."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.core.errors import InputError
from fewbayes.core.note_filters import silenced
from fewbayes.data.cells.dates import MINUTES_PER_DAY
from fewbayes.data.cells.table import Table
from fewbayes.data.columns import column_names
from fewbayes.data.columns.absent_steps import as_in_table, by_steps, steps_skipped
from fewbayes.data.columns.duplicates import duplicate_rows
from fewbayes.data.columns.regular_table import RegularTable
from fewbayes.data.columns.steps import Steps
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.columns.timeline import Timeline

# These thresholds are judgements. They trade a needless question against a forecast that is far too high.
_FEWEST_LABELS = 15  # fewer labels may lack a zero by chance
_FEWEST_GAPS = 3  # one or two gaps are more likely to be lost rows
_SMALL_COUNT = 2  # a count that falls this low would also be zero at times
_FREQUENT_GAPS = 0.2  # gaps after this share of a task's rows are too many to be lost rows
_LEAST_PLAUSIBLE = 1 / 3  # the share of gaps that must be in tasks where a zero is plausible
# Unless this share of rows comes within so many steps of the row before, the rows are planned visits.
# Even sales on one day in twenty pass, since 1 − 0.95³ = 14% of them come within three days.
_LEAST_CLOSE_SHARE, _CLOSE_STEPS = 0.1, 3
_DAY_OFF_P_VALUE = 0.05  # a step that no task has is a day off if chance would do that less often than this

_ADVICE = {
    "absent": "If a step with no row means zero, pass --absent zero (absent='zero'). "
    "If its value is not known, pass --absent unknown (absent='unknown').",
    "repeats": "If such rows are parts of one value, as sales are, pass --repeats sum (repeats='sum'). "
    "If they are measurements of it, pass --repeats mean (repeats='mean').",
}
_IN_TRAINING = {
    "absent": "The model learnt from counts that are never 0, and that have no row at some steps.",
    "repeats": "The model learnt from tasks with several rows at one time, which no column tells apart.",
}


def ambiguities(schema: TableSchema, regular: RegularTable, may_count: bool) -> dict[str, str]:
    """A sentence on each thing that these rows leave open, under the keyword that would settle it."""
    time, line, table = schema.time, regular.line, regular.given
    if time is None or line is None or time.unsettled is None:
        return {}
    with silenced():
        in_reference = (
            ambiguities(schema.with_own_notes(), regular.reference, may_count) if regular.reference else {}
        )
    found = {
        "repeats": time.repeats is None and _repeats(schema, table, line.take(line.labelled)),
        "absent": time.absent is None and may_count and not line.reference and _absent(schema, table, line),
    }
    return in_reference | {keyword: sentence for keyword, sentence in found.items() if sentence}


def remembering(schema: TableSchema, found: Mapping[str, str]) -> TableSchema:
    """The schema of a model that learns from rows with these ambiguities."""
    if not (found and schema.time):
        return schema
    unsettled = tuple(sorted({*(schema.time.unsettled or ()), *found}))
    return replace(schema, time=replace(schema.time, unsettled=unsettled))


def question(schema: TableSchema, found: dict[str, str], is_fitted: bool) -> str | None:
    """What must be settled before a forecast: in the rows at hand, or in those that were learnt from."""
    unsettled = (schema.time and schema.time.unsettled) or ()
    sentences = {keyword: _IN_TRAINING[keyword] for keyword in unsettled} | found
    parts = [f"{sentence} {_ADVICE[keyword]}" for keyword, sentence in sentences.items()]
    return " ".join(parts + ["Say so when fitting the model."] * is_fitted) if parts else None


def refuse_if_ambiguous(schema: TableSchema, regular: RegularTable, may_count: bool) -> None:
    """Refuse rows that leave a question open, before a model learns from them in order to forecast."""
    if asked := question(schema, ambiguities(schema, regular, may_count), is_fitted=False):
        raise InputError(asked)


def _repeats(schema: TableSchema, table: Table, line: Timeline) -> str | None:
    """A sentence on rows of one task and time that no feature tells apart. An identifier does not count."""
    if not line.is_repeat.any():
        return None
    line = line.take(~duplicate_rows(schema, table)[line.rows])
    names = filter(table.has, (*(each.name for each in schema.features), *schema.grouping_columns))
    columns = [table.words(name).codes[line.rows] for name in names if name != line.column.name]
    is_alike = pd.DataFrame(dict(enumerate([line.task, line.instant, *columns]))).duplicated().to_numpy()
    if not is_alike.any():
        return None
    return (
        f"{table.holds(int(line.rows[is_alike].min()), line.column.name)}, as an earlier row of its task "
        "does, and no column that is learnt from tells them apart."
    )


def _absent(schema: TableSchema, table: Table, line: Timeline) -> str | None:
    """A sentence on the gaps in a count that is never 0, if they may well be zeros that were left out."""
    if line.labelled.sum() < _FEWEST_LABELS:
        return None
    values, labelled = schema.targets(table)
    is_measured = column_names.MEASURED.search(column_names.name_words(schema.target))
    if is_measured or values[labelled].min() < 1 or (values[labelled] % 1).any():
        return None
    before_gaps, total = [], 0
    for part, steps in by_steps(line):
        if steps is None or not (has_gap := _has_gap(part, steps)).any():
            continue
        counts = pd.Series(np.where(labelled, values, np.nan)[part.rows]).groupby(part.task)
        least, most = (counts.transform(end).to_numpy() for end in ("min", "max"))
        gaps, rows = part.count(has_gap)[part.task], part.count(part.gaps > 0)[part.task]
        # With many gaps, a zero is plausible if it lies within one range of the smallest count.
        is_sparse = (gaps >= np.maximum(_FREQUENT_GAPS * rows, _FEWEST_GAPS)) & (least <= most - least)
        before_gaps += [part.rows[has_gap & ((least <= _SMALL_COUNT) | is_sparse)]]
        total += int(has_gap.sum())
    rows = np.concatenate([np.zeros(0, np.int64), *before_gaps])
    if len(rows) < max(_FEWEST_GAPS, _LEAST_PLAUSIBLE * total):
        return None
    return (
        f"{table.holds(int(rows.min()), line.column.name)}, and its task has no row at the next step. "
        f"There are {total:,} such gaps, and {schema.target!r} is a count that is never 0."
    )


def _has_gap(line: Timeline, steps: Steps) -> NDArray[np.bool_]:
    """Whether a row's task has none at the next step, but has later ones, and was open then."""
    skipped, pairs = steps_skipped(line, steps), np.count_nonzero(line.gaps > 0)
    has_gap = skipped > 0
    if not has_gap.any() or (skipped >= _CLOSE_STEPS).sum() > (1 - _LEAST_CLOSE_SHARE) * pairs:
        return np.zeros(len(line), bool)
    before = line.take(has_gap)
    following = as_in_table(steps.moved(before.time, np.ones(len(before), np.int64)), line, steps)
    is_open = steps.is_open(following)
    if line.column.is_date and steps.length < 7:  # a task may have its own opening days and hours
        for unit, cycle in ((1, 7), (MINUTES_PER_DAY, MINUTES_PER_DAY)):
            asked, seen = (np.floor(times * unit + 1e-3) % cycle for times in (following, line.time))
            is_open &= np.isin(before.task * cycle + asked, line.task * cycle + seen)
    others = np.count_nonzero(np.diff(line.task))
    if (is_open.sum() / pairs) ** others < _DAY_OFF_P_VALUE:
        is_open &= np.isin(following, line.time)
    has_gap[has_gap] = is_open
    return has_gap
