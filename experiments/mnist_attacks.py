"""Calibration and attacks on MNIST: a point estimate against `laplace`, `vi`, `dropout` and `ensemble`.

Each is a 784-100-100-10 network on pixels in [0, 1]. The point estimate is Laplace's mode alone.
Finished methods are kept in the file given as --resume, so that a broken run goes on where it stopped.
"""

import json
import time
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from options import parser

import fewbayes
from fewbayes import metrics
from fewbayes.methods import VI, Dropout, Ensemble, Laplace

SHARED = {"hidden": (100, 100), "standardise": False, "batch_size": 128}
LAPLACE = Laplace(samples=30, **SHARED)
METHODS = {
    "point estimate": replace(LAPLACE, temperature=0),
    "laplace": LAPLACE,
    "vi": VI(samples=30, learning_rate=0.005, **SHARED),
    "dropout": Dropout(samples=30, dropout=0.3, **SHARED),
    "ensemble": Ensemble(**SHARED),
}
EPSILONS = [0, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3]
REPORTED = 0.1  # the size of attack in the table


def measured(method, train: tuple, test: tuple, steps: int, attacked_rows: int, pgd_steps: int) -> dict:
    started = time.process_time()
    posterior = fewbayes.adapt(train, method=method, steps=steps)
    seconds = time.process_time() - started
    prediction, y = posterior.predict(test[0]), test[1]
    bins = metrics.reliability(prediction.probs.max(1), prediction.label == y, bins=10)
    shown = bins.rows >= 10
    row = {name: getattr(metrics, name)(prediction.probs, y) for name in ("accuracy", "nll", "ece")}
    curves = {
        "confidence": bins.confidence[shown].tolist(),
        "observed": bins.accuracy[shown].tolist(),
        "fgsm": [],
        "entropy": [],
    }

    x, y = (part[:attacked_rows] for part in test)

    def attacked(epsilon: float, **settings) -> np.ndarray:
        return fewbayes.attack(posterior, x, y, epsilon=epsilon, bounds=(0, 1), **settings)

    for epsilon in EPSILONS:
        prediction = posterior.predict(attacked(epsilon))
        curves["fgsm"].append(float(np.mean(prediction.label == y)))
        curves["entropy"].append(float(prediction.entropy.mean()))
    attacks = {"FGSM": {}, "PGD": {"steps": pgd_steps}, "evading PGD": {"steps": pgd_steps, "evade": 2}}
    for name, settings in attacks.items():
        rows = attacked(REPORTED, **settings)
        row[f"{name} accuracy"] = float(np.mean(posterior.predict(rows).label == y))
        for score in ("entropy", "epistemic"):
            row[f"{name} AUROC {score}"] = fewbayes.detection_auroc(posterior, x, rows, y, score=score)
    return {"row": row | {"training cpu s": seconds}, "curves": curves}


def plot(results: dict, path: Path) -> None:
    figure, (reliability, accuracy, entropy) = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    reliability.plot([0, 1], [0, 1], ":", color="grey")
    for name, result in results.items():
        curves = result["curves"]
        reliability.plot(curves["confidence"], curves["observed"], ".-")
        accuracy.plot(EPSILONS, curves["fgsm"], ".-", label=name)
        entropy.plot(EPSILONS, curves["entropy"], ".-")
    reliability.set(xlabel="confidence", ylabel="accuracy", title="Reliability on clean digits")
    accuracy.set(xlabel="ε", ylabel="accuracy", title="Accuracy under FGSM")
    entropy.set(xlabel="ε", ylabel="mean entropy (nats)", title="Entropy under FGSM")
    accuracy.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--resume", type=Path, help="a JSON file of finished methods")
    args = options.parse_args()
    with np.load(args.data / "mnist.npz") as digits:
        rows = slice(100 if args.quick else None)
        train, test = (
            (digits[f"x_{part}"][rows].reshape(-1, 784) / np.float32(255), digits[f"y_{part}"][rows])
            for part in ("train", "test")
        )
    results = json.loads(args.resume.read_text()) if args.resume and args.resume.exists() else {}
    for name, method in METHODS.items():
        if name not in results:
            small = replace(method, hidden=(8,)), train, test, 3, 10, 2
            results[name] = measured(*small) if args.quick else measured(method, train, test, 3000, 500, 20)
            if args.resume:
                args.resume.write_text(json.dumps(results))
    print(pd.DataFrame({name: result["row"] for name, result in results.items()}).round(3).to_string())
    plot(results, args.out / "mnist-attacks.png")


if __name__ == "__main__":
    main()
