"""One-shot learning on CIFAR-100 with a prior over softmax weights (Bauer et al. 2017).

All methods get the same frozen features, and the split into 50 base and 50 new classes of new_classes.py.
One example a class cannot be cross-validated, so there the penalty of logistic regression is chosen on
tasks of base classes.
"""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

import fewbayes
from experiments.helpers import figures
from experiments.helpers.class_tasks import Rows, Scored, adapting, class_tasks, pooled
from experiments.helpers.labelled_items import base_and_new, embeddings, read_items
from experiments.helpers.options import parser
from fewbayes.methods import WeightPrior

WAYS, QUERIES, STRENGTHS = 5, 10, np.logspace(-3, 2, 6)
PRIORS = {
    "weight-prior, as published": WeightPrior(inference="map", shrinkage=1, calibrate=False),
    "weight-prior, default": WeightPrior(),
}


def logistic(model, support: Rows, x: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return model.fit(*support).predict_proba(x)


def cross_validated(base: list[np.ndarray], shots: int, tasks: int):
    if shots > 1:
        return LogisticRegressionCV(Cs=STRENGTHS, cv=shots, scoring="neg_log_loss", max_iter=500)
    tuning = class_tasks(base, WAYS, (shots, min(QUERIES, len(base[0]) - shots)), tasks)
    models = [LogisticRegression(C=each, max_iter=500) for each in STRENGTHS]
    return min(models, key=lambda model: Scored.of(partial(logistic, model), tuning).losses.mean())


def main() -> None:
    args = parser(__doc__).parse_args()
    sample = {"classes": 2 * WAYS, "each": 2} if args.quick else {}
    halves = base_and_new(read_items(args.data, "cifar100", **sample))
    vectors = embeddings(*halves, side=84) if args.quick else embeddings(*halves)
    base, new = ([vectors.loc[rows.index].to_numpy() for _, rows in half.groupby("label")] for half in halves)
    pool, learnt = pooled(base), {}
    for name, method in PRIORS.items():
        started = time.process_time()
        learnt[name] = adapting(fewbayes.fit(pool, method=method))
        print(f"{name}: fitted in {time.process_time() - started:.0f} CPU seconds")

    figure, [row] = figures.panels(1, 2, (4.5, 3.6), sharey=True)
    rows, count = [], 2 if args.quick else 600
    for axes, shots in zip(row, [1] if args.quick else [1, 5], strict=False):
        tasks = class_tasks(new, WAYS, (shots, min(QUERIES, len(new[0]) - shots)), count)
        entrants = {
            "unregularised": partial(logistic, LogisticRegression(C=np.inf, tol=1e-8, max_iter=500)),
            "cross-validated": partial(logistic, cross_validated(base, shots, min(count, 100))),
        }
        for name, predict in (entrants | learnt).items():
            scored = Scored.of(predict, tasks)
            rows.append({"shots": shots, "method": name, **scored.cells})
            figures.draw_reliability(axes, scored.reliability, label=name)
        axes.set_title(f"{WAYS}-way, {shots}-shot")
        axes.label_outer()
    row[0].legend(fontsize="small")
    print(pd.DataFrame(rows).to_string(index=False))
    figures.save(figure, args.out, "weight-prior")


if __name__ == "__main__":
    main()
