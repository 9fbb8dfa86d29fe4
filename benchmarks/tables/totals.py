"""How often the 90% interval for a task's total holds it, on the tables of the accuracy benchmark.

The total is that of a task's rows whose labels are hidden:

    fill    in a held-out task, all but three rows chosen at random
    start   in a held-out task, all but the first three rows
    future  in every task, the last fifth of the calendar
"""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd

import fewbayes
from benchmarks.helpers.options import parser
from benchmarks.tables.accuracy.selection import add_table_flags, chosen_tables


def trials(
    table: pd.DataFrame, time: str | None, calendar: bool, folds: int
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame, dict[str, pd.Series]]]:
    """Rows to fit on, rows to score on, and for each situation which of those are hidden."""
    rng, task = np.random.default_rng(0), table.columns[0]
    names = rng.permutation(sorted(table[task].unique()))
    shots = 3 if table[task].value_counts().median() > 5 else 2
    for fold in range(folds):
        tested = table[table[task].isin(names[fold::folds])]
        orders = {"fill": tested.sample(frac=1, random_state=fold)}
        orders |= {"start": tested.sort_values(time, kind="stable")} if time else {}
        hidden = {name: rows.groupby(task).cumcount().sort_index() >= shots for name, rows in orders.items()}
        yield table.drop(index=tested.index), tested, hidden
    if calendar:
        dates = np.sort(table[time].unique())
        later = table[time] >= dates[-max(2, len(dates) // 5)]
        yield table[~later], table, {"future": later}


def coverage(table: pd.DataFrame, time: str | None, calendar: bool, folds: int) -> pd.Series:
    task, target, found = table.columns[0], table.columns[-1], []
    for learnt, tested, situations in trials(table, time, calendar, folds):
        prior = fewbayes.fit(learnt, task=task, target=target, time=time)
        for name, hidden in situations.items():
            totals = prior.predict(tested.assign(**{target: tested[target].mask(hidden)})).total(by=task)
            truth = tested[hidden].groupby(task)[target].sum()[totals.rows[task]].to_numpy()
            lower, upper = totals.interval(0.9)
            found.append(pd.Series((lower <= truth) & (truth <= upper), [name] * len(truth)))
    return pd.concat(found).groupby(level=0).mean()


def main() -> None:
    options = parser(__doc__)
    add_table_flags(options)
    options.add_argument("--folds", type=int, default=2)
    args = options.parse_args()
    logging.getLogger("fewbayes").setLevel(logging.ERROR)
    results = {}
    for table in chosen_tables(args):
        results[table.name] = found = coverage(table.rows, table.time, table.calendar, args.folds)
        print(table.name, *(f"{situation} {share:.0%}" for situation, share in found.items()), flush=True)
    shares = pd.DataFrame(results).T
    print(
        shares.agg(["count", "mean", "min"]).round(3), f"Mean of all: {shares.stack().mean():.1%}", sep="\n"
    )


if __name__ == "__main__":
    main()
