"""`Laplace(trained=True)` with its defaults, beside the classifier that it was put on.

Perceptrons are trained for too short and too long a time, with and without weight decay. Laplace gets only
their training rows. Scores are on up to 1,000 other rows. "best" is the log loss after the temperature
scaling that suits those very rows, and so shows how much there was to gain.

The default was designed with other draws of most of these tables in view.
"""

from itertools import pairwise, product

import numpy as np
import pandas as pd
import torch
from sklearn import datasets
from torch import nn
from torch.nn.functional import cross_entropy

import fewbayes
from benchmarks.helpers.options import parser
from fewbayes.methods import Laplace


def blobs(seed, classes, columns, spread):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=2000)
    return spread * rng.normal(size=(classes, columns))[y] + rng.normal(size=(len(y), columns)), y


TABLES = {  # the rows from a seed, how many of them train, and the hidden widths
    "moons": (lambda seed: datasets.make_moons(1100, noise=0.3, random_state=seed), 100, (32, 32)),
    "made-up": (
        lambda seed: datasets.make_classification(1200, 12, n_informative=6, n_classes=3, random_state=seed),
        200,
        (64,),
    ),
    "blobs": (lambda seed: blobs(seed, 4, 10, 0.7), 60, (32, 32)),
    "breast cancer": (lambda _: datasets.load_breast_cancer(return_X_y=True), 100, (64,)),
    "digits": (lambda _: datasets.load_digits(return_X_y=True), 150, (32, 32)),
    "30 classes": (lambda seed: blobs(seed, 30, 16, 0.9), 600, (64,)),
    "three layers": (lambda seed: blobs(seed, 3, 20, 0.35), 300, (48, 48, 48)),
    "linear": (lambda seed: blobs(seed, 5, 40, 0.35), 150, ()),
}
TRAININGS = {  # steps, Adam's rate and its weight decay
    "too short": (25, 0.003, 0),
    "short": (120, 0.003, 0),
    "too long": (600, 0.01, 0),
    "weak decay": (400, 0.01, 0.003),
    "strong decay": (300, 0.01, 0.03),
}


def trained(x, y, hidden, steps, rate, decay):
    widths = x.shape[1], *hidden, int(y.max()) + 1
    network = nn.Sequential(
        *[layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())][:-1]
    )
    optimiser = torch.optim.Adam(network.parameters(), rate, weight_decay=decay)
    for _ in range(steps):
        optimiser.zero_grad()
        cross_entropy(network(x), y).backward()
        optimiser.step()
    return network


def scores(table, training, seed):
    source, count, hidden = TABLES[table]
    x, y = source(seed)
    order = np.random.default_rng(seed).permutation(len(x))[: count + 1000]
    x, y = torch.tensor((x - x.mean(0)) / (x.std(0) + 0.1))[order].float(), torch.tensor(y)[order]
    torch.manual_seed(seed)
    network = trained(x[:count], y[:count], hidden, *TRAININGS[training])
    logits, truth = network(x[count:]).detach(), y[count:]
    plain = float(cross_entropy(logits, truth))
    best = min(float(cross_entropy(factor * logits, truth)) for factor in torch.logspace(-2, 1, 61))
    for structure in ("kronecker", "last-layer"):
        method = Laplace(network=network, trained=True, structure=structure)
        prediction = fewbayes.adapt((x[:count], y[:count]), method=method, seed=seed).predict(x[count:])
        loss = -prediction.log_prob(truth.numpy()).mean()
        gained = np.mean(prediction.label == truth.numpy()) - float(
            (logits.argmax(1) == truth).float().mean()
        )
        yield {"table": table, "training": training, "structure": structure} | {
            "plain": plain,
            "laplace": loss,
            "best": best,
            "change": loss - plain,
            "points lost": -100 * gained,
        }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    options.add_argument("--seeds", nargs="+", type=int, default=[2, 3])
    args = options.parse_args()
    found = pd.DataFrame(row for each in product(args.tables, TRAININGS, args.seeds) for row in scores(*each))
    found["room"] = np.where(found["plain"] - found["best"] > 0.05, "over 0.05", "under 0.05")
    for by in ("training", "table", "structure", "room"):
        table = found.groupby(by, sort=False).agg(
            fits=("plain", "size"),
            **{name: (name, "mean") for name in ("plain", "laplace", "best")},
            lower=("change", lambda changes: (changes < 0).sum()),
            worst_change=("change", "max"),
            most_points_lost=("points lost", "max"),
        )
        print(table.round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
