"""Small line charts, sized to be read on a phone, and their export as SVG."""

import io
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike

INK, FAINT = "#1c2430", "#9aa3ad"
WIDE, SQUARE = (4.0, 2.75), (2.5, 2.4)
_METADATA = ("Creator", "Date", "Format", "Type")


class Pen(NamedTuple):
    """Markers and dashes keep lines apart in grey print."""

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
    """The first curve lies on top. `percent` names the axes that hold shares: "x", "y" or "xy"."""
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
    """`draws` (draws, points) about their mean, among the (x, y) that the model saw and did not see."""
    figure, axes = _blank(WIDE, x_label, y_label, percent)
    if mean.band is not None:
        axes.fill_between(mean.x, *mean.band, color=mean.pen.colour, alpha=0.12, linewidth=0)
    axes.plot(mean.x, np.transpose(draws), color=mean.pen.colour, alpha=0.3, linewidth=0.6)
    axes.plot(mean.x, mean.y, color=mean.pen.colour, linewidth=1.8)
    axes.scatter(*hidden, s=13, facecolors="none", edgecolors="#5b6672", linewidths=0.7, zorder=3)
    axes.scatter(*labelled, s=38, color=INK, edgecolors="white", linewidths=0.8, zorder=4)
    if np.asarray(mean.x).dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return figure


def key(pen: Pen) -> Figure:
    """A stroke of `pen`, for a legend that is set as text."""
    figure = Figure(figsize=(0.36, 0.14))
    axes = figure.add_axes((0, 0, 1, 1))
    _draw(axes, Curve(pen, [-2, 0, 2], [0, 0, 0]))
    axes.set_xlim(-1, 1)
    axes.set_axis_off()
    return figure


def as_svg(figure: Figure) -> bytes:
    """Text stays text, so the browser finds a font for any script. The bytes are the same every time."""
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support", UserWarning)
        figure.savefig(file, format="svg", transparent=True, metadata=dict.fromkeys(_METADATA))
    return file.getvalue()


def _blank(size: tuple[float, float], x_label: str, y_label: str, percent: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot()
    for name, axis, label in (("x", axes.xaxis, x_label), ("y", axes.yaxis, y_label)):
        axis.set_label_text(_plain(label), color=INK, fontsize=9.5, parse_math=False, usetex=False)
        axis.labelpad = 7
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        if name in percent:
            axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:z.4g}%"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(FAINT)
    axes.tick_params(color=FAINT, labelcolor=INK, labelsize=9)
    axes.grid(axis="y", color="#e6e9ed", linewidth=0.6)
    axes.set_axisbelow(True)
    return figure, axes


def _draw(axes: Axes, curve: Curve) -> None:
    colour, marker, dashed = curve.pen
    if curve.band is not None and np.size(curve.x) == 1:
        axes.vlines(curve.x, *curve.band, color=colour, alpha=0.25, linewidth=7)
    elif curve.band is not None:
        axes.fill_between(curve.x, *curve.band, color=colour, alpha=0.13, linewidth=0)
    style = (0, (3, 1.5)) if dashed else "-"
    axes.plot(curve.x, curve.y, color=colour, marker=marker, markersize=4, linewidth=1.5, linestyle=style)


def _plain(label: str, most: int = 38) -> str:
    """One line that fits, without the control characters that XML forbids."""
    text = "".join(character if character.isprintable() else " " for character in label)
    return text if len(text) <= most else text[: most - 1] + "…"
