"""Rows after a task's last label, from the public functions."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from brief_fits import shorten_fits
from panels import blanked, coverage, drifting, grid, quick_fit, weights

import fewbayes
from fewbayes import InputError

pytestmark = pytest.mark.xdist_group("drifting")


@cache
def drifting_prior(seed):
    """The method gets one short round, since forecasts do not use it."""
    with pytest.MonkeyPatch.context() as patch:
        shorten_fits(patch)
        return quick_fit(blanked(drifting(30, seed), 24), seed=seed, steps=1, shots=1)


def test_forecasts_of_random_walks_hold_widen_and_scale_with_the_branch():
    covered = []
    for seed in range(3):
        truth = drifting(30, seed)
        filled = drifting_prior(seed).fill(blanked(truth, 24))
        relative = (filled["upper"] - filled["lower"]) / filled["prediction"]
        by_month, by_branch = (relative.groupby(filled[name]).mean() for name in ("month", "branch"))
        assert by_month.is_monotonic_increasing
        assert 1.8 < by_month.iloc[-1] / by_month.iloc[0] < 3.5  # √6 for a random walk
        assert by_branch.max() < 3 * by_branch.min()
        covered.append(coverage(filled, truth))
    assert 0.85 <= np.mean(covered) <= 0.96


def test_a_horizon_gives_what_empty_rows_give_and_so_does_a_saved_posterior(tmp_path):
    table, prior = blanked(drifting(30, 0), 24), drifting_prior(0)
    ahead, filled = prior.fill(table.dropna(), horizon=6), prior.fill(table)
    pd.testing.assert_frame_equal(ahead.reset_index(drop=True), filled.reset_index(drop=True))
    own = table[table["branch"] == 3]
    prior.adapt(own[:20]).update(own[20:]).save(tmp_path / "branch.fewbayes")
    alone = fewbayes.load(tmp_path / "branch.fewbayes").predict(own[24:]).to_frame()
    np.testing.assert_allclose(alone, filled.loc[alone.index, alone.columns], rtol=1e-6)


def test_gaps_and_forecasts_keep_their_rows_order():
    truth = drifting(30, 0)
    table = blanked(truth, 24)
    table.loc[table.index % 30 == 9, "revenue"] = np.nan
    prediction = drifting_prior(0).predict(table.sample(frac=1, random_state=0))
    values = truth["revenue"][prediction.rows.index]
    assert np.abs(np.log(prediction.mean / values)).max() < 0.6
    assert np.abs(np.log(prediction.sample(3) / values.to_numpy())).mean() < 0.2


def test_rows_beyond_the_backtests_get_a_note(caplog):
    table = blanked(drifting(30, 1), 24).dropna()
    drifting_prior(1).predict(table, horizon=2)
    assert "backtests" not in caplog.text
    drifting_prior(1).predict(table, horizon=60)
    assert "further ahead than backtests" in caplog.text


@pytest.mark.usefixtures("rough_fits")
def test_a_horizon_needs_a_time():
    table = weights(8, 0).drop(columns="week")
    with pytest.raises(InputError, match="time= or --time"):
        quick_fit(table, steps=1, shots=1).fill(table, horizon=2)


@pytest.mark.parametrize("seed", range(4))
def test_three_rising_points_give_widening_intervals_that_hold_a_continued_rise(seed):
    rng, week = np.random.default_rng(seed), np.arange(6)
    line = rng.uniform(5, 50) + rng.uniform(1, 2) * week
    table = pd.DataFrame({"week": week, "level": line + rng.normal(0, 0.3, 6)})
    lower, upper = fewbayes.adapt(table[:3], target="level").predict(table[3:]).interval()
    assert (np.diff(upper - lower) > 0).all()
    assert ((lower < line[3:]) & (line[3:] < upper)).all()


def test_a_new_task_borrows_what_all_tasks_share_on_a_date():
    rng, (task, day) = np.random.default_rng(0), grid(25, 40)
    riders = rng.normal(0, 3, 25)[task] + rng.normal(0, 2, 40)[day] + rng.normal(0, 0.3, len(task))
    table = pd.DataFrame(
        {"station": task, "date": pd.Timestamp("2024") + pd.to_timedelta(day, "D"), "riders": riders}
    )
    new = table[task >= 15].sample(frac=1, random_state=0)
    filled = quick_fit(table[task < 15], shots=3).fill(blanked(new, 3))
    assert (filled["prediction"] - new["riders"]).std() < 0.45
    assert 0.84 <= coverage(filled, new) <= 0.97


def test_a_named_method_says_when_it_goes_beyond_the_times_that_it_saw(caplog):
    table = weights(8, 0)
    prior = quick_fit(table, method="versa", steps=1, shots=1, queries=1)
    prior.fill(blanked(table, 4))
    assert "Nothing has checked" not in caplog.text
    prior.fill(table, horizon=1)
    assert "fit with time=" in caplog.text


def test_a_horizon_has_a_limit_and_a_long_one_is_forecast_in_parts(monkeypatch):
    table, prior = blanked(drifting(30, 0), 24).dropna()[:48], drifting_prior(0)
    with pytest.raises(InputError, match="1,000,000 steps; the limit is 100,000"):
        prior.fill(table[:24], horizon=1_000_000)
    whole = prior.fill(table, horizon=20)
    monkeypatch.setattr("fewbayes.methods.forecasting.forecaster.ROWS_AT_ONCE", 7)
    pd.testing.assert_frame_equal(prior.fill(table, horizon=20), whole)
