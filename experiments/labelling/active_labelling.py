"""Labels chosen by `suggest` against random ones, on held-out tasks and rows outside the pool.

Curves: each fifth of the tasks is held out in turn. A task's rows are split at random into a pool and
rows to score, five times over, and labels are picked from the pool in one batch.
Text: the prior learns from half of banking77's classes. A task is 20 of the others, each with 40 texts in
the pool and 20 to score. It starts from one label of each class, which count, and adds ten at a time.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import fewbayes
from experiments.helpers.intervals import against
from experiments.helpers.options import parser

CURVES = ("berkeley_growth", "canadian_weather")
BATCHES = {"4 chosen": (4, "variance"), "4 random": (4, "random"), "6 random": (6, "random")}
WAYS, POOLED, SCORED, BATCH = 20, 40, 20, 10


def curve_errors(path: Path, quick: bool) -> pd.DataFrame:
    """Mean absolute error, with a row for each task."""
    table, rng = pd.read_csv(path), np.random.default_rng(0)
    task, target = table.columns[0], table.columns[-1]
    if quick:  # Ten tasks are kept, with about fifteen rows of each.
        table = table[table[task].isin(table[task].unique()[:10])]
        table = table[table.groupby(task).cumcount() % (len(table) // 150) == 0]
    errors = []
    for fold in np.array_split(rng.permutation(table[task].unique().tolist()), 5)[: 1 if quick else 5]:
        held_out = table[task].isin(fold)
        prior = fewbayes.fit(table[~held_out], task=task, target=target, steps=10 if quick else None)
        for name, rows in list(table[held_out].groupby(task))[: 2 if quick else None]:
            for seed in rng.integers(2**31, size=1 if quick else 5).tolist():
                pool = rows.sample(frac=0.5, random_state=seed)
                scored = rows.drop(pool.index)
                for policy, (n, strategy) in BATCHES.items():
                    chosen = prior.adapt().suggest(pool.drop(columns=target), n, strategy, seed=seed)
                    prediction = prior.adapt(pool.loc[chosen.index]).predict(scored)
                    errors.append((name, policy, np.abs(prediction.mean - scored[target]).mean()))
    return pd.DataFrame(errors).pivot_table(values=2, index=0, columns=1).rename_axis(columns=None)


def text_errors(path: Path, quick: bool) -> pd.DataFrame:
    """Per cent of texts given the wrong class, with a row for each task."""
    rng = np.random.default_rng(0)
    table = pd.read_csv(path)[["text", "label"]].drop_duplicates("text").sample(frac=1, random_state=0)
    base, novel = np.split(rng.permutation(sorted(table["label"].unique())), [38])
    base_rows = table[table["label"].isin(base)].groupby("label").head(4 if quick else 30)
    prior = fewbayes.fit(base_rows, text="text", target="label")
    pooled, scored_each = (6, 1) if quick else (POOLED, SCORED)
    table = table.groupby("label").head(pooled + scored_each)
    errors = []
    for seed in range(2 if quick else 20):
        rows = table[table["label"].isin(rng.choice(novel, WAYS, replace=False))].sample(
            frac=1, random_state=rng
        )
        scored = rows.groupby("label").head(scored_each)
        pool, found = rows.drop(scored.index), {}
        for name, strategy, counts in (("chosen", "variance", (50, 70)), ("random", "random", (50, 70, 100))):
            labelled = pool.groupby("label").head(1).index
            while len(labelled) < max(counts):
                left = pool.drop(index=labelled, columns="label")
                batch = prior.adapt(pool.loc[labelled]).suggest(
                    left, BATCH, strategy, seed=100 * seed + len(labelled)
                )
                labelled = labelled.append(batch.index)
                if len(labelled) in counts:
                    guesses = prior.adapt(pool.loc[labelled]).predict(scored).label
                    found[f"{len(labelled)} {name}"] = 100 * (guesses != scored["label"]).mean()
        errors.append(found)
    return pd.DataFrame(errors)


def main() -> None:
    options = parser(__doc__)
    options.add_argument(
        "names", nargs="*", help="of berkeley_growth, canadian_weather and banking77; default: all"
    )
    args = options.parse_args()
    for name in args.names or (CURVES if args.quick else (*CURVES, "banking77")):
        if name == "banking77":
            errors = text_errors(args.data / "text" / f"{name}.csv", args.quick)
            print(f"\n{name}: error rate in %, {len(errors)} tasks\n{against(errors, '100 random', 1)}")
        else:
            errors = curve_errors(args.data / "tabular" / f"{name}.csv", args.quick)
            print(f"\n{name}: mean absolute error, {len(errors)} tasks\n{against(errors, '6 random', 2)}")


if __name__ == "__main__":
    main()
