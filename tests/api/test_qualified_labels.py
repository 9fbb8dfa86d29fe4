"""Counts, exposures, trials and limits; and labels that are far from the rest, but real."""

import numpy as np
import pandas as pd
import pytest
from brief_fits import brief_fit
from scipy.special import expit

import fewbayes
from fewbayes import InputError


def with_blanks(known, new):
    return pd.concat([known, new.assign(**{new.columns[-1]: np.nan})], ignore_index=True)


def covered(prediction, truth):
    lower, upper = prediction.interval()
    return np.mean((lower <= truth) & (truth <= upper))


def wards(seed, days, whole=True):
    rng, ward = np.random.default_rng(seed), np.repeat(np.arange(30), 8)
    rate, size = np.random.default_rng(0).lognormal(-3.5, 0.4, 30)[ward], rng.uniform(*days, 240).round()
    falls = rng.poisson(rate * size) if whole else rate * size * rng.lognormal(0, 0.2, 240)
    return pd.DataFrame({"ward": ward, "days": size, "falls": falls})


def trays(seed):
    rng, tray = np.random.default_rng(seed), np.repeat(np.arange(30), 6)
    sown, chance = rng.integers(10, 60, 180), expit(np.random.default_rng(0).normal(2, 0.8, 30))[tray]
    return pd.DataFrame({"tray": tray, "sown": sown, "sprouted": rng.binomial(sown, chance)})


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.usefixtures("fewest_draws")
def test_predictions_are_proportional_to_an_exposure_and_widen_without_one(whole):
    known, new = wards(1, (50, 500), whole), wards(2, (4000, 5000), whole)
    prior = brief_fit(known, exposure="days")
    prediction = prior.predict(with_blanks(known, new))
    assert prior.kind == ("count" if whole else "amount")
    assert prediction.mean.sum() == pytest.approx(new["falls"].sum(), rel=0.1)
    assert prediction.total().mean[0] == pytest.approx(prediction.mean.sum())
    assert covered(prediction, new["falls"]) > 0.84
    assert covered(brief_fit(known).predict(with_blanks(known, new)), new["falls"]) > 0.84


@pytest.mark.parametrize("as_share", [False, True])
def test_successes_stay_within_their_trials_in_either_unit(as_share, tmp_path):
    known, new = (
        each.assign(sprouted=each["sprouted"] / each["sown"] ** as_share) for each in map(trays, (1, 2))
    )
    brief_fit(known, trials="sown").save(tmp_path / "prior")
    prediction, most = (
        fewbayes.load(tmp_path / "prior").predict(with_blanks(known, new)),
        new["sown"] ** (not as_share),
    )
    assert (prediction.sample(200) <= most.to_numpy() + 1e-9).all()
    assert (prediction.interval()[1] <= most + 1e-9).all()
    assert prediction.mean.mean() == pytest.approx(new["sprouted"].mean(), rel=0.03)
    assert (
        covered(prediction, new["sprouted"] * (1 + 1e-12 * np.sign(prediction.mean - new["sprouted"]))) > 0.88
    )
    assert np.isfinite(prediction.log_prob(new["sprouted"])).all()


@pytest.mark.usefixtures("rough_fits")
def test_a_likely_column_of_trials_is_named(caplog):
    brief_fit(wards(1, (50, 500)), steps=1)
    assert "--trials" not in caplog.text
    brief_fit(trays(1), steps=1)
    assert "--trials sown" in caplog.text


def doses(seed):
    rng, patient, hour = (
        np.random.default_rng(seed),
        np.repeat(np.arange(60), 5),
        np.tile([1, 2, 4, 8, 12], 60),
    )
    level = np.exp(
        2 + np.random.default_rng(0).normal(0, 0.4, 60)[patient] - 0.22 * hour + rng.normal(0, 0.25, 300)
    )
    return pd.DataFrame({"patient": patient, "dose": hour, "level": level.round(3)})


def test_limits_say_on_which_side_the_truth_lies():
    known, new = doses(1), doses(2)
    below = known.assign(level=known["level"].astype(str).mask(known["level"] < 1, "<1"))
    marked = known.assign(out=known["level"] > 4, level=known["level"].clip(upper=4))
    above = marked[["patient", "dose", "out", "level"]]
    for table, options, hidden in (
        (below, {}, new["dose"] == 12),
        (above, {"censored": "out"}, new["dose"] == 1),
    ):
        prior = brief_fit(table, **options)
        prediction = prior.predict(with_blanks(table, new[hidden]))
        assert prediction.mean.mean() == pytest.approx(new["level"][hidden].mean(), rel=0.2)
        assert covered(prediction, new["level"][hidden]) > 0.8
        assert not prior.check(table)["suspect"].any()


def test_a_strict_limit_on_a_count_leaves_its_own_value_out():
    prior, row = brief_fit(wards(1, (50, 150)), exposure="days"), pd.DataFrame({"days": [100] * 6})
    strict, inclusive, zero = (
        prior.adapt(row.assign(falls=cell)).predict(row).mean[0] for cell in ("<1", "<=1", 0)
    )
    assert strict == pytest.approx(zero, rel=0.1)
    assert inclusive > 1.15 * strict


def test_one_task_alone_takes_an_exposure():
    known = wards(1, (50, 500))[:8].drop(columns="ward")
    prediction = fewbayes.adapt(known, target="falls", exposure="days").predict(
        pd.DataFrame({"days": [10_000]})
    )
    assert prediction.quantile(0.5)[0] == pytest.approx(
        1e4 * known["falls"].sum() / known["days"].sum(), rel=0.2
    )


@pytest.mark.parametrize(
    ("column", "cell", "options", "message"),
    [
        (
            "sown",
            0,
            {"exposure": "sown"},
            "index 7: column 'sown' holds '0', and an exposure must be above 0",
        ),
        ("sown", None, {"exposure": "sown"}, "index 7: column 'sown' is empty"),
        ("sown", 60.5, {"trials": "sown"}, "index 7: .*whole number from 1"),
        ("sprouted", 99, {"trials": "sown"}, "index 7: 99 successes are more than its"),
        ("sprouted", -1, {"trials": "sown"}, "index 7: the target is -1"),
        ("sprouted", "<LOD", {}, "index 7: column 'sprouted' holds '<LOD'"),
        ("sprouted", "<3", {"method": "maml"}, "maml takes no exposure, trials or limits"),
        ("sown", 20, {"exposure": "sown", "trials": "sown"}, "one or the other"),
    ],
)
def test_what_cannot_be_is_refused_by_its_row(column, cell, options, message):
    table = trays(1).astype({column: object})
    table.loc[7, column] = cell
    with pytest.raises(InputError, match=message):
        brief_fit(table, **options)


def test_one_return_makes_no_negative_prediction(caplog):
    table = wards(1, (20, 80))
    table.loc[5, "falls"] = -1
    prior = brief_fit(table)
    assert prior.kind == "count"
    assert "index 5: the target -1" in caplog.text
    assert prior.predict(with_blanks(table, table)).interval()[0].min() == 0


def test_shops_that_never_sell_are_not_suspects():
    rng, shop = np.random.default_rng(0), np.repeat(np.arange(20), 20)
    table = pd.DataFrame({"shop": shop, "sold": rng.poisson(rng.lognormal(3.3, 0.4, 20)[shop] * (shop > 1))})
    prior = brief_fit(table)
    assert not prior.check(table).query("shop < 2")["suspect"].any()
    assert prior.adapt().predict(pd.DataFrame({"shop": [99]})).mean[0] < 2 * table["sold"].mean()


def test_two_far_labels_that_agree_are_believed_and_a_lone_one_is_not(caplog):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"compound": np.repeat(np.arange(31), 8), "dose": np.tile([1, 1, 3, 3, 10, 10, 30, 30], 31)}
    )
    table["effect"] = rng.normal(0, 3, len(table))
    prior, own = brief_fit(table[:-8]), table[-8:].copy()
    own.iloc[-1, -1] = 71
    assert abs(prior.adapt(own).predict(own[-1:]).mean[0]) < 4
    assert "index 247: the target 71" in caplog.text
    for height in (35, 70):
        own.iloc[-2:, -1] = height - 1.5, height + 1.5
        np.testing.assert_allclose(prior.adapt(own).predict(own[::6]).mean, [0, height], atol=5)


@pytest.mark.parametrize("kind", [None, "count"])
def test_the_mean_of_a_score_that_falls_towards_zero_follows_the_data(kind):
    rng, patient, month = np.random.default_rng(0), np.repeat(np.arange(80), 5), np.tile(np.arange(5), 80)
    root = rng.normal(4.7, 0.9, 80)[patient] + rng.normal(-0.4, 0.3, 80)[patient] * month
    table = pd.DataFrame({"patient": patient, "month": month})
    table["score"] = ((root + rng.normal(0, 0.7, 400)).clip(0) ** 2).round()
    means = brief_fit(table, kind=kind).adapt().predict(table[["month"]][:5]).mean
    np.testing.assert_allclose(means, table.groupby("month")["score"].mean(), rtol=0.2)
