"""Predictions of single-task methods on folds of one table, each worked out only when it is asked for."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewbayes.api.adapted import Adapted
from fewbayes.api.fitted import Fitted
from fewbayes.core.batches import Rows
from fewbayes.core.folds import assign_folds
from fewbayes.core.randomness import Stream, torch_generator
from fewbayes.data.stages.pipeline import Pipeline
from fewbayes.methods.base import Method
from fewbayes.training.run import Run

# These are judgements.
FOLDS = 5
_ENOUGH_SCORED = 130  # rows on which to judge a slow candidate
_ROUNDS_IN_A_STRATUM = 4  # a range of a numeric target gives each fold this many rows
_FAILED = 1e6  # the loss of a row whose own is not finite


class CrossValidation:
    """Folds hold each class, or each range of a number, in even shares.

    After the first `FOLDS`, further folds repeat the procedure on another shuffle.
    """

    def __init__(self, pipeline: Pipeline, x: Tensor, y: Tensor, run: Run) -> None:
        self.pipeline, self.problem = pipeline, pipeline.problem
        self.x, self.y, self.run = x, y, run
        self.folds = min(FOLDS, len(x))
        self.enough_folds = min(self.folds, math.ceil(_ENOUGH_SCORED * self.folds / len(x)))
        self._scores: dict[tuple[Method, int], Tensor] = {}
        self._states: dict[tuple[Method, int], Adapted] = {}

    def split(self, fold: int) -> tuple[Tensor, Tensor]:
        """The rows to learn from, and the rows to be scored on."""
        shuffle, place = divmod(fold, self.folds)
        generator = torch_generator(self.run.seed, Stream.HELD_OUT, shuffle)
        turns, y = torch.randperm(len(self.y), generator=generator).argsort().numpy(), self.y
        strata = y if self.problem.classes else y.argsort().argsort() // (_ROUNDS_IN_A_STRATUM * self.folds)
        order = np.lexsort([turns, labels := strata.cpu().numpy()])
        is_scored = assign_folds(turns, self.folds, labels)[order] == place
        return torch.tensor(order[~is_scored], device=y.device), torch.tensor(
            order[is_scored], device=y.device
        )

    def losses(self, method: Method, folds: int) -> Tensor:
        """The log loss of each row that the first `folds` score."""
        losses = torch.cat([self._scored(method, fold)[0] for fold in range(folds)])
        return losses.nan_to_num(_FAILED, _FAILED, _FAILED)

    def loss(self, method: Method, folds: int) -> float:
        return float(self.losses(method, folds).mean())

    def best(self, methods: Iterable[Method], folds: int) -> Method:
        return min(methods, key=lambda each: self.loss(each, folds))

    def errors(self, method: Method, folds: int) -> Tensor:
        """The error of each such row. For numbers, it is a distance in predicted standard deviations."""
        return torch.cat([self._scored(method, fold)[1] for fold in range(folds)])

    def lead(self, challenger: Method, holder: Method, folds: int) -> float:
        """By how many standard errors the challenger's mean loss is the lower."""
        gains = self.losses(holder, folds) - self.losses(challenger, folds)
        return float(gains.mean() / (gains.std(correction=0) / math.sqrt(len(gains)) + 1e-12))

    @torch.no_grad()
    def _scored(self, method: Method, fold: int) -> Tensor:
        """The losses and the errors of one fold: (2, rows)."""
        if (method, fold) in self._scores:
            return self._scores[method, fold]
        learnt, scored = self.split(fold)
        fitted, y = Fitted.untrained(method, self.pipeline, self.run), self.y[None, scored]
        # Temperature acts only on predictions, so candidates that differ in it alone share a fit.
        untempered: dict[str, Any] = {"temperature": 1.0} if hasattr(method, "temperature") else {}
        key = replace(method, **untempered), fold
        if key not in self._states:
            self._states = {other: state for other, state in self._states.items() if other[0] == key[0]}
            rows = Rows.of_one_task(self.x[learnt], self.y[learnt])
            self._states[key] = Adapted.to(fitted, rows, tuple(range(self.problem.classes)))
        predictive = replace(self._states[key], fitted=fitted).coded(self.x[None, scored])
        self._scores[method, fold] = torch.cat(
            [-predictive.log_prob(y), predictive.nonconformity(y)]
        ).double()
        return self._scores[method, fold]
