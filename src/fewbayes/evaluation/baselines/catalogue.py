"""The baselines that every comparison includes.

A baseline's `learn` takes training tasks, with flat features, and the number of classes (0 for numbers).
Features and numeric targets are standardised. It returns an `alone.BaselinePredictor` for batches of new
tasks. For series, `learn` is itself a `forecasts.PointForecaster`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fewbayes.evaluation.baselines.alone import each_alone, nearest_mean, tuned_logistic
from fewbayes.evaluation.baselines.forecasts import last_value, seasonal, smoothing
from fewbayes.evaluation.baselines.mixed import pooled, random_intercept, random_slopes


@dataclass(frozen=True)
class Baseline:
    name: str
    phrase: str  # how a sentence names it
    description: str
    software: str  # where a user can fit such a model
    learn: Callable[..., Any]
    needs_examples: bool = True


_MIXED_MODELS = "a package for mixed models, such as lme4 or statsmodels"
_FORECASTING = "a package for forecasting, such as statsforecast or fable"

FOR_GROUPS = (
    Baseline(
        "pooled",
        "a pooled model",
        "One model for all tasks, which ignores a new task's labels: linear terms, splines and "
        "interactions, with penalties set by cross-validation over tasks.",
        "a package for additive models, such as mgcv or statsmodels",
        pooled,
        needs_examples=False,
    ),
    Baseline(
        "random-intercept",
        "a random-intercept model",
        "A mixed model: the same kind of trend, shifted up or down by each task's labels.",
        _MIXED_MODELS,
        random_intercept,
        needs_examples=False,
    ),
    Baseline(
        "random-slopes",
        "a random-slopes model",
        "A mixed model in which each task also has its own slopes, on up to five columns: those whose "
        "slopes differ most between tasks.",
        _MIXED_MODELS,
        random_slopes,
        needs_examples=False,
    ),
    Baseline(
        "task-alone",
        "fitting each task alone",
        "A Gaussian process (numbers) or ridge logistic regression (classes) on the new task's labels. "
        "Other tasks give it only its scales or its penalty.",
        "scikit-learn",
        each_alone,
    ),
)
FOR_SERIES = (
    Baseline(
        "last-value",
        "repeating the last value",
        "Each task's last value, with intervals from the errors that this made in the past.",
        _FORECASTING,
        last_value,
    ),
    Baseline(
        "seasonal",
        "repeating the last season",
        "Each task's value one season earlier, with intervals from its past errors.",
        _FORECASTING,
        seasonal,
    ),
    Baseline(
        "smoothing",
        "exponential smoothing",
        "A level, a damped trend and, where it helps, a season, at the rates with the least past error.",
        _FORECASTING,
        smoothing,
    ),
)
FOR_POOLS = (
    Baseline(
        "tuned-logistic",
        "logistic regression",
        "Ridge logistic regression on the same features, with its penalty and temperature tuned on "
        "the training classes for each number of labels.",
        "scikit-learn",
        tuned_logistic,
    ),
    Baseline(
        "nearest-mean",
        "the nearest class mean",
        "The cosine or Euclidean distance to each class's mean example, at a temperature tuned on the "
        "training classes.",
        "scikit-learn",
        nearest_mean,
    ),
)
