"""Crossed and nested groups."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from brief_fits import brief_fit
from panels import blanked, coverage, grid, quick_fit

import fewbayes
from fewbayes.methods import MAML

pytestmark = pytest.mark.xdist_group("groups")  # so that only one worker fits the shared priors


@cache
def crossed():
    """Raters each score 25 of 300 items, with noise of 0.5."""
    rng, (rater, _) = np.random.default_rng(0), grid(120, 25)
    item = np.concatenate([rng.choice(300, 25, replace=False) for _ in range(120)])
    score = rng.normal(0, 0.8, 120)[rater] + rng.normal(0, 1, 300)[item] + rng.normal(0, 0.5, len(item))
    truth = pd.DataFrame({"rater": rater, "itemid": 1000 + item, "score": score})
    return truth, brief_fit(blanked(truth, 21))


def test_items_get_shrunken_effects_that_survive_saving(tmp_path):
    truth, prior = crossed()
    prior.save(tmp_path / "raters.fewbayes")
    filled = fewbayes.load(tmp_path / "raters.fewbayes").fill(blanked(truth, 21))
    assert np.sqrt(((filled["prediction"] - truth["score"]) ** 2).mean()) < 0.6
    assert 0.86 <= coverage(filled, truth) <= 0.94


def test_an_unseen_item_gets_the_priors_spread_which_its_rows_share():
    truth, prior = crossed()
    unseen = pd.DataFrame({"rater": np.arange(10), "itemid": 5, "score": np.nan})
    prediction = prior.predict(pd.concat([truth[:250], unseen]))
    assert prediction.std.mean() == pytest.approx(np.hypot(1, 0.5), rel=0.15)
    assert prediction.total().std[0] == pytest.approx(np.sqrt(10**2 + 10 * 0.5**2), rel=0.2)


def test_a_new_class_starts_from_its_school(caplog):
    rng, (group, _) = np.random.default_rng(0), grid(150, 6)
    school = rng.normal(0, 3, 30)
    mark = school[group // 5] + rng.normal(0, 0.5, 150)[group] + rng.normal(0, 1, len(group))
    truth = pd.DataFrame({"school": group // 5, "class": group % 5 + 1, "mark": mark})
    table = truth.assign(mark=truth["mark"].where(truth["class"] < 5))
    prior = quick_fit(table, task=["school", "class"], shots=1)
    filled = prior.fill(table)
    assert (filled["prediction"] - truth["mark"]).std() < 1.3
    assert 0.84 <= coverage(filled, truth) <= 0.97
    posterior = prior.adapt(truth[24:27])
    named, unnamed = posterior.predict(truth[27:30]), posterior.predict(truth[27:30][["mark"]])
    np.testing.assert_allclose(unnamed.mean, named.mean)
    assert "another task" not in caplog.text
    posterior.predict(truth[:2])
    assert "about the class '5', and the DataFrame has rows of another task ('1')" in caplog.text
    posterior.update(truth[54:56])
    assert "about the school '0'" in caplog.text


@pytest.mark.parametrize(
    "method", ["auto", MAML(network=torch.nn.Linear(5, 1), learning_rate=0.05)], ids=["effects", "categories"]
)
def test_a_prior_holds_no_name_of_a_task_or_of_a_group_of_tasks(tmp_path, method):
    rng, (patient, day) = np.random.default_rng(0), grid(24, 6)
    wards = np.array(["Alderney", "Birchwood", "Cedarholm", "Damsonlea"])
    pulse = 60 + 10 * (patient // 6) + rng.normal(0, 1, 24)[patient] + rng.normal(0, 1, len(day))
    names = [f"Quillon{each}" for each in patient]
    table = pd.DataFrame({"ward": wards[patient // 6], "patient": names, "dose": day, "pulse": pulse})
    brief_fit(table, task=["ward", "patient"], method=method, steps=2 if method == "auto" else 200).save(
        tmp_path / "prior"
    )
    stored = (tmp_path / "prior").read_bytes().lower()
    assert [name for name in [*wards, "Quillon"] if name.lower().encode() in stored] == []
    prior = fewbayes.load(tmp_path / "prior", network=getattr(method, "network", None))
    new = pd.DataFrame({"ward": ["alderney", "DAMSONLEA"], "patient": "new", "dose": 2, "pulse": np.nan})
    assert np.diff(prior.predict(new).mean)[0] > 5
