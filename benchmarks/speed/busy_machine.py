"""How much longer a fit takes when every core also has another busy process. The limit is 3 times."""

import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd

import fewbayes
from benchmarks.helpers.measuring import seconds
from benchmarks.helpers.options import parser


def wave(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x = rng.uniform(-5, 5, (20, 1))
    return x, rng.uniform(0.1, 5) * np.sin(x[:, 0] + rng.uniform(0, np.pi))


def jobs() -> dict[str, Callable[[], object]]:
    rng, shop, week = np.random.default_rng(0), np.repeat(np.arange(60), 24), np.tile(np.arange(24), 60)
    price = rng.uniform(1, 3, len(shop))
    sold = rng.poisson(rng.lognormal(3, 0.5, 60)[shop] * np.exp(0.02 * week) / price)
    sales = pd.DataFrame({"shop": shop, "week": week, "price": price, "sold": sold})
    x, label = rng.normal(size=(1000, 384)), np.repeat(np.arange(50), 20)
    by_shop = partial(fewbayes.fit, task="shop", target="sold")
    return {
        "counts, with a forecaster": partial(by_shop, sales),
        "two classes": partial(by_shop, sales.assign(sold=sold > 15)),
        "one task of 200 rows": partial(fewbayes.adapt, (x[:200, :8], np.sin(x[:200, 0]) + x[:200, 9] / 9)),
        "new classes of vectors": partial(fewbayes.fit, (x + rng.normal(size=(50, 384))[label] / 3, label)),
        "maml on waves": partial(fewbayes.fit, wave, method="maml", steps=500),
    }


@contextmanager
def busy_cores() -> Iterator[None]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(cores)]
    try:
        yield
    finally:
        for each in others:
            each.kill()
            each.wait()


def main() -> None:
    parser(__doc__).parse_args()
    logging.getLogger("fewbayes").setLevel(logging.ERROR)
    for name, job in jobs().items():
        idle = min(seconds(job), seconds(job))  # the first also imports
        with busy_cores():
            busy = seconds(job)
        print(f"{name}: {idle:.1f} s idle, and {busy / idle:.1f} times as long on busy cores", flush=True)


if __name__ == "__main__":
    main()
