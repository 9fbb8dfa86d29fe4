"""The look that all charts share, and their export as SVG."""

import io
import textwrap
import unicodedata
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike

from fewbayes.core.wording import magnitude

INK, FAINT, GRID = "#1c2430", "#9aa3ad", "#e6e9ed"
# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
BLUE = COLOURS[0]
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}  # a user's $ must not start a formula
MOST_LINES = 8  # of a label; enough for a name of 80 capitals in the narrowest place
_METADATA = ("Creator", "Date", "Format", "Type")


class _Amounts(Formatter):
    """Writes ticks as 2,500 or 2.5M, with no offset or power of ten in a corner of the chart."""

    def format_ticks(self, values: Any) -> list[str]:
        size, suffix = magnitude(float(np.abs(values).max(initial=0)))
        return [f"{self(value / size)}{suffix}" if value else "0" for value in values]

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.fix_minus(f"{0 if abs(x) < 1e-15 else x:z,.10g}")


def fitted(label: object, width: int = 38, lines: int = MOST_LINES) -> str:
    """`label` wrapped to `width` ordinary letters, without the control characters that XML forbids.

    What is too long for the `lines` loses its middle, since names that begin alike often differ at the end.
    """
    text = "".join(character if character.isprintable() else " " for character in str(label)).strip()
    width = int(width / max(1, sum(map(_breadth, text)) / max(len(text), 1)))
    if lines == 1:
        return _shortened(text, width)
    wrapped = textwrap.wrap(text, width)
    return "\n".join([*wrapped[: lines - 1], _shortened(" ".join(wrapped[lines - 1 :]), width)]).strip()


def _breadth(character: str) -> float:
    """A character's width relative to an average lower-case letter of Matplotlib's font, DejaVu Sans."""
    if unicodedata.east_asian_width(character) in "WF" or character in "MWmw@%":
        return 1.75
    return 1.25 if character.isupper() or character.isdigit() else 0.95


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width // 2]}…{text[width // 2 + 1 - width :]}"


def headed(figure: Figure, heading: str, width: int) -> None:
    figure.suptitle(fitted(heading, width), x=0.01, ha="left", weight="bold", color=INK, **AS_TYPED)


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(FAINT)
    axes.tick_params(color=FAINT, labelcolor=INK, labelsize=9)
    axes.grid(axis="y", color=GRID, linewidth=0.6)
    axes.set_axisbelow(True)


def tick_amounts(axis: Axis, shares: bool = False) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    percents = FuncFormatter(lambda share, _: Formatter.fix_minus(f"{100 * share:z.4g}%"))
    axis.set_major_formatter(percents if shares else _Amounts())


def tick_places(axis: Axis, places: ArrayLike) -> None:
    """Tick dates as dates, and small whole numbers such as years or weeks without separators or decimals."""
    values = np.asarray(places)
    if values.dtype.kind == "M":
        axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axis.set_major_formatter(ConciseDateFormatter(locator))
        return
    tick_amounts(axis)
    if (values % 1 == 0).all() and np.abs(values).max(initial=0) < 10_000:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        axis.set_major_formatter("{x:z.0f}")


def as_svg(figure: Figure) -> bytes:
    """The figure as SVG, with the same bytes every time.

    Text stays text, so the browser finds a font for any script.
    The background is white, since a browser that forces its own colours does not change those of a picture.
    """
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support", UserWarning)
        figure.savefig(file, format="svg", facecolor="white", metadata=dict.fromkeys(_METADATA))
    return file.getvalue()
