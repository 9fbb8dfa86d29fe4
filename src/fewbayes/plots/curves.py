"""Small line charts, sized to be read on a phone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from fewbayes.plots.style import AS_TYPED, FAINT, INK, fitted, tick_amounts, tick_places, tidy

WIDE, SQUARE = (4.0, 2.75), (2.5, 2.4)  # inches
_LETTERS_PER_INCH = 11  # roughly, at the size of a legend's text


class Pen(NamedTuple):
    """The style of a line. Markers and dashes keep lines apart when they are printed in grey."""

    colour: str
    marker: str = "o"
    dashed: bool = False


class Curve(NamedTuple):
    pen: Pen
    x: ArrayLike
    y: ArrayLike
    band: tuple[ArrayLike, ArrayLike] | None = None


def lines(
    curves: Sequence[Curve],
    x_label: str,
    y_label: str,
    *,
    percent: str = "",
    ticks: Sequence[int] | None = None,
    goal: float | None = None,
    top: float | None = None,
) -> Figure:
    """A chart with the first curve on top. `percent` names the axes that hold shares: "x", "y" or "xy"."""
    figure, axes = _blank(WIDE, x_label, y_label, percent)
    if goal is not None:
        axes.axhline(goal, color=INK, linewidth=0.8, linestyle=":")
    for curve in reversed(curves):
        _draw(axes, curve)
    if top is not None:
        axes.set_ylim(0, top)
    if ticks is not None and len(ticks) <= 12:
        axes.set_xticks(ticks)
    elif ticks is not None:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def reliability_diagram(curve: Curve, x_label: str, y_label: str, shares: ArrayLike | None = None) -> Figure:
    """Observed against stated shares. Bars show the `shares` of all rows that lie at each point."""
    figure, axes = _blank(SQUARE, x_label, y_label, "xy")
    axes.plot([0, 1], [0, 1], color=INK, linewidth=0.8, linestyle=":")
    if shares is not None:
        axes.bar(curve.x, shares, width=0.04, color=FAINT, alpha=0.45, linewidth=0)
    _draw(axes, curve)
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    return figure


def sampled_curves(
    mean: Curve,
    draws: ArrayLike,
    labelled: tuple[ArrayLike, ArrayLike],
    hidden: tuple[ArrayLike, ArrayLike],
    x_label: str,
    y_label: str,
    percent: str = "",
) -> Figure:
    """`draws` (draws, points) about their mean, among the (x, y) that the model saw and did not see.

    With no draws, the mean is a forecast, and what was seen is its history.
    """
    figure, axes = _blank(WIDE, x_label, y_label, percent)
    if mean.band is not None:
        axes.fill_between(mean.x, *mean.band, color=mean.pen.colour, alpha=0.12, linewidth=0)
    axes.plot(mean.x, np.transpose(draws), color=mean.pen.colour, alpha=0.3, linewidth=0.6)
    axes.plot(mean.x, mean.y, color=mean.pen.colour, linewidth=1.8)
    axes.scatter(*hidden, s=13, facecolors="none", edgecolors="#5b6672", linewidths=0.7, zorder=3)
    if np.size(draws):
        axes.scatter(*labelled, s=38, color=INK, edgecolors="white", linewidths=0.8, zorder=4)
    else:
        axes.plot(*labelled, ".-", color=INK, linewidth=1, markersize=2.5)
    tick_places(axes.xaxis, np.concatenate([labelled[0], hidden[0]]))
    return figure


def key(pen: Pen) -> Figure:
    """A stroke of `pen`, for a legend that is set as text."""
    figure = Figure(figsize=(0.36, 0.14))
    axes = figure.add_axes((0, 0, 1, 1))
    _draw(axes, Curve(pen, [-2, 0, 2], [0, 0, 0]))
    axes.set_xlim(-1, 1)
    axes.set_axis_off()
    return figure


def _blank(size: tuple[float, float], x_label: str, y_label: str, percent: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot()
    for name, axis, label, inches in zip(
        "xy", (axes.xaxis, axes.yaxis), (x_label, y_label), size, strict=True
    ):
        text = fitted(label, int(_LETTERS_PER_INCH * (inches - 0.6)))
        axis.set_label_text(text, color=INK, fontsize=9.5, **AS_TYPED)
        axis.labelpad = 7
        tick_amounts(axis, shares=name in percent)
    tidy(axes)
    return figure, axes


def _draw(axes: Axes, curve: Curve) -> None:
    colour, marker, dashed = curve.pen
    if curve.band is not None and np.size(curve.x) == 1:
        axes.vlines(curve.x, *curve.band, color=colour, alpha=0.25, linewidth=7)
    elif curve.band is not None:
        axes.fill_between(curve.x, *curve.band, color=colour, alpha=0.13, linewidth=0)
    style = (0, (3, 1.5)) if dashed else "-"
    axes.plot(curve.x, curve.y, color=colour, marker=marker, markersize=4, linewidth=1.5, linestyle=style)
