"""What rests on the posterior over what tasks share: contrasts, totals over tasks, updates and pairs."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from brief_fits import brief_fit
from panels import quick_fit
from scipy import stats
from scipy.special import expit, softmax

import fewbayes
from fewbayes import InputError

pytestmark = pytest.mark.xdist_group("contrasts")  # so that only one worker fits the shared priors

DRUG, PLACEBO = ({"arm": arm, "week": 12} for arm in ("drug", "placebo"))


def trial(seed, patients=80, effect=-0.96, arms=("placebo", "drug"), first=0):
    rng, patient = np.random.default_rng(seed), np.repeat(np.arange(patients), 5)
    week, arm = np.tile([0, 2, 4, 8, 12], patients), np.array(arms)[patient % len(arms)]
    slope = -0.07 + effect / 12 * (arm == "drug") + 0.1 * (arm == "sugar")
    level = 7 + rng.normal(0, 0.6, patients)[patient] + slope * week + rng.normal(0, 0.3, len(week))
    return pd.DataFrame({"patient": patient + first, "week": week, "arm": arm, "level": level})


@cache
def trial_prior():
    return brief_fit(trial(0))


@pytest.mark.parametrize(("seed", "effect"), [(1, -0.96), (2, -0.96), (3, 0)])
def test_a_contrast_agrees_with_the_mixed_model_that_is_told_the_formula(seed, effect):
    table = trial(seed, effect=effect)
    found, is_drug = quick_fit(table, shots=1).contrast(table, DRUG, PLACEBO), table["arm"] == "drug"
    x = np.c_[np.ones(len(table)), table["week"] - 12, is_drug * (table["week"] - 12), is_drug]
    weighed = x.T @ np.linalg.inv(np.kron(np.eye(80), 0.36 + 0.09 * np.eye(5)))
    covariance = np.linalg.inv(weighed @ x)
    estimate, error = (covariance @ weighed @ table["level"])[-1], np.sqrt(covariance[-1, -1])
    assert found.mean[0] == pytest.approx(estimate, abs=error)
    assert found.std[0] == pytest.approx(error, rel=0.3)
    assert found.aleatoric[0] == pytest.approx(0)
    assert (found.interval()[1][0] < 0) == bool(effect)


def test_contrasts_of_classes_are_differences_of_chances():
    rng, table = np.random.default_rng(0), trial(0, 200).drop(columns="level")
    logit = rng.normal(0, 0.5, 200)[table["patient"]] + 1.2 * (table["arm"] == "drug")
    two = table.assign(better=rng.random(1000) < expit(logit))
    chances = softmax(np.outer(logit, [-1, 0, 1]), 1).cumsum(1)
    three = table.assign(grade=np.array(["a", "b", "c"])[(rng.random((1000, 1)) > chances).sum(1)])
    for labelled, rows in ((two, 1), (three, 3)):
        shares = pd.crosstab(labelled["arm"], labelled.iloc[:, -1], normalize="index")
        found = brief_fit(labelled).contrast(labelled, {"arm": "drug"}, {"arm": "placebo"})
        np.testing.assert_allclose(
            found.mean, (shares.loc["drug"] - shares.loc["placebo"])[-rows:], atol=0.04
        )
        assert ((found.std > 0.02) & (found.std < 0.05)).all()
        assert found.rows["class"].tolist() == shares.columns.tolist()[-rows:]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"group": "drug"}, "'group'.*'week', 'arm'"),
        ({"patient": 3}, "'patient'.*'week', 'arm'"),
        ({"arm": "Drugs"}, "no level 'Drugs'.*'drug', 'placebo'"),
        ({"week": "late"}, "'week' cannot hold 'late'"),
        ({"week": None}, "'week' cannot hold None"),
        (PLACEBO, "nothing to compare"),
        ("drug", "pass a dict"),
    ],
)
def test_a_contrast_says_what_can_be_set(setting, message):
    with pytest.raises(InputError, match=message):
        trial_prior().contrast(trial(0), setting, PLACEBO)


def test_a_method_with_no_posterior_over_the_trend_refuses():
    prior = brief_fit(trial(0, 10), method="maml", steps=1)
    with pytest.raises(InputError, match=r"maml has no posterior.*hierarchical-gp"):
        prior.contrast(trial(0), DRUG, PLACEBO)
    with pytest.raises(InputError, match="maml has no posterior"):
        prior.update(trial(1, 10, first=10)).contrast(trial(0), DRUG, PLACEBO)


@pytest.mark.usefixtures("fewest_draws")
def test_new_tasks_share_the_error_of_the_trend():
    rng, shop = np.random.default_rng(0), np.repeat(np.arange(15), 4)
    table = pd.DataFrame({"shop": shop, "sold": rng.normal(0, 15, 15)[shop] + rng.normal(0, 5, 60)})
    total = brief_fit(table).predict(pd.DataFrame({"shop": 100 + np.arange(150), "sold": np.nan})).total()
    spread = table.groupby("shop")["sold"].mean().std()
    reach = stats.t.ppf(0.95, 14) * spread * np.sqrt(150**2 / 15 + 150)
    assert np.diff(total.interval(), axis=0).item() / 2 == pytest.approx(reach, rel=0.2)


def test_the_total_of_two_classes_counts_the_second():
    table = trial(0, 30).assign(level=lambda rows: rows["level"] > 6.5)
    prediction = brief_fit(table).predict(trial(1, 20, first=30).assign(level=None))
    total, chances = prediction.total(["arm", "week"]), prediction.probs[:, 1]
    assert total.mean.sum() == pytest.approx(chances.sum())
    assert len(total) == 10
    assert prediction.total().std[0] > 1.5 * np.sqrt((chances * (1 - chances)).sum())
    assert (np.array(total.interval()) % 1 == 0).all()


@cache
def prior_of_all():
    return brief_fit(trial(4, 100))


@pytest.mark.parametrize("first", [15, 99])
def test_an_update_is_close_to_one_fit_on_all_tasks(first, tmp_path):
    table, new = trial(4, 100), trial(5, 20, first=100).assign(level=np.nan)
    brief_fit(table[: 5 * first]).save(tmp_path / "early")
    early = fewbayes.load(tmp_path / "early")
    before = early.predict(new).mean
    early.update(table[5 * first :]).save(tmp_path / "later")
    later, whole = fewbayes.load(tmp_path / "later"), prior_of_all()
    stepwise, at_once = later.predict(new), whole.predict(new)
    assert np.mean(np.abs(stepwise.mean - at_once.mean) / at_once.std) < 0.1
    np.testing.assert_allclose(stepwise.std, at_once.std, rtol=0.2)
    widths = [each.contrast(table, DRUG, PLACEBO).std[0] for each in (later, whole)]
    assert widths[0] == pytest.approx(widths[1], rel=0.2)
    np.testing.assert_array_equal(early.predict(new).mean, before)
    with pytest.raises(InputError, match=r"already seen 2 tasks.*'0', '99'.*Leave out their rows"):
        later.update(pd.concat([table[:5], table[-5:], trial(5, 3, first=100)]))


def test_an_update_takes_in_a_new_level():
    more = trial(6, 60, arms=("placebo", "sugar"), first=80)
    prior = trial_prior().update(more)
    assert prior.contrast(more, {"arm": "sugar", "week": 12}, PLACEBO).mean[0] == pytest.approx(1.2, abs=0.35)
    assert np.isfinite(prior.predict(more, horizon=2).mean).all()


def test_a_prior_of_arrays_knows_its_tasks_by_their_contents():
    rng = np.random.default_rng(0)
    tasks = [(x, 2 * x[:, 0] + rng.normal() + rng.normal(0, 0.1, 6)) for x in rng.normal(size=(20, 6, 2))]
    prior = fewbayes.fit(tasks[:5], steps=2, shots=1).update(tasks[5:])
    assert np.diff(prior.adapt().predict([[0, 0], [1, 0]]).mean).item() == pytest.approx(2, abs=0.05)
    with pytest.raises(InputError, match="already seen 1 task"):
        prior.update(tasks[7:8])


def test_explain_finds_columns_that_act_together_and_no_others():
    explanation = trial_prior().explain(trial(0))
    assert "arm and week act together" in str(explanation)
    means = explanation.pairs.pivot(index="other_value", columns="value", values="mean")
    np.testing.assert_allclose(means, trial(0).pivot_table("level", "week", "arm"), atol=0.12)
    idle = trial(3, effect=0)
    assert brief_fit(idle).explain(idle).pairs.empty
