"""Small data sets on which the outcome of a comparison is known, and settings that make one quick."""

import numpy as np
import pandas as pd
import torch

from fewbayes.api import fitting
from fewbayes.evaluation.baselines import alone, mixed_numbers, trend
from fewbayes.evaluation.protocol import active, episodes
from fewbayes.methods.gp import learning


def shrink_comparisons(patch):
    """Repeats and finer tuning only narrow the intervals, and would be most of a test's time."""
    patch.setattr(active, "_MOST_EPISODES", 4)
    patch.setattr(active, "_RANDOM_ORDERS", 1)
    patch.setattr(active, "_LABELS_PER_TASK", 1)
    patch.setattr(active, "_LABELS_PER_CLASS", 1)
    patch.setattr(episodes, "FOLDS", 2)
    patch.setattr(episodes, "_MOST_REPEATS", 1)
    patch.setattr(episodes, "_POOL_EPISODES", 12)
    patch.setattr(alone, "_TUNING_EPISODES", 12)
    patch.setattr(mixed_numbers, "_EM_STEPS", 20)
    patch.setattr(trend, "INTERACTIONS", 5)
    patch.setattr(trend, "PENALTIES", trend.PENALTIES[1::3])
    patch.setattr(fitting, "_forecasts", lambda *_: False)  # new tasks are scored on no forecast
    skip_the_outlier_search(patch)


def skip_the_outlier_search(patch):
    """For tables that have no outliers. The search would train a Gaussian process for every fold."""
    patch.setattr(learning, "outlying_labels", lambda _, groups: torch.zeros(len(groups.y), dtype=torch.bool))


def clinic(patients=18, spread=1.0, bend=0.0):
    """Each patient has a level and a slope of their own, unless `spread` is 0, and with `bend` a curve."""
    rng = np.random.default_rng(0)
    patient, week = np.repeat(np.arange(patients), 12), np.tile(np.arange(12), patients)
    level, slope = spread * rng.normal(size=(2, patients))[:, patient]
    score = 50 + 3 * level + (1 + 2 * slope) * (week - 5.5) + rng.normal(size=len(week))
    score += bend * rng.normal(size=patients)[patient] * ((week - 5.5) ** 2 - 12)
    return pd.DataFrame({"patient": [f"p{each}" for each in patient], "week": week, "score": score})


def classes_pool(classes=12):
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(classes), 12)
    return 1.5 * rng.normal(size=(classes, 6))[y] + rng.normal(size=(len(y), 6)), y
