"""Choosing rows for a posterior: checks, the user's units, and what a point estimate can offer."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.api.adapted import Adapted
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError, nearest
from fewbayes.core.feedback import note
from fewbayes.core.precision import full_precision
from fewbayes.inference.acquisition.strategies import STRATEGIES, acquire, cover
from fewbayes.likelihoods.base import Predictive
from fewbayes.metrics import Floats

# These are judgements.
_FEWEST_EMBEDDING_FEATURES = 64  # rows so wide are taken to be an encoder's output
_PROBED_ROWS, _PROBED_DRAWS = 4, 32  # enough to see whether all draws are the same
_CLEARLY_UNCERTAIN = 1e-4  # an epistemic uncertainty that rounding cannot explain


class Ranking(NamedTuple):
    positions: Indices
    scores: Floats
    caveat: str | None  # where the strategy cannot mean quite what its name says


def check_strategy(strategy: str) -> None:
    if strategy not in STRATEGIES:
        raise InputError(f"There is no strategy {strategy!r}. {nearest(strategy, STRATEGIES)}")


@dataclass(frozen=True)
class Chooser:
    """One task's posterior, as the strategies see it."""

    adapted: Adapted
    examples: Tensor | None  # coded inputs, where the posterior keeps them
    seed: int

    @property
    def classes(self) -> int:
        return len(self.adapted.classes)

    @property
    def elements(self) -> int:
        return math.prod(self.adapted.fitted.pipeline.problem.target_shape)

    def predict(self, x: Tensor) -> Predictive:
        return self.adapted.coded(x[None])

    def draw(self, x: Tensor, count: int) -> Tensor:
        return self.adapted.functions(x, count, self.seed)

    def choose(self, x: Tensor, n: int, strategy: str) -> tuple[Indices, Floats]:
        """Positions among the coded rows `x`, best first, and their scores in the user's units."""
        check_strategy(strategy)
        if not len(x):
            raise InputError("The pool has no rows to choose from; pass at least one.")
        if n > len(x):
            note(f"{n:,} rows were asked for, and the pool has only {len(x):,}: all of them are ranked.")
        positions, scores, caveat = self.ranked(x, min(n, len(x)), strategy)
        if caveat:
            note(caveat)
        return positions, scores

    @torch.no_grad()
    @full_precision()
    def ranked(self, x: Tensor, n: int, strategy: str, whole: bool = True) -> Ranking:
        """`choose`, without checks or notes. Without `whole`, only the first few rows may be labelled."""
        fitted = self.adapted.fitted
        weighs_labels = strategy in ("variance", "bald") or (strategy == "entropy" and self.classes < 2)
        caveat = self._thompson_caveat() if strategy == "thompson" else None
        goes_by_inputs = weighs_labels and self.classes == 1
        goes_by_inputs |= strategy == "variance" and self._classifies_embeddings()
        if weighs_labels and not goes_by_inputs and self._is_point_estimate(x):
            goes_by_inputs = True
            caveat = (
                f"This {fitted.method.name} is a point estimate, and cannot say what a label would teach it. "
                "The rows are chosen to be typical, uncertain, and unlike the labelled ones."
            )
        if goes_by_inputs:
            labelled = x[:0] if self.examples is None else self.examples
            positions, scores = cover(x, n, self.seed, labelled, self)
            return Ranking(positions.numpy(), scores.numpy(), caveat)
        positions, scores = acquire(self, x, n, strategy, self.seed, whole)
        return Ranking(positions.numpy(), self._in_users_units(scores, x[positions], strategy), caveat)

    def _in_users_units(self, scores: Tensor, x: Tensor, strategy: str) -> Floats:
        pipeline = self.adapted.fitted.pipeline
        if strategy == "thompson":
            return pipeline.labels.decode_functions(scores, x)
        unit = pipeline.target.unit
        converted = {"variance": scores * unit**2, "entropy": scores + math.log(unit)}
        return converted.get(strategy, scores).numpy()

    def _thompson_caveat(self) -> str | None:
        method = self.adapted.fitted.method
        if method._traits.point_estimate:
            return f"{method.name} is a point estimate, so 'thompson' takes its best guess."
        if self.classes > 2:
            last = self.adapted.classes[-1]
            return f"With {self.classes} classes, 'thompson' looks for rows of the last, {last!r}."
        return None

    def _is_point_estimate(self, x: Tensor) -> bool:
        """A method may be one by its trait, or by a setting such as inference="map"."""
        if self.adapted.fitted.method._traits.point_estimate:
            return True
        if self.predict(x[:_PROBED_ROWS]).epistemic.max() > _CLEARLY_UNCERTAIN:  # far quicker than drawing
            return False
        drawn = self.draw(x[:_PROBED_ROWS], _PROBED_DRAWS)
        return bool((drawn == drawn[0]).all())

    def _classifies_embeddings(self) -> bool:
        """Whether it classifies embeddings, among which distances choose better than draws do.

        Such a classifier is nearly linear, so by its draws a label informs rows far away, and nothing is
        known of classes yet to be met. What a label really settles is its neighbours.
        """
        problem, traits = self.adapted.fitted.pipeline.problem, self.adapted.fitted.method._traits
        is_wide = traits.new_classes and math.prod(problem.input_shape) >= _FEWEST_EMBEDDING_FEATURES
        embedded = len(problem.input_shape) == 1 and (problem.source in ("text", "image") or is_wide)
        return bool(self.classes) and embedded and self.examples is not None
