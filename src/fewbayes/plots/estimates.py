"""Charts of estimates with intervals. A frame's index names them; its columns are value, lower, upper.

Long names are wrapped, not cut, and a chart is as tall as they need.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from numpy.typing import NDArray

from fewbayes.core.wording import sentence
from fewbayes.plots.style import (
    AS_TYPED,
    BLUE,
    COLOURS,
    FAINT,
    GRID,
    INK,
    fitted,
    headed,
    tick_amounts,
    tick_places,
    tidy,
)

_FEWEST_ROWS = 3  # so that a lone bar does not fill its chart
_MOST_RANKED = 50  # more rows would not fit on a screen
_LABEL = {"color": INK, "fontsize": 9.5, **AS_TYPED}
_LETTERS_ACROSS = 50  # fit on a line under a chart
_LETTERS_BESIDE = 26  # fit on a line beside a chart
# Lengths in inches.
_WIDTH = 4.2
_CURVE_HEIGHT = 1.8
_MARGINS = 0.7  # above and below the axes together, with the ticks
_LINE = 0.16  # the height of a line of text
_GAP = 0.07  # between two names


class Chart(NamedTuple):
    draw: Callable[[Axes], None]
    height: float  # of its axes, in inches
    x_label: str  # it is centred under the whole chart, where there is more room than under the axes


def bars(estimates: pd.DataFrame, label: str, shares: bool) -> Chart:
    value, lower, upper = estimates.to_numpy(float).T

    def draw(axes: Axes, places: NDArray[np.float64]) -> None:
        axes.barh(places, value, height=0.6 * (_LINE + _GAP), color=BLUE, alpha=0.55)
        axes.hlines(places, lower, upper, INK, linewidth=1.2)

    return _of_named_rows(draw, estimates.index, label, shares)


def points(estimates: pd.DataFrame, label: str, shares: bool) -> Chart:
    value, lower, upper = estimates.to_numpy(float).T

    def draw(axes: Axes, places: NDArray[np.float64]) -> None:
        axes.hlines(places, lower, upper, BLUE, alpha=0.35, linewidth=4)
        axes.plot(value, places, "o", color=BLUE, markersize=4.5)

    return _of_named_rows(draw, estimates.index, label, shares)


def curve(estimates: pd.DataFrame, x_label: str, y_label: str, shares: bool) -> Chart:
    value, lower, upper = estimates.to_numpy(float).T

    def draw(axes: Axes) -> None:
        axes.axhline(0, color=FAINT, linewidth=0.8)
        axes.fill_between(estimates.index, lower, upper, color=BLUE, alpha=0.18, linewidth=0)
        axes.plot(estimates.index, value, "o-", color=BLUE, markersize=3.5 * (len(value) < 20), linewidth=1.5)
        tidy(axes)
        tick_places(axes.xaxis, estimates.index)
        tick_amounts(axes.yaxis, shares)
        axes.set_ylabel(fitted(y_label, _LETTERS_BESIDE), **_LABEL)

    return Chart(draw, _CURVE_HEIGHT, x_label)


def curves(lines: Mapping[str, pd.DataFrame], x_label: str, y_label: str, shares: bool) -> Chart:
    """Several curves on one index. If that holds names, the points stand side by side and are not joined."""
    places = next(iter(lines.values())).index
    is_named = places.dtype.kind not in "iufM"

    def draw(axes: Axes) -> None:
        for at, ((name, estimates), colour) in enumerate(zip(lines.items(), COLOURS, strict=False)):
            value, lower, upper = estimates.to_numpy(float).T
            x = np.arange(len(places)) + 0.6 * ((at + 0.5) / len(lines) - 0.5) if is_named else places
            if is_named:
                axes.vlines(x, lower, upper, colour, alpha=0.35, linewidth=3)
            else:
                axes.fill_between(x, lower, upper, color=colour, alpha=0.15, linewidth=0)
            axes.plot(
                x, value, "o" if is_named else "o-", color=colour, markersize=3, linewidth=1.5, label=name
            )
        tidy(axes)
        if is_named:
            names = [fitted(place, 16, 1) for place in places]
            axes.set_xticks(range(len(places)), names, rotation=45, ha="right", **AS_TYPED)
        else:
            tick_places(axes.xaxis, places)
        tick_amounts(axes.yaxis, shares)
        axes.set_ylabel(fitted(y_label, _LETTERS_BESIDE), **_LABEL)
        names = [fitted(name, 20, 1) for name in lines]
        legend = axes.legend(
            axes.lines, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize=8.5
        )
        for text in legend.get_texts():
            text.set(**AS_TYPED)

    return Chart(draw, _CURVE_HEIGHT + 0.1 * (len(lines) + 1) + 0.5 * is_named, x_label)


def single(chart: Chart) -> Figure:
    figure = Figure(figsize=(_WIDTH, _height(chart)), layout="constrained")
    _put(chart, figure)
    return figure


def ranked(estimates: pd.DataFrame, heading: str, level: float) -> Figure:
    """A figure of the largest estimates, in descending order."""
    shown = estimates.sort_values(estimates.columns[0], ascending=False, kind="stable").head(_MOST_RANKED)
    which = f"the {len(shown)} largest of {len(estimates):,}, " * (len(shown) < len(estimates))
    chart = points(shown, sentence(f"{which}with {level * 100:g}% intervals"), False)
    figure = Figure(figsize=(8, 0.6 + _height(chart)), layout="constrained")
    _put(chart, figure)
    headed(figure, heading, 70)
    return figure


def grid(heading: str, charts: Sequence[tuple[str, Chart]]) -> Figure:
    """Each chart goes under the shortest of three columns, so that a tall one stretches no other."""
    filled, places = np.zeros(min(3, len(charts))), []
    for title, chart in charts:
        column = int(filled.argmin())
        top, filled[column] = filled[column], round(filled[column] + _height(chart, title), 1)
        places.append((column, top, filled[column]))
    edges = np.unique([place[1:] for place in places])
    heading_height = 0.25 * (1 + len(heading) // (35 * len(filled))) + 0.25
    figure = Figure(figsize=(_WIDTH * len(filled), heading_height + edges[-1]), layout="constrained")
    headed(figure, heading, 35 * len(filled))
    cells = figure.add_gridspec(len(edges) - 1, len(filled), height_ratios=np.diff(edges))
    for (title, chart), (column, *ends) in zip(charts, places, strict=True):
        _put(chart, part := figure.add_subfigure(cells[slice(*np.searchsorted(edges, ends)), column]))
        part.suptitle(fitted(title, _LETTERS_ACROSS - 5), x=0.02, ha="left", **_LABEL | {"fontsize": 10.5})
    return figure


def _put(chart: Chart, figure: Figure | SubFigure) -> None:
    chart.draw(figure.add_subplot())
    figure.supxlabel(fitted(chart.x_label, _LETTERS_ACROSS), **_LABEL)


def _height(chart: Chart, title: str = "") -> float:
    lines = sum(len(fitted(text, _LETTERS_ACROSS).splitlines()) for text in (chart.x_label, title))
    return _MARGINS + chart.height + _LINE * lines


def _of_named_rows(
    draw_rows: Callable[[Axes, NDArray[np.float64]], None], names: pd.Index, label: str, shares: bool
) -> Chart:
    """A chart with a row for each name. `draw_rows` is given the rows' places, in inches from the top."""
    wrapped = [fitted(name, _LETTERS_BESIDE) for name in names]
    heights = np.array([_GAP + _LINE * (1 + text.count("\n")) for text in wrapped])
    places, height = heights.cumsum() - heights / 2, max(heights.sum(), _FEWEST_ROWS * (_LINE + _GAP))

    def draw(axes: Axes) -> None:
        draw_rows(axes, places)
        tidy(axes)
        axes.grid(False, axis="y")
        axes.grid(axis="x", color=GRID, linewidth=0.6)
        axes.axvline(0, color=FAINT, linewidth=0.8)
        axes.spines["left"].set_visible(False)
        axes.set_yticks(places, wrapped, **AS_TYPED)
        axes.tick_params(axis="y", length=0)
        axes.set_ylim(height, 0)
        tick_amounts(axes.xaxis, shares)

    return Chart(draw, height, label)
