"""Time and memory of choosing ten rows from 100,000, beside predicting those rows once."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import fewbayes
from benchmarks.helpers.measuring import peak_megabytes
from benchmarks.helpers.options import parser

STRATEGIES = ("variance", "entropy", "bald", "thompson", "random")


def table(rows: int, classes: bool) -> tuple[fewbayes.Posterior, np.ndarray]:
    """Eight columns; hierarchical-gp with 20 examples."""
    rng = np.random.default_rng(0)

    def task() -> tuple[np.ndarray, np.ndarray]:
        x = rng.normal(size=(20, 8))
        y = x @ rng.normal(size=8) + rng.normal(size=20)
        return x, y > 0 if classes else y

    return fewbayes.fit([task() for _ in range(20)], steps=5).adapt(task()), rng.normal(size=(rows, 8))


def embeddings(rows: int) -> tuple[fewbayes.Posterior, np.ndarray]:
    """384 features; class-blend with three examples of each of 20 classes."""
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((rows + 60, 384), np.float32), np.arange(rows + 60) % 20
    x += 0.3 * rng.standard_normal((20, 384), np.float32)[y]
    return fewbayes.adapt((x[:60], y[:60]), method="class-blend"), x[60:]


def measure(case: str, rows: int) -> str:
    posterior, pool = embeddings(rows) if case == "embeddings" else table(rows, case == "two classes")
    memory, seconds = peak_megabytes(), {}
    for strategy in STRATEGIES:
        start = time.perf_counter()
        posterior.suggest(pool, 10, strategy)
        seconds[strategy] = time.perf_counter() - start
    memory, start = peak_megabytes() - memory, time.perf_counter()
    for part in np.array_split(pool, 10):
        posterior.predict(part)
    unit = time.perf_counter() - start
    times = ", ".join(f"{name} {value:.2f} s ({value / unit:.1f}x)" for name, value in seconds.items())
    return f"{case}: predict {unit:.2f} s; {times}; peak memory +{memory:.0f} MB"


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=100_000)
    args = options.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for case in ("numbers", "two classes", "embeddings"):
            print(fresh.submit(measure, case, args.rows).result(), flush=True)


if __name__ == "__main__":
    main()
