"""What a fitted model keeps from held-out data: its widening, and the scores that set thresholds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fewbayes.core.errors import InputError
from fewbayes.inference.calibration.trials import Trial
from fewbayes.inference.calibration.widening import KNOTS, fit_widening, one_task_widening, widening_at
from fewbayes.likelihoods.base import Predictive

_ELEMENT_STRIDE = 7919  # a large prime, so that successive rows take elements from all over an image
_ROUNDING = 1e-9  # keeps a level that is met exactly from being missed through rounding
# Budgets of size, for a prior that is updated.
_ROWS_WORTH_KEEPING, _ROWS_OF_A_TASK = 4096, 50


@dataclass(frozen=True)
class Calibration:
    """All fields but `log_widening` have one entry for each held-out row."""

    log_widening: Tensor  # (knots,)
    score: Tensor
    novelty: Tensor
    shots: Tensor
    task: Tensor

    @classmethod
    def none(cls) -> "Calibration":
        return cls(torch.zeros(len(KNOTS)), *(torch.zeros(0) for _ in range(4)))

    @classmethod
    def learn(cls, trials: Sequence[Trial], widen: bool) -> "Calibration":
        if not trials:
            return cls.none()
        found = replace(cls.none(), log_widening=fit_widening(trials)) if widen else cls.none()
        columns = []
        for trial in trials:
            predictive = found.apply(trial.predictive, trial.shots)
            score, novelty = predictive.nonconformity(trial.y), predictive.novelty
            # One element stands for a row whose target is an image, to keep the model small.
            element = torch.arange(trial.mask.numel()).view(*trial.mask.shape, 1).to(score.device)
            flat = (part.reshape(*trial.mask.shape, -1).float() for part in (score, novelty))
            rows = [part.gather(2, element * _ELEMENT_STRIDE % part.shape[2])[..., 0] for part in flat]
            rows += [part[:, None].expand_as(trial.mask) for part in (trial.shots.round(), trial.task)]
            columns.append([part[trial.mask].cpu() for part in rows])
        return cls(found.log_widening, *map(torch.cat, zip(*columns, strict=True)))

    @classmethod
    def of_one_task(cls, rows: int, errors: Tensor | None = None) -> "Calibration":
        """For a model of one task, from its number of rows and any cross-validated errors."""
        return replace(cls.none(), log_widening=one_task_widening(rows, errors))

    def joined(self, later: "Calibration", share: float) -> "Calibration":
        """With the held-out rows of further tasks, which are that `share` of all and so move the widening."""
        if not len(later.task):
            return self
        later = replace(later, task=later.task + (self.task.max() + 1 if len(self.task) else 0))
        most = max(len(self.task), len(later.task), _ROWS_WORTH_KEEPING)
        rows = zip(self._thinned((1 - share) * most), later._thinned(share * most), strict=True)
        return Calibration(self.log_widening.lerp(later.log_widening, share), *map(torch.cat, rows))

    def _thinned(self, most: float) -> list[Tensor]:
        """Evenly spread rows, so that updates do not make a file grow. A task weighs the same with fewer."""
        count = min(len(self.task), max(round(most), _ROWS_OF_A_TASK * len(self.task.unique())))
        kept = torch.linspace(0, len(self.task) - 1, count, dtype=torch.float64).round().long()
        return [part[kept] for part in (self.score, self.novelty, self.shots, self.task)]

    def outgrown(self, rows_before: int, rows: int) -> "Calibration":
        """The calibration after more rows. A widening fades as they arrive, unless held-out tasks set it."""
        return self if len(self.task) else replace(self, log_widening=self.log_widening * rows_before / rows)

    def widening(self, shots: Tensor) -> Tensor:
        return widening_at(self.log_widening.to(shots.device), shots)

    def apply(self, predictive: Predictive, shots: Tensor) -> Predictive:
        """Recalibrate predictions made from `shots` (tasks,) examples."""
        if not self.log_widening.any():
            return predictive
        return predictive.widened(self.widening(shots).to(predictive.log_weights))

    def _like(self, shots: float) -> Tensor:
        """The held-out rows predicted from about that many examples: the nearest count in each task."""
        distance = (self.shots.log1p() - math.log1p(shots)).abs()
        _, task = self.task.unique(return_inverse=True)
        nearest = torch.zeros_like(distance).scatter_reduce(0, task, distance, "amin", include_self=False)
        return distance <= nearest[task]

    def typical_novelty(self, shots: float) -> Tensor:
        return self.novelty[self._like(shots)]

    def conformal_threshold(self, level: float, shots: float) -> float:
        """The score that a row of a new task stays within with probability at least `level`.

        Each of K held-out tasks has weight 1/(K + 1), shared among its rows; the rest lies at infinity.
        """
        like = self._like(shots)
        _, task, sizes = self.task[like].unique(return_inverse=True, return_counts=True)
        needed = math.ceil(level / (1 - level) - _ROUNDING)
        if len(sizes) < needed:
            raise InputError(
                f"A conformal guarantee of {level:.4g} needs at least {needed} held-out tasks, and this "
                f"model has {len(sizes)}. Fit on more tasks, ask for a lower level, or leave conformal off."
            )
        scores, order = self.score[like].sort()
        mass = (1 / sizes[task].double() / (len(sizes) + 1))[order].cumsum(0)
        return float(scores[torch.searchsorted(mass, level - _ROUNDING)])
