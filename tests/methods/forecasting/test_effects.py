"""The posterior of an effect, and the mixing of its scenarios, against closed forms."""

import numpy as np
import pytest
from panels import grid
from scipy.stats import norm

from fewbayes.methods.forecasting import KNOTS, Panel
from fewbayes.methods.forecasting.effects.calendar import AROUND, CalendarColumns
from fewbayes.methods.forecasting.effects.fitting import fit_effects
from fewbayes.methods.forecasting.effects.link import Link
from fewbayes.methods.forecasting.effects.mixing import mixture_quantiles


@pytest.mark.parametrize("is_shared", [False, True])
def test_an_effect_has_the_mean_and_spread_of_generalised_least_squares(is_shared):
    """Levels are random walks, with noise, and with a shock on each date."""
    tasks, steps, (task, time) = 8, 60, grid(8, 60)
    walk = np.minimum.outer(*[np.arange(steps)] * 2) * 0.3 + np.eye(steps) + 1e4
    covariance = np.kron(np.eye(tasks), walk) + np.kron(np.ones((tasks, tasks)), np.eye(steps))
    inverse, gaps, ratios = np.linalg.inv(covariance), [], []
    for rng in map(np.random.default_rng, range(12)):
        x = rng.choice([-1.0, 1.0], len(task))[time if is_shared else slice(None)]
        y = 2 * x + np.linalg.cholesky(covariance) @ rng.normal(size=len(task))
        deviation = (x @ inverse @ x) ** -0.5
        found = fit_effects(
            Panel(task, time * 1.0, y, x[:, None]), Link(False, 0), np.zeros(0), (), CalendarColumns()
        )
        gaps.append((found.mean[0] - deviation**2 * x @ inverse @ y) / deviation)
        ratios.append(np.linalg.norm(found.root[0]) / deviation)
    assert np.sqrt(np.mean(np.square(gaps))) < 0.6
    assert np.mean(ratios) == pytest.approx(1, abs=0.2)


def test_scenarios_and_a_chance_of_zero_mix_to_the_exact_distribution():
    centres, zero = np.array([10.0, 10, 11, 25]), np.array([0, 0.2, 1])
    found = mixture_quantiles(np.tile(centres[:, None] + KNOTS, (3, 1, 1)), zero)
    levels = zero[:, None] + (1 - zero[:, None]) * norm.cdf(found[..., None] - centres).mean(-1)
    np.testing.assert_allclose(levels, np.maximum(norm.cdf(KNOTS), zero[:, None]), atol=0.025)
    assert not found[2].any()


@pytest.mark.parametrize(
    ("step", "dates", "counts"),
    [
        (1 / 24, ["2024-03-28T23", "2024-03-29T00", "2024-03-29T23"], [[0], [1], [1]]),
        (7, ["2024-03-25", "2024-03-31", "2024-04-08"], [[1, 0], [0, 1], [0, 0]]),
        (30.44, ["2024-03-01", "2024-03-31", "2024-04-30"], [[1], [1], [0]]),
        (91.3, ["2024-01-01", "2024-03-31", "2024-04-01"], [[1], [1], [0]]),
    ],
)
def test_good_friday_falls_in_the_step_that_a_date_starts_or_ends(step, dates, counts):
    days = np.array(dates, "datetime64[h]").astype(float) / 24
    columns = CalendarColumns(step, place="DE", holidays=("Good Friday",)).columns(days)
    assert columns[:, : columns.shape[1] // len(AROUND)].tolist() == counts
