"""Time and memory of the main job, each as a share of the limit that it must keep."""

import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import fewbayes
from benchmarks.helpers.measuring import FEWBAYES, cost_of, show
from benchmarks.helpers.options import parser


def roles(table: pd.DataFrame) -> dict[str, str]:
    return {"task": table.columns[0], "target": table.columns[-1]}


def fitting(tables: dict[str, pd.DataFrame]) -> None:
    for name, table in tables.items():
        start = time.perf_counter()
        fewbayes.fit(table, **roles(table))
        show(f"fit {name}", time.perf_counter() - start, 30, "s")


def adapting(tables: dict[str, pd.DataFrame]) -> None:
    """The tables take turns, so that a slow second of the machine does not fall on one of them."""

    def episode(table: pd.DataFrame) -> Callable[[], object]:
        prior = fewbayes.fit(table, **roles(table), steps=5)
        examples, rows = table[table.iloc[:, 0] == table.iloc[:, 0].mode()[0]].head(5), table.iloc[:40, 1:-1]
        return lambda: prior.adapt(examples).predict(rows)

    episodes = [episode(table) for table in tables.values()]
    rounds = [[timeit.repeat(each, number=1, repeat=10) for each in episodes] for _ in range(20)]
    for name, seconds in zip(tables, np.median(rounds, axis=(0, 2)), strict=True):
        show(f"adapt to 5 rows of {name}, predict 40", 1e3 * seconds, 10, "ms")


def predicting(what: str, sizes: list[int]) -> None:
    """`predict`, with the prior learnt from the same file, in which half of the targets are empty."""
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=(len(task), 5)).round(3)
    level, slope = rng.normal(size=(2, len(sizes)))[:, task]
    y = level + slope * x[:, 0] + np.sin(2 * x[:, 1]) + 0.3 * rng.normal(size=len(task))
    table = pd.DataFrame(x, columns=list("abcde")).assign(
        task=task, y=np.where(np.arange(len(y)) % 2, y, np.nan)
    )
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder) / "table.csv", index=False)
        cost = cost_of([*FEWBAYES, "predict", path, "--task", "task", "--target", "y"])
    show(f"predict, {what}", cost.seconds, 60, "s")
    show("  peak memory", cost.megabytes / 1024, 2, "GB")


def main() -> None:
    options = parser(__doc__, reads_data=True)
    options.add_argument("parts", nargs="*", default=["fit", "adapt", "help", "many", "large"])
    options.add_argument("--tables", nargs="+", help="default: all")
    args = options.parse_args()
    paths = sorted((args.data / "tabular").glob("*.csv"))
    tables = {path.stem: pd.read_csv(path) for path in paths if not args.tables or path.stem in args.tables}
    fewbayes.fit([(np.arange(3.0), np.arange(3.0) / 2)] * 2, steps=1)  # imports are not part of a fit
    parts = {
        "fit": lambda: fitting(tables),
        "adapt": lambda: adapting(tables),
        "help": lambda: show(
            "fewbayes --help", np.median([cost_of([*FEWBAYES, "--help"]).seconds for _ in range(5)]), 0.5, "s"
        ),
        "many": lambda: predicting("10,000 tasks of 20 rows", [20] * 10_000),
        "large": lambda: predicting("one task with 50,000 labels among 50 small", [100_000] + [20] * 50),
    }
    for part in args.parts:
        parts[part]()


if __name__ == "__main__":
    main()
