"""The usual classifiers on frozen embeddings, each with one setting that is tuned for log loss."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from experiments.helpers.class_tasks import Rows
from fewbayes import metrics


class Guesses(NamedTuple):
    probs: np.ndarray  # (queries, classes)
    novelty: np.ndarray  # (queries,); it is higher where a query seems to be of none of the classes


Classifier = Callable[[Rows, np.ndarray], Guesses]


def logistic_regression(inverse_penalty: float, examples: Rows, x: np.ndarray) -> Guesses:
    # A weak penalty needs a tight tolerance, or the solver stops while it is still underconfident.
    model = LogisticRegression(C=inverse_penalty, class_weight="balanced", tol=1e-7, max_iter=1000)
    probs = model.fit(*examples).predict_proba(x)
    return Guesses(probs, -probs.max(1))


def cosine_prototypes(sharpness: float, examples: Rows, x: np.ndarray) -> Guesses:
    vectors, labels = examples
    prototypes = np.eye(labels.max() + 1)[labels].T @ normalize(vectors)
    cosines = normalize(x) @ normalize(prototypes).T
    return Guesses(softmax(sharpness * cosines, axis=1), -cosines.max(1))


# Each rival, with the range in which its setting is searched for.
RIVALS = {"logistic": (logistic_regression, (1e-3, 1e6)), "prototypes": (cosine_prototypes, (1, 200))}


def tuned(name: str, tasks: list[tuple[Rows, Rows]]) -> Classifier:
    """The rival whose setting has the least log loss on the queries of `tasks`."""
    rival, ends = RIVALS[name]

    def loss(log_setting: float) -> float:
        classify = partial(rival, np.exp(log_setting))
        return np.mean([metrics.nll(classify(examples, x).probs, y) for examples, (x, y) in tasks])

    return partial(rival, np.exp(minimize_scalar(loss, bounds=np.log(ends), options={"xatol": 0.1}).x))
