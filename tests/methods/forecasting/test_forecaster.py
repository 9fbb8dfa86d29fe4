import numpy as np
import pytest
from panels import grid

from fewbayes.methods.forecasting import KNOTS, Forecaster, Panel, Setting


def panel(values, first=0):
    task, time = grid(*values.shape)
    return Panel(task, (first + time).astype(float), values.ravel(), np.empty((values.size, 0)))


def forecast(past, steps):
    forecaster = Forecaster.fit(panel(past), Setting())
    return forecaster.forecast(panel(past), panel(np.zeros((len(past), steps)), past.shape[1]))


def at_score(found, score, tasks):
    return np.array([np.interp(score, KNOTS, row) for row in found.quantiles]).reshape(tasks, -1)


def test_a_random_walks_interval_is_near_the_kalman_filters():
    rng = np.random.default_rng(0)
    past = rng.normal(size=(60, 50)).cumsum(1) + rng.normal(size=(60, 50))
    found = forecast(past, 9)
    deviation = (at_score(found, 1.645, 60) - at_score(found, -1.645, 60)).mean(0) / 3.29
    exact = np.sqrt((np.sqrt(5) - 1) / 2 + np.arange(1, 10) + 1)
    # It has to learn the variances, and that the tasks share no path, so it is a little wider.
    assert ((0.95 * exact < deviation) & (deviation < 1.2 * exact)).all()


def test_a_short_task_borrows_the_season_of_the_others():
    rng = np.random.default_rng(0)
    season = np.tile(rng.normal(0, 5, 7), 8)
    values = rng.normal(0, 10, (12, 1)) + season + rng.normal(0, 0.3, (12, 56))
    forecaster = Forecaster.fit(panel(values[1:, :49]), Setting())
    found = forecaster.forecast(panel(values[:1, 46:49], 46), panel(values[:1, 49:], 49))
    assert abs(at_score(found, 0, 1) - values[:1, 49:]).mean() < 0.6


def test_a_walk_that_all_tasks_share_widens_their_intervals_and_joins_their_errors():
    rng = np.random.default_rng(0)
    past = rng.normal(size=60).cumsum() + rng.normal(0, 0.1, (20, 60))
    found = forecast(past, 4)
    deviation = (at_score(found, 1.645, 20) - at_score(found, -1.645, 20))[:, -1] / 3.29
    assert deviation.mean() == pytest.approx(2, rel=0.35)
    assert np.corrcoef(found.normal_scores(500, rng)[:, [3, 7]].T)[0, 1] > 0.9
