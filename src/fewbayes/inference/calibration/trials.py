"""Predictions for held-out tasks, which are what a prior is calibrated on."""

from dataclasses import dataclass

from torch import Tensor

from fewbayes.core.batches import Episodes, masked_average
from fewbayes.likelihoods.base import Predictive


def shots_to_try(fewest: int, most: int) -> list[int]:
    """The numbers of examples to hold trials at: both ends of the range, and a few common ones inside it."""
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
