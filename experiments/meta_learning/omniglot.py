"""Omniglot on the split of Vinyals et al., with no query seeing another: accuracy and calibration.

Training characters are also turned by 90°, 180° and 270°, as further classes. Nothing is recalibrated, so
probabilities are each method's own. The Bayesian gradient methods start from the trained MAML, and their
times include its time.
"""

from argparse import Namespace
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import nn

from experiments.helpers import figures
from experiments.helpers.class_tasks import Scored, adapting, class_tasks, pooled
from experiments.helpers.options import training_parser
from experiments.helpers.shelf import Shelf, Trained
from fewbayes.methods import ABML, AGILE, BMAML, MAML, PLATIPUS, VERSA, Prototypes

QUERIES = 5


def features() -> nn.Module:
    """It has group norm, since batch statistics from 40 examples in training would not match those from 5."""
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for inputs, outputs, kernel, stride in ((1, 32, 5, 2), (32, 64, 3, 2), (64, 64, 3, 1), (64, 64, 3, 2)):
        layers += [
            nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2),
            nn.GroupNorm(4, outputs),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, 128))


def classifier(dropout: float = 0) -> nn.Module:
    """It has group norm, since batch statistics from five examples are poor. Its head starts at zero."""
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for inputs, outputs, kernel in ((1, 32, 5), (32, 64, 3), (64, 64, 3), (64, 64, 3)):
        convolution = nn.Conv2d(inputs, outputs, kernel, 2, kernel // 2)
        layers += convolution, nn.GroupNorm(4, outputs), nn.ReLU(), nn.Dropout(dropout)
    head = nn.Linear(64 * 2 * 2, 5)
    for weight in head.parameters():
        nn.init.zeros_(weight)
    return nn.Sequential(*layers, nn.Flatten(), head)


ONE_PASS = {"calibrate": False, "learning_rate": 1e-3, "network": features()}
ONE_STEP = {"calibrate": False, "learning_rate": 3e-3, "inner_steps": 1, "network": classifier()}
GOING_ON = ONE_STEP | {"learning_rate": 3e-4}
MANY_WAYS = {"ways": 40, "shots": 1, "queries": 2, "tasks_per_step": 1}
FIVE_WAYS = {"ways": 5, "shots": 1, "queries": 3, "tasks_per_step": 8}
METHODS = {  # with the keywords of `fit`
    "prototypes": (Prototypes(**ONE_PASS), MANY_WAYS | {"steps": 6000}),
    "versa": (VERSA(**ONE_PASS), MANY_WAYS | {"steps": 6000}),
    "maml": (MAML(**ONE_STEP), FIVE_WAYS | {"steps": 4000}),
    "platipus": (PLATIPUS(**GOING_ON, samples=10, initial_std=0.005), FIVE_WAYS | {"steps": 500}),
    "abml": (ABML(**GOING_ON, samples=10, initial_std=0.005, kl_weight=1e-6), FIVE_WAYS | {"steps": 500}),
    "bmaml": (BMAML(**GOING_ON, last_layer=True), FIVE_WAYS | {"steps": 500}),
    "agile": (AGILE(**GOING_ON | {"network": classifier(0.05)}, samples=10), FIVE_WAYS | {"steps": 500}),
}
FROM_MAML = ("platipus", "abml", "bmaml", "agile")
ANY_WAYS = ("prototypes", "versa")


def characters(args: Namespace) -> list[np.ndarray]:
    """The characters to train on, and those to score on: (characters, 20, 1, 28, 28)."""
    with np.load(args.data / "omniglot.npz") as data:
        images, parts = data["images"][:, :, None], data["split"]
    wanted = "train", "val" if args.validation else "test"
    return [images[parts == part][: 20 if args.quick else None] for part in wanted]


def trained(shelf: Shelf, name: str, classes: np.ndarray, **changes) -> Trained:
    turned = np.concatenate([np.rot90(classes, turns, (-2, -1)) for turns in range(4)])
    method, keywords = METHODS[name]
    start, earlier = trained(shelf, "maml", classes) if name in FROM_MAML else (None, 0)
    prior, seconds = shelf.fit(
        "omniglot", pooled(turned), method=replace(method, **changes), start=start, **keywords
    )
    return Trained(prior, earlier + seconds)


def plot(results: dict[str, Scored]):
    figure, [row] = figures.panels(1, len(results), (1.9, 2.3), sharex=True, sharey=True)
    for axes, (name, scored) in zip(row, results.items(), strict=True):
        figures.draw_reliability(axes, scored.reliability)
        axes.set(title=f"{name}\nECE {scored.reliability.ece:.3f}", xlim=(0.2, 1.03), ylim=(0.2, 1.03))
        axes.label_outer()
    return figure


def main() -> None:
    args = training_parser(__doc__, METHODS).parse_args()
    training, held_out = characters(args)
    shelf, rows, one_shot = Shelf(args), [], {}
    for name in args.methods:
        prior, seconds = trained(shelf, name, training)
        for ways, shots in [(5, 1), (5, 5), (20, 1), (20, 5)] if name in ANY_WAYS else [(5, 1)]:
            tasks = class_tasks(held_out, ways, (shots, QUERIES), 1 if args.quick else 600)
            scored = Scored.of(adapting(prior), tasks)
            one_shot.setdefault(name, scored)
            rows.append(
                {"method": name, "ways": ways, "shots": shots, **scored.cells, "CPU s": round(seconds)}
            )
    print(pd.DataFrame(rows).to_string(index=False))
    figures.save(plot(one_shot), args.out, "omniglot")


if __name__ == "__main__":
    main()
