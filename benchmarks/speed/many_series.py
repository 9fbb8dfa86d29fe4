"""Forecasts and totals of thousands of series in memory, beside statsforecast's AutoETS.

A saved model forecasts 12 days from 100, and totals them by region and day. Each figure is CPU time on one
thread. AutoETS has no model to save, so its time includes fitting. Both are scored on the next 12 days.
With --earlier, the same is timed with the `src` folder of another checkout, in the same run.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import fewbayes
from benchmarks.helpers.measuring import show, timed
from benchmarks.helpers.options import parser
from benchmarks.helpers.retail import HORIZON, STEPS, sales


def history_and_truth(series: int) -> tuple[pd.DataFrame, np.ndarray]:
    table = sales(series, steps=STEPS + HORIZON)
    is_past = table.groupby("item").cumcount() < STEPS
    return table[is_past].reset_index(drop=True), table["sold"][~is_past].to_numpy()


def scores(truth: np.ndarray, mean: pd.Series, lower: pd.Series, upper: pd.Series) -> str:
    covered = ((lower <= truth) & (truth <= upper)).mean()
    return f"mean absolute error {(mean - truth).abs().mean():.2f}, 90% intervals cover {covered:.1%}"


def measure(series: int, model: Path) -> dict:
    """The first to run fits the model, so that an earlier release and this one use the same."""
    table, truth = history_and_truth(series)
    if not model.exists():
        fewbayes.fit(table[: 500 * STEPS], task="item", target="sold").save(model)
    prior = fewbayes.load(model)
    prior.fill(table[:STEPS], horizon=HORIZON)  # which imports what forecasts need
    filled, filling = timed(lambda: prior.fill(table, horizon=HORIZON), time.process_time)
    prediction = prior.predict(table, horizon=HORIZON)
    total, totalling = timed(lambda: prediction.total(["region", "day"]).to_frame(), time.process_time)
    return {
        "fill": filling,
        "total": totalling,
        "scores": scores(truth, filled["prediction"], filled["lower"], filled["upper"]),
        "rows": filled["prediction"].tolist(),
        "widths": (total["upper"] - total["lower"]).tolist(),
    }


def in_own_process(series: int, model: Path, source: Path | None) -> dict:
    command = [sys.executable, "-m", __spec__.name, "--series", str(series), "--measure", str(model)]
    settings = os.environ | {"OMP_NUM_THREADS": "1"} | ({"PYTHONPATH": str(source)} if source else {})
    found = json.loads(subprocess.run(command, env=settings, capture_output=True, check=True).stdout)
    name = str(source or "fewbayes")
    print(f"{name}: fill {found['fill']:.1f} s, total {found['total']:.1f} s; {found['scores']}", flush=True)
    return found


def auto_ets(series: int) -> float:
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS

    table, truth = history_and_truth(series)
    table = table.assign(unique_id=pd.factorize(table["item"])[0], ds=table["day"], y=table["sold"] * 1.0)
    rival = StatsForecast([AutoETS(season_length=7)], "D", n_jobs=1)
    found, spent = timed(
        lambda: rival.forecast(HORIZON, table[["unique_id", "ds", "y"]], level=[90]), time.process_time
    )
    columns = (found[f"AutoETS{end}"] for end in ("", "-lo-90", "-hi-90"))
    print(f"AutoETS: {spent:.1f} s; {scores(truth, *columns)}")
    return spent


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--series", type=int, default=3000)
    options.add_argument("--earlier", type=Path, help="the src folder of another checkout")
    options.add_argument("--measure", type=Path, help="only time this model file, and print JSON")
    args = options.parse_args()
    if args.measure:
        return print(json.dumps(measure(args.series, args.measure)))
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.fewbayes")
        earlier = args.earlier and in_own_process(args.series, model, args.earlier)
        now = in_own_process(args.series, model, None)
    if earlier:
        ratio = (now["fill"] + now["total"]) / (earlier["fill"] + earlier["total"])
        show("fill and total, over the earlier release's", ratio, 0.2, "×")
        moved = np.abs(np.subtract(now["rows"], earlier["rows"])).sum() / np.sum(earlier["rows"])
        widths = np.sum(now["widths"]) / np.sum(earlier["widths"])
        print(f"Forecasts differ by {moved:.2%}, and the totals' intervals are {widths:.3f} times as wide.")
    show("fill, over AutoETS", now["fill"] / auto_ets(args.series), 1, "×")


if __name__ == "__main__":
    main()
