"""What held-out tasks or rows say about a prior: how far to widen it, and conformal thresholds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fewbayes.core.batches import Episodes, masked_average
from fewbayes.core.errors import InputError
from fewbayes.likelihoods.base import Predictive

_WIDEST = math.log(30)
_USUAL_ERROR = math.sqrt(2 / math.pi)  # of a standard normal
_LARGEST_ERROR = 6  # in deviations, so that one slip does not set a width
_KNOTS = (0, 1, 2, 5, 10, 30)  # numbers of examples that each have their own widening


def shots_to_try(fewest: int, most: int) -> list[int]:
    return sorted({fewest, most} | {shots for shots in (1, 2, 5, 10) if fewest < shots < most})


@dataclass(frozen=True)
class Trial:
    """Predictions for episodes of tasks that the prior was not learnt from."""

    predictive: Predictive
    y: Tensor  # (episodes, rows, *target_shape)
    mask: Tensor  # (episodes, rows)
    shots: Tensor  # (episodes,); per class, where classes are new
    task: Tensor  # (episodes,)

    @classmethod
    def of(cls, episodes: Episodes, predictive: Predictive, ways: int = 1) -> "Trial":
        shots = episodes.support.mask.sum(1) / ways
        return cls(predictive, episodes.query.y, episodes.query.mask, shots, episodes.task)

    def average(self, values: Tensor) -> Tensor:
        """Each episode's mean of `values` (episodes, rows, ...)."""
        return masked_average(values, self.mask)

    @property
    def loss(self) -> Tensor:
        """Each episode's negative log-likelihood per row."""
        return -self.average(self.predictive.log_prob(self.y))


def _widening(at_knots: Tensor, shots: Tensor) -> Tensor:
    """Interpolates the logarithm of the factor, along log(1 + shots)."""
    knots = at_knots.new_tensor(_KNOTS).log1p()
    along = ((shots.to(at_knots).log1p()[..., None] - knots[:-1]) / knots.diff()).clamp(0, 1)
    return (at_knots[0] + along @ at_knots.diff()).exp()


@dataclass(frozen=True)
class Calibration:
    """All fields but `log_widening` have one entry per held-out row."""

    log_widening: Tensor  # (knots,)
    score: Tensor
    novelty: Tensor
    shots: Tensor
    task: Tensor

    @classmethod
    def none(cls) -> "Calibration":
        return cls(torch.zeros(len(_KNOTS)), *(torch.zeros(0) for _ in range(4)))

    @classmethod
    def learn(cls, trials: Sequence[Trial], widen: bool) -> "Calibration":
        if not trials:
            return cls.none()
        found = replace(cls.none(), log_widening=_fit_widening(trials)) if widen else cls.none()
        columns = []
        for trial in trials:
            predictive = found.apply(trial.predictive, trial.shots)
            score, novelty = predictive.nonconformity(trial.y), predictive.novelty
            # One element stands for a row whose target is an image, to keep the model small.
            element = torch.arange(trial.mask.numel()).view(*trial.mask.shape, 1).to(score.device) * 7919
            flat = (part.reshape(*trial.mask.shape, -1).float() for part in (score, novelty))
            rows = [part.gather(2, element % part.shape[2])[..., 0] for part in flat]
            rows += [part[:, None].expand_as(trial.mask) for part in (trial.shots.round(), trial.task)]
            columns.append([part[trial.mask].cpu() for part in rows])
        return cls(found.log_widening, *map(torch.cat, zip(*columns, strict=True)))

    @classmethod
    def of_one_task(cls, rows: int, errors: Tensor | None = None) -> "Calibration":
        """Student's allowance for few rows, and any more that cross-validated `errors` (in deviations) ask.

        The method and its settings were chosen on those rows too, so half count as degrees of freedom.
        """
        from scipy.special import ndtri, stdtrit  # slow to import, and predicting does not need it

        factor = stdtrit(max(rows / 2, 1), 0.95) / ndtri(0.95)
        if errors is not None:
            factor *= max(1, float(errors.nan_to_num(0).clamp(max=_LARGEST_ERROR).mean()) / _USUAL_ERROR)
        return replace(cls.none(), log_widening=torch.full((len(_KNOTS),), math.log(factor)))

    def joined(self, later: "Calibration") -> "Calibration":
        """With the held-out rows of further tasks."""
        later = replace(later, task=later.task + (self.task.max() + 1 if len(self.task) else 0))
        rows = ("score", "novelty", "shots", "task")
        return replace(
            self, **{name: torch.cat([getattr(self, name), getattr(later, name)]) for name in rows}
        )

    def outgrown(self, rows_before: int, rows: int) -> "Calibration":
        """A widening that one task's first rows asked for fades with more. That of held-out tasks stays."""
        return self if len(self.task) else replace(self, log_widening=self.log_widening * rows_before / rows)

    def widening(self, shots: Tensor) -> Tensor:
        return _widening(self.log_widening.to(shots.device), shots)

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
        needed = math.ceil(level / (1 - level) - 1e-9)
        if len(sizes) < needed:
            raise InputError(
                f"A conformal guarantee of {level:.4g} needs at least {needed} held-out tasks, and this "
                f"model has {len(sizes)}. Fit on more tasks, ask for a lower level, or leave conformal off."
            )
        scores, order = self.score[like].sort()
        mass = (1 / sizes[task].double() / (len(sizes) + 1))[order].cumsum(0)
        return float(scores[torch.searchsorted(mass, level - 1e-9)])


def _fit_widening(trials: Sequence[Trial]) -> Tensor:
    """Minimise the intervals' pinball loss (numbers) or the log loss (classes), task by task."""
    from scipy.optimize import minimize  # slow to import, and predicting does not need it

    tasks = len(torch.cat([trial.task for trial in trials]).unique())
    shots = torch.cat([trial.shots for trial in trials])
    losses = [trial.predictive.widening_loss(trial.y) for trial in trials]

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        at_knots = torch.tensor(values, device=trials[0].y.device, requires_grad=True)
        # Where tasks are few, factors stay near 1 and near each other.
        penalty = _widening(at_knots, shots).log().square().mean() + at_knots.diff().square().sum() / 2
        total = trials[0].predictive.widening_prior * penalty / tasks
        for trial, loss in zip(trials, losses, strict=True):
            total = total + trial.average(loss(_widening(at_knots, trial.shots))).sum() / len(shots)
        total.backward()
        assert at_knots.grad is not None
        return total.item(), at_knots.grad.cpu().numpy()

    narrowest = -min(_WIDEST, tasks / 8)  # two or three lucky tasks must not make intervals tight
    with torch.enable_grad():
        best = minimize(
            objective, np.zeros(len(_KNOTS)), jac=True, bounds=[(narrowest, _WIDEST)] * len(_KNOTS), tol=1e-7
        )
    # Beyond the last knot that a held-out task reached, the factor stays level.
    last = np.searchsorted(_KNOTS, float(shots.max()), side="right") - 1
    return torch.tensor(best.x[np.minimum(np.arange(len(_KNOTS)), last)], dtype=torch.float32).nan_to_num()
