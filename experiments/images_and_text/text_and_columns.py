"""A made-up table in which both a text and a column matter: the two together, beside each alone.

The texts are real, from four intents of BANKING77. The sum of money beside each, and a column of noise,
are drawn at random. A message's team follows from its intent and from whether the sum is large, and the
hours that it takes are the intent's own plus a multiple of the sum.
"""

import numpy as np
import pandas as pd

import fewbayes
from experiments.helpers.options import parser
from fewbayes import metrics

INTENTS = 4
READINGS = {
    "both": {"text": "text"},
    "text": {"text": "text", "ignore": ["sum", "noise"]},
    "columns": {"ignore": ["text"]},
}


def made_up(texts: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    intents = rng.choice(texts["label"].unique(), INTENTS, replace=False)
    rows = texts[texts["label"].isin(intents)].sample(count, random_state=seed)
    intent, money = pd.factorize(rows["label"])[0], rng.uniform(0, 1000, count)
    return rows[["text"]].assign(
        sum=money,
        noise=rng.normal(size=count),
        team=[f"T{each}" for each in 2 * intent + (money > 500)],
        hours=10 + 3 * intent + money / 100 + rng.normal(size=count),
    )


def scores(rows: pd.DataFrame, labels: int, reading: dict) -> dict[str, float]:
    examples, queries = rows.iloc[:labels], rows.iloc[labels:]
    teams, hours = (
        fewbayes.adapt(examples.drop(columns=other), target=target, **reading).predict(queries)
        for target, other in [("team", "hours"), ("hours", "team")]
    )
    truth, (lower, upper) = pd.Index(teams.classes).get_indexer(queries["team"]), hours.interval(0.9)
    return {
        "accuracy": metrics.accuracy(teams.probs, truth),
        "log loss": metrics.nll(teams.probs, truth),
        "ece": metrics.ece(teams.probs, truth),
        "rmse": np.sqrt(np.mean((hours.mean - queries["hours"]) ** 2)),
        "90% cover": queries["hours"].between(lower, upper).mean(),
    }


def main() -> None:
    args = parser(__doc__).parse_args()
    texts = pd.read_csv(args.data / "text" / "banking77.csv")
    labels, scored, tables = (32, 30, 1) if args.quick else (80, 200, 3)
    made = [made_up(texts, labels + scored, seed) for seed in range(tables)]
    table = {
        name: pd.DataFrame(
            [scores(rows, labels, reading | {"steps": 5} if args.quick else reading) for rows in made]
        ).mean()
        for name, reading in READINGS.items()
    }
    print(pd.DataFrame(table).T.round(3))


if __name__ == "__main__":
    main()
