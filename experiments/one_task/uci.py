"""`fewbayes.adapt` on the 20 standard splits of three UCI regression sets, beside published MC dropout.

Finished fits are kept in the file given as --resume, so that a broken run goes on where it stopped.
"""

import json
import time
from concurrent.futures import as_completed
from pathlib import Path

import numpy as np
import pandas as pd

import fewbayes
from experiments.helpers.workers import one_thread_each, parallel_parser

PUBLISHED = {"concrete": -2.93, "energy": -1.21, "yacht": -1.25}  # Gal and Ghahramani's released results


def scored(data: Path, name: str, split: int, method: str, steps: int | None) -> dict:
    with np.load(data / "uci" / f"{name}.npz") as table:
        x, y, train, test = table["x"], table["y"], table["train_idx"][split], table["test_idx"][split]
    started = time.process_time()
    posterior = fewbayes.adapt((x[train], y[train]), method=method, seed=split, steps=steps)
    seconds = time.process_time() - started
    prediction = posterior.predict(x[test])
    lower, upper = prediction.interval(0.9)
    return {
        "chosen": posterior.method.name,
        "log_likelihood": float(prediction.log_prob(y[test]).mean()),
        "rmse": float(np.sqrt(np.mean((prediction.mean - y[test]) ** 2))),
        "coverage": float(np.mean((lower <= y[test]) & (y[test] <= upper))),
        "cpu_seconds": seconds,
    }


def main() -> None:
    options = parallel_parser(__doc__)
    options.add_argument("--method", default="auto")
    options.add_argument("--splits", type=int, default=20, help="use only the first so many")
    options.add_argument("--resume", type=Path, help="a JSON file of finished fits")
    args = options.parse_args()
    done = json.loads(args.resume.read_text()) if args.resume and args.resume.exists() else {}
    names, splits, steps = (["yacht"], 1, 10) if args.quick else (list(PUBLISHED), args.splits, None)
    wanted = {
        f"{args.method} {name} {split} {steps}": (name, split) for split in range(splits) for name in names
    }
    with one_thread_each(args) as pool:
        running = {
            pool.submit(scored, args.data, *job, args.method, steps): key
            for key, job in wanted.items()
            if key not in done
        }
        for fit in as_completed(running):
            done[running[fit]] = fit.result()
            if args.resume:
                args.resume.write_text(json.dumps(done))
    fits = [{"set": name, **done[key]} for key, (name, _) in wanted.items()]
    summary = (
        pd.DataFrame(fits)
        .groupby("set")
        .agg(
            log_likelihood=("log_likelihood", "mean"),
            standard_error=("log_likelihood", "sem"),
            rmse=("rmse", "mean"),
            coverage_90=("coverage", "mean"),
            mean_cpu_s=("cpu_seconds", "mean"),
            most_cpu_s=("cpu_seconds", "max"),
            chosen=("chosen", lambda names: ", ".join(f"{n} {c}" for n, c in names.value_counts().items())),
        )
    )
    print(summary.assign(published=summary.index.map(PUBLISHED)).round(3).to_string())


if __name__ == "__main__":
    main()
