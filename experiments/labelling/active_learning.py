"""Labels chosen by the highest predictive entropy, against random ones.

The priors are those of sinusoid_or_line.py and omniglot.py. A curve starts from five random points, and gains
five of a pool of 50. Five characters start from one drawing each, and gain six of a pool of 20.
"""

import numpy as np

from experiments.helpers import figures, label_curves
from experiments.helpers.class_tasks import class_tasks, pooled
from experiments.helpers.curve_families import SINUSOID_OR_LINE
from experiments.helpers.label_curves import STRATEGIES, accuracy
from experiments.helpers.options import task_seed, training_parser
from experiments.helpers.shelf import Shelf
from experiments.meta_learning import omniglot, sinusoid_or_line


def squared_error(prediction, y: np.ndarray) -> float:
    return np.mean((prediction.mean - y) ** 2)


def on_curves(args, shelf: Shelf) -> label_curves.Curves:
    rng, cuts = np.random.default_rng(task_seed(args)), [5, 55]
    drawn = [SINUSOID_OR_LINE.task(rng, 105) for _ in range(2 if args.quick else 300)]
    tasks = [list(zip(np.split(x, cuts), np.split(y, cuts), strict=True)) for x, y in drawn]
    curves = {}
    # MAML's entropy is the same at all points, so it has nothing to choose by.
    for name, strategies in {"maml": ["random"], "platipus": STRATEGIES, "bmaml": STRATEGIES}.items():
        prior = sinusoid_or_line.trained(shelf, name).model
        for strategy in strategies:
            curves[name, strategy] = label_curves.label_curves(
                prior, tasks, strategy, 1 if args.quick else 5, squared_error
            )
    return curves


def on_characters(args, shelf: Shelf) -> label_curves.Curves:
    training, held_out = omniglot.characters(args)
    tasks = class_tasks(held_out, 5, (1, 4, 10), 2 if args.quick else 200)
    pool, curves = pooled(omniglot.augmented(training)), {}
    # One step only averages a class's examples, and cannot fit the hard ones that entropy picks.
    for name, changes in {"maml": {}, "bmaml": {"prediction_steps": 20}}.items():
        prior = omniglot.trained(shelf, name, pool, **changes).model
        for strategy in STRATEGIES:
            curves[name, strategy] = label_curves.label_curves(
                prior, tasks, strategy, 1 if args.quick else 6, accuracy
            )
    return curves


def main() -> None:
    args = training_parser(__doc__).parse_args()
    figure, [row] = figures.panels(1, 2, (5, 4))
    parts = (
        ("Sinusoid or line", "mean squared error", on_curves, 2),
        ("Omniglot", "accuracy, %", on_characters, 1),
    )
    for axes, (title, score, run, decimals) in zip(row, parts, strict=True):
        curves = run(args, Shelf(args))
        print(f"\n{title}: {score}\n{label_curves.table(curves, decimals)}", flush=True)
        label_curves.draw(axes, curves)
        axes.set(title=title, ylabel=score)
    figures.save(figure, args.out, "active-learning")


if __name__ == "__main__":
    main()
