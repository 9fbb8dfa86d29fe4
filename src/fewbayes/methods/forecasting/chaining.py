"""The path that tasks have followed together, although they start, end and have gaps at different times."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from fewbayes.methods.forecasting.series import Series, changes
from fewbayes.methods.forecasting.volatility import Volatility
from fewbayes.metrics import Floats

OUTLYING = 8  # A change is weighed down once it is so many typical changes away from the path's.
CALMEST = 0.3  # This is added to a task's relative variance, so that one calm task does not set the path.
ROUNDS = 4  # of reweighting outliers, at most
# These penalties are too weak to bias the path. They settle steps that no task spans, and the path's level.
SLOPE_PENALTY, LEVEL_PENALTY = 1e-4, 1e-9


def chained_changes(tasks: Series, nonzero_share: Floats, time: Floats, task_counts: Floats) -> Floats:
    """The path whose changes best match the tasks', so that it does not jump when a task comes or goes."""
    if len(time) < 2:
        return np.full(1, tasks.values[:, 0].mean())
    gaps, volatility = tasks.gaps, Volatility.fit(tasks).of(tasks)
    task, later = np.nonzero((gaps > 0) & (tasks.time < time[-1] + 0.5))
    design = _interpolation(tasks.time[task, later], time) - _interpolation(tasks.time[task, later - 1], time)
    moves = changes(tasks.values)[task, later]
    scale = volatility[task] * np.sqrt(np.maximum(gaps[task, later], 1))
    # Where most labels are zero, any other label is many typical changes away without being an outlier.
    limit = OUTLYING * scale / nonzero_share[task] ** 2
    precision = 1 / ((scale / np.median(volatility)) ** 2 + CALMEST)
    slopes = sparse.diags_array(1 / np.diff(time)) @ _differences(len(time))
    penalty = SLOPE_PENALTY * slopes.T @ slopes + LEVEL_PENALTY * sparse.eye_array(len(time))
    # A lone task's outliers are left in, for the season's own robust fit to find.
    residuals = moves * (np.median(task_counts) >= 2)
    for _ in range(ROUNDS):
        weighted = design.T * (precision / np.maximum(abs(residuals) / limit, 1) ** 2)
        path = spsolve((weighted @ design + penalty).tocsc(), weighted @ moves)
        earlier, residuals = residuals, moves - design @ path
        if (np.maximum(abs(residuals), abs(earlier)) <= limit).all():
            break
    return path + np.mean(tasks.holding(tasks.values - np.interp(tasks.time, time, path)).recent_median())


def _interpolation(at: Floats, time: Floats) -> sparse.csr_array:
    place = np.interp(at, time, np.arange(len(time)))
    left = np.minimum(place.astype(int), len(time) - 2)
    weights, columns = np.column_stack([1 - place + left, place - left]), np.column_stack([left, left + 1])
    return sparse.csr_array(
        (weights.ravel(), columns.ravel(), 2 * np.arange(len(at) + 1)), (len(at), len(time))
    )


def _differences(length: int) -> sparse.csr_array:
    return sparse.eye_array(length, format="csr")[1:] - sparse.eye_array(length, format="csr")[:-1]
