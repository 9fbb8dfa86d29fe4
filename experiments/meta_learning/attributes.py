"""Ambiguous attributes (Finn, Xu and Levine 2018), on drawn faces.

In training, positives have two attributes and negatives neither. In a scored task five positives have three
attributes and five negatives none, so three rules fit, each with its own queries. A sampled classifier is
assigned to the rule whose queries it finds likeliest.

accuracy  of each sample on its own rule
coverage  how many of the three rules get a sample
NLL       of the samples' mean prediction, on the queries of all three rules
"""

from itertools import combinations

import numpy as np
import pandas as pd

from experiments.helpers import figures
from experiments.helpers.class_tasks import Rows
from experiments.helpers.faces import ATTRIBUTES, SIDE, faces
from experiments.helpers.intervals import against
from experiments.helpers.options import task_seed, training_parser
from experiments.helpers.shelf import Shelf
from fewbayes.methods import MAML, PLATIPUS, MAMLNoise

SHOTS, QUERIES, SAMPLES, STEPS = 10, 20, 10, 5000
SHARED = {
    "hidden": (32,),
    "prediction_steps": 12,
    "calibrate": False,
    "learning_rate": 3e-3,
    "standardise": False,
}
METHODS = {
    "maml": MAML(**SHARED),
    "maml-noise": MAMLNoise(**SHARED, samples=SAMPLES, gradient_noise=0.03),
    "platipus-0.1": PLATIPUS(**SHARED, samples=SAMPLES, kl_weight=0.1),
    "platipus-0.3": PLATIPUS(**SHARED, samples=SAMPLES, kl_weight=0.3),
}


def labelled(rng: np.random.Generator, rule: np.ndarray, count: int) -> Rows:
    y = np.arange(count) % 2
    return faces(rng, count, rule, y), y


def training_task(rng: np.random.Generator) -> Rows:
    return labelled(rng, rng.choice(len(ATTRIBUTES), 2, replace=False), SHOTS + QUERIES)


def ambiguous_task(rng: np.random.Generator) -> tuple[np.ndarray, Rows, list[Rows]]:
    """Three attributes, the examples, and each rule's queries."""
    three = rng.choice(len(ATTRIBUTES), 3, replace=False)
    queries = [labelled(rng, np.array(rule), QUERIES) for rule in combinations(three, 2)]
    return three, labelled(rng, three, SHOTS), queries


def scores(truth_probs: np.ndarray) -> dict[str, float]:
    """`truth_probs` (samples, rules, queries) is the probability that a sample gives the true label."""
    floored = truth_probs.clip(np.finfo(np.float64).eps)
    assigned = np.log(floored).sum(2).argmax(1)
    return {
        "accuracy": 100 * (truth_probs[np.arange(len(assigned)), assigned] > 0.5).mean(),
        "coverage": len(set(assigned)),
        "NLL": -np.log(floored.mean(0)).mean(),
    }


def scored(prior, examples: Rows, queries: list[Rows]) -> dict[str, float]:
    x, y = map(np.concatenate, zip(*queries, strict=True))
    # `draw` picks among a posterior's samples, and so many picks meet them all.
    samples = np.unique(prior.adapt(examples).draw(x, 20 * SAMPLES), axis=0)
    return scores(samples[:, np.arange(len(y)), y].reshape(len(samples), len(queries), -1))


def plot(three: np.ndarray, examples: Rows):
    figure, panels = figures.panels(2, SHOTS // 2, (1, 1.15))
    for row, label in zip(panels, (1, 0), strict=True):
        for axes, face in zip(row, examples[0][examples[1] == label], strict=True):
            axes.imshow(face.reshape(SIDE, SIDE), "Greys", vmin=0, vmax=1.2)
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel("positive" if label else "negative")
    figure.suptitle(", ".join(list(ATTRIBUTES)[each] for each in three))
    return figure


def main() -> None:
    args = training_parser(__doc__, METHODS).parse_args()
    rng, shelf = np.random.default_rng(task_seed(args)), Shelf(args)
    tasks = [ambiguous_task(rng) for _ in range(3 if args.quick else 600)]
    results = {}
    for name in args.methods:
        episodes = {"shots": SHOTS, "queries": QUERIES, "tasks_per_step": 8}
        prior, seconds = shelf.fit(
            "grainy-faces", training_task, method=METHODS[name], steps=STEPS, **episodes
        )
        results[name] = pd.DataFrame(scored(prior, *task[1:]) for task in tasks)
        print(f"{name} trained in {seconds:.0f} CPU seconds.")
    table = pd.concat(results, axis=1)
    for score, decimals in (("accuracy", 1), ("coverage", 2), ("NLL", 3)):
        print(f"\n{score}\n{against(table.xs(score, axis=1, level=1), args.methods[0], decimals)}")
    figures.save(plot(*tasks[0][:2]), args.out, "attributes")


if __name__ == "__main__":
    main()
