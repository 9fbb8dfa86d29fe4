"""A fit on 60 tasks of one family and an update with 20 of another, against one fit on all 80.

It prints the negative log-likelihood of a row in new tasks of each family, from five examples, and in
brackets the coverage of 90% intervals. For pools, 60 and 20 are classes, tasks are five-way and one-shot, and
the brackets hold the accuracy and the mean confidence. Each figure is a mean over the seeds.

  curves    sinusoids, and then lines
  far       sinusoids, and then lines at other inputs, whose labels are 20 times as large and 300 higher
  vectors   classes that differ along 8 of 32 directions, and then classes that differ along 8 others
  images    Omniglot's characters, and then characters that are thickened and in negative
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import maximum_filter

import fewbayes
from benchmarks.helpers.measuring import timed
from benchmarks.helpers.options import parser

FIRST, FURTHER, ROWS, NOISE, TESTS, WAYS = 60, 20, 20, 0.3, 200, 5
Family = Callable[[np.random.Generator], Any]  # gives a task's (x, y), or a class's x


def sinusoid(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x = rng.uniform(-5, 5, ROWS)
    return x, rng.uniform(0.1, 5) * np.sin(x - rng.uniform(0, np.pi)) + rng.normal(0, NOISE, ROWS)


def line(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x = rng.uniform(-5, 5, ROWS)
    return x, rng.uniform(-3, 3) * x + rng.uniform(-3, 3) + rng.normal(0, NOISE, ROWS)


def far_line(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x, y = line(rng)
    return x + 15, 20 * y + 300


def vectors(first: int) -> Family:
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(32, 32))).Q
    differs, scatter = 1.5 * (np.arange(32) // 8 == first // 8), np.where(np.arange(32) < 16, 1, 3)
    return lambda rng: (differs * rng.normal(size=32) + scatter * rng.normal(size=(ROWS, 32))) @ turn


def characters(folder: Path, seed: int) -> tuple[list[Family], list[Family]]:
    """The two families to learn from, and the two to test on, none of which share a character."""
    with np.load(folder / "omniglot.npz") as file:
        images = np.random.default_rng(seed).permutation(file["images"])[:, :, None]
    changed = 255 - maximum_filter(images, (1, 1, 1, 2, 2))
    quarters = [each[start::4] for start, each in enumerate([images, changed] * 2)]
    families = [lambda rng, own=own: rng.permutation(own[rng.integers(len(own))]) for own in quarters]
    return families[:2], families[2:]


def pool(classes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate(classes), np.arange(len(classes)).repeat(len(classes[0]))


def scores(prior: fewbayes.Prior, family: Family, is_pool: bool, seed: int) -> np.ndarray:
    rng, found = np.random.default_rng([seed, 1]), []
    for _ in range(TESTS):
        if is_pool:
            classes = [family(rng) for _ in range(WAYS)]
            examples, (x, y) = pool([each[:1] for each in classes]), pool([each[1:4] for each in classes])
            prediction = prior.adapt(examples).predict(x)
            others = [np.mean(prediction.label == y), prediction.probs.max(1).mean()]
        else:
            x, y = family(rng)
            prediction, y = prior.adapt((x[:5], y[:5])).predict(x[5:]), y[5:]
            others = [np.mean(abs(prediction.cdf(y) - 0.5) <= 0.45)]
        found.append([-prediction.log_prob(y).mean(), *others])
    return np.mean(found, 0)


def priors(method: str, first: list, further: list, as_data: Callable, batches: int, **options: Any) -> dict:
    """By name, each with its CPU seconds."""

    def updated() -> fewbayes.Prior:
        prior = early[0]
        for batch in range(batches):
            with tempfile.TemporaryDirectory() as folder:
                prior.save(f"{folder}/prior")
                prior = fewbayes.load(f"{folder}/prior").update(as_data(further[batch::batches]))
        return prior

    early = timed(lambda: fewbayes.fit(as_data(first), method=method, **options), time.process_time)
    return {
        "first fit": early,
        "update": timed(updated, time.process_time),
        "one fit": timed(
            lambda: fewbayes.fit(as_data(first + further), method=method, **options), time.process_time
        ),
    }


def main() -> None:
    options = parser(__doc__, reads_data=True)
    options.add_argument("methods", nargs="+")
    options.add_argument("--case", choices=["curves", "far", "vectors", "images"], default="curves")
    options.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options.add_argument("--batches", type=int, default=1, help="updates to share the further tasks among")
    options.add_argument("--steps", type=int)
    options.add_argument("--shots", type=int)
    options.add_argument("--tasks-per-step", type=int)
    given = options.parse_args()
    cases = {"curves": [sinusoid, line], "far": [sinusoid, far_line], "vectors": [vectors(0), vectors(8)]}
    is_pool = given.case in ("vectors", "images")
    asked = {name: getattr(given, name) for name in ("steps", "shots", "tasks_per_step")}
    for method in given.methods:
        found: dict[str, list[np.ndarray]] = {}
        for seed in given.seeds:
            rng = np.random.default_rng(seed)
            taught, tested = [cases[given.case]] * 2 if given.case in cases else characters(given.data, seed)
            tasks = [
                [family(rng) for _ in range(count)]
                for family, count in zip(taught, (FIRST, FURTHER), strict=True)
            ]
            fitted = priors(method, *tasks, pool if is_pool else list, given.batches, seed=seed, **asked)
            for name, (prior, seconds) in fitted.items():
                found.setdefault(name, []).append(
                    [[*scores(prior, each, is_pool, seed), seconds] for each in tested]
                )
        rows = {}
        for name, each in found.items():
            means = np.mean(each, 0)
            cells = [
                f"{loss:.2f} ({', '.join(f'{share:.0%}' for share in rest)})" for loss, *rest, _ in means
            ]
            rows[name] = [*cells, f"{means[0, -1]:.1f}"]
        gaps = (np.array(found["update"]) - found["one fit"])[..., 0]
        rows["gap in each seed"] = [*(" ".join(f"{gap:+.2f}" for gap in each) for each in gaps.T), ""]
        table = pd.DataFrame(rows, index=["first family", "further family", "CPU s"]).T
        print(f"{method}\n{table.to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
