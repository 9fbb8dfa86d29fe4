"""Predicted numbers with their intervals, beside the labelled rows, in a panel for each task."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fewbayes.core.errors import InputError
from fewbayes.plots.style import AS_TYPED, BLUE, INK, fitted, tick_amounts, tick_places, tidy

_MOST_PANELS = 12  # more would be too small to read
_MOST_BARS = 60  # more predicted rows are drawn as a band
_FEWEST_FOR_A_LINE = 15  # fewer labelled rows are drawn as points, unless they are a forecast's history
# A forecast's panel shows this many past rows for each row ahead, and at least `_LEAST_HISTORY`.
_HISTORY_PER_FORECAST = 6
_LEAST_HISTORY = 36
_LEAST_HEIGHT = 0.4  # the share of a shared y axis that every task must fill


def intervals_by_task(
    rows: pd.DataFrame, *, target: str, x: str | None = None, task: str | None = None, level: float = 0.9
) -> Figure:
    """A panel for each task. `target`, `x` and `task` are the names to print.

    Args:
        rows: Predicted rows have `prediction`, `lower` and `upper`, and labelled ones `y`. They may have
            a `task`, and an `x` of numbers or dates, without which they are ranked by their prediction.
    """
    rows = rows.assign(**{name: fill for name, fill in (("task", ""), ("y", np.nan)) if name not in rows})
    if "x" in rows:
        rows = rows[rows["x"].notna()].sort_values("x", kind="stable")
        if isinstance(rows["x"].dtype, pd.DatetimeTZDtype):
            rows = rows.assign(x=rows["x"].dt.tz_localize(None))
    predicted = rows[rows["prediction"].notna()]
    if predicted.empty:
        raise InputError("There are no predicted rows to plot.")
    levels = predicted.groupby("task")["prediction"].mean()
    names = _chosen(levels)
    whole = [rows[rows["task"] == name] for name in names]
    shown = [_recent(each) for each in whole]
    figure, panels = _panels(len(names), share_y := _alike_in_range(shown))
    for panel, name, own in zip(panels, names, shown, strict=True):
        _draw(panel, own, f"{level * 100:g}% interval")
        panel.set_title(fitted(_title(task, name), 34, 2), fontsize=10, color=INK, loc="left", **AS_TYPED)
    remarks = {
        f"{len(names)} of {len(levels):,} tasks, evenly spread from the highest prediction to the lowest.": (
            len(names) < len(levels)
        ),
        "Each has its own scale.": not share_y,
        "Earlier rows are not shown.": sum(map(len, shown)) < sum(map(len, whole)),
    }
    heading = fitted(f"{target} by {task}" if task and len(levels) > 1 else target, 70, 1)
    remark = " ".join(text for text, holds in remarks.items() if holds)
    _label(figure, panels, heading, remark, (x or "") if "x" in rows else "rows, ranked by prediction")
    return figure


def _chosen(levels: "pd.Series[float]") -> list[object]:
    if len(levels) <= _MOST_PANELS:
        return sorted(levels.index, key=lambda name: (len(str(name)) * str(name).isdecimal(), str(name)))
    ranked = levels.sort_values(ascending=False, kind="stable").index
    return list(ranked[np.linspace(0, len(ranked) - 1, _MOST_PANELS).round().astype(int)])


def _title(task: str | None, name: object) -> str:
    """A panel's title. A task that is named by a bare number gets its column's name too."""
    return f"{task} {name}" if task and str(name).isdecimal() else str(name)


def _parts(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return rows[rows["y"].notna()], rows[rows["prediction"].notna()]


def _is_forecast(rows: pd.DataFrame) -> bool:
    known, blank = _parts(rows)
    return "x" in rows and len(known) > 0 and blank["x"].is_unique and blank["x"].min() > known["x"].max()


def _recent(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows without a long history's early part, which would squeeze the forecast into the margin."""
    ahead = int(rows["prediction"].count())
    return (
        rows.tail(ahead + max(_HISTORY_PER_FORECAST * ahead, _LEAST_HISTORY)) if _is_forecast(rows) else rows
    )


def _alike_in_range(tasks: list[pd.DataFrame]) -> bool:
    values = [rows[["y", "lower", "upper"]].to_numpy(float) for rows in tasks]
    low, high = np.array([(np.nanmin(each), np.nanmax(each)) for each in values]).T
    return bool((high - low).min() >= _LEAST_HEIGHT * (high.max() - low.min()))


def _panels(count: int, share_y: bool) -> tuple[Figure, list[Axes]]:
    across = 2 if count == 4 else min(count, 3)
    down = math.ceil(count / across)
    figure = Figure(figsize=(max(8, 3.8 * across), max(4.4, 2.3 * down + 1.2)), layout="constrained")
    panels = list(figure.subplots(down, across, sharey=share_y, squeeze=False).ravel())
    for panel in panels[count:]:
        panel.remove()
    return figure, panels[:count]


def _draw(panel: Axes, rows: pd.DataFrame, interval: str) -> None:
    known, blank = _parts(rows)
    is_forecast, is_dense = _is_forecast(rows), len(known) >= max(_FEWEST_FOR_A_LINE, len(blank))
    is_series = "x" in rows and known["x"].is_unique and (is_forecast or is_dense)
    if "x" not in rows:
        known = known.assign(x=-0.03 * len(blank))
        blank = blank.sort_values("prediction").assign(x=np.arange(1, len(blank) + 1))
    if is_series:
        # The line breaks at predicted rows, so that it does not pass for a guess at them.
        panel.plot(rows["x"], rows["y"], ".-", color=INK, linewidth=1, markersize=2.5, label="labelled")
    elif len(known):
        size = 4 if len(known) < 100 else 2
        panel.plot(known["x"], known["y"], "o", color=INK, markersize=size, zorder=3, label="labelled")
    ends = blank["x"], blank["lower"], blank["upper"]
    if len(blank) > _MOST_BARS or (len(blank) > 2 and is_forecast):
        panel.plot(blank["x"], blank["prediction"], color=BLUE, linewidth=1.7, label="prediction")
        panel.fill_between(*ends, color=BLUE, alpha=0.2, linewidth=0, label=interval)
        if is_series and is_forecast:
            joint = (
                [known["x"].iloc[-1], blank["x"].iloc[0]],
                [known["y"].iloc[-1], blank["prediction"].iloc[0]],
            )
            panel.plot(*joint, color=BLUE, linewidth=1, linestyle=":")
    else:
        # A band would claim to show the interval between the predicted rows too, so these get bars.
        panel.plot(blank["x"], blank["prediction"], "o", color=BLUE, markersize=4, label="prediction")
        panel.vlines(*ends, BLUE, alpha=0.3, linewidth=4, label=interval)
    tidy(panel)
    tick_amounts(panel.yaxis)
    if "x" in rows:
        tick_places(panel.xaxis, rows["x"])
    else:
        panel.set_xticks([])
        panel.margins(x=0.05 + 0.5 / len(blank) ** 2)


def _label(figure: Figure, panels: list[Axes], heading: str, remark: str, x_label: str) -> None:
    """The heading and legend get a strip of their own above the panels, measured in inches."""
    width, height = figure.get_size_inches()
    left, strip = 0.1 / width, 0.95 if remark else 0.72
    figure.set_layout_engine("constrained", rect=(0, 0, 1, 1 - strip / height))
    figure.text(left, 1 - 0.3 / height, heading, fontsize=13, weight="bold", color=INK, **AS_TYPED)
    figure.text(left, 1 - 0.55 / height, remark, fontsize=9.5, color=INK)
    marks = {
        text: mark for each in panels for mark, text in zip(*each.get_legend_handles_labels(), strict=True)
    }
    corner = (0, 1 - strip / height)
    figure.legend(marks.values(), marks, loc="lower left", bbox_to_anchor=corner, ncols=3, frameon=False)
    figure.supxlabel(fitted(x_label, 80), fontsize=10, color=INK, **AS_TYPED)
