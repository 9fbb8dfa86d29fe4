"""What the columns leave unexplained: each task's level, and the shares of columns, tasks and noise."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fewbayes.api.explanation.counterfactuals import Counterfactuals
from fewbayes.api.explanation.intervals import LEVEL, around, jackknife
from fewbayes.api.prediction import Prediction
from fewbayes.inference.mixed_model import shrunken_means
from fewbayes.metrics import Floats


def levels_and_shares(probe: Counterfactuals) -> tuple[Floats, pd.DataFrame]:
    """The tasks' levels (tasks, outcomes, 3), and the table of shares."""

    def read(prediction: Prediction) -> Floats:
        noise_share = prediction.aleatoric / (prediction.aleatoric + prediction.epistemic).clip(1e-300)
        return np.c_[probe.expected(prediction), noise_share]

    y, predicted = probe.y[probe.sample], probe.held_out(probe.sample, {}, read)
    errors, noise_share = y - predicted[:, :-1], predicted[:, -1]
    if probe.task.any():
        residuals = _typical_residuals(probe.y, probe.typical())
        level, variance = shrunken_means(residuals[:, -len(probe.labels) :], probe.task)
        levels, left = around(level, ndtri((1 + LEVEL) / 2) * np.sqrt(variance)), residuals[probe.sample]
    else:  # The only task is the typical one, so the columns leave nothing but noise.
        levels, left = np.zeros((1, len(probe.labels), 3)), errors * np.sqrt(noise_share)[:, None]
    total, unexplained = (np.square(each - each.mean(0)).sum(1) for each in (y, left))
    squares = np.c_[total, unexplained, np.square(errors).sum(1) * noise_share]
    share, lower, upper = jackknife(squares, probe.clusters, _shares).clip(0, 1).T
    sources = ["columns", "tasks", "noise"]
    return levels, pd.DataFrame({"source": sources, "share": share, "lower": lower, "upper": upper})


def _typical_residuals(y: Floats, typical: Floats) -> Floats:
    """What the prediction for a new task leaves, after scaling it down to suit these tasks.

    Where effects multiply, a new task's mean allows for far larger tasks, and so swings more than they do.
    """
    swing = typical - typical.mean(0)
    slope = (swing * y).sum() / max(np.square(swing).sum(), 1e-300)
    return y - np.clip(slope, 0, 1) * typical


def _shares(variances: Floats) -> Floats:
    """The sources' shares, from the variances of the target, of what the columns leave, and of noise."""
    unexplained, noise = (variances[:, 1:] / variances[:, :1].clip(1e-300)).clip(0, 1).T
    unexplained = np.maximum(unexplained, noise)
    return np.c_[1 - unexplained, unexplained - noise, noise]
