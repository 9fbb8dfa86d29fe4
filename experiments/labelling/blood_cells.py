"""AGILE on white blood cells: two types to train on, and the other two to learn from a few labels.

Backgrounds are yellow or near white, in shares that differ by type. So types with like shares are paired, and
each image is divided by its background's colour. A classifier that sees only that colour shows the size
of the shortcut. With four types there are none to validate on.
"""

import tarfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from experiments.helpers import figures, label_curves
from experiments.helpers.class_tasks import class_tasks, pooled
from experiments.helpers.label_curves import STRATEGIES, accuracy
from experiments.helpers.options import training_parser
from experiments.helpers.shelf import Shelf
from fewbayes.methods import AGILE

PAIRS = (("eosinophil", "neutrophil"), ("lymphocyte", "monocyte"))
SIDE, ADDED = 32, 8
METHOD = AGILE(
    hidden=(32, 32, 32, 32),
    inner_steps=1,
    prediction_steps=10,
    samples=10,
    learning_rate=1e-3,
    calibrate=False,
)
EPISODES = {"ways": 2, "shots": (1, 5), "queries": 4, "tasks_per_step": 4, "steps": 600}


def cells(folder: Path) -> dict[str, np.ndarray]:
    """Each type's images, (cells, 3, side, side)."""
    found = defaultdict(list)
    with tarfile.open(folder / "images" / "blood_cells.tar.gz") as archive:
        for member in archive:
            if stream := archive.extractfile(member):
                found[Path(member.name).parent.name].append(
                    Image.open(stream).convert("RGB").resize((SIDE, SIDE))
                )
    return {name: np.moveaxis(np.array(images, np.float32), -1, 1) for name, images in found.items()}


def background(images: np.ndarray) -> np.ndarray:
    """The background's colour (cells, 3), which is lighter than the cell."""
    return np.quantile(images, 0.9, axis=(2, 3))


def main() -> None:
    args = training_parser(__doc__, validates=False).parse_args()
    raw = cells(args.data)
    evened = {name: images / background(images)[..., None, None] for name, images in raw.items()}
    figure, [row] = figures.panels(1, 2, (5, 3.3), sharey=True)
    for axes, (base, new) in zip(row, (PAIRS, PAIRS[::-1]), strict=True):
        training = pooled([evened[name] for name in base])
        prior, seconds = Shelf(args).fit("-".join(base), training, method=METHOD, **EPISODES)
        tasks = class_tasks(
            [evened[name] for name in new], 2, (1, 2 if args.quick else 11, 10), 2 if args.quick else 100
        )
        added = 1 if args.quick else ADDED
        curves = {
            ("agile", each): label_curves.label_curves(prior, tasks, each, added, accuracy)
            for each in STRATEGIES
        }
        title = " or ".join(new).capitalize()
        print(f"\n{title}: accuracy in %, after {seconds:.0f} CPU seconds of training")
        print(label_curves.table(curves, 1))
        images, types = pooled([raw[name] for name in new])
        shortcut = cross_val_score(
            KNeighborsClassifier(), background(images), types, scoring="balanced_accuracy"
        )
        print(f"By the raw background's colour alone, with four fifths labelled: {100 * shortcut.mean():.0f}")
        label_curves.draw(axes, curves)
        axes.set_title(title)
    row[0].set_ylabel("accuracy, %")
    figures.save(figure, args.out, "blood-cells")


if __name__ == "__main__":
    main()
