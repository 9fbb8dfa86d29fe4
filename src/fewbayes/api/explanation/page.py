"""An explanation's charts, as one figure or as a page."""

import os
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from fewbayes.api.explanation.findings import Findings, value_text
from fewbayes.core.wording import number, percent, sentence
from fewbayes.plots import estimates, pages

_MOST_COLUMNS, _MOST_EFFECTS, _EFFECTS_IN_OVERVIEW, _TASKS_AT_EACH_END = 15, 12, 6, 8
_MOST_CLASSES, _ESTIMATES = 8, ["effect", "lower", "upper"]

Titled = tuple[str, estimates.Chart]


def overview(findings: Findings) -> Figure:
    details = [*_pairs(findings), *_effects(findings, _EFFECTS_IN_OVERVIEW)][:_EFFECTS_IN_OVERVIEW]
    return estimates.grid(
        findings.headline, [*_summaries(findings).values(), *_tasks(findings)[:1], *details]
    )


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
        numeric=not findings.classes,
        summaries={name: picture(*chart) for name, chart in _summaries(findings).items()},
        effects=[picture(*chart) for chart in _effects(findings, _MOST_EFFECTS)],
        pairs=[picture(*chart) for chart in _pairs(findings)],
        tasks=[picture(*chart) for chart in _tasks(findings)],
        number=partial(number, like=findings.importance["upper"].max()),
        percent=percent,
    )


def _summaries(findings: Findings) -> dict[str, Titled]:
    numeric, charts = not findings.classes, {}
    if len(top := findings.importance.head(_MOST_COLUMNS).set_index("column")):
        label = f"Rise in {'CRPS' if numeric else 'log loss'} without it"
        charts["importance"] = "Columns", estimates.bars(top, label, False)
    shares = findings.variation.set_index("source")
    charts["variation"] = "Variation", estimates.bars(shares, "Share", True)
    return charts


def _tasks(findings: Findings) -> list[Titled]:
    charts = []
    for label in findings.shown_classes[:_MOST_CLASSES] if len(findings.task_names) > 1 else ():
        levels, title = findings.task_levels(label), "Tasks"
        if len(levels) > 2 * _TASKS_AT_EACH_END:
            title = f"The {_TASKS_AT_EACH_END} highest and lowest of {len(levels):,} tasks"
            levels = levels.iloc[[*range(_TASKS_AT_EACH_END), *range(-_TASKS_AT_EACH_END, 0)]]
        charts.append(
            (title, estimates.points(levels, _effect_label(findings, label), bool(findings.classes)))
        )
    return charts


def _effects(findings: Findings, most: int) -> list[Titled]:
    """A chart for each of the first columns and each class; of many classes, for the first column alone."""
    charts, labels, shares = [], findings.shown_classes, bool(findings.classes)
    for name, rows in list(findings.effects.groupby("column", sort=False))[
        : max(1, 2 * most // (len(labels) + 1))
    ]:
        for label in labels:
            own, text = (
                findings.of_class(rows, label).set_index("value")[_ESTIMATES],
                _effect_label(findings, label),
            )
            if name in findings.ordered:
                chart = estimates.curve(own.set_axis(own.index.tolist()), str(name), text, shares)
            else:
                own = own.rename(value_text).sort_values("effect", ascending=False)
                chart = estimates.points(own, text, shares)
            charts.append((f"{name}, for {label}" if labels[1:] else str(name), chart))
    return charts


def _pairs(findings: Findings) -> list[Titled]:
    charts = []
    for pair in findings.pairs:
        places = pair.along.values if pair.along.ordered else list(map(value_text, pair.along.values))
        lines = {
            f"{pair.lines.name} {value_text(value)}": pd.DataFrame(pair.means[:, at].T, places)
            for at, value in enumerate(pair.lines.values)
        }
        label = sentence(findings.outcome_of(pair)) if findings.classes else f"Average {findings.target}"
        chart = estimates.curves(lines, pair.along.name, label, bool(findings.classes))
        charts.append((f"{pair.lines.name} with {pair.along.name}", chart))
    return charts


def _effect_label(findings: Findings, label: object) -> str:
    return sentence(f"difference in {findings.outcome(label)}")
