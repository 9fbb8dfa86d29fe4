"""How far the average target differs between two settings of some columns."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fewbayes.api.fitted import Fitted
from fewbayes.api.parts import TotalPart
from fewbayes.api.population import ColumnValues, check_has_shared_posterior, outcome_labels, population_means
from fewbayes.api.predicted_rows import PredictedRows
from fewbayes.api.prediction import Prediction
from fewbayes.core.errors import InputError, listing
from fewbayes.core.randomness import SharedNormals, Stream, numpy_generator, torch_generator
from fewbayes.data.cells.spelling import folded
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.features import Category, Feature
from fewbayes.data.columns.groups import level_names
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.likelihoods.support import Support
from fewbayes.likelihoods.total import Total

_DRAWS = 4000  # with which the ends of a 90% interval are off by about 0.03 standard deviations
_MOST_ROWS = 500  # to average over, which is a budget of time


def contrast(fitted: Fitted, table: Table, a: ColumnValues, b: ColumnValues) -> Prediction:
    check_has_shared_posterior(fitted, "give a contrast")
    schema, labels = fitted.pipeline.table_schema, outcome_labels(fitted)
    if not len(table):
        raise InputError(f"{table.name} has no rows to average over. Pass the table that was fitted on.")
    settings = [_checked(schema, table, each) for each in (a, b)]
    if len({frozenset((name, folded(value)) for name, value in each.items()) for each in settings}) == 1:
        raise InputError("Both sides set the same values, so there is nothing to compare.")
    rows = table.take(np.sort(numpy_generator(0, Stream.DRAWS).permutation(len(table))[:_MOST_ROWS]))
    differences = partial(_differences, fitted, rows, settings)
    drawn = differences(_DRAWS, 0, mirrored=True)
    distribution = Total.of(drawn, drawn.mean(0), torch.ones_like(drawn[0]), Support())
    part = TotalPart(distribution, np.arange(drawn.shape[1])[None], (), Support(), differences)
    named = pd.DataFrame({"class": labels} if fitted.pipeline.classes else None, range(len(labels)))
    return Prediction([part], PredictedRows(Table(named, "the contrast")))


def _differences(
    fitted: Fitted,
    rows: Table,
    settings: list[ColumnValues],
    count: int,
    seed: int,
    mirrored: bool = False,
) -> Tensor:
    """(draws, rows of the contrast)."""
    shared = SharedNormals(count, torch_generator(seed, Stream.DRAWS), mirrored)
    first, second = population_means(fitted, rows, settings, shared)
    return first - second


def _checked(schema: TableSchema, table: Table, setting: ColumnValues) -> ColumnValues:
    """The setting under the schema's own names for the columns, once its values are found to be usable."""
    if not isinstance(setting, Mapping):
        raise InputError(f"A side of a contrast is {setting!r:.60}; pass a dict, such as {{'arm': 'drug'}}.")
    features = {each.name: each for each in schema.features}
    known = [*features, *schema.grouping_columns, *filter(None, [schema.qualifiers.size_column])]
    columns, found = Table(pd.DataFrame(columns=known)), {}
    for given, value in setting.items():
        if not columns.has(given):
            reason = next((f" ({why})" for name, why in schema.left_out if folded(name) == folded(given)), "")
            raise InputError(
                f"The prior does not predict from {given!r}{reason}. Choose from {listing(known, 30)}."
            )
        name = columns.header(given)
        cell = Table(pd.DataFrame({name: [value]}, ["given"], dtype=object), "The contrast", table.options)
        if isinstance(feature := features.get(name), Category):
            is_known, levels = feature.knows(cell), [level for level in feature.levels if level]
        elif name in schema.grouping_columns:
            levels = sorted(set(table.words(name).distinct) - {""})
            is_known = level_names(cell, name)[0] in level_names(table, name)
        else:
            _check_number(schema, feature, cell, name)
            is_known = True
        if not is_known:
            raise InputError(f"Column {name!r} has no level {value!r}. Choose from {listing(levels, 30)}.")
        found[name] = value
    return found


def _check_number(schema: TableSchema, feature: Feature | None, cell: Table, name: str) -> None:
    """With no `feature`, the column is the exposure or the trials."""
    with suppress(InputError):
        if not (feature.empties(cell) if feature else np.isnan(schema.qualifiers.sizes(cell))).any():
            return
    value = cell.values(name)[0]
    raise InputError(f"Column {name!r} cannot hold {value!r}. Write a value as its cells are written.")
