"""The time and memory of `predict --cluster local`, from Parquet parts to forecasts of 12 days.

Each series has 100 days. A run's time is that of the whole command, and its memory is the peak of its largest
process. The command starts a worker for each core that it may use, so it is held to one core or to two. That
needs Linux.
"""

import os
import tempfile
from pathlib import Path

from benchmarks.helpers.measuring import FEWBAYES, Cost, cost_of, show
from benchmarks.helpers.options import parser
from benchmarks.helpers.retail import HORIZON, sales

SERIES_IN_A_PART = 10_000
ROLES = ["--task", "item", "--target", "sold"]


def written(folder: Path, series: int) -> Path:
    (parts := folder / f"sales-{series}").mkdir()
    for first in range(0, series, SERIES_IN_A_PART):
        sales(min(SERIES_IN_A_PART, series - first), first).to_parquet(parts / f"part-{first}.parquet")
    return parts


def run(what: str, workers: int, *arguments: object) -> Cost:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:workers])
    cost = cost_of([*FEWBAYES, *arguments, "--cluster", "local"])
    os.sched_setaffinity(0, cores)
    print(f"{what:58} {cost.seconds:8.1f} s   {cost.megabytes:6.0f} MB", flush=True)
    return cost


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--series", type=int, default=300_000)
    options.add_argument("--once", action="store_true", help="only the run on two workers, as for a million")
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, series, tenth = Path(name), args.series, args.series // 10
        model, many = folder / "model.fewbayes", written(folder, series)
        run("fit, 3,000 series", 2, "fit", written(folder, 3000), *ROLES, "-o", model)
        ahead = ["--horizon", HORIZON, "-o", folder / "forecasts"]
        saved = [*ahead, "--model", model]
        two = run(f"forecasts, {series:,} series, two workers", 2, "predict", many, *saved)
        show("memory of a worker", two.megabytes * 2**20 / 1e9, 2, "GB")
        if args.once:
            return
        fewer = written(folder, tenth)
        few = run(f"forecasts, {tenth:,} series, two workers", 2, "predict", fewer, *saved)
        show("time of ten times the series", two.seconds / few.seconds, 12, "×")
        one = run(f"forecasts, {series:,} series, one worker", 1, "predict", many, *saved)
        show("time of two workers, over that of one", two.seconds / one.seconds, 1 / 1.6, "×")
        run(
            "totals by region and day",
            2,
            "predict",
            many,
            *saved,
            "--total-by",
            "region",
            "--total-by",
            "day",
        )
        run("forecasts without a saved model", 2, "predict", many, *ahead, *ROLES)
        run(f"fit, {tenth:,} series", 2, "fit", fewer, *ROLES, "-o", folder / "larger.fewbayes")
        run(f"check, {tenth:,} series", 2, "check", fewer, "--model", model, "-o", folder / "checked")


if __name__ == "__main__":
    main()
