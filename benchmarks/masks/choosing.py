"""Three suggested masks after the first, against three at random.

The pool is a set's first twelve images, and the other twelve are scored by their mean IoU. Each of the first
three images is the first mask in turn, and each such start has two random choices.
"""

import logging

import pandas as pd

import fewbayes
from benchmarks.helpers.mask_sets import UNLABELLED, mask_sets, mean_iou, read_masks, set_parser

POOL, STARTS, RANDOM_CHOICES = 12, 3, 2


def main() -> None:
    args, rows = set_parser(__doc__).parse_args(), []
    logging.getLogger("fewbayes").setLevel(logging.ERROR)
    for name, table in mask_sets(args):
        pool, scored = table[:POOL], table[POOL:]
        for start in range(STARTS):
            first = fewbayes.adapt(pool.iloc[[start]], image="image", mask="mask", unlabelled=UNLABELLED)
            for seed, strategy in enumerate(["variance", *["random"] * RANDOM_CHOICES], start * POOL):
                labels = first.update(first.suggest(pool, 3, strategy, seed=seed)).predict(scored).label
                rows.append(
                    {
                        "set": name,
                        "start": start,
                        "strategy": strategy,
                        "iou": mean_iou(list(labels), read_masks(scored)),
                    }
                )
    results = pd.DataFrame(rows).pivot_table("iou", ["set", "start"], "strategy")
    gains = results["variance"] - results["random"]
    print(results.groupby("set").mean().round(3), results.mean().round(3), sep="\n\n")
    print(f"Suggested masks gain {gains.mean():+.3f}, with a standard error of {gains.sem():.3f}.")


if __name__ == "__main__":
    main()
