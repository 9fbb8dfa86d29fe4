"""All that explaining a table finds, as tables and as a few sentences."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fewbayes.api.explanation.counterfactuals import Counterfactuals
from fewbayes.api.explanation.effects import Grid, partial_dependence, summarised, with_shared_posterior
from fewbayes.api.explanation.importance import column_importance
from fewbayes.api.explanation.intervals import LEVEL
from fewbayes.api.explanation.pairs import Pair, pairs_acting_together
from fewbayes.api.explanation.variation import (
    held_out_errors,
    shares_of_variation,
    task_levels,
    typical_residuals,
)
from fewbayes.api.fitted import Fitted
from fewbayes.core.wording import joined, number, percent, sentence
from fewbayes.metrics import Floats

_MOST_EFFECTS, _MOST_NAMED, _MOST_CLASSES = 40, 3, 50


@dataclass(frozen=True)
class Findings:
    """With more than two classes, `effects` and `tasks` have a row for each `class`."""

    target: str
    task_columns: list[str]
    classes: tuple[object, ...]
    importance: pd.DataFrame
    effects: pd.DataFrame
    tasks: pd.DataFrame
    task_names: list[str]
    variation: pd.DataFrame
    ordered: frozenset[str]  # the columns of numbers and dates
    pairs: list[Pair]
    telling: list[str]  # the columns whose effect is clear, the most important first

    @property
    def shown_classes(self) -> list[object]:
        """Those whose chances the sentences are about. None stands for a number."""
        return list(self.classes[len(self.classes) == 2 :][:_MOST_CLASSES]) or [None]

    def outcome(self, label: object) -> str:
        return self.target if label is None else f"the chance that {self.target} is {label}"

    def of_class(self, frame: pd.DataFrame, label: object) -> pd.DataFrame:
        return frame[frame["class"] == label] if len(self.classes) > 2 else frame

    def task_levels(self, label: object) -> pd.DataFrame:
        """`effect`, `lower` and `upper` by the task's name, highest first."""
        levels = self.of_class(self.tasks, label).iloc[:, -3:].set_axis(["effect", "lower", "upper"], axis=1)
        return levels.set_axis(self.task_names).sort_values("effect", ascending=False, kind="stable")

    def written(self, effect: float) -> str:
        size = f"{100 * effect:z.1f} points".replace("-", "−") if self.classes else number(effect)
        return f"+{size}" if effect > 0 else size

    @property
    def headline(self) -> str:
        if not (clear := self._clear_columns):
            return f"No column clearly helps to predict {self.target}."
        then = f", then {joined(clear[1:_MOST_NAMED])}" if clear[1:] else ""
        return f"For predicting {self.target}, {clear[0]} matters most{then}."

    @property
    def sentences(self) -> list[str]:
        columns, tasks, noise = (percent(share) for share in self.variation["share"])
        named = self.telling[: 1 if len(self.classes) > 2 else _MOST_NAMED]
        between = f", differences between tasks for {tasks}," if len(self.task_names) > 1 else ""
        return [
            f"The columns account for {columns} of the variation in {self.target}{between} "
            f"and noise for {noise}.",
            *(self._on_column(name, label) for name in named for label in self.shown_classes),
            *map(self._on_pair, self.pairs),
            *(self._on_tasks(label) for label in self.shown_classes if len(self.task_names) > 1),
            f"These are associations, not causes: changing a column need not change {self.target}.",
        ]

    @property
    def _clear_columns(self) -> list[str]:
        return self.importance.loc[self.importance["lower"] > 0, "column"].tolist()

    def _on_column(self, name: str, label: object) -> str:
        effects = self.of_class(self.effects, label)
        effects = effects[effects["column"] == name].sort_values("effect")
        low, high = effects.iloc[0], effects.iloc[-1]
        if high["lower"] <= 0 <= low["upper"]:
            return f"{sentence(self.outcome(label))} does not clearly differ with {name}."
        return (
            f"Of the values tried, {self.outcome(label)} is highest where {name} is "
            f"{value_text(high['value'])} ({self.written(high['effect'])} against its average), "
            f"and lowest where it is {value_text(low['value'])} ({self.written(low['effect'])})."
        )

    def _on_pair(self, pair: Pair) -> str:
        one, other = (value_text(pair.lines.values[line]) for line in pair.compared)
        narrow, wide = (
            f"{self.written(pair.gap(at))} where {pair.along.name} is {value_text(pair.along.values[at])}"
            for at in pair.narrowest_and_widest
        )
        return (
            f"The columns {pair.lines.name} and {pair.along.name} act together: with {pair.lines.name} {one} "
            f"rather than {other}, {self.outcome_of(pair)} differs by {wide}, but by {narrow}."
        )

    def outcome_of(self, pair: Pair) -> str:
        return self.outcome(self.classes[pair.output] if self.classes else None)

    def _on_tasks(self, label: object) -> str:
        levels, which = self.task_levels(label), f" in {self.outcome(label)}" * (len(self.classes) > 2)
        above, below = int((levels["lower"] > 0).sum()), int((levels["upper"] < 0).sum())
        if not above + below:
            return f"Once the columns are allowed for, none of the {len(levels):,} tasks stands out{which}."
        high, low = (f"{levels.index[i]} ({self.written(levels['effect'].iloc[i])})" for i in (0, -1))
        return (
            f"Once the columns are allowed for, {above:,} of the {len(levels):,} tasks "
            f"{'lies' if above == 1 else 'lie'} clearly above a typical one{which}, and {below:,} below. "
            f"The highest is {high}, and the lowest {low}."
        )


def value_text(value: object) -> str:
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e4 else number(value)
    return str(value) or "(empty)"


def find(fitted: Fitted, probe: Counterfactuals, rng: np.random.Generator) -> Findings:
    schema, sample = probe.schema, probe.sample
    features = {feature.name: feature for feature in schema.features}
    content = [schema.content_column.name] if schema.content_column else []
    names = [name for name in (*features, *schema.grouping_columns) if name not in schema.task_columns]
    importance = column_importance(probe, [*names, *content], rng)
    traced = [name for name in importance["column"] if name in names][:_MOST_EFFECTS]
    grids = [Grid.of(name, features.get(name), probe.table, sample) for name in traced]
    grids = [grid for grid in grids if grid.cells]
    errors, noise_share = held_out_errors(probe)
    if probe.task.any():
        residuals = typical_residuals(probe.y, probe.typical())
        levels, from_typical = task_levels(residuals, probe.task), residuals[sample]
    else:  # the only task is the typical one
        levels, from_typical = (np.zeros_like(errors[:1]),) * 2, errors * np.sqrt(noise_share)[:, None]
    noise = np.square(errors).sum(1) * noise_share
    points = [(grid.name, value) for grid in grids for value in grid.values]
    tried = pd.DataFrame(points, columns=["column", "value"], dtype=object)
    if all(isinstance(value, float) for _, value in points):
        tried = tried.astype({"value": float})
    shared = with_shared_posterior(fitted, probe.table) if grids else fitted
    draws = partial_dependence(shared, probe, grids)
    effects = np.concatenate([np.zeros((3, 0, probe.y.shape[1])), *map(summarised, draws)], 1)
    firsts = np.unique(probe.task, return_index=True)[1]
    tasks = pd.DataFrame(
        {name: probe.table.series(name).array[firsts] for name in schema.task_columns}, range(len(firsts))
    )
    titles = [
        ", ".join(f"{column} {name}" if str(name).isdecimal() else str(name) for column, name in task.items())
        for task in tasks.to_dict("records")
    ]
    tasks = _beside(tasks, {"rows": np.bincount(probe.task)})
    level, margin = levels
    return Findings(
        target=schema.target,
        task_columns=list(schema.task_columns),
        classes=probe.classes,
        importance=importance,
        effects=_with_effects(tried, effects, probe.classes),
        tasks=_with_effects(tasks, np.stack([level, level - margin, level + margin]), probe.classes),
        task_names=titles or ["all rows"],
        variation=shares_of_variation(probe.y[sample], from_typical, noise, probe.clusters),
        ordered=frozenset(grid.name for grid in grids if grid.ordered),
        pairs=pairs_acting_together(shared, probe, grids) if grids else [],
        telling=[grid.name for grid, own in zip(grids, draws, strict=True) if _is_clear(own, len(tried))],
    )


def _is_clear(draws: Floats, tried: int) -> bool:
    """Whether any value's effect is beyond what one of so many would reach by chance (Bonferroni)."""
    return bool((np.abs(draws.mean(1)) > ndtri(1 - (1 - LEVEL) / 2 / tried) * draws.std(1) + 1e-300).any())


def _with_effects(frame: pd.DataFrame, estimates: Floats, classes: tuple[object, ...]) -> pd.DataFrame:
    """Of two classes only the second is given, since the first is its mirror image."""
    if len(classes) > 2:
        repeated = frame.loc[frame.index.repeat(len(classes))].reset_index(drop=True)
        frame = _beside(repeated, {"class": list(classes) * len(frame)})
    effect, lower, upper = (each.ravel() if len(classes) > 2 else each[:, -1] for each in estimates)
    return _beside(frame, {"effect": effect, "lower": lower, "upper": upper})


def _beside(frame: pd.DataFrame, added: dict[str, Any]) -> pd.DataFrame:
    """A task column of the same name, such as `class`, makes way."""
    return frame.rename(columns={name: f"{name}_given" for name in added}).assign(**added)
