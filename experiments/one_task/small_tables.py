"""`auto` against scikit-learn's cross-validated logistic regression, on 100 rows of classes.

The score is log loss on all other rows. The real tables are those that come with scikit-learn.
"""

import time
import warnings
from collections import Counter
from functools import partial

import numpy as np
from sklearn import datasets
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fewbayes
from experiments.helpers.workers import one_thread_each, parallel_parser

ROWS = 100


def gaussian_classes(classes: int, features: int, distance: float, shares=None):
    """Unit Gaussians whose centres are all `distance` apart."""
    rng = np.random.default_rng(0)
    centres = np.linalg.qr(rng.normal(size=(features, classes)))[0].T * distance / np.sqrt(2)
    y = rng.choice(classes, 3000, p=shares)
    return centres[y] + rng.normal(size=(len(y), features)), y


TABLES = {
    "nearly separable, 2 classes": lambda: gaussian_classes(2, 10, 4.5),
    "nearly separable, 5 classes": lambda: gaussian_classes(5, 20, 6),
    "nearly separable, 3 classes": lambda: gaussian_classes(3, 30, 5.5),
    "weak signal, 15% positive": lambda: gaussian_classes(2, 20, 0.8, [0.85, 0.15]),
    "two moons": lambda: datasets.make_moons(3000, noise=0.2, random_state=0),
    "breast cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "wine": lambda: datasets.load_wine(return_X_y=True),
    "digits": lambda: datasets.load_digits(return_X_y=True),
}


def rival_loss(x, y, new_x, new_y) -> float:
    search = LogisticRegressionCV(Cs=np.logspace(-4, 4, 17), scoring="neg_log_loss", max_iter=2000)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return log_loss(new_y, make_pipeline(StandardScaler(), search).fit(x, y).predict_proba(new_x))


def scored(name: str, steps: int | None, seed: int) -> tuple[str, list[float]]:
    inputs, labels = TABLES[name]()
    x, new_x, y, new_y = train_test_split(inputs, labels, train_size=ROWS, stratify=labels, random_state=seed)
    started = time.process_time()
    auto = fewbayes.adapt((x, y), seed=seed, steps=steps)
    seconds = time.process_time() - started
    untempered = fewbayes.adapt((x, y), method="logistic")
    own = [-each.predict(new_x).log_prob(new_y).mean() for each in (auto, untempered)]
    return auto.method.name, [*own, rival_loss(x, y, new_x, new_y), seconds]


def main() -> None:
    options = parallel_parser(__doc__)
    options.add_argument("--seeds", type=int, default=5)
    args = options.parse_args()
    names, seeds, steps = (list(TABLES)[:1], 1, 10) if args.quick else (TABLES, args.seeds, None)
    print(
        " " * 28 + "".join(f"{each:>9}" for each in ("auto", "rival", "ratio", "logistic", "cpu s")),
        " chosen",
    )
    with one_thread_each(args) as pool:
        results = {name: pool.map(partial(scored, name, steps), range(seeds)) for name in names}
        for name, fits in results.items():
            chosen, scores = zip(*fits, strict=True)
            ours, plain, rival, seconds = np.mean(scores, axis=0)
            choices = ", ".join(f"{method} {count}" for method, count in Counter(chosen).most_common())
            numbers = "".join(f"{each:9.3f}" for each in (ours, rival, ours / rival, plain, seconds))
            print(f"{name:28}{numbers}  {choices}", flush=True)


if __name__ == "__main__":
    main()
