"""Which columns are learnt from, and as what. Identifiers, constants and free text are left out."""

from collections.abc import Collection, Sequence

import numpy as np

from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note
from fewbayes.data.cells.column_types import column_type, column_unit, is_image_path, word_among_numbers
from fewbayes.data.cells.dates import WEEKS, are_serials, read_dates, share_of_dates
from fewbayes.data.cells.missing_codes import missing_code
from fewbayes.data.cells.numbers import read_numbers
from fewbayes.data.cells.read_options import option
from fewbayes.data.cells.table import Table
from fewbayes.data.cells.units import YEARS, counting_word, unit_of
from fewbayes.data.columns import column_names
from fewbayes.data.columns.column_names import name_words
from fewbayes.data.columns.features import (
    MANY_LEVELS,
    USUAL_REACH,
    Boolean,
    Category,
    Date,
    Feature,
    LeftOut,
    Number,
    learn_category,
    robust_scaling,
    supported_cycles,
)
from fewbayes.data.columns.groups import TaskNumbers, follows_task
from fewbayes.data.columns.period_numbers import period_of
from fewbayes.metrics import Floats

# The thresholds below are judgements.
_ENOUGH_ROWS = 8  # in fewer, values may all differ or count upward by chance
_NEARLY_ALL_DISTINCT = 0.9  # words that differ in a larger share of rows are identifiers
_SPACES_IN_FREE_TEXT = 3  # on average; names and codes have fewer
_SCALE_OF_ONE_DATE = 30.0  # days; it stands in for the spread of dates that are all the same so far
EMPTY, CONSTANT = "empty", "the same in every row"
_ROW_NUMBER, _IDENTIFIER = "a row number", "an identifier"


def choose_features(
    table: Table,
    names: Sequence[str],
    groups: TaskNumbers,
    may_grow: bool,
    categories: Collection[str] = (),
    time: str | None = None,
    beside_content: bool = False,
) -> tuple[list[Feature], list[LeftOut]]:
    """The features, and the columns left out.

    With `may_grow`, these rows are only the start of a task, so a constant number may yet vary.
    """

    def choose(name: str) -> Feature | LeftOut:
        if name in categories:
            return learn_category(name, table.words(name))
        return _as_time(table, name) if name == time else _choose(table, name, groups, may_grow)

    choices = [choose(name) for name in names]
    counters = {
        i: each.name for i, each in enumerate(choices) if each.name != time and _may_count(table, each)
    }
    has_others = sum(not isinstance(each, LeftOut) for each in choices) > len(counters)
    is_one_task = may_grow or (groups is not None and groups.max() == 0)
    for index, name in counters.items():
        # A count that runs on from one task to the next cannot be an axis that tasks share.
        if (beside_content or (has_others and not is_one_task)) and _is_dense(
            read_numbers(table, name).values
        ):
            choices[index] = LeftOut(name, _ROW_NUMBER)
        else:
            note(f"Column {name!r} is learnt from, but may be a row number. If so, name it in ignore.")
    features = [each for each in choices if not isinstance(each, LeftOut)]
    left_out = [each for each in choices if isinstance(each, LeftOut)]
    for name, reason in left_out:
        if reason not in (EMPTY, CONSTANT):
            note(f"Column {name!r} is left out: it looks like {reason}.")
    return features, left_out


def _choose(table: Table, name: str, groups: TaskNumbers, may_grow: bool) -> Feature | LeftOut:
    holds = column_type(table, name)
    if holds == "empty":
        return LeftOut(name, EMPTY)
    words = name_words(name)
    is_axis = column_names.AXIS.search(words) is not None and not column_names.ID.fullmatch(words)
    # Days 001 to 365 are padded like ids, but they count.
    is_padded_axis = holds == "words" and is_axis and not table.is_categorical(name)
    if holds == "words" and not (is_padded_axis and read_numbers(table, name).stray is None):
        return _choose_words(table, name, groups)
    if holds == "date":
        return _choose_date(table, name, groups, may_grow)
    if holds == "number" and column_names.ID.fullmatch(words) and read_numbers(table, name).stray is not None:
        return _choose_identifier(table, name, groups)
    reader, unit = (Boolean, None) if holds == "boolean" else (Number, column_unit(table, name))
    values = reader(name, 0, 1, 1, False, unit=unit).read(table)
    if np.isnan(values).all():
        return LeftOut(name, EMPTY)
    if values.min() == values.max() and not may_grow:
        return LeftOut(name, CONSTANT)
    filled = values[~np.isnan(values)]
    period = period_of(name, filled)
    if period or _are_dates(table, name, filled):
        return _choose_date(table, name, groups, may_grow, WEEKS if period == "week" else None)
    if holds == "number" and unit is None and (filled % 1 == 0).all():
        if column_names.COUNTER.fullmatch(words) and _counts_rows(name, filled):
            return LeftOut(name, _ROW_NUMBER)
        if _are_names(words, filled, is_axis):
            return _choose_identifier(table, name, groups)
    number = reader(name, *robust_scaling(values), unit=unit)
    if code := missing_code(table, name, values):
        note(code.message)
    elif number.reach < USUAL_REACH:
        position = int(np.nanargmax(np.abs(values / 2 - number.centre / 2)))
        note(f"{table.holds(position, name)}, far from the rest. The effect of such outliers is limited.")
    return number


def _as_time(table: Table, name: str) -> Number:
    if (moments := table.read(name).moments) is not None and not np.isnat(moments).all():
        return _date(table, name, None, None)
    words = table.words(name)
    unit = counting_word(words) or unit_of(table, name)
    values, stray = read_numbers(table, name, unit)
    filled = values[~np.isnan(values)]
    are_dates = unit != YEARS and share_of_dates(words) > 0.5
    period = period_of(name, filled, is_time=True) if len(filled) else None
    if are_dates or period or (len(filled) and _are_dates(table, name, filled)):
        return _date(table, name, None, WEEKS if period == "week" else None)
    if not len(filled):
        cell = (
            f"Column {name!r} of {table.name} is empty"
            if stray is None
            else table.holds(int(stray.argmax()), name)
        )
        raise InputError(f"{cell}, and so cannot be the time. It needs dates, periods or numbers.")
    return Number(name, *robust_scaling(Number(name, 0, 1, 1, False, unit=unit).read(table)), unit=unit)


def _are_dates(table: Table, name: str, numbers: Floats) -> bool:
    """Whether numbers are a spreadsheet's counts of days, or such as 20240314."""
    words = name_words(name)
    if column_names.DATE.search(words) and are_serials(numbers):
        return True
    is_compact = numbers.min() > 19e6 and numbers.max() < 21e6 and not column_names.ID.fullmatch(words)
    return bool(is_compact and share_of_dates(table.words(name)) == 1)


def _are_names(words: str, numbers: Floats, is_axis: bool) -> bool:
    """Whether whole numbers are named, and spread, like an identifier."""
    if column_names.ID.fullmatch(words):
        return True
    if column_names.JOINED_ID.fullmatch(words):
        return bool(numbers.min() >= 0 and len(np.unique(numbers)) > 2)
    if column_names.ENTITY.fullmatch(words):  # with few values, 'school' may be years of it
        return bool(numbers.min() >= 0 and 2 * MANY_LEVELS <= len(np.unique(numbers)) <= len(numbers) / 2)
    if is_axis or column_names.MAYBE_TIME.search(words) or not column_names.SERIAL.fullmatch(words):
        return False
    levels = len(np.unique(numbers))
    return levels == len(numbers) >= _ENOUGH_ROWS or (levels > MANY_LEVELS and numbers.min() > 1)


def _choose_identifier(table: Table, name: str, groups: TaskNumbers) -> Category | LeftOut:
    choice = _choose_words(table, name, groups)
    if isinstance(choice, Category):
        note(
            f"Column {name!r} is read as categories, as it looks like an identifier. If it is not, rename it."
        )
    return choice


def _choose_date(
    table: Table, name: str, groups: TaskNumbers, may_grow: bool, order: str | None = None
) -> Date | LeftOut:
    days = read_dates(table, name, order).days
    return (
        LeftOut(name, CONSTANT)
        if days.min() == days.max() and not may_grow
        else _date(table, name, groups, order)
    )


def _date(table: Table, name: str, groups: TaskNumbers, order: str | None) -> Date:
    days, order, local_days = read_dates(table, name, order)
    centre, scale, reach, has_empties = robust_scaling(days)
    scale = scale if np.nanmax(days) > np.nanmin(days) else _SCALE_OF_ONE_DATE
    # A date that is fixed for each task, such as a date of birth, gets no cycles.
    is_fixed = follows_task(np.unique(days, return_inverse=True)[1], groups)
    cycles = () if is_fixed else supported_cycles(local_days)
    return Date(name, centre, scale, reach, has_empties, order, cycles, is_local=True)


def _choose_words(table: Table, name: str, groups: TaskNumbers) -> Category | LeftOut:
    words = table.words(name)
    category = learn_category(name, words)
    filled = [word for word in words.distinct if word]
    rows = len(table) - (words.counts()[words.distinct.index("")] if "" in words.distinct else 0)
    if len(category.levels) == 1 and not category.has_rare_levels:
        return LeftOut(name, CONSTANT if filled else EMPTY)
    if filled and all(map(is_image_path, filled)):
        return LeftOut(name, f"paths of images (to learn from them, pass image={name!r} or --image)")
    if len(filled) > rows / 2 and np.mean([word.count(" ") for word in filled]) >= _SPACES_IN_FREE_TEXT:
        return LeftOut(name, f"free text (to learn from it, pass text={name!r} or --text)")
    is_named_so = column_names.ID.fullmatch(name_words(name)) is not None
    if not category.levels or (
        len(filled) > _NEARLY_ALL_DISTINCT * rows and (rows >= _ENOUGH_ROWS or is_named_so)
    ):
        return LeftOut(name, _IDENTIFIER)
    if groups is not None and len(filled) == groups.max() + 1 > 2 and follows_task(words.codes, groups):
        return LeftOut(name, "another name for the task")
    if (position := word_among_numbers(table, name)) is not None:
        advice = option("missing", words.distinct[words.codes[position]])
        note(
            f"{table.holds(position, name)}, so its numbers are categories. If it means empty, pass {advice}."
        )
    return category


def _may_count(table: Table, each: Feature | LeftOut) -> bool:
    if type(each) is not Number or each.unit or len(table) < _ENOUGH_ROWS:
        return False
    words = name_words(each.name)
    if column_names.AXIS.search(words) or column_names.TIME.fullmatch(words):
        return False
    values = each.read(table)
    return bool((values % 1 == 0).all()) and _counts_rows(each.name, values)


def _is_dense(values: Floats) -> bool:
    """Whether the values fill over half their range. These rows may be only part of a larger table."""
    return float(values.max()) - float(values.min()) < 2 * len(values)


def _counts_rows(name: str, values: Floats) -> bool:
    """Whether whole numbers look like a count of rows. A saved index repeats, if frames were joined."""
    if name == "Unnamed: 0" or (values[1:] > values[:-1]).all():
        return True
    return _is_dense(values) and len(np.unique(values)) == len(values)
