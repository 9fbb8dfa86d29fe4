"""The shape of each column's effect: its partial dependence (Friedman 2001), from the trend's posterior."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fewbayes.api.explanation.counterfactuals import Counterfactuals
from fewbayes.api.explanation.intervals import LEVEL, from_draws
from fewbayes.api.fitted import Fitted
from fewbayes.api.population import ColumnValues, population_means
from fewbayes.api.prior_learning import learning
from fewbayes.core.episodes import Indices
from fewbayes.core.note_filters import silenced
from fewbayes.core.randomness import SharedNormals, Stream, torch_generator
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.features import Boolean, Date, Feature, Number
from fewbayes.data.columns.roles import Roles
from fewbayes.data.stages.pipeline import Pipeline
from fewbayes.data.training_data import read_training_data
from fewbayes.methods.gp.hierarchical import HierarchicalGP
from fewbayes.metrics import Floats
from fewbayes.training.run import Run

# These limits are judgements: each trades detail or precision against time.
_MOST_COLUMNS = 40
_MOST_NUMBERS = 12  # a column with more values is tried at the quantiles below, short of its thin tails
_QUANTILES = np.linspace(0.025, 0.975, 9)
_MOST_DATES = 72  # many, so that a season shows
_MOST_LEVELS = 60
_PREDICTIONS = 8000  # rows averaged over, times values tried; more than three classes share them
_FEWEST_ROWS, _MOST_ROWS = 30, 400  # to average over
_DRAWS = 600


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
            return cls(name, shown.dtype != bool, cells, values.tolist(), np.nansum(weights, -1))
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
    """The places in `distinct` of the values to try."""
    if len(distinct) <= (_MOST_DATES if is_date else _MOST_NUMBERS):
        return np.arange(len(distinct))
    if is_date:
        return np.linspace(0, len(distinct) - 1, _MOST_DATES).round().astype(int)
    return np.unique(distinct.searchsorted(np.nanquantile(numbers, _QUANTILES, method="nearest")))


def grids_of(probe: Counterfactuals, ranked: list[str]) -> list[Grid]:
    """Grids for the first of the `ranked` columns. A column of texts or images has none."""
    features = {feature.name: feature for feature in probe.schema.features}
    names = [name for name in ranked if name in probe.columns][:_MOST_COLUMNS]
    grids = (Grid.of(name, features.get(name), probe.table, probe.sample) for name in names)
    return [grid for grid in grids if grid.cells]


def with_shared_posterior(probe: Counterfactuals) -> Fitted:
    """The prior itself or, if it has no posterior over what tasks share, the default one for these rows."""
    fitted, method = probe.fitted, HierarchicalGP()
    if fitted.model.has_shared_posterior:
        return fitted
    with silenced():
        data = read_training_data(
            probe.table, Roles(), fitted.run.seed, True, known=probe.schema.with_own_notes()
        )
        pipeline, data = Pipeline.learn(data, method, fitted.run.seed, True, classes=probe.classes)
        default = Fitted.untrained(method, pipeline, fitted.run)
        with learning(default.model, fitted.run):
            tasks = pipeline.training_groups(data)
            default.model.learn(tasks, Run(fitted.run.seed, device=fitted.run.device))
    return default


def drawn_means(
    fitted: Fitted, probe: Counterfactuals, settings: Sequence[ColumnValues], in_all: int
) -> Floats:
    """(settings, draws, outcomes), for some of `in_all` settings. Every call has the same draws."""
    room = _PREDICTIONS / in_all / max(1, len(probe.classes) / 3)
    rows = probe.table.take(probe.sample[probe.spread(int(np.clip(room, _FEWEST_ROWS, _MOST_ROWS)))])
    shared = SharedNormals(_DRAWS, torch_generator(fitted.run.seed, Stream.DRAWS), mirrored=True)
    return population_means(fitted, rows, settings, shared).numpy()


def partial_dependence(
    fitted: Fitted, probe: Counterfactuals, grids: list[Grid]
) -> tuple[dict[str, Floats], list[str]]:
    """Each column's effects (values, outcomes, 3), and the columns where one passes Bonferroni's bound."""
    effects, clear, tried = {}, [], sum(len(grid.cells) for grid in grids)
    for grid in grids:
        means = drawn_means(fitted, probe, [{grid.name: cell} for cell in grid.cells], tried)
        draws = means - np.average(means, 0, grid.weights)
        effects[grid.name] = from_draws(draws)
        if (np.abs(draws.mean(1)) > ndtri(1 - (1 - LEVEL) / 2 / tried) * draws.std(1) + 1e-300).any():
            clear.append(grid.name)
    return effects, clear
