"""Sets of images with masks, as tables of paths."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.helpers.drawn_masks import KINDS
from benchmarks.helpers.options import parser

UNLABELLED = 255
EXAMPLES, IMAGES = 8, 24  # examples come from a set's first eight images, and the others are scored


def set_parser(description: str | None) -> argparse.ArgumentParser:
    options = parser(description, reads_data=True)
    options.add_argument("names", nargs="*", help="the sets to score; by default all")
    options.add_argument("--drawn", action="store_true", help="use made-up sets, on which to choose settings")
    return options


def draw_set(folder: Path, kind: str, count: int) -> None:
    rng = np.random.default_rng(0)
    for number in range(count):
        for part, values in zip(("images", "masks"), KINDS[kind](rng), strict=True):
            (folder / part).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(folder / part / f"{number:03}.png")


def table_of(folder: Path) -> pd.DataFrame:
    return pd.DataFrame(
        {name: sorted(map(str, (folder / f"{name}s").iterdir())) for name in ("image", "mask")}
    )


def mask_sets(args: argparse.Namespace) -> Iterator[tuple[str, pd.DataFrame]]:
    with tempfile.TemporaryDirectory() as made:
        for kind in (args.names or KINDS) if args.drawn else ():
            draw_set(Path(made, kind), kind, IMAGES)
        for folder in sorted((Path(made) if args.drawn else args.data / "masks").iterdir()):
            if folder.is_dir() and (not args.names or folder.name in args.names):
                yield folder.name, table_of(folder)


def read_masks(table: pd.DataFrame) -> list[np.ndarray]:
    return [np.asarray(Image.open(path)) for path in table["mask"]]


def mean_iou(labels: list[np.ndarray], masks: list[np.ndarray]) -> float:
    """Over the labelled pixels of all these images, for each class that either side has."""
    guess, truth = (np.concatenate([each.ravel() for each in side]) for side in (labels, masks))
    guess, truth = guess[truth != UNLABELLED], truth[truth != UNLABELLED]
    pairs = [(guess == each, truth == each) for each in np.union1d(guess, truth)]
    return float(np.mean([(one & other).sum() / (one | other).sum() for one, other in pairs]))
