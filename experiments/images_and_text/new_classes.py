"""New classes of texts and images: fewbayes beside tuned logistic regression and cosine prototypes.

Half of a data set's classes are base classes, and episodes are drawn from the other half. The rivals use the
same encoder, and are tuned on episodes of base classes that have the same shape. They cannot read the names
of classes, so fewbayes also plays with codes such as Q007 for names, with and without base classes.
A data set with ten classes or fewer is used whole, with no base classes and no rivals.

An episode has ten queries of each class, and fifty outsiders from other classes. AUROC says how well the
novelty score tells the two apart. `alarms` is the share of the former that `none_of_these` rejects.
"""

import logging
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

import fewbayes
from experiments.helpers.class_rivals import RIVALS, Classifier, tuned
from experiments.helpers.class_tasks import Rows
from experiments.helpers.labelled_items import base_and_new, embeddings, read_items, roles
from experiments.helpers.options import parser
from fewbayes import metrics

QUERIES, OUTSIDERS, RATES = 10, 50, (0.01, 0.05, 0.2)
MOST_EPISODES, MOST_CLASSES_PLAYED = 100, 800  # These give 100 episodes of five classes, and 40 of twenty.
TUNING_SHARE = 0.3  # Rivals are tuned on this share of the number of episodes that are scored.
Episode = tuple[pd.DataFrame, pd.DataFrame]  # the examples, and the queries
# From examples and queries to a table of the queries: a probability under each label, and other scores.
Entrant = Callable[[pd.DataFrame, pd.DataFrame], tuple[pd.DataFrame, pd.DataFrame]]


def code_for(number: int) -> str:
    return f"Q{number:03}"


def relabelled(rows: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    return rows.assign(label=rows["label"].map(names))


def shapes(new: pd.DataFrame) -> dict[str, list[int]]:
    """For each shape of episode, the number of examples of each class."""
    sizes = new["label"].value_counts()
    ways, most = min(5, len(sizes)), min(20, int(sizes.quantile(0.25)) - QUERIES)
    found = {f"{ways} x 1": [1] * ways, f"{ways} x 5": [5] * ways, f"1, 3, {most}": [1, 3, most]}
    return found | ({"20 x 1": [1] * 20, "20 x 5": [5] * 20} if len(sizes) >= 20 else {})


def episodes(rows: pd.DataFrame, shots: list[int], count: int) -> Iterator[Episode]:
    rng = np.random.default_rng(0)
    groups = [each for each in rows.groupby("label").indices.values() if len(each) >= max(shots) + QUERIES]
    for _ in range(count):
        drawn = [rng.permutation(groups[each]) for each in rng.permutation(len(groups))[: len(shots)]]
        examples = np.concatenate([each[:k] for each, k in zip(drawn, shots, strict=True)])
        yield rows.iloc[examples], rows.iloc[np.concatenate([each[-QUERIES:] for each in drawn])]


def with_outsiders(tasks: Iterator[Episode], rows: pd.DataFrame) -> Iterator[Episode]:
    for seed, (examples, queries) in enumerate(tasks):
        others = rows[~rows["label"].isin(examples["label"])].sample(frac=1, random_state=seed)
        yield examples, pd.concat([queries, others[:OUTSIDERS]])


def product(adapt: Callable, names: dict[str, str]) -> Entrant:
    """fewbayes, which is shown each class under the name that `names` gives it."""
    labels = {name: label for label, name in names.items()}

    def predict(examples: pd.DataFrame, queries: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        prediction = adapt(relabelled(examples, names)).predict(queries)
        alarms = {f"alarms {rate}": prediction.none_of_these(rate) for rate in RATES}
        probs = pd.DataFrame(prediction.probs, columns=[labels[name] for name in prediction.classes])
        return probs, pd.DataFrame({"novelty": prediction.novelty, **alarms})

    return predict


def as_arrays(rows: pd.DataFrame, vectors: pd.DataFrame) -> Rows:
    return vectors.loc[rows.index].to_numpy(), pd.factorize(rows["label"], sort=True)[0]


def rival(classify: Classifier, vectors: pd.DataFrame) -> Entrant:
    def predict(examples: pd.DataFrame, queries: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        probs, novelty = classify(as_arrays(examples, vectors), vectors.loc[queries.index].to_numpy())
        return pd.DataFrame(probs, columns=sorted(set(examples["label"]))), pd.DataFrame({"novelty": novelty})

    return predict


def scores(entrant: Entrant, tasks: list[Episode]) -> dict[str, float]:
    """The queries of all episodes are pooled, since one threshold of novelty must serve them all."""
    probs, truth, others = [], [], []
    for examples, queries in tasks:
        by_label, other = entrant(examples, queries.drop(columns="label"))
        probs.append(by_label.to_numpy())
        truth.append(by_label.columns.get_indexer(queries["label"]))  # An outsider gets -1.
        others.append(other)
    probs, truth, others = np.concatenate(probs), np.concatenate(truth), pd.concat(others)
    known = truth >= 0
    return {
        "accuracy": metrics.accuracy(probs[known], truth[known]),
        "log loss": metrics.nll(probs[known], truth[known]),
        "ECE": metrics.ece(probs[known], truth[known]),
        "AUROC": np.nan if known.all() else metrics.auroc(others["novelty"], ~known),
        **others[known].drop(columns="novelty").mean(),
    }


def results(base: pd.DataFrame, new: pd.DataFrame, most_episodes: int) -> pd.DataFrame:
    """The scores, with a row for each shape of episode and each entrant."""
    labels = sorted({*base["label"], *new["label"]})
    codes = {label: code_for(number) for number, label in enumerate(labels)}
    ours = {"codes, no base": product(partial(fewbayes.adapt, **roles(new)), codes)}
    if len(base):
        vectors = embeddings(base, new)
        for naming, names in {"codes": codes, "names": {label: label for label in labels}}.items():
            ours[naming] = product(fewbayes.fit(relabelled(base, names), **roles(base)).adapt, names)
    table = {}
    for shape, shots in shapes(new).items():
        count, rivals = min(most_episodes, MOST_CLASSES_PLAYED // len(shots)), {}
        if len(base):
            tuning = episodes(base, shots, int(np.ceil(TUNING_SHARE * count)))
            arrays = [(as_arrays(first, vectors), as_arrays(rest, vectors)) for first, rest in tuning]
            rivals = {name: rival(tuned(name, arrays), vectors) for name in RIVALS}
        tasks = list(with_outsiders(episodes(new, shots, count), new))
        table |= {(shape, name): scores(entrant, tasks) for name, entrant in (ours | rivals).items()}
    return pd.DataFrame.from_dict(table, orient="index").rename_axis(["examples", "entrant"])


def summary(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Each entrant's log loss over the better rival's, as a geometric mean, and its worst ECE.

    The ratio leaves out the shape with uneven numbers of examples, which the rivals were not made for.
    """
    table = pd.concat(each.unstack() for each in tables)
    losses = table["log loss"][table.index.str.contains(" x ")]
    ratios = losses.div(losses[list(RIVALS)].min(axis=1), axis=0)
    return pd.DataFrame({"loss ratio": np.exp(np.log(ratios).mean()), "worst ECE": table["ECE"].max()})


def main() -> None:
    options = parser(__doc__)
    options.add_argument("datasets", nargs="*", default=["banking77", "clinc150", "cifar100"])
    args = options.parse_args()
    logging.getLogger("fewbayes").setLevel(logging.ERROR)  # Each episode would repeat the same note.
    with_rivals = []
    for name in ["banking77"] if args.quick else args.datasets:
        rows = read_items(args.data, name, **{"classes": 8, "each": 15} if args.quick else {})
        base, new = base_and_new(rows) if args.quick or rows["label"].nunique() > 10 else (rows[:0], rows)
        table = results(base, new, 2 if args.quick else MOST_EPISODES)
        print(f"\n{name}\n{table.round(3).reset_index().to_string(index=False, na_rep='')}", flush=True)
        with_rivals += [table] if len(base) else []
    if with_rivals:
        print(f"\n{summary(with_rivals).round(3).to_string()}")


if __name__ == "__main__":
    main()
