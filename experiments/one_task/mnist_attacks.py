"""Calibration and attacks on MNIST: a point estimate against `laplace`, `vi`, `dropout` and `ensemble`.

Each is a 784-100-100-10 network on pixels in [0, 1]. The point estimate is Laplace's mode alone. Clean scores
are on 10,000 digits, and attacks on the first 1,000 of them. The last 10,000 training digits validate.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

import fewbayes
from experiments.helpers import figures
from experiments.helpers.intervals import mean_and_interval
from experiments.helpers.options import training_parser
from experiments.helpers.shelf import Shelf
from fewbayes import metrics
from fewbayes.methods import VI, Dropout, Ensemble, Laplace

SHARED = {"hidden": (100, 100), "standardise": False, "batch_size": 128}
LAPLACE = Laplace(samples=30, **SHARED)
METHODS = {
    "point-estimate": replace(LAPLACE, temperature=0),
    "laplace": LAPLACE,
    "vi": VI(samples=30, learning_rate=0.005, **SHARED),
    "dropout": Dropout(samples=30, dropout=0.3, **SHARED),
    "ensemble": Ensemble(**SHARED),
}
STEPS, TRAINING, ATTACKED = 3000, 50_000, 1000
EPSILONS = [0, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3]
REPORTED = 0.1  # the size of attack in the table


def percent(hits: np.ndarray) -> str:
    return mean_and_interval(pd.Series(100.0 * hits), 1)


def under_attack(posterior, x: np.ndarray, y: np.ndarray, steps: int) -> dict:
    row, attacks = {}, {"FGSM": {}, "PGD": {"steps": steps}, "evading PGD": {"steps": steps, "evade": 2}}
    for name, settings in attacks.items():
        rows = fewbayes.attack(posterior, x, y, epsilon=REPORTED, bounds=(0, 1), **settings)
        row[f"{name} accuracy"] = percent(posterior.predict(rows).label == y)
        for score in ("entropy", "epistemic"):
            row[f"{name} AUROC {score}"] = round(
                fewbayes.detection_auroc(posterior, x, rows, y, score=score), 2
            )
    return row


def main() -> None:
    args = training_parser(__doc__, METHODS).parse_args()
    first = slice(20 if args.quick else None)
    with np.load(args.data / "mnist.npz") as digits:
        known = digits["x_train"], digits["y_train"]
        scored = (
            [each[TRAINING:] for each in known] if args.validation else (digits["x_test"], digits["y_test"])
        )
    parts = [each[:TRAINING] for each in known], scored
    train, (x, y) = ((x[first].reshape(-1, 784) / np.float32(255), y[first]) for x, y in parts)
    figure, [[reliability, accuracy, entropy]] = figures.panels(1, 3, (4, 3.6))
    epsilons = EPSILONS[::3] if args.quick else EPSILONS
    table, few = {}, (x[:ATTACKED], y[:ATTACKED])
    for name in args.methods:
        method = replace(METHODS[name], hidden=(4,)) if args.quick else METHODS[name]
        posterior, seconds = Shelf(args).adapt("mnist", train, method=method, steps=STEPS)
        clean = posterior.predict(x)
        bins = metrics.reliability(clean.probs.max(1), clean.label == y)
        table[name] = {
            "accuracy": percent(clean.label == y),
            "NLL": mean_and_interval(pd.Series(-clean.log_prob(y)), 3),
            "ECE": round(bins.ece, 3),
            **under_attack(posterior, *few, 2 if args.quick else 20),
            "CPU s": round(seconds),
        }
        grown = [
            posterior.predict(fewbayes.attack(posterior, *few, epsilon=each, bounds=(0, 1)))
            for each in epsilons
        ]
        figures.draw_reliability(reliability, bins)
        accuracy.plot(epsilons, [np.mean(each.label == few[1]) for each in grown], ".-", label=name)
        entropy.plot(epsilons, [each.entropy.mean() for each in grown], ".-")
    print(pd.DataFrame(table).to_string())
    reliability.set_title("Reliability on clean digits")
    accuracy.set(xlabel="ε", ylabel="accuracy", title="Accuracy under FGSM")
    entropy.set(xlabel="ε", ylabel="mean entropy (nats)", title="Entropy under FGSM")
    accuracy.legend()
    figures.save(figure, args.out, "mnist-attacks")


if __name__ == "__main__":
    main()
