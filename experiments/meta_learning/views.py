"""Unseen views of unseen ETH-80 objects (Gordon et al. 2019): VERSA against a conditional autoencoder.

Of each category's ten objects, seven are for training, one for validation and two for testing. An object is
given one or five random views, and is scored on the other 36, ten times over.
"""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from skimage.metrics import structural_similarity

from experiments.helpers import figures
from experiments.helpers.intervals import against
from experiments.helpers.options import scored_part, training_parser, with_show_data
from experiments.helpers.shelf import QUICK_STEPS, Shelf
from experiments.helpers.view_vae import trained_vae
from fewbayes.methods import VERSA

MOST_SHOTS, DRAWS = 5, 10
PLACES = {"train": range(7), "validation": [7], "test": [8, 9]}
CATEGORIES, SHOWN = 8, {"car": 1, "cow": 2, "cup": 3}
METHOD = VERSA(width=128, calibrate=False, learning_rate=1e-3, samples=4)
STEPS, VAE_STEPS = 3000, 1500
Entrant = tuple[Callable, int]  # a function from examples and angles to views, and its number of shots


def eth80(folder: Path) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each view's direction (views, 3), and each part's objects (objects, views, 32, 32) in [0, 1]."""
    with np.load(folder / "views_eth80.npz") as data:
        images, turn, tilt = data["images"], np.radians(data["azimuth"]), np.radians(data["elevation"])
        place = pd.Series(data["category"]).groupby(data["category"]).cumcount()
    angles = np.c_[np.sin(turn), np.cos(turn), tilt]
    return angles, {part: images[place.isin(own)] / np.float32(255) for part, own in PLACES.items()}


def scores(entrant: Entrant, angles: np.ndarray, objects: np.ndarray, draws: int) -> pd.DataFrame:
    """A row for each object. All entrants meet the same views."""
    (predict, shots), rng, rows = entrant, np.random.default_rng(1), []
    for number, views in enumerate(objects):
        for _ in range(draws):
            order = rng.permutation(len(angles))
            given, asked = order[:shots], order[MOST_SHOTS:]
            guesses = predict((angles[given], views[given]), angles[asked]).clip(0, 1)
            similarity = structural_similarity(guesses, views[asked], data_range=1, channel_axis=0)
            rows.append({"object": number, "MSE": np.mean((guesses - views[asked]) ** 2), "SSIM": similarity})
    return pd.DataFrame(rows).groupby("object").mean()


def plot(entrants: dict[str, Entrant], angles: np.ndarray, objects: dict[str, np.ndarray], show_data: bool):
    """A turn around each object, from its side."""
    asked = np.flatnonzero(angles[:, 2] == angles[:, 2].min())[::2]
    given = np.random.default_rng(1).permutation(np.setdiff1d(range(len(angles)), asked))[:MOST_SHOTS]
    figure, [row] = figures.panels(1, len(objects), (4.1, 2.8 if show_data else 1.8))
    for axes, (title, views) in zip(row, objects.items(), strict=True):
        strips = {
            name: predict((angles[given[:shots]], views[given[:shots]]), angles[asked])
            for name, (predict, shots) in entrants.items()
        }
        if show_data:
            blanks = np.ones_like(views[: len(asked) - MOST_SHOTS])
            strips = {"given": np.concatenate([views[given], blanks]), **strips, "truth": views[asked]}
        axes.imshow(np.vstack([np.hstack(each) for each in strips.values()]), "grey", vmin=0, vmax=1)
        axes.set(title=title, xticks=[], yticks=32 * np.arange(len(strips)) + 16, yticklabels=strips)
        axes.label_outer(remove_inner_ticks=True)
    return figure


def main() -> None:
    options = with_show_data(training_parser(__doc__))
    options.add_argument("--vae-noise", type=float, default=1.0, help="its likelihood's standard deviation")
    args = options.parse_args()
    angles, objects = eth80(args.data)
    training, held_out = objects["train"], objects[scored_part(args)]
    tasks = [(angles, views) for views in training]
    prior, seconds = Shelf(args).fit(
        "eth80", tasks, method=METHOD, steps=STEPS, shots=(1, MOST_SHOTS), queries=5
    )
    started = time.process_time()
    vae = trained_vae(angles, training, args.vae_noise, QUICK_STEPS if args.quick else VAE_STEPS, args.seed)
    print(f"CPU seconds of training: versa {seconds:.0f}, VAE {time.process_time() - started:.0f}")

    def versa(examples, asked):
        return prior.adapt(examples).predict(asked).mean

    entrants = {"VAE, 1 shot": (vae.predict, 1), "versa, 1 shot": (versa, 1), "versa, 5 shots": (versa, 5)}
    scored = held_out[:2] if args.quick else held_out
    table = pd.concat(
        {name: scores(each, angles, scored, 1 if args.quick else DRAWS) for name, each in entrants.items()},
        axis=1,
    )
    for score, decimals in (("MSE", 4), ("SSIM", 3)):
        print(f"\n{score}\n{against(table.xs(score, axis=1, level=1), 'versa, 1 shot', decimals)}")
    shown = {name: held_out[len(held_out) // CATEGORIES * place] for name, place in SHOWN.items()}
    figures.save(plot(entrants, angles, shown, args.show_data), args.out, "views")


if __name__ == "__main__":
    main()
