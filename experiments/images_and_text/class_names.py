"""What the names of text classes add, and what it costs when they say nothing or mislead.

The episodes are those of new_classes.py, with 20 classes. Each is played with the classes' own names, with
codes such as Q07, with the names of unrelated things, and with each class given the name of the next.
"""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import fewbayes
from experiments.helpers.labelled_items import base_and_new, read_items, roles
from experiments.helpers.options import parser
from experiments.images_and_text.new_classes import Episode, code_for, episodes, relabelled
from fewbayes import metrics

SCORES = (metrics.accuracy, metrics.nll, metrics.ece)
TREES = (
    "alder ash aspen beech birch cedar cherry elm fir hazel holly larch lime maple oak pine poplar rowan "
    "willow yew"
)
NAMINGS: dict[str, Callable[[list[str]], list[str]]] = {
    "own": lambda names: names,
    "codes": lambda names: [code_for(number) for number in range(len(names))],
    "unrelated": lambda names: TREES.split()[: len(names)],
    "swapped": lambda names: names[1:] + names[:1],
}


def scores(adapt, tasks: list[Episode], naming: str) -> dict[str, float]:
    probs, truth, alarms = [], [], []
    for task in tasks:
        names = sorted(set(task[1]["label"]))
        support, query = (
            relabelled(rows, dict(zip(names, NAMINGS[naming](names), strict=True))) for rows in task
        )
        prediction = adapt(support, classes=None if len(support) else names).predict(query)
        probs.append(prediction.probs)
        truth.append(pd.Index(prediction.classes).get_indexer(query["label"]))
        alarms.append(prediction.none_of_these(0.05).mean())
    found = {score.__name__: score(np.concatenate(probs), np.concatenate(truth)) for score in SCORES}
    return found | {"alarms at 0.05": np.mean(alarms)}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("datasets", nargs="*", default=["banking77", "clinc150"])
    args = options.parse_args()
    logging.getLogger("fewbayes").setLevel(logging.ERROR)  # Each episode would repeat the same note.
    for name in ["banking77"] if args.quick else args.datasets:
        base, new = base_and_new(
            read_items(args.data, name, **{"classes": 8, "each": 15} if args.quick else {})
        )
        entrants = {"none": partial(fewbayes.adapt, **roles(base))}
        if not args.quick:
            entrants[str(base["label"].nunique())] = fewbayes.fit(base, **roles(base)).adapt
        table = []
        for shots, namings in {0: ["own"], 1: NAMINGS, 5: ["own", "codes"]}.items():
            tasks = list(episodes(new, [shots] * 4, 1) if args.quick else episodes(new, [shots] * 20, 40))
            for classes, adapt in entrants.items():
                shared = {"shots": shots, "base": classes}
                table += [{"names": each, **shared, **scores(adapt, tasks, each)} for each in namings]
        print(f"\n{name}\n{pd.DataFrame(table).round(3).to_string(index=False)}", flush=True)


if __name__ == "__main__":
    main()
