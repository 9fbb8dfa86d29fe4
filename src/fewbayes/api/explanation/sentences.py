"""What an explanation says in words."""

import pandas as pd

from fewbayes.core.wording import joined, percent, sentence
from fewbayes.plots.findings import Outcome, Pair, value_text

_MOST_NAMED = 3  # columns; the tables have the rest


def headline(target: str, importance: pd.DataFrame) -> str:
    if not (clear := importance.loc[importance["lower"] > 0, "column"].tolist()):
        return f"No column clearly helps to predict {target}."
    then = f", then {joined(clear[1:_MOST_NAMED])}" if clear[1:] else ""
    return f"For predicting {target}, {clear[0]} matters most{then}."


def details(
    outcomes: list[Outcome], variation: pd.DataFrame, clear: list[str], pairs: list[Pair]
) -> list[str]:
    """`clear` names the columns whose effect is beyond chance, the most important first."""
    target, has_tasks = outcomes[0].target, len(outcomes[0].tasks) > 1
    columns, tasks, noise = map(percent, variation["share"])
    between = f", differences between tasks for {tasks}," if has_tasks else ""
    named = clear[: 1 if outcomes[1:] else _MOST_NAMED]
    return [
        f"The columns account for {columns} of the variation in {target}{between} and noise for {noise}.",
        *(_on_column(name, each) for name in named for each in outcomes),
        *map(_on_pair, pairs),
        *(_on_tasks(each, f" in {each.name}" if outcomes[1:] else "") for each in outcomes if has_tasks),
        f"These are associations, not causes: changing a column need not change {target}.",
    ]


def _on_column(name: str, outcome: Outcome) -> str:
    effects = outcome.effects[name].sort_values("effect")
    low, high = effects.iloc[0], effects.iloc[-1]
    if high["lower"] <= 0 <= low["upper"]:
        return f"{sentence(outcome.name)} does not clearly differ with {name}."
    return (
        f"Of the values tried, {outcome.name} is highest where {name} is "
        f"{value_text(high.name)} ({outcome.written(high['effect'])} against its average), "
        f"and lowest where it is {value_text(low.name)} ({outcome.written(low['effect'])})."
    )


def _on_pair(pair: Pair) -> str:
    one, other = pair.compared
    gaps = pair.curves[one]["mean"] - pair.curves[other]["mean"]
    wide, narrow = (
        f"{pair.outcome.written(gaps.iloc[at])} where {pair.other} is {value_text(gaps.index[at])}"
        for at in (int(gaps.argmax()), int(gaps.argmin()))
    )
    return (
        f"The columns {pair.column} and {pair.other} act together: with {pair.column} {value_text(one)} "
        f"rather than {value_text(other)}, {pair.outcome.name} differs by {wide}, but by {narrow}."
    )


def _on_tasks(outcome: Outcome, which: str) -> str:
    levels = outcome.tasks
    above, below = int((levels["lower"] > 0).sum()), int((levels["upper"] < 0).sum())
    if not above + below:
        return f"Once the columns are allowed for, none of the {len(levels):,} tasks stands out{which}."
    high, low = (f"{levels.index[at]} ({outcome.written(levels['effect'].iloc[at])})" for at in (0, -1))
    return (
        f"Once the columns are allowed for, {above:,} of the {len(levels):,} tasks "
        f"{'lies' if above == 1 else 'lie'} clearly above a typical one{which}, and {below:,} below. "
        f"The highest is {high}, and the lowest {low}."
    )
