"""Choosing rows for a posterior: checks, the user's units, and what a point estimate can offer."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.errors import InputError, nearest
from fewbayes.feedback import note
from fewbayes.inference.acquisition import STRATEGIES, acquire, cover
from fewbayes.inference.predictive import Predictive
from fewbayes.storage import Head

if TYPE_CHECKING:
    from fewbayes.posterior import Posterior

_FEWEST_EMBEDDING_FEATURES = 64


@dataclass(frozen=True)
class _Beliefs:
    posterior: "Posterior"
    seed: int
    head: Head

    def predict(self, x: Tensor) -> Predictive:
        return self.posterior._predictive(x, self.head)

    def draw(self, x: Tensor, count: int) -> Tensor:
        return self.posterior._functions(x, count, self.seed, self.head)


def choose(
    posterior: "Posterior", x: Tensor, n: int, strategy: str, seed: int, head: Head
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Positions among the coded rows `x`, best first, and their scores in the user's units."""
    check_strategy(strategy)
    if not len(x):
        raise InputError("The pool has no rows to choose from; pass at least one.")
    if n > len(x):
        note(f"{n:,} rows were asked for, and the pool has only {len(x):,}: all of them are ranked.")
    if remark := caveat(posterior, strategy, head):
        note(remark)
    return ranked(posterior, x, min(n, len(x)), strategy, seed, head)


def check_strategy(strategy: str) -> None:
    if strategy not in STRATEGIES:
        raise InputError(f"There is no strategy {strategy!r}. {nearest(strategy, STRATEGIES)}")


def caveat(posterior: "Posterior", strategy: str, head: Head = None) -> str | None:
    """What the user should know where a strategy cannot mean quite what its name says."""
    name, classes = posterior.method.name, posterior._classes(head)
    if posterior._traits.point_estimate and strategy == "thompson":
        return f"{name} is a point estimate, so 'thompson' takes its best guess and does not explore."
    if posterior._traits.point_estimate and _goes_by_inputs(posterior, strategy, head):
        return (
            f"{name} is a point estimate, and cannot say what a label would teach it. The rows are chosen "
            "to be typical, in doubt, and unlike the labelled ones. A Bayesian method chooses better."
        )
    if strategy == "thompson" and len(classes) > 2:
        return f"With {len(classes)} classes, 'thompson' looks for rows of the last, {classes[-1]!r}."
    return None


@torch.no_grad()
def ranked(
    posterior: "Posterior", x: Tensor, n: int, strategy: str, seed: int, head: Head = None
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """`choose`, without checks or notes."""
    beliefs, coding = _Beliefs(posterior, seed, head), posterior._fitted.coding
    if _goes_by_inputs(posterior, strategy, head):
        examples = posterior._belief.examples
        positions, scores = cover(x, n, seed, examples[0] if examples else x[:0], beliefs)
        return positions.numpy(), scores.numpy()
    positions, scores = acquire(beliefs, x, n, strategy, seed)
    if coding.problem.kind == "regression":
        centre, scale = float(coding.target.centre), float(coding.target.scale)
        factor, shift = {
            "variance": (scale**2, 0.0),
            "entropy": (1.0, math.log(scale)),
            "thompson": (scale, centre),
        }.get(strategy, (1.0, 0.0))
        scores = factor * scores + shift
    return positions.numpy(), scores.numpy()


def _goes_by_inputs(posterior: "Posterior", strategy: str, head: Head) -> bool:
    """Whether distances between inputs stand in for the posterior's covariances."""
    classes, traits = len(posterior._classes(head)), posterior._traits
    if strategy in ("random", "thompson"):
        return False
    if classes == 1 or (traits.point_estimate and not (classes and strategy == "entropy")):
        return True
    # A classifier of embeddings is nearly linear, so by its draws a label informs rows far away, and
    # nothing is known of classes yet to be met. What a label really settles is its neighbours.
    problem = posterior._fitted.coding.problem
    is_wide = traits.new_classes and math.prod(problem.input_shape) >= _FEWEST_EMBEDDING_FEATURES
    embedded = len(problem.input_shape) == 1 and (problem.source in ("text", "image") or is_wide)
    return strategy == "variance" and bool(classes and embedded and posterior._belief.examples)
