"""An explanation's charts, as one figure or as a page."""

import os
from functools import partial

from matplotlib.figure import Figure

from fewbayes.api.explanation.findings import Findings, value_text
from fewbayes.core.wording import number, percent, sentence
from fewbayes.plots import estimates, pages

_MOST_COLUMNS, _MOST_EFFECTS, _EFFECTS_IN_OVERVIEW, _TASKS_AT_EACH_END = 15, 12, 6, 8


Titled = tuple[str, estimates.Chart]


def overview(findings: Findings) -> Figure:
    charts = [*_summaries(findings).values(), *_effects(findings)[:_EFFECTS_IN_OVERVIEW]]
    return estimates.grid(findings.headline, charts)


def save_page(path: str | os.PathLike[str], findings: Findings, source: str, permissions: int) -> None:
    def picture(title: str, chart: estimates.Chart) -> pages.Picture:
        image = pages.embedded(estimates.single(chart))
        return pages.Picture(title, "", image, f"{title}, with 90% intervals.")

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
        summaries={name: picture(*chart) for name, chart in _summaries(findings).items()},
        effects=[picture(*chart) for chart in _effects(findings)[:_MOST_EFFECTS]],
        number=partial(number, like=findings.importance["upper"].max()),
        percent=percent,
    )


def _summaries(findings: Findings) -> dict[str, Titled]:
    numeric, charts = findings.shown_class is None, {}
    if len(top := findings.importance.head(_MOST_COLUMNS).set_index("column")):
        label = f"Rise in {'CRPS' if numeric else 'log loss'} without it"
        charts["importance"] = "Columns", estimates.bars(top, label, False)
    shares = findings.variation.set_index("source")
    charts["variation"] = "Variation", estimates.bars(shares, "Share", True)
    levels, title = findings.task_levels, "Tasks"
    if len(levels) > 2 * _TASKS_AT_EACH_END:
        title = f"The {_TASKS_AT_EACH_END} highest and lowest of {len(levels):,} tasks"
        levels = levels.iloc[[*range(_TASKS_AT_EACH_END), *range(-_TASKS_AT_EACH_END, 0)]]
    if len(levels) > 1:
        charts["tasks"] = title, estimates.points(levels, _effect_label(findings), not numeric)
    return charts


def _effects(findings: Findings) -> list[Titled]:
    charts, label, shares = [], _effect_label(findings), findings.shown_class is not None
    for name, rows in findings.of_shown_class(findings.effects).groupby("column", sort=False):
        own = rows[["effect", "lower", "upper"]]
        if name in findings.ordered:
            chart = estimates.curve(own.set_axis(rows["value"].tolist()), str(name), label, shares)
        else:
            own = own.set_axis(rows["value"].map(value_text)).sort_values("effect", ascending=False)
            chart = estimates.points(own, label, shares)
        charts.append((str(name), chart))
    return charts


def _effect_label(findings: Findings) -> str:
    return sentence(f"difference in {findings.outcome}")
