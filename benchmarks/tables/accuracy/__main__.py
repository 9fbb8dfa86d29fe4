"""Score fewbayes on public grouped tables, against mixed models, forests and forecasters.

fewbayes is told the task, the target and the time, and not the kind of target. `ratio` is its CRPS over
that of the best rival, picked with hindsight for each table and situation; every task counts equally.
`coverage` is the share of 90% intervals that hold the truth, and `impossible` the share that reach
values which cannot occur. The tables and the rivals need benchmarks/requirements.txt.
"""

import logging
import time
from pathlib import Path

import numpy as np
import pandas as pd

import fewbayes
from benchmarks.helpers.options import parser
from benchmarks.helpers.quantiles import LEVELS
from benchmarks.tables.accuracy import situations, tables
from benchmarks.tables.accuracy.rivals import Learner, rivals
from benchmarks.tables.accuracy.selection import add_table_flags, chosen_tables
from benchmarks.tables.accuracy.situations import SITUATIONS, Episode, Predictor
from benchmarks.tables.accuracy.tables import Table

Trials = list[tuple[pd.DataFrame, list[Episode]]]


def learn(train: pd.DataFrame, table: Table) -> Predictor:
    prior = fewbayes.fit(train, task=train.columns[0], target=train.columns[-1], time=table.time)
    return lambda labelled, rows: prior.adapt(labelled).predict(rows).quantile(LEVELS)


def score(learner: Learner, table: Table, trials: Trials, entered: tuple[str, ...]) -> pd.DataFrame:
    """Mean scores, with a row for each situation that the table has and the learner enters."""
    records, possible = [], situations.possible_range(table)
    for train, episodes in trials:
        if episodes := [episode for episode in episodes if episode.situation in entered]:
            start = time.process_time()
            predict = learner(train, table)
            seconds = time.process_time() - start
        for episode in episodes:
            scores = situations.scores(predict, episode, possible)
            records.append({"situation": episode.situation, **scores, "fit_seconds": seconds})
    return pd.DataFrame(records).groupby("situation", sort=False).mean() if records else pd.DataFrame()


def against_rivals(table: Table, wanted: list[str], cheap: bool) -> pd.DataFrame:
    trials = list(situations.trials(table, wanted))
    ours = score(learn, table, trials, SITUATIONS)
    if ours.empty:
        return ours
    losses = pd.DataFrame(index=ours.index)
    for name, (learner, entered) in rivals(table, cheap).items():
        losses[name] = score(learner, table, trials, entered).get("crps", np.nan)
    return ours.assign(
        table=table.name, ratio=ours.crps / losses.min(axis=1), best_rival=losses.idxmin(axis=1)
    )


def summary(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each situation, and one for all. Ratios are averaged geometrically."""
    with_all = pd.concat([results, results.rename(lambda _: "all")])
    return with_all.groupby("situation", sort=False).agg(
        cases=("ratio", "size"),
        ratio=("ratio", lambda ratios: np.exp(np.log(ratios).mean())),
        median=("ratio", "median"),
        best=("ratio", "min"),
        worst=("ratio", "max"),
        coverage=("coverage", "mean"),
        under_83_percent=("coverage", lambda shares: (shares < 0.83).sum()),
        impossible=("impossible", "mean"),
        median_fit_cpu_s=("fit_seconds", "median"),
        slowest_fit_cpu_s=("fit_seconds", "max"),
    )


def main() -> None:
    options = parser(f"{__doc__}\n{situations.__doc__}")
    options.prog = f"python -m {__package__}"
    add_table_flags(options)
    options.add_argument("--situations", nargs="+", choices=SITUATIONS, default=SITUATIONS)
    options.add_argument("--cheap", action="store_true", help="only the quick rivals, as when tuning")
    options.add_argument("--write", type=Path, help="write the tables to this folder, and score nothing")
    args = options.parse_args()
    logging.getLogger("fewbayes").setLevel(logging.ERROR)
    if args.write:
        return tables.write(chosen_tables(args), args.write)
    results = []
    for table in chosen_tables(args):
        for situation, row in (result := against_rivals(table, args.situations, args.cheap)).iterrows():
            print(
                f"{table.name:16} {situation:6} ratio {row.ratio:5.2f}  coverage {row.coverage:4.0%}  "
                f"impossible {row.impossible:4.0%}  fit {row.fit_seconds:4.1f} s  against {row.best_rival}",
                flush=True,
            )
        results += [result] if len(result) else []
    if not results:
        options.error("none of these tables has those situations")
    print(f"\n{summary(pd.concat(results)).round(3).to_string()}")


if __name__ == "__main__":
    main()
