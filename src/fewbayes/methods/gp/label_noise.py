"""How a number scatters about its task's function.

Each task has its own scale, with an inverse-gamma prior, which makes a Student-t process (Shah et al. 2014).
Within a task, a row's noise is usual, or wide, or *wild*: a slip, which has nothing to do with the function.
A count also has its own likelihood, and a limit says only on which side of it the truth lies.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.core.batches import Problem
from fewbayes.likelihoods.counting import Counting
from fewbayes.methods.gp.buffers import Buffers

WILD_WIDTH = 10.0  # of the Cauchy distribution of a wild label, in its row's usual standard deviations
_DOUBT_OF_SCALE, _STRAY_TASKS = 0.5, 3.0  # see `python benchmarks/accuracy --set tuning`


class Labels(NamedTuple):
    """Each is (tasks, 1, rows)."""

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
    # The log evidence for each value on the grids of `noise_fitting`, to which further tasks add.
    freedom_evidence: Tensor
    tail_evidence: Tensor
    dispersion_evidence: Tensor

    def in_doubt(self, tasks: int) -> "LabelNoise":
        """So many tasks show neither their usual scale exactly, nor how far levels range."""
        freedom = 1 / (1 / self.degrees_of_freedom + _DOUBT_OF_SCALE / tasks)
        odds = freedom.new_tensor((_STRAY_TASKS / tasks) ** 2)
        return self.replaced(degrees_of_freedom=freedom, far_level_odds=odds)

    def log_wild(self, error: Tensor, variance: Tensor) -> Tensor:
        """The density of a wild label, which may land anywhere among the labels, and far beyond."""
        width = WILD_WIDTH**2 * variance + self.outlier_spread**2
        return -(error.square() / width).log1p() - width.log() / 2 - math.log(math.pi)

    def counting(self, problem: Problem, size: Tensor) -> Counting | None:
        if problem.counting is None:
            return None
        has_trials = problem.counting == "successes"
        return Counting(size if has_trials else self.dispersion.expand_as(size), has_trials)


def log_student(error: Tensor, variance: Tensor, freedom: Tensor) -> Tensor:
    return log_evidence(error.square() / variance, variance.log(), torch.ones_like(freedom), freedom)


def log_evidence(mahalanobis: Tensor, log_det: Tensor, count: Tensor, freedom: Tensor) -> Tensor:
    """The multivariate Student-t density."""
    normaliser = ((freedom + count) / 2).lgamma() - (freedom / 2).lgamma()
    spread = count * (math.pi * freedom).log() + log_det + (freedom + count) * (mahalanobis / freedom).log1p()
    return normaliser - spread / 2


def beyond(
    threshold: Tensor, doubt: Tensor, side: Tensor, mean: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean and variance of a Gaussian on one `side` of a threshold, whose own variance is `doubt`."""
    spread = (variance + doubt).sqrt()
    score = (side * (mean - threshold) / spread).clamp(-1e3, 1e3)
    hazard = (-(score.square() + math.log(2 * math.pi)) / 2 - torch.special.log_ndtr(score)).exp()
    taken = (hazard * (hazard + score)).clamp(0, 1) * variance / spread.square()
    return mean + side * variance * hazard / spread, variance * (1 - taken)
