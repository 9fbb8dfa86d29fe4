import numpy as np
import pytest
from panels import grid
from scipy.stats import norm

from fewbayes.likelihoods.support import Support
from fewbayes.methods.forecasting import KNOTS, Forecaster, Panel, SeriesTraits


def panel(values, first=0):
    task, time = grid(*values.shape)
    return Panel(task, (first + time).astype(float), values.ravel(), np.empty((values.size, 0)))


def forecast(past, steps):
    forecaster = Forecaster.fit(panel(past), SeriesTraits())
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
    assert ((0.95 * exact < deviation) & (deviation < 1.25 * exact)).all()


def test_a_short_task_borrows_the_season_of_the_others():
    rng = np.random.default_rng(0)
    season = np.tile(rng.normal(0, 5, 7), 8)
    values = rng.normal(0, 10, (12, 1)) + season + rng.normal(0, 0.3, (12, 56))
    forecaster = Forecaster.fit(panel(values[1:, :49]), SeriesTraits())
    found = forecaster.forecast(panel(values[:1, 46:49], 46), panel(values[:1, 49:], 49))
    assert abs(at_score(found, 0, 1) - values[:1, 49:]).mean() < 0.6


def test_a_walk_that_all_tasks_share_widens_their_intervals_and_joins_their_errors():
    deviations = []
    for rng in map(np.random.default_rng, range(8)):  # one walk says little about its own variance
        found = forecast(rng.normal(size=60).cumsum() + rng.normal(0, 0.1, (20, 60)), 4)
        deviations.append((at_score(found, 1.645, 20) - at_score(found, -1.645, 20))[:, -1] / 3.29)
        ((*_, scores),) = found.normal_scores(found.task.astype(np.uint64), 500, 0)
        assert np.corrcoef(scores[[3, 7]])[0, 1] > 0.9
    assert np.mean(deviations) == pytest.approx(2, rel=0.2)


def test_one_seasonal_task_among_many_keeps_its_season_and_gives_it_to_none():
    rng, months = np.random.default_rng(0), np.arange(72)
    mean = 50 + np.outer(np.arange(30) == 0, np.tile(rng.normal(0, 6, 12), 6))
    task, month = grid(30, 72)
    rows = Panel(task, month * 30.44, (mean + rng.normal(size=mean.shape)).ravel(), np.empty((mean.size, 0)))
    past, later = rows.take(month < 60), rows.take(month >= 60)
    errors = (
        at_score(Forecaster.fit(past, SeriesTraits(True)).forecast(past, later), 0, 30)
        - mean[:, months >= 60]
    )
    assert abs(errors[0]).mean() < 0.8
    assert abs(errors[1:]).mean() < 0.35


@pytest.mark.parametrize("rate", [0.05, 0.3, 1.5])
def test_a_slow_movers_forecast_has_its_mean(rate):
    past = np.random.default_rng(0).poisson(rate, (30, 150)).astype(float)
    forecaster = Forecaster.fit(panel(past), SeriesTraits(support=Support(0.0, step=1.0)))
    found = forecaster.forecast(panel(past), panel(np.zeros((30, 7)), 150))
    scores = norm.ppf((np.arange(400) + 0.5) / 400)
    drawn = np.array([np.interp(scores, KNOTS, row) for row in found.quantiles]).round().clip(0)
    assert drawn.mean() == pytest.approx(past.mean(), rel=0.2)
