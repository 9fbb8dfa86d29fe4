"""Pictures of predictions: class probabilities, per-pixel maps, and the axis for intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from fewbayes.core.errors import InputError, nearest
from fewbayes.plots.style import AS_TYPED, BLUE, fitted, headed, tidy

# These three limits keep a chart readable.
_MOST_ROWS = 40
_MOST_CLASSES = 20
_MOST_MAPS = 6


def axis_of(rows: pd.DataFrame | NDArray[Any] | None, x: str | ArrayLike | None) -> pd.Series | None:
    """The horizontal axis that the user names or gives, or else the one numeric column that varies."""
    if x is not None and not isinstance(x, str):
        return pd.Series(np.ravel(x), name="")
    if isinstance(rows, np.ndarray) and rows.ndim == 2:
        rows = pd.DataFrame(rows).add_prefix("x")
    if not isinstance(rows, pd.DataFrame):
        return None
    if x is not None and x not in rows:
        raise InputError(f"The rows have no column {x!r}. {nearest(x, rows.columns)}")
    columns = [_ordered(rows[name]) for name in (rows.columns if x is None else [x])]
    varying = [column for column in columns if column.nunique() > 1]
    if x is not None and not varying:
        raise InputError(f"The column {x!r} does not hold numbers or dates that vary; name another.")
    return varying[0].reset_index(drop=True) if len(varying) == 1 else None


def _ordered(column: pd.Series) -> pd.Series:
    return column if column.dtype.kind == "M" else pd.to_numeric(column, errors="coerce")


def probabilities(probs: NDArray[np.float64], classes: Sequence[object], target: str) -> Figure:
    """The first rows' probabilities of their likeliest classes, beside the confidence of all rows."""
    shown = probs[:_MOST_ROWS]
    likely = np.sort(np.argsort(-shown.max(0))[:_MOST_CLASSES])
    figure = Figure(figsize=(11, max(3.8, 1.6 + 0.25 * len(likely))), layout="constrained")
    grid, spread = figure.subplots(1, 2, width_ratios=[2.2, 1])
    extent = (0.5, len(shown) + 0.5, len(likely) - 0.5, -0.5)
    image = grid.imshow(shown[:, likely].T, cmap="Blues", vmin=0, vmax=1, aspect="auto", extent=extent)
    grid.set_yticks(range(len(likely)), [fitted(classes[index], 30, 1) for index in likely], **AS_TYPED)
    grid.locator_params(axis="x", integer=True)
    grid.set_xlabel(f"the first {len(shown)} of {len(probs):,} rows" if len(probs) > len(shown) else "row")
    figure.colorbar(image, ax=grid, label="probability")
    spread.hist(probs.max(1), bins=20, range=(0, 1), color=BLUE)
    spread.set(xlabel="probability of the predicted class", ylabel="rows")
    tidy(spread)
    headed(figure, f"Predicted probabilities of {target}", 90)
    return figure


def maps(predicted: NDArray[Any], spread: NDArray[np.float64]) -> Figure:
    """The first rows' predicted images or class maps, above their uncertainty."""
    count = min(len(predicted), _MOST_MAPS)
    figure = Figure(figsize=(2.2 * count + 1.2, 4.2), layout="constrained")
    panels = figure.subplots(2, count, squeeze=False)
    colours = "gray" if predicted.dtype.kind == "f" else "tab20"
    for row, values, name, cmap in zip(
        panels, (predicted, spread), ("prediction", "uncertainty"), (colours, "magma"), strict=True
    ):
        for panel, picture in zip(row, values, strict=False):
            flat = picture.reshape(-1, picture.shape[-1])
            image = panel.imshow(
                flat, cmap=cmap, vmin=values.min(), vmax=values.max(), interpolation="nearest"
            )
            panel.set_axis_off()
        figure.colorbar(image, ax=list(row), label=name, shrink=0.8)
    return figure
