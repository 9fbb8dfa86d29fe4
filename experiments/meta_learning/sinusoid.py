"""MAML's sinusoid (Finn, Abbeel and Levine 2017): squared error on new waves after ten steps."""

import numpy as np
import pandas as pd

from experiments.helpers.intervals import mean_and_interval
from experiments.helpers.options import task_seed, training_parser
from experiments.helpers.shelf import Shelf
from fewbayes.methods import MAML

SHOTS, QUERIES = 5, 100
SHARED = {"hidden": (40, 40), "prediction_steps": 10, "learning_rate": 3e-3, "calibrate": False}
METHODS = {
    "fixed-steps": MAML(**SHARED, inner_steps=5, inner_lr=0.01),
    "learnt-steps": MAML(**SHARED, exact_rank=0),
}


def wave(rng: np.random.Generator, rows: int = SHOTS + 10) -> tuple[np.ndarray, np.ndarray]:
    x = rng.uniform(-5, 5, (rows, 1))
    return x, rng.uniform(0.1, 5) * np.sin(x[:, 0] - rng.uniform(0, np.pi))


def main() -> None:
    args = training_parser(__doc__, METHODS).parse_args()
    rng = np.random.default_rng(task_seed(args))
    tasks = [wave(rng, SHOTS + QUERIES) for _ in range(5 if args.quick else 600)]
    print(f"{SHOTS}-shot MSE after 10 steps, on {len(tasks)} waves")
    for name in args.methods:
        episodes = {"shots": SHOTS, "tasks_per_step": 25}
        prior, seconds = Shelf(args).fit("sinusoid", wave, method=METHODS[name], steps=5000, **episodes)
        errors = pd.Series(
            np.mean((prior.adapt((x[:SHOTS], y[:SHOTS])).predict(x[SHOTS:]).mean - y[SHOTS:]) ** 2)
            for x, y in tasks
        )
        print(f"{name}: {mean_and_interval(errors, 3)}, after {seconds:.0f} CPU seconds of training")


if __name__ == "__main__":
    main()
