"""Drawing that several experiments share."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fewbayes import metrics

FEWEST_IN_A_BIN = 20


def panels(rows: int, columns: int, size: tuple[float, float], **shared: bool | str):
    """A figure, and its axes (rows, columns), each of `size` inches."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def save(figure: Figure, folder: Path, name: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{name}.png", dpi=90)


def draw_reliability(axes: Axes, bins: metrics.Reliability, **style) -> None:
    shown = bins.rows >= FEWEST_IN_A_BIN
    axes.plot([0, 1], [0, 1], ":", color="grey", linewidth=1)
    axes.plot(bins.confidence[shown], bins.accuracy[shown], ".-", **style)
    axes.set(xlabel="confidence", ylabel="accuracy")
