"""A small `predict` with a saved model, against Python importing PyTorch and pandas. The limit is 1.25.

The table's first column is the task and its last is the target. By default one of 240 rows is made up.
Run `python -m compileall src` first where Python may not write its own caches.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.helpers.measuring import FEWBAYES, cost_of
from benchmarks.helpers.options import parser


def made_up(path: Path) -> Path:
    rng = np.random.default_rng(0)
    patient, week = np.indices((30, 8)).reshape(2, -1)
    weight = (
        rng.normal(70, 6, 30)[patient] - rng.normal(0.6, 0.3, 30)[patient] * week + rng.normal(0, 0.5, 240)
    )
    weight[(patient >= 25) & (week >= 4)] = np.nan
    pd.DataFrame({"patient": patient, "week": week, "weight": weight.round(1)}).to_csv(path, index=False)
    return path


def main() -> None:
    options = parser(__doc__)
    options.add_argument("table", nargs="?", type=Path)
    options.add_argument("--rounds", type=int, default=7, help="in each, the two take turns")
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        table, model = args.table or made_up(Path(folder, "table.csv")), Path(folder, "model.fewbayes")
        task, *_, target = pd.read_csv(table).columns
        cost_of([*FEWBAYES, "fit", table, "--task", task, "--target", target, "-o", model])
        commands = {
            "import torch, pandas": [sys.executable, "-c", "import torch, pandas"],
            "fewbayes predict": [*FEWBAYES, "predict", table, "--model", model],
        }
        rounds = [[cost_of(command) for command in commands.values()] for _ in range(args.rounds)]
    medians = pd.DataFrame(np.median(rounds, 0), list(commands), ["seconds", "CPU seconds", "MB"])
    medians.loc["ratio"] = medians.iloc[1] / medians.iloc[0]
    print(medians.round(2).to_string())


if __name__ == "__main__":
    main()
