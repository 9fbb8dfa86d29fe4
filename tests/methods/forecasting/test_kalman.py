import numpy as np
import pytest

from fewbayes.methods.forecasting.kalman import Dynamics, run_filter


def one_model(noise, persistence, level, slope, decay):
    return Dynamics(*(np.array([each], float) for each in (noise, persistence, level, slope, decay)))


def forecasts(dynamics, gaps, values, ahead):
    state, ones = (
        run_filter(dynamics, gaps, values, np.ones((1, gaps.shape[1]))).state,
        np.ones((len(gaps), 1)),
    )
    mean, variances = state.predict(dynamics.over(ahead[:, None]), ones, ones)
    return mean, variances.sum(0)


def forecast(dynamics, times, values, ahead):
    return [
        each[0] for each in forecasts(dynamics, np.diff(times, prepend=times[0])[None], values[None], ahead)
    ]


def test_a_noisy_random_walk_has_the_steady_state_variance():
    level, noise, ahead = 0.3, 2.0, np.array([1.0, 2, 10])
    _, variance = forecast(one_model(noise, 0, level, 0, 1), np.arange(200.0), np.zeros(200), ahead)
    filtered = (np.sqrt(level**2 + 4 * level * noise) - level) / 2
    np.testing.assert_allclose(variance, filtered + ahead * level + noise)


@pytest.mark.parametrize(("persistence", "slope"), [(0, 0), (0.6, 0), (0, 0.2), (0.6, 0.2)])
def test_irregular_steps_give_the_gaussian_process_with_the_same_covariance(persistence, slope):
    rng, (noise, level, decay) = np.random.default_rng(0), (0.5, 0.3, 0.25)
    times, values, ahead = np.r_[0, rng.uniform(0.2, 3, 11).cumsum()], rng.normal(size=12), np.array([0.5, 4])
    s, t = np.meshgrid(*[np.r_[times, times[-1] + ahead]] * 2)
    faded = np.exp(-decay * s) + np.exp(-decay * t) - np.exp(-decay * abs(s - t)) - 1
    covariance = (
        1e7  # the first level is unknown
        + level * np.minimum(s, t)
        + slope * (2 * decay * np.minimum(s, t) + faded) / decay**2
        + noise * float(persistence) ** abs(s - t)
    )
    gain = np.linalg.solve(covariance[:12, :12], covariance[:12, 12:]).T
    exact = gain @ values, (covariance[12:, 12:] - gain @ covariance[:12, 12:]).diagonal()
    found = forecast(one_model(noise, persistence, level, slope, decay), times, values, ahead)
    np.testing.assert_allclose(found, exact, rtol=1e-4)


def test_tasks_that_start_at_unlike_times_are_filtered_as_each_is_alone():
    dynamics, rng, ahead = one_model(0.5, 0.3, 0.2, 0.1, 0.2), np.random.default_rng(0), np.array([2.0])
    places = np.maximum(np.arange(9), np.array([[0], [4], [8]]))
    values = np.take_along_axis(rng.normal(size=(3, 9)), places, 1)
    together = forecasts(dynamics, np.diff(places, prepend=places[:, :1]).astype(float), values, ahead)
    alone = [
        forecast(dynamics, np.arange(first, 9.0), values[task, first:], ahead)
        for task, first in enumerate((0, 4, 8))
    ]
    np.testing.assert_allclose(np.hstack(together), np.array(alone)[..., 0])


def test_tasks_with_unlike_gaps_are_filtered_as_each_is_alone():
    dynamics, rng, ahead = one_model(0.5, 0.3, 0.2, 0.1, 0.2), np.random.default_rng(0), np.array([2.0])
    times, values = (
        rng.integers(1, 4, (3, 20)).cumsum(1)[[0, 1, 0, 2]].astype(float),
        rng.normal(size=(4, 20)),
    )
    together = forecasts(dynamics, np.diff(times, prepend=times[:, :1]), values, ahead)
    alone = [forecast(dynamics, *each, ahead) for each in zip(times, values, strict=True)]
    np.testing.assert_allclose(np.hstack(together), np.array(alone)[..., 0])
