"""An explanation's charts, as one figure or as a page."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fewbayes.api.explanation.findings import Findings, value_text
from fewbayes.core.wording import number, percent, sentence
from fewbayes.plots import estimates, pages

_MOST_COLUMNS, _MOST_EFFECTS, _EFFECTS_IN_OVERVIEW, _TASKS_AT_EACH_END = 15, 12, 6, 8


class _Chart(NamedTuple):
    title: str
    draw: Callable[[Axes], None]
    lines: int = 0  # of labels down its side


def overview(findings: Findings) -> Figure:
    charts = [*_summaries(findings).values(), *_effects(findings)[:_EFFECTS_IN_OVERVIEW]]
    return estimates.grid(findings.headline, [(chart.title, chart.draw) for chart in charts])


def save_page(path: str | os.PathLike[str], findings: Findings, source: str, permissions: int) -> None:
    def picture(chart: _Chart) -> pages.Picture:
        image = pages.embedded(estimates.single(chart.draw, chart.lines))
        return pages.Picture(chart.title, "", image, f"{chart.title}, with 90% intervals.")

    pages.check_page_path(path)
    pages.write_page(
        path,
        permissions,
        "fewbayes.api.explanation",
        "explanation.html",
        title=f"What goes with {findings.target}",
        findings=findings,
        source=source,
        numeric=findings.shown_class is None,
        summaries={name: picture(chart) for name, chart in _summaries(findings).items()},
        effects=[picture(chart) for chart in _effects(findings)[:_MOST_EFFECTS]],
        number=partial(number, like=findings.importance["upper"].max()),
        percent=percent,
    )


def _summaries(findings: Findings) -> dict[str, _Chart]:
    numeric, charts = findings.shown_class is None, {}
    if len(top := findings.importance.head(_MOST_COLUMNS).set_index("column")):
        label = f"Rise in {'CRPS' if numeric else 'log loss'} without it"
        charts["importance"] = _Chart("Columns", partial(estimates.bars, top, label, False), len(top))
    shares = findings.variation.set_index("source")
    charts["variation"] = _Chart("Variation", partial(estimates.bars, shares, "Share", True), len(shares))
    levels, title = findings.task_levels, "Tasks"
    if len(levels) > 2 * _TASKS_AT_EACH_END:
        title = f"The {_TASKS_AT_EACH_END} highest and lowest of {len(levels):,} tasks"
        levels = levels.iloc[[*range(_TASKS_AT_EACH_END), *range(-_TASKS_AT_EACH_END, 0)]]
    if len(levels) > 1:
        draw = partial(estimates.points, levels, _effect_label(findings), not numeric)
        charts["tasks"] = _Chart(title, draw, len(levels))
    return charts


def _effects(findings: Findings) -> list[_Chart]:
    charts, label, shares = [], _effect_label(findings), findings.shown_class is not None
    for name, rows in findings.of_shown_class(findings.effects).groupby("column", sort=False):
        own = rows[["effect", "lower", "upper"]]
        if name in findings.ordered:
            draw = partial(estimates.curve, own.set_axis(rows["value"].tolist()), str(name), label, shares)
        else:
            own = own.set_axis(rows["value"].map(value_text)).sort_values("effect", ascending=False)
            draw = partial(estimates.points, own, label, shares)
        charts.append(_Chart(str(name), draw, 8 if name in findings.ordered else max(8, len(own))))
    return charts


def _effect_label(findings: Findings) -> str:
    return sentence(f"difference in {findings.outcome}")
