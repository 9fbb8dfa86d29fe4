"""Slips of the hand. The default method's likelihood tells them, for itself and for methods that cannot."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.episodes import Groups, Indices
from fewbayes.core.threads import one_thread_in_numpy_too
from fewbayes.data.preprocessor import Preprocessor
from fewbayes.likelihoods.gaussian import Regression
from fewbayes.methods.base import Method

_MOST_NAMED, _FEWEST_ROWS = 10, 12


def note_slips(
    preprocessor: Preprocessor, slips: Indices, values: NDArray[Any], where: Callable[[int], str]
) -> None:
    has_time = preprocessor.problem.time is not None
    forecasts = " A forecast still follows it if it lasts or recurs." * has_time
    for position in slips[:_MOST_NAMED].tolist():
        preprocessor.note(
            f"{where(position)}: the target {values[position]:g} is far from the rest of its task, and is "
            f"set aside.{forecasts} Correct it or empty it if it is a mistake."
        )
    if len(slips) > _MOST_NAMED:
        preprocessor.note(f"{len(slips) - _MOST_NAMED:,} more labels are set aside; `check` lists them.")


def slips_for(
    method: Method | None,
    preprocessor: Preprocessor,
    x: Tensor,
    values: NDArray[Any],
    task: Indices,
    where: Callable[[int], str],
) -> NDArray[np.bool_]:
    """The labels to keep from a method whose own likelihood has no room for slips. They are named."""
    is_needed = preprocessor.screens and not (method and method._traits.models_tables)
    if not (is_needed and isinstance(preprocessor.target, Regression) and len(values) >= _FEWEST_ROWS):
        return np.zeros(len(values), bool)
    from fewbayes.methods.gp.learning import outlying_labels  # it loads SciPy, which is slow

    problem, y = preprocessor.problem, preprocessor.y(values, (), x)
    groups = Groups.by(
        x, y, pd.factorize(task)[0], None if problem.time is None else x[:, problem.time].numpy()
    )
    with one_thread_in_numpy_too():
        slips = outlying_labels(problem, groups).numpy()
    note_slips(preprocessor, np.flatnonzero(slips), values, where)
    return slips
