import re

import numpy as np
import pandas as pd
import pytest
from brief_fits import shorten_fits
from compared_data import skip_the_outlier_search

from fewbayes import InputError, compare
from fewbayes.evaluation.baselines import forecasts
from fewbayes.evaluation.protocol import backtests, origins

ROLES = {"task": "shop", "target": "sales", "split": "future"}


def shops(count=6, quarters=24, season=8.0):
    """Random walks with steps of 1, and a season that all share."""
    rng = np.random.default_rng(0)
    sales = 100 + rng.normal(size=(count, quarters)).cumsum(1) + season * np.resize([1, 0, -1, 0], quarters)
    dates = pd.date_range("2010", periods=quarters, freq="QS")
    index = pd.MultiIndex.from_product([[f"s{each}" for each in range(count)], dates], names=["shop", "date"])
    return pd.DataFrame({"sales": sales.ravel()}, index).reset_index()


@pytest.fixture(scope="module")
def run():
    """A comparison, with the last date that each fit was given."""
    lasts, fit = [], backtests.fit

    def spy(data, **options):
        lasts.append(data.cells["date"].max())
        return fit(data, **options)

    with pytest.MonkeyPatch.context() as patch:
        shorten_fits(patch)  # Forecasts do not use the method.
        patch.setattr(backtests, "fit", spy)
        patch.setattr(origins, "_ORIGINS", 2)
        table = shops().sample(frac=1, random_state=0)
        return compare(table, **ROLES, kind="regression", horizon=3, steps=1), lasts


@pytest.mark.xdist_group("backtests")
def test_no_fit_sees_a_date_that_it_is_scored_on(run):
    assert run[1][0] == shops()["date"].iloc[-4]
    assert run[1][1] < run[1][0]


@pytest.mark.xdist_group("backtests")
def test_a_season_is_worth_knowing_and_scores_come_by_steps_ahead(run):
    crps = run[0].table.pivot(index="steps_ahead", columns="method", values="crps")
    assert run[0].left_out == []
    assert crps.index.tolist() == [1, 2, 3]
    assert (crps.drop(columns="last-value").mean() < crps["last-value"].mean() / 2).all()
    assert set(crps) == {"hierarchical-gp", "last-value", "seasonal", "smoothing"}
    assert run[0].verdict.endswith("prior.fill(data, horizon=3)")


@pytest.mark.xdist_group("backtests")
def test_the_report_speaks_of_steps_and_not_of_labels(run, tmp_path):
    run[0].save(path := tmp_path / "report.html")
    page = re.sub('base64,[^"]*|<style>.*</style>', "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    assert "What do its forecasts look like?" in page
    assert "3 steps ahead" in page
    assert not re.search(r"\blabels?\b(?!=)", page)


def test_on_a_random_walk_the_last_value_has_the_variance_of_its_steps():
    panel = 2 * np.random.default_rng(0).normal(size=(100, 80)).cumsum(1)
    means, variances = forecasts.with_variances(forecasts.last_value, panel, 4, 0)
    np.testing.assert_array_equal(means, panel[:, [-1] * 4])
    np.testing.assert_allclose(variances.mean(0), 4 * np.arange(1, 5), rtol=0.1)
    assert forecasts.season_length(panel) == 0


def test_baselines_carry_a_season_and_a_trend_over_gaps():
    steps = np.arange(52.0)
    seasons = np.resize([3.0, 0, -1, -2], (2, 52))
    panel = np.where((steps == 45) | (steps == 2), np.nan, seasons)[:, :48]
    assert forecasts.season_length(panel) == 4
    np.testing.assert_array_equal(forecasts.seasonal(panel, 4, 4)[:, -1], seasons[:, 48:])
    smoothed = forecasts.smoothing(panel + steps[:48] / 2, 4, 4)[:, -1]
    np.testing.assert_allclose(smoothed, (seasons + steps / 2)[:, 48:], atol=0.6)


def test_where_tasks_have_dates_of_their_own_steps_count_each_tasks_rows():
    task = np.repeat(np.arange(8), 10)
    times = np.tile(np.arange(10.0), 8) + np.random.default_rng(0).random(80)
    for origin in origins.choose_origins(times, task, 2, "visits"):
        assert times[origin.past].max() < times[origin.future].min()
        assert origin.step[origin.future].tolist() == [1, 2] * 8


@pytest.mark.usefixtures("rough_fits")
def test_one_series_with_a_date_index_is_scored_at_more_dates(monkeypatch):
    monkeypatch.setattr(origins, "_MOST_ORIGINS", 4)
    skip_the_outlier_search(monkeypatch)
    series = shops(1, 40, season=0).set_index("date")[["sales"]]
    found = compare(series, target="sales", split="future", horizon=2, kind="regression", steps=1)
    assert found._findings.bootstrap.units == 4
    assert found.table["mae"].max() < 3
    assert found.verdict.endswith("time='date', method='streaming-gp')")
    assert found.left_out == ["No season shows in the history, so there is no seasonal baseline."]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (shops(), {"split": "futur"}, "pass 'tasks' or 'future'"),
        (shops(), {"split": "tasks", "horizon": 2}, "add split='future'"),
        (shops(), {"shots": 2}, "for new tasks"),
        (shops(), {"horizon": 0}, "horizon is 0"),
        (shops(), {"horizon": 23}, "shorter horizon"),
        (shops().drop(columns="date"), {}, "name it with time="),
        (shops().assign(sales=lambda rows: rows["sales"] > 100), {}, "holds classes"),
    ],
)
def test_bad_arguments_are_named(table, options, message):
    with pytest.raises(InputError, match=message):
        compare(table, **ROLES | options)
