"""An explanation's charts, as one figure or as a page."""

import os
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from fewbayes.core.wording import number, percent, sentence
from fewbayes.plots import estimates, pages
from fewbayes.plots.findings import Findings, Outcome, value_text

# These limits are judgements of what a reader can take in.
_MOST_COLUMNS = 15
_MOST_EFFECTS = 12
_DETAILS_IN_OVERVIEW = 6
_TASKS_AT_EACH_END = 8
_MOST_CHARTS_OF_TASKS = 8

TitledChart = tuple[str, estimates.Chart]


def overview(findings: Findings) -> Figure:
    details = [*_pairs(findings), *_effects(findings.outcomes, _DETAILS_IN_OVERVIEW)][:_DETAILS_IN_OVERVIEW]
    charts = [*_summaries(findings).values(), *_tasks(findings.outcomes[:1]), *details]
    return estimates.grid(findings.headline, charts)


def save_page(path: str | os.PathLike[str], findings: Findings, source: str, permissions: int) -> None:
    def picture(title: str, chart: estimates.Chart) -> pages.Picture:
        image = pages.embedded(estimates.single(chart))
        return pages.Picture(title, "", image, f"{title}, with 90% intervals.")

    pages.check_page_path(path)
    pages.write_page(
        path,
        permissions,
        "fewbayes.plots",
        "explanation.html",
        title=f"What goes with {findings.target}",
        findings=findings,
        source=source,
        numeric=not findings.outcomes[0].is_chance,
        summaries={name: picture(*chart) for name, chart in _summaries(findings).items()},
        effects=[picture(*chart) for chart in _effects(findings.outcomes, _MOST_EFFECTS)],
        pairs=[picture(*chart) for chart in _pairs(findings)],
        tasks=[picture(*chart) for chart in _tasks(findings.outcomes[:_MOST_CHARTS_OF_TASKS])],
        number=partial(number, like=findings.importance["upper"].max()),
        percent=percent,
    )


def _summaries(findings: Findings) -> dict[str, TitledChart]:
    charts = {}
    if len(top := findings.importance.head(_MOST_COLUMNS).set_index("column")):
        label = f"Rise in {'log loss' if findings.outcomes[0].is_chance else 'CRPS'} without it"
        charts["importance"] = "Columns", estimates.bars(top, label, False)
    charts["variation"] = "Variation", estimates.bars(findings.variation.set_index("source"), "Share", True)
    return charts


def _tasks(outcomes: list[Outcome]) -> list[TitledChart]:
    charts = []
    for outcome in outcomes:
        levels, title = outcome.tasks, "Tasks"
        if len(levels) > 2 * _TASKS_AT_EACH_END:
            title = f"The {_TASKS_AT_EACH_END} highest and lowest of {len(levels):,} tasks"
            levels = pd.concat([levels.head(_TASKS_AT_EACH_END), levels.tail(_TASKS_AT_EACH_END)])
        if len(levels) > 1:
            charts.append((title, estimates.points(levels, _effect_label(outcome), outcome.is_chance)))
    return charts


def _effects(outcomes: list[Outcome], most: int) -> list[TitledChart]:
    """A chart for each of the first columns and each outcome. The more outcomes, the fewer columns."""
    charts = []
    for name in list(outcomes[0].effects)[: max(1, 2 * most // (len(outcomes) + 1))]:
        for outcome in outcomes:
            effects, label = outcome.effects[name], _effect_label(outcome)
            if _is_ordered(effects):
                chart = estimates.curve(effects, name, label, outcome.is_chance)
            else:
                ranked = effects.rename(value_text).sort_values("effect", ascending=False)
                chart = estimates.points(ranked, label, outcome.is_chance)
            charts.append((f"{name}, for {outcome.label}" if outcomes[1:] else name, chart))
    return charts


def _pairs(findings: Findings) -> list[TitledChart]:
    charts = []
    for pair in findings.pairs:
        lines = {
            f"{pair.column} {value_text(value)}": curve if _is_ordered(curve) else curve.rename(value_text)
            for value, curve in pair.curves.items()
        }
        label = sentence(pair.outcome.name) if pair.outcome.is_chance else f"Average {findings.target}"
        chart = estimates.curves(lines, pair.other, label, pair.outcome.is_chance)
        charts.append((f"{pair.column} with {pair.other}", chart))
    return charts


def _is_ordered(by_value: pd.DataFrame) -> bool:
    """Whether its index holds numbers or dates."""
    return by_value.index.dtype.kind in "fM"


def _effect_label(outcome: Outcome) -> str:
    return sentence(f"difference in {outcome.name}")
