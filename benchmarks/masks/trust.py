"""Whether the areas' intervals and the `quality` of segmented images can be trusted.

Each set is learnt from each of its first three masks, and from its first and its second four. Sixteen other
images are scored. `covered` is the share of areas that their 90% interval holds, and `width` is an interval's
median width over its area. Pixels that a true mask leaves unlabelled count as they were predicted.
`ranking` is Spearman's correlation of `quality` with each image's mean IoU.
"""

import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.stats import spearmanr

import fewbayes
from benchmarks.helpers.drawn_masks import scribbled
from benchmarks.helpers.mask_sets import EXAMPLES, UNLABELLED, mask_sets, mean_iou, read_masks, set_parser

EPISODES = [[0], [1], [2], [0, 1, 2, 3], [4, 5, 6, 7]]


def with_scribbles(examples: pd.DataFrame, folder: str) -> pd.DataFrame:
    paths, rng = [str(Path(folder, f"{row}.png")) for row in examples.index], np.random.default_rng(0)
    for path, mask in zip(paths, read_masks(examples), strict=True):
        Image.fromarray(scribbled(mask, rng, UNLABELLED)).save(path)
    return examples.assign(mask=paths)


def scores(examples: pd.DataFrame, scored: pd.DataFrame) -> dict[str, float]:
    posterior = fewbayes.adapt(examples, image="image", mask="mask", unlabelled=UNLABELLED)
    prediction, masks = posterior.predict(scored), read_masks(scored)
    table, classes, labels = prediction.to_frame(), prediction.classes, list(prediction.label)
    masks = [np.where(np.isin(mask, classes), mask, UNLABELLED) for mask in masks]
    truth = [
        (mask[..., None] == classes).sum((0, 1)) + probs[mask == UNLABELLED].sum(0).round()
        for mask, probs in zip(masks, prediction.probs, strict=True)
    ]
    area, lower, upper = (
        table[[f"area_{each}{end}" for each in classes]].to_numpy() for end in ("", "_lower", "_upper")
    )
    ious = [mean_iou([label], [mask]) for label, mask in zip(labels, masks, strict=True)]
    return {
        "iou": np.mean(ious),
        "quality": table["quality"].mean(),
        "ranking": spearmanr(table["quality"], ious).statistic,
        "covered": np.mean((lower <= truth) & (truth <= upper)),
        "width": np.median((upper - lower) / area.clip(1)),
    }


def main() -> None:
    options = set_parser(__doc__)
    options.add_argument("--scribbles", action="store_true", help="learn from a few strokes of each mask")
    args, rows = options.parse_args(), []
    logging.getLogger("fewbayes").setLevel(logging.ERROR)
    for name, table in mask_sets(args):
        for episode in EPISODES:
            with tempfile.TemporaryDirectory() as folder:
                examples = table.iloc[episode]
                examples = with_scribbles(examples, folder) if args.scribbles else examples
                rows.append({"set": name, "masks": len(episode), **scores(examples, table[EXAMPLES:])})
    results = pd.DataFrame(rows).groupby(["set", "masks"]).mean()
    print(results.round(3), results.groupby("masks").mean().round(3), results.mean().round(3), sep="\n\n")


if __name__ == "__main__":
    main()
