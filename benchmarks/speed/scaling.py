"""Check that ten times the table costs about ten times the time and memory.

Each size runs in a process of its own. Memory is the peak beyond that of a warm-up on a small file.
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import fewbayes
from benchmarks.helpers.measuring import peak_megabytes
from benchmarks.helpers.options import parser

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


def write(path: Path, rows: int) -> None:
    """Twenty columns: a task of 20 rows, 13 numbers, 4 categories, a date and a half-blank target."""
    rng = np.random.default_rng(0)
    numbers = {f"number {each}": rng.normal(size=rows).round(4) for each in range(13)}
    categories = {f"category {each}": rng.choice(list("abcde"), rows) for each in range(4)}
    dates = (np.datetime64("2020-01-01") + rng.integers(0, 900, rows)).astype(str)
    score = np.where(np.arange(rows) % 2, np.nan, numbers["number 0"] + rng.normal(size=rows))
    frame = pd.DataFrame(
        {"task": np.arange(rows) // 20, **numbers, **categories, "date": dates, "score": score}
    )
    WRITERS[path.suffix[1:]](frame, path)


def work(path: Path, whole_job: bool) -> None:
    if whole_job:
        fewbayes.fit(path, task="task", target="score", steps=20).fill(path)
    else:
        fewbayes.read(path)


def cost(warm_up: Path, path: Path, whole_job: bool) -> tuple[float, float]:
    work(warm_up, whole_job)
    memory, start = peak_megabytes(), time.perf_counter()
    work(path, whole_job)
    return time.perf_counter() - start, max(peak_megabytes() - memory, 1)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=20_000, help="of the smaller table")
    options.add_argument("--formats", nargs="+", choices=WRITERS, default=["csv", "parquet"])
    options.add_argument("--whole-job", action="store_true", help="fit for 20 steps and fill, not only read")
    args = options.parse_args()
    sizes = (400, args.rows, 10 * args.rows)
    # Writing happens in a child too: a process starts with its parent's peak of memory.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        for suffix in args.formats:
            paths = [Path(folder, f"{rows}.{suffix}") for rows in sizes]
            list(pool.map(write, paths, sizes))
            small, large = (pool.submit(cost, paths[0], path, args.whole_job).result() for path in paths[1:])
            print(
                f"{suffix}: {sizes[1]:,} rows {small[0]:.2f} s, {small[1]:.0f} MB; "
                f"{sizes[2]:,} rows {large[0]:.2f} s, {large[1]:.0f} MB; "
                f"time x{large[0] / small[0]:.1f}, memory x{large[1] / small[1]:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
