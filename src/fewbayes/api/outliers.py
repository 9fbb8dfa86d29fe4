"""For a method whose likelihood has no room for outliers, a short fit of the default method finds them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.episodes import Indices
from fewbayes.core.threads import one_thread_in_numpy_too
from fewbayes.data.stages.pipeline import Pipeline
from fewbayes.data.stages.screening import Screening, note_outliers
from fewbayes.data.training_data import TrainingData
from fewbayes.likelihoods.gaussian import Regression
from fewbayes.methods.base import Method

_FEWEST_LABELS = 12  # a judgement: fewer show too little of the usual spread to call one of them far


def needs_screening(method: Method | None, pipeline: Pipeline, labels: int) -> bool:
    is_robust = method is not None and method._traits.models_tables
    can_screen = pipeline.stage(Screening) is not None and isinstance(pipeline.target, Regression)
    return can_screen and not is_robust and labels >= _FEWEST_LABELS


@one_thread_in_numpy_too()
def find_outliers(
    pipeline: Pipeline, x: Tensor, values: NDArray[Any], task: Indices, where: Callable[[int], str]
) -> NDArray[np.bool_]:
    """Each one is also named in a note."""
    from fewbayes.methods.gp.learning import outlying_labels  # it loads SciPy, which is slow

    groups = pipeline.labels.groups(values, (), x, pd.factorize(task)[0])
    is_outlier = outlying_labels(pipeline.problem, groups).numpy()
    note_outliers(pipeline.schema, np.flatnonzero(is_outlier), values, where)
    return is_outlier


def screened_pipeline(
    data: TrainingData, method: Method | None, seed: int, is_related: bool, ways: int | None = None
) -> tuple[Pipeline, TrainingData]:
    """As `Pipeline.learn`, but learnt again without any outliers, so that they do not set the scale."""
    pipeline, data = Pipeline.learn(data, method, seed, is_related, ways)
    if needs_screening(method, pipeline, len(data.y)):
        is_outlier = find_outliers(
            pipeline, pipeline.training_inputs(data), data.y, data.task_numbers, data.where
        )
        if is_outlier.any():
            return Pipeline.learn(data.rows(~is_outlier), method, seed, is_related, ways)
    return pipeline, data
