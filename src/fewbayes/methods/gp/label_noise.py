"""How a number scatters about its task's function.

Each task has its own scale, with an inverse-gamma prior, which makes a Student-t process (Shah et al. 2014).
Within a task, a label has usual noise or wide noise, or is an outlier that says nothing about the function.
A count also has its own likelihood, and a limit says only on which side of it the truth lies.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.core.batches import Problem
from fewbayes.likelihoods.counting import CountLikelihood
from fewbayes.methods.gp.buffers import Buffers

_OUTLIER_WIDTH = 10.0  # An outlier is Cauchy, at least this many of its row's standard deviations wide.
_LARGEST_SCORE = 1e3  # Further beyond a limit, the variance that is left would be lost to rounding.
# These two were tuned on `benchmarks.tables.accuracy --set tuning`.
_SCALE_UNCERTAINTY = 0.5  # Divided by the number of tasks, it is added to one over the degrees of freedom.
_TASKS_FOR_EVEN_ODDS = 3.0  # The odds of a far level are 1 after so many tasks, and fall as their square.


class Labels(NamedTuple):
    """Each field is (tasks, 1, rows)."""

    y: Tensor
    mask: Tensor
    size: Tensor
    side: Tensor  # 1 where the truth is at least `y`, -1 where it is at most `y`, and else 0

    def tasks(self, chosen: Tensor) -> "Labels":
        return Labels(*(part[chosen] for part in self))


class LabelNoise(Buffers):
    degrees_of_freedom: Tensor  # (members,); of the prior on a task's scale
    wide_share: Tensor  # ()
    wide_factor: Tensor  # (); on the noise's variance
    outlier_share: Tensor  # ()
    outlier_spread: Tensor  # ()
    dispersion: Tensor  # (); the negative binomial's r
    usual_log_size: Tensor  # ()
    far_level_odds: Tensor  # (); that a new task's level lies far from all those seen
    # These hold the log evidence for each value on the grids of `noise_fitting`. Further tasks add to it.
    freedom_evidence: Tensor
    tail_evidence: Tensor
    dispersion_evidence: Tensor

    def for_new_tasks(self, tasks: int) -> "LabelNoise":
        """The noise widened for what `tasks` tasks leave unknown: the usual scale, and the levels' range."""
        freedom = 1 / (1 / self.degrees_of_freedom + _SCALE_UNCERTAINTY / tasks)
        odds = freedom.new_tensor((_TASKS_FOR_EVEN_ODDS / tasks) ** 2)
        return self.replaced(degrees_of_freedom=freedom, far_level_odds=odds)

    def log_outlier(self, error: Tensor, variance: Tensor) -> Tensor:
        """The log density of an outlier, which may land anywhere among the labels, or far beyond them."""
        width = _OUTLIER_WIDTH**2 * variance + self.outlier_spread**2
        return -(error.square() / width).log1p() - width.log() / 2 - math.log(math.pi)

    def counting(self, problem: Problem, size: Tensor) -> CountLikelihood | None:
        if problem.counting is None:
            return None
        has_trials = problem.counting == "successes"
        return CountLikelihood(size if has_trials else self.dispersion.expand_as(size), has_trials)


def log_student(error: Tensor, variance: Tensor, freedom: Tensor) -> Tensor:
    return log_evidence(error.square() / variance, variance.log(), torch.ones_like(freedom), freedom)


def log_evidence(mahalanobis: Tensor, log_det: Tensor, count: Tensor, freedom: Tensor) -> Tensor:
    """The log density of a multivariate Student-t."""
    normaliser = ((freedom + count) / 2).lgamma() - (freedom / 2).lgamma()
    spread = count * (math.pi * freedom).log() + log_det + (freedom + count) * (mahalanobis / freedom).log1p()
    return normaliser - spread / 2


def beyond(
    threshold: Tensor, threshold_variance: Tensor, side: Tensor, mean: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean and variance of a Gaussian, given that it lies on one `side` of a Gaussian threshold."""
    spread = (variance + threshold_variance).sqrt()
    score = (side * (mean - threshold) / spread).clamp(-_LARGEST_SCORE, _LARGEST_SCORE)
    hazard = (-(score.square() + math.log(2 * math.pi)) / 2 - torch.special.log_ndtr(score)).exp()
    taken = (hazard * (hazard + score)).clamp(0, 1) * variance / spread.square()
    return mean + side * variance * hazard / spread, variance * (1 - taken)
