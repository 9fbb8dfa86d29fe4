"""The time to segment an image, over the encoder's own pass; and the peak memory of the command.

The encoder's pass is DINOv2-small on about 800 patches, with no reading or resizing. An image's time covers
reading it, its probabilities, its labels and its areas. The memory is taken on made-up images.
"""

import logging
import math
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from transformers import AutoModel

import fewbayes
from benchmarks.helpers.mask_sets import EXAMPLES, UNLABELLED, draw_set, mask_sets, set_parser
from benchmarks.helpers.measuring import FEWBAYES, cost_of, seconds, show

PATCHES, PATCH_SIDE, REPEATS = 800, 14, 3
MANY, LARGE_SIDE = 500, 8000


def time_ratio(table: pd.DataFrame, encoder: torch.nn.Module) -> tuple[float, float]:
    """The seconds for an image, and that over the encoder's. The best of several turns counts."""
    posterior = fewbayes.adapt(table[:1], image="image", mask="mask", unlabelled=UNLABELLED)
    scored = table[EXAMPLES:]
    sizes = [Image.open(path).size for path in scored["image"]]
    shapes = [
        [PATCH_SIDE * round(side * math.sqrt(PATCHES / math.prod(size))) for side in size] for size in sizes
    ]

    def segment() -> None:
        prediction = posterior.predict(scored)
        list(prediction.probs), list(prediction.label), prediction.to_frame()

    @torch.inference_mode()
    def encode() -> None:
        for shape in shapes:
            encoder(torch.ones(1, 3, *shape))

    ours, its = np.min([(seconds(segment), seconds(encode)) for _ in range(REPEATS)], 0)
    return ours / len(scored), ours / its


def show_memory(folder: Path) -> None:
    draw_set(folder, "nuclei", MANY + 1)
    first, *others = sorted((folder / "masks").iterdir())
    for mask in others:
        mask.unlink()
    (large := folder / "large").mkdir()
    shutil.copy(folder / "images" / first.name, large)
    tile = np.asarray(Image.open(folder / "images" / others[0].name).convert("RGB"))
    padding = [(0, LARGE_SIDE - side) for side in tile.shape[:2]]
    Image.fromarray(np.pad(tile, [*padding, (0, 0)], "symmetric")).save(large / "large.png", compress_level=1)
    for what, images in ((f"{MANY} images", "images"), (f"one of {LARGE_SIDE:,} by {LARGE_SIDE:,}", "large")):
        cost = cost_of(
            [*FEWBAYES, "predict", folder / images, "--masks", folder / "masks", "-o", folder / "out"]
        )
        show(f"Peak memory for {what}, in {cost.seconds:,.0f} s", cost.megabytes / 1024, 3, "GB")


def main() -> None:
    options = set_parser(__doc__)
    options.add_argument("--memory", action="store_true", help="measure the memory in place of the time")
    args = options.parse_args()
    logging.getLogger("fewbayes").setLevel(logging.ERROR)
    if args.memory:
        with tempfile.TemporaryDirectory() as folder:
            return show_memory(Path(folder))
    encoder = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    for name, table in mask_sets(args):
        each, ratio = time_ratio(table, encoder)
        show(f"{name}: {each:.2f} s an image, over the encoder's pass", ratio, 2, "×")


if __name__ == "__main__":
    main()
