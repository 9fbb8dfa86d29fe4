"""The shape of each column's effect: its partial dependence (Friedman 2001), from the trend's posterior."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fewbayes.api import preparation
from fewbayes.api.explanation.counterfactuals import Counterfactuals
from fewbayes.api.explanation.intervals import LEVEL
from fewbayes.api.fitted import Fitted
from fewbayes.api.population import Setting, population_means
from fewbayes.api.prior_learning import learning
from fewbayes.core.episodes import Indices
from fewbayes.core.note_filters import silenced
from fewbayes.core.randomness import SharedNormals, Stream, torch_generator
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.features import Boolean, Date, Feature, Number
from fewbayes.data.columns.roles import Roles
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.task_sources import groups_of
from fewbayes.data.training_data import read_training_data
from fewbayes.methods.gp.hierarchical import HierarchicalGP
from fewbayes.metrics import Floats
from fewbayes.training.run import Run

_QUANTILES, _MOST_NUMBERS, _MOST_DATES, _MOST_LEVELS = np.linspace(0.025, 0.975, 9), 12, 72, 60
_PREDICTIONS, _FEWEST_ROWS, _MOST_ROWS, _DRAWS = 8000, 30, 400, 600


@dataclass(frozen=True)
class Grid:
    """The values at which a column is tried. They are real cells, so they are read as the others are."""

    name: str
    ordered: bool
    cells: list[Any]
    values: list[Any]
    weights: Floats  # (values,); how many rows each stands for

    @classmethod
    def of(cls, name: str, feature: Feature | None, table: Table, sample: Indices) -> "Grid":
        """A column with no `feature` is read as names."""
        if isinstance(feature, Number):
            numbers = feature.read(table)[sample]
            distinct, firsts = np.unique(numbers, return_index=True)
            kept = _points(numbers, distinct[~np.isnan(distinct)], isinstance(feature, Date))
            weights = [np.interp(numbers, distinct[kept], unit) for unit in np.eye(len(kept))]
            shown = distinct[kept].astype(bool) if isinstance(feature, Boolean) else distinct[kept]
            values = pd.to_datetime(shown, unit="D").round("s") if isinstance(feature, Date) else shown
            cells = table.series(name).iloc[sample[firsts[kept]]].tolist()
            return cls(
                name, shown.dtype != bool, cells, values.tolist(), np.array(list(map(np.nansum, weights)))
            )
        words = table.words(name)
        levels = np.array(table.usual_spellings(name, words), object)[words.codes[sample]]
        common = sorted(pd.Series(levels).value_counts().index[:_MOST_LEVELS])
        members = levels[:, None] == np.array(common, object)
        cells = table.series(name).iloc[sample[members.argmax(0)]].tolist()
        return cls(name, False, cells, common, members.sum(0).astype(float))

    def few(self, most: int) -> "Grid":
        """Values spread over the range, or the commonest levels."""
        spread = np.linspace(0, len(self.cells) - 1, min(most, len(self.cells))).round().astype(int)
        kept = spread if self.ordered else np.sort(np.argsort(-self.weights, kind="stable")[:most])
        cells, values = ([each[at] for at in kept] for each in (self.cells, self.values))
        return Grid(self.name, self.ordered, cells, values, self.weights[kept])


def _points(numbers: Floats, distinct: Floats, is_date: bool) -> Indices:
    """Places in `distinct`. Dates get many, to show a season; numbers stop short of their thin tails."""
    if len(distinct) <= (_MOST_DATES if is_date else _MOST_NUMBERS):
        return np.arange(len(distinct))
    if is_date:
        return np.linspace(0, len(distinct) - 1, _MOST_DATES).round().astype(int)
    return np.unique(distinct.searchsorted(np.nanquantile(numbers, _QUANTILES, method="nearest")))


def with_shared_posterior(fitted: Fitted, table: Table) -> Fitted:
    """The prior itself or, if it has no posterior over what tasks share, the default one for these rows."""
    if fitted.model.has_shared_posterior:
        return fitted
    schema, method = fitted.preprocessor.schema, HierarchicalGP()
    assert isinstance(schema, TableSchema)
    with silenced():
        data = read_training_data(table, Roles(), fitted.run.seed, True, known=replace(schema, _noted=set()))
        data, preprocessor = preparation.for_shared_classes(
            data, method, fitted.preprocessor.classes, fitted.run.seed
        )
        default = Fitted.untrained(method, preprocessor, fitted.run)
        with learning(default.model, fitted.run):
            default.model.learn(
                groups_of(data, preprocessor, preprocessor.training_inputs(data)),
                Run(fitted.run.seed, device=fitted.run.device),
            )
    return default


def drawn_means(
    fitted: Fitted, probe: Counterfactuals, settings: list[Setting], settings_in_all: int
) -> Floats:
    """(settings, draws, outputs). Every call has the same draws of the trend."""
    room = _PREDICTIONS / settings_in_all / max(1, len(probe.classes) / 3)
    rows = probe.table.take(probe.sample[probe.spread(int(np.clip(room, _FEWEST_ROWS, _MOST_ROWS)))])
    shared = SharedNormals(_DRAWS, torch_generator(fitted.run.seed, Stream.DRAWS), mirrored=True)
    return population_means(fitted, rows, settings, shared).numpy()


def partial_dependence(fitted: Fitted, probe: Counterfactuals, grids: list[Grid]) -> list[Floats]:
    """For each grid, draws (values, draws, outputs) of the mean with the column set so, less its average."""
    effects = []
    for grid in grids:
        settings: list[Setting] = [{grid.name: cell} for cell in grid.cells]
        means = drawn_means(fitted, probe, settings, sum(len(each.cells) for each in grids))
        effects.append(means - np.average(means, 0, grid.weights))
    return effects


def summarised(draws: Floats) -> Floats:
    """(3, values, outputs): the mean and the ends of the interval, from (values, draws, outputs)."""
    return np.stack([draws.mean(1), *np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], 1)])
