"""With default settings, the loss stays finite on five seeds, and memory stays level over 1,000 steps."""

import logging
import resource

import numpy as np

import fewbayes
from benchmarks.helpers.options import parser

METHODS = ["MAML", "MAMLNoise", "VERSA", "ABML", "PLATIPUS", "EMAML", "BFA", "BMAML", "AGILE"]
TASKS = 2  # So few tasks a step keep this short, and small batches are also the noisiest.


def peak_by_step(method: str, seed: int, steps: int) -> list[int]:
    peaks = []

    def wave(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        x = rng.uniform(-5, 5, 20)
        return x, rng.uniform(0.1, 5) * np.sin(x - rng.uniform(0, np.pi))

    settings = getattr(fewbayes.methods, method)
    fewbayes.fit(wave, method=settings(calibrate=False), seed=seed, steps=steps, tasks_per_step=TASKS)
    return peaks[-steps * TASKS :: TASKS]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("methods", nargs="*", default=METHODS, help="classes of fewbayes.methods")
    stops: list[logging.LogRecord] = []
    logging.getLogger("fewbayes").addFilter(lambda record: stops.append(record) or True)
    for method in options.parse_args().methods:
        stops.clear()
        peaks = peak_by_step(method, 0, 1000)
        for seed in range(1, 5):
            peak_by_step(method, seed, 100)
        stopped = sum("no longer finite" in record.getMessage() for record in stops)
        growth = peaks[-1] / peaks[100]
        print(f"{method:10} peak memory, step 1,000 over step 100: {growth:.3f}; stopped: {stopped} of 5")


if __name__ == "__main__":
    main()
