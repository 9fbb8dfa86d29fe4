"""Images under their predicted classes, beside their uncertainty: as a figure, and as a page."""

import base64
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray
from PIL import Image

from fewbayes.core.wording import counted, percent
from fewbayes.plots.pages import write_page
from fewbayes.plots.style import AS_TYPED, COLOURS, FAINT, fitted, headed

Tints = Sequence[str | None]  # for each class: its own colour, "" for any, or None to leave it clear

_SIDE = 420  # of a preview, in pixels; about half the page's width
_BLENDED_SIDE = 2048  # a larger image is thinned out first, as a budget of memory
_OPACITY = 0.4
_UNCERTAINTY = matplotlib.colormaps["magma"]
_PALETTE = (
    *COLOURS[1:],
    COLOURS[0],
    *(to_hex(matplotlib.colormaps["tab20b"](n * 9 % 20)) for n in range(20)),
)


class Preview(NamedTuple):
    quality: float
    name: str
    overlay: bytes  # JPEG files
    uncertainty: bytes


def preview(
    path: str,
    quality: float,
    pixels: NDArray[Any],
    labels: NDArray[np.uint8],
    entropy: NDArray[np.uint8],
    tints: Tints,
) -> Preview:
    step = math.ceil(max(labels.shape) / _BLENDED_SIDE)
    pixels, labels, entropy = (each[::step, ::step] for each in (pixels, labels, entropy))
    black, white = np.quantile(pixels[::3, ::3], [0.001, 0.999])
    shown = ((pixels.astype(np.float32) - np.float32(black)) / np.float32(white - black or 1)).clip(0, 1)
    colours = np.array([to_rgb(each or "black") for each in _colours(tints)], np.float32)
    opacity = np.array([0 if each is None else _OPACITY for each in tints], np.float32)[labels]
    is_outline = (
        np.diff(labels, axis=0, append=labels[-1:]) | np.diff(labels, axis=1, append=labels[:, -1:])
    ) != 0
    opacity[is_outline] *= 2
    overlay = (255 * (shown + opacity[..., None] * (colours[labels] - shown))).astype(np.uint8)
    return Preview(
        quality, Path(path).name, _jpeg(overlay), _jpeg(_UNCERTAINTY(entropy, bytes=True)[..., :3])
    )


def _colours(tints: Tints) -> list[str | None]:
    spare = iter(_PALETTE * 2)
    return [next(spare) if each == "" else each for each in tints]


def _jpeg(values: NDArray[np.uint8]) -> bytes:
    image, file = Image.fromarray(values), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(file, "JPEG", quality=85, subsampling=0)
    return file.getvalue()


def overlay_figure(previews: Sequence[Preview], classes: NDArray[Any], tints: Tints, images: int) -> Figure:
    figure = Figure(figsize=(max(2.1 * len(previews) + 1, 6), 5.2), layout="constrained")
    panels = figure.subplots(2, len(previews), squeeze=False)
    for column, each in zip(panels.T, previews, strict=True):
        for panel, picture in zip(column, (each.overlay, each.uncertainty), strict=True):
            panel.imshow(Image.open(io.BytesIO(picture)))
            panel.set_axis_off()
        column[0].set_title(f"{fitted(each.name, 22, 1)}\nquality {each.quality:.2f}", fontsize=9, **AS_TYPED)
    keys = [Patch(facecolor=colour or "none", edgecolor=FAINT) for colour in _colours(tints)]
    figure.legend(
        keys,
        map(str, classes),
        loc="outside lower center",
        ncols=min(len(keys), 10),
        title="class",
        frameon=False,
    )
    figure.colorbar(ScalarMappable(cmap=_UNCERTAINTY), ax=panels[1].tolist(), label="uncertainty", shrink=0.8)
    headed(
        figure,
        f"The {len(previews)} least sure of {images:,} images"
        if images > len(previews)
        else "Predicted classes, the least sure first",
        90,
    )
    return figure


def write_overlay_page(
    path: Path,
    permissions: int,
    shown: Sequence[tuple[Preview, Sequence[float]]],
    classes: NDArray[Any],
    tints: Tints,
    level: float,
    images: int,
    summary: str,
) -> None:
    """`shown` has each image's preview, and each class's area with the two ends of its interval."""
    write_page(
        path,
        permissions,
        "fewbayes.plots",
        "overlays.html",
        title=f"Outlines of {counted(images, 'image')}",
        summary=summary,
        level=percent(level, 0),
        left_out=images - len(shown),
        classes=list(zip(classes, _colours(tints), strict=True)),
        shown=[(each, np.reshape(areas, (-1, 3)).astype(int).tolist()) for each, areas in shown],
        address=lambda jpeg: "data:image/jpeg;base64," + base64.b64encode(jpeg).decode(),
    )
