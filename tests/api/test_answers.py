"""Chances, totals and suspect rows."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from brief_fits import brief_fit
from clinic import clinic, graded, graded_prior
from panels import blanked, grid, quick_fit, weights

import fewbayes
from fewbayes import InputError

pytestmark = pytest.mark.xdist_group("answers")  # so that only one worker fits the shared priors


@cache
def prior():
    return quick_fit(weights(100, 0), steps=150)


def test_chances_agree_with_quantiles():
    prediction = prior().predict(blanked(weights(5, 1), 3))
    np.testing.assert_allclose(prediction.cdf(prediction.quantile(0.3)), 0.3, atol=1e-6)
    np.testing.assert_allclose(prediction.prob_above(70), 1 - prediction.cdf(np.full(25, 70)))
    with pytest.raises(InputError, match="one target for each row"):
        prediction.cdf([1, 2])
    with pytest.raises(InputError, match="must hold numbers"):
        prediction.cdf("70")


@pytest.mark.usefixtures("fewest_draws")
def test_intervals_for_each_tasks_total_hold():
    new = weights(300, 1)
    prediction = prior().predict(blanked(new, 2).sample(frac=1, random_state=0))
    totals, truth = (
        prediction.total("patient"),
        new.loc[prediction.rows.index].groupby("patient")["weight"].sum(),
    )
    lower, upper = totals.interval()
    assert totals.rows["patient"].tolist() == truth.index.tolist()
    assert 0.86 <= truth.between(lower, upper).mean() <= 0.94
    assert totals.mean.sum() == pytest.approx(prediction.mean.sum())


def test_joint_draws_have_each_rows_own_distribution():
    prediction = prior().predict(blanked(weights(2, 1), 2))
    drawn = prediction.sample(8000)
    np.testing.assert_allclose(drawn.std(0), prediction.std, rtol=0.05)
    correlation = np.corrcoef(drawn.T)
    assert correlation[4, 5] > 0.7
    assert abs(correlation[5, 11]) < 0.05
    np.testing.assert_array_equal(drawn, prediction.sample(8000))


def test_groups_sort_by_their_values_however_they_were_typed():
    table = blanked(weights(2, 0), 1).assign(week=lambda t: (t["week"] * 2).astype(str), ward=["10", "9"] * 8)
    prediction = prior().predict(table)
    assert prediction.total("week").rows["week"].tolist() == ["2", "4", "6", "8", "10", "12", "14"]
    assert prediction.total(["ward", "patient"]).rows["ward"].tolist() == ["9", "9", "10", "10"]
    assert len(prediction.total(np.arange(14) // 5)) == 3
    with pytest.raises(InputError, match="no column 'month'"):
        prediction.total("month")
    with pytest.raises(InputError, match="one number"):
        graded_prior().adapt().predict(clinic(1)).total()


def test_check_ranks_outliers_of_six_deviations_first_and_predict_names_them(caplog):
    table, planted = weights(40, 2), [12, 99, 243]
    table.loc[planted, "weight"] += [3, -3, 3]
    checked = prior().check(table)
    assert sorted(checked.index[:3]) == planted
    assert checked["suspect"].iloc[0]
    assert not checked["suspect"][3:].any()
    assert len(checked) == len(table)
    prior().predict(blanked(table, 7))
    assert f"index {checked.index[0]} has" in caplog.text


def test_check_rarely_suspects_a_clean_table():
    assert sum(prior().check(weights(30, seed))["suspect"].any() for seed in range(1, 41)) <= 4


def test_check_predicts_a_row_as_the_rest_of_its_task_would():
    table = weights(1, 3)
    checked = prior().check(table)
    for row in (0, 4):
        alone = prior().adapt(table.drop(index=row)).predict(table.loc[[row]]).to_frame()
        columns = ["prediction", "lower", "upper"]
        np.testing.assert_allclose(checked.loc[[row], columns], alone[columns], atol=0.06)


def test_check_finds_wrong_classes():
    truth = clinic(60, seed=5)
    table, wrong = (
        graded(truth),
        truth["score"]
        .groupby(truth["patient"])
        .idxmax()[lambda rows: truth["score"][rows].to_numpy() > 63][:4],
    )
    table.loc[wrong, "grade"] = "low"
    checked = graded_prior().check(table)
    assert set(wrong) <= set(checked.index[:6])
    assert (checked.loc[wrong, "prediction"] == "high").all()


def test_many_labels_of_an_unexpected_class_do_not_overshoot():
    table = graded(clinic(100, visits=16, seed=5))
    prediction = graded_prior().predict(blanked(table, 14))
    log_probs = prediction.log_prob(table["grade"][prediction.rows.index])
    assert log_probs.mean() > -0.36
    assert log_probs.min() > -6


def test_labels_of_the_likeliest_class_are_ranked_by_their_probability():
    checked = graded_prior().check(graded(clinic(4)))
    agreeing = checked[checked["grade"] == checked["prediction"]]
    assert (agreeing["p_value"] == 1).all()
    assert agreeing["probability"].is_monotonic_increasing


def test_a_table_that_is_checked_in_parts_gets_the_same_verdicts(monkeypatch):
    table = weights(9, 3)
    whole = prior().check(table)
    monkeypatch.setattr("fewbayes.api.checking._ROWS_AT_ONCE", 20)
    pd.testing.assert_frame_equal(prior().check(table), whole, rtol=1e-4)


def test_any_method_can_check():
    table = weights(12, 0)
    checked = brief_fit(table, method="versa", kind="regression").check(
        table.assign(weight=table["weight"].mask(table.index == 5, 700))
    )
    assert checked.index[0] == 5
    assert checked["p_value"].notna().all()


def test_a_plot_shows_each_tasks_labels_beside_its_predictions():
    table = blanked(weights(2, 1), 3)
    lines = {line.get_label(): line for line in prior().predict(table).plot().axes[0].lines}
    np.testing.assert_allclose(lines["labelled"].get_ydata()[:3], table["weight"][:3])
    np.testing.assert_allclose(lines["prediction"].get_xdata(), [3, 4, 5, 6, 7])


@pytest.mark.usefixtures("rough_fits")
def test_notebook_tables_keep_text_as_text():
    table = (
        blanked(weights(6, 0), 4)
        .rename(columns={"weight": "<b>kg"})
        .assign(patient=lambda t: "<i>" + t["patient"].astype(str))
    )
    own = fewbayes.fit(table, task="patient", target="<b>kg", steps=1, shots=1)
    for shown in (own, own.adapt(table[:8]), own.predict(table)):
        html = shown._repr_html_()
        assert "<table" in html
        assert "&lt;b&gt;kg" in html
        assert "<i>" not in html


def test_check_needs_labels():
    with pytest.raises(InputError, match="no labelled rows"):
        prior().check(pd.DataFrame({"patient": [1], "week": [0], "weight": [np.nan]}))


@pytest.mark.parametrize("kind", ["count", "amount"])
def test_zeros_of_a_shop_that_never_sells_are_not_suspect_and_an_error_is(kind, caplog):
    rng, (shop, _) = np.random.default_rng(0), grid(20, 24)
    sold = rng.poisson(rng.lognormal(3, 0.5, 20)[shop]) * (shop > 1)
    table = pd.DataFrame({"shop": shop, "sold": sold.astype(float)})
    own = brief_fit(table, kind=kind)
    table.loc[100, "sold"] *= 4
    checked = own.check(table)
    assert checked["suspect"][100]
    assert checked["p_value"][shop[checked.index] < 2].min() > 0.5
    own.predict(table.assign(sold=table["sold"].mask(table.index == 479)))
    assert "has 0," not in caplog.text


def test_a_total_can_be_pickled():
    totals = prior().predict(blanked(weights(5, 1), 3)).total("patient")
    copy = pickle.loads(pickle.dumps(totals))
    pd.testing.assert_frame_equal(copy.to_frame(), totals.to_frame())
    np.testing.assert_array_equal(copy.sample(5), totals.sample(5))
