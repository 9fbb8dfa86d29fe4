"""Omniglot on the split of Vinyals et al., with no query seeing another: accuracy and calibration.

Training characters are also turned and mirrored, as further classes, and their drawings are slightly
distorted. Only `prototypes` starts from random weights. `versa` and `maml` go on from its features, and the
Bayesian gradient methods from `maml`; each time includes the earlier ones. Nothing is recalibrated, so
probabilities are each method's own. To make a character ambiguous, half of the query's picture is erased.
"""

from argparse import Namespace
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import nn

from experiments.helpers import figures
from experiments.helpers.class_tasks import Rows, Scored, adapting, class_tasks, pooled
from experiments.helpers.intervals import against
from experiments.helpers.options import training_parser
from experiments.helpers.shelf import Shelf, Trained
from fewbayes.methods import ABML, AGILE, BMAML, MAML, PLATIPUS, VERSA, Prototypes

QUERIES = 3
# Inputs, outputs, kernel, stride, padding and groups. The last block leaves one position.
BLOCKS = (
    (1, 32, 5, 2, 2, 4),
    (32, 64, 3, 2, 1, 4),
    (64, 64, 3, 1, 1, 4),
    (64, 96, 3, 2, 1, 4),
    (96, 256, 4, 1, 0, 1),
)
DISTORTIONS = 4  # of each training drawing; a budget of memory


def network(ways: int = 0, dropout: float = 0) -> nn.Module:
    """Features, or with `ways` a classifier whose head starts at zero.

    It has group norm, since batch statistics from five examples are poor.
    """
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for inputs, outputs, kernel, stride, padding, groups in BLOCKS:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding)
        layers += convolution, nn.GroupNorm(groups, outputs), nn.ReLU(), nn.Dropout(dropout)
    layers.append(nn.Flatten())
    if ways:
        layers.append(head := nn.Linear(outputs, ways))
        for weight in head.parameters():
            nn.init.zeros_(weight)
    return nn.Sequential(*layers)


ONE_PASS = {"calibrate": False, "network": network()}
ONE_STEP = {"calibrate": False, "learning_rate": 3e-4, "inner_steps": 1, "network": network(5)}
GOING_ON = ONE_STEP | {"learning_rate": 1e-4}
MANY_WAYS = {"ways": 60, "shots": 1, "queries": 2, "tasks_per_step": 1}
FIVE_WAYS = {"ways": 5, "shots": 1, "queries": 3, "tasks_per_step": 8}
BRIEFLY = FIVE_WAYS | {"steps": 150}
METHODS = {  # with the method that each starts from, and the keywords of `fit`
    "prototypes": (Prototypes(**ONE_PASS, learning_rate=2e-3), None, MANY_WAYS | {"steps": 16_000}),
    "versa": (VERSA(**ONE_PASS, learning_rate=2e-4), "prototypes", MANY_WAYS | {"steps": 1000}),
    "maml": (MAML(**ONE_STEP), "prototypes", FIVE_WAYS | {"steps": 800}),
    "platipus": (PLATIPUS(**GOING_ON, samples=10, initial_std=0.005, kl_weight=1e-6), "maml", BRIEFLY),
    "abml": (ABML(**GOING_ON, samples=10, initial_std=0.005, kl_weight=1e-6), "maml", BRIEFLY),
    "bmaml": (BMAML(**GOING_ON, last_layer=True), "maml", BRIEFLY),
    "agile": (AGILE(**GOING_ON | {"network": network(5, 0.05)}, samples=10), "maml", BRIEFLY),
}
ANY_WAYS = ("prototypes", "versa")


def characters(args: Namespace) -> list[np.ndarray]:
    """The characters to train on, and those to score on: (characters, 20, 1, 28, 28)."""
    with np.load(args.data / "omniglot.npz") as data:
        images, parts = data["images"][:, :, None], data["split"]
    wanted = "train", "val" if args.validation else "test"
    return [images[parts == part][: 20 if args.quick else None] for part in wanted]


def augmented(classes: np.ndarray) -> np.ndarray:
    """Turned and mirrored characters as further classes, each with its drawings slightly distorted."""
    turned = np.concatenate([np.rot90(classes, turns, (-2, -1)) for turns in range(4)])
    generator, distorted = torch.Generator().manual_seed(0), []
    for drawings in np.concatenate([turned, turned[..., ::-1]]):
        images = torch.from_numpy(drawings).float().repeat(DISTORTIONS, 1, 1, 1)
        maps = torch.eye(2, 3) + 0.06 * torch.randn(len(images), 2, 3, generator=generator)
        grid = nn.functional.affine_grid(maps, images.shape, align_corners=False)
        distorted.append(
            nn.functional.grid_sample(images, grid, "nearest", align_corners=False).byte().numpy()
        )
    return np.stack(distorted)


def trained(shelf: Shelf, name: str, pool: Rows, **changes) -> Trained:
    method, source, keywords = METHODS[name]
    start, earlier = trained(shelf, source, pool) if source else (None, 0)
    prior, seconds = shelf.fit("omniglot", pool, method=replace(method, **changes), start=start, **keywords)
    return Trained(prior, earlier + seconds)


def half_erased(images: np.ndarray) -> np.ndarray:
    """The top, left, bottom and right are erased in turn."""
    kept = np.ones(images.shape[-2:], images.dtype)
    kept[: len(kept) // 2] = 0
    return np.stack([image * np.rot90(kept, turns) for turns, image in enumerate(images)])


def whole_and_ambiguous(prior, tasks: list[list[Rows]]) -> list[Scored]:
    """Both kinds of query are predicted after one adaptation."""
    doubled = [[seen, (np.concatenate([x, half_erased(x)]), np.tile(y, 2))] for seen, (x, y) in tasks]
    halves = (np.split(part, 2, axis=1) for part in Scored.of(adapting(prior), doubled))
    return list(map(Scored, *halves))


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
    pool = pooled(augmented(training))
    shelf, rows, one_shot, ambiguous = Shelf(args), [], {}, {}
    for name in args.methods:
        prior, seconds = trained(shelf, name, pool)
        for ways, shots in [(5, 1), (5, 5), (20, 1), (20, 5)] if name in ANY_WAYS else [(5, 1)]:
            tasks = class_tasks(held_out, ways, (shots, QUERIES), 1 if args.quick else 600)
            if (ways, shots) == (5, 1):
                one_shot[name], ambiguous[name] = whole_and_ambiguous(prior, tasks)
            scored = one_shot[name] if (ways, shots) == (5, 1) else Scored.of(adapting(prior), tasks)
            rows.append(
                {"method": name, "ways": ways, "shots": shots, **scored.cells, "CPU s": round(seconds)}
            )
    print(pd.DataFrame(rows).to_string(index=False))
    table = pd.DataFrame({name: scored.cells for name, scored in ambiguous.items()}).T
    print(f"\nAmbiguous queries, five ways and one shot\n{table.to_string()}")
    for title, results in {"whole": one_shot, "ambiguous": ambiguous}.items():
        if "maml" in results:
            losses = pd.DataFrame({name: scored.losses for name, scored in results.items()})
            print(f"\nNLL of {title} queries\n{against(losses, 'maml', 3)}")
    figures.save(plot(one_shot), args.out, "omniglot")


if __name__ == "__main__":
    main()
