"""A likelihood of one's own, callbacks, histories, warm starts and adapted modules, as users call them."""

import numpy as np
import pandas as pd
import pytest
import torch
from brief_fits import shorten_fits
from scipy import stats
from torch import nn
from torch.distributions import Poisson

import fewbayes
from fewbayes.methods import ABML, MAML, PLATIPUS

pytestmark = pytest.mark.usefixtures("rough_fits")  # Only the search for outliers fits a Gaussian process.

SMALL = {"steps": 3, "tasks_per_step": 2, "shots": 3, "queries": 2}
QUICK = MAML(hidden=(4,), calibrate=False)


def poisson(outputs):
    return Poisson(outputs.exp())


def counts(rng):
    x = rng.normal(size=(8, 2))
    return x, rng.poisson(np.exp(1 + x[:, 0] / 2))


def table(shift=0.0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    return pd.DataFrame({"shop": np.repeat(list("abcdef"), 10), "x": x + shift, "y": 3 * x + shift})


@pytest.fixture(scope="module")
def on_a_table():
    with pytest.MonkeyPatch.context() as patch:
        shorten_fits(patch)
        return fewbayes.fit(table(), target="y", task="shop", method=QUICK, **SMALL)


@pytest.mark.parametrize("network", [None, nn.Linear(2, 1)], ids=["built-in", "own"])
def test_an_own_likelihood_reaches_predictions_and_files(network, tmp_path):
    prior = fewbayes.fit(counts, method=MAML(network=network, likelihood=poisson), **SMALL)
    x, y = counts(np.random.default_rng(1))
    posterior = prior.adapt((x[:4], y[:4]))
    prediction = posterior.predict(x)
    exact = stats.poisson(prediction.mean)
    np.testing.assert_allclose(prediction.log_prob(y), exact.logpmf(y))
    np.testing.assert_allclose(prediction.std, exact.std())
    np.testing.assert_equal(prediction.interval(0.8), exact.interval(0.8))
    assert (prediction.sample(5) % 1 == 0).all()

    posterior.save(path := tmp_path / "model")
    again = fewbayes.load(path, network=network, likelihood=poisson)
    np.testing.assert_equal(again.update((x[4:], y[4:])).predict(x).mean, prior.adapt((x, y)).predict(x).mean)
    with pytest.raises(fewbayes.InputError, match=r"own likelihood \(poisson\)"):
        fewbayes.load(path, network=network)


def test_a_callback_sees_each_step_and_stops_training(tmp_path):
    seen = []
    prior = fewbayes.fit(
        table(), target="y", task="shop", method=QUICK, callback=lambda r: seen.append(r) or r["step"] == 2
    )
    prior.save(tmp_path / "model")
    assert [record["step"] for record in seen] == [1, 2]
    for each in (prior, fewbayes.load(tmp_path / "model")):
        assert each.history[["step", "loss"]].to_dict("records") == seen


def test_a_start_keeps_its_meaning_on_data_of_another_scale(on_a_table):
    again = fewbayes.fit(table(shift=5), start=on_a_table, **SMALL | {"steps": 0})
    rows = table()[:10]
    assert again.method == on_a_table.method
    np.testing.assert_equal(*(each.adapt(rows[:3]).predict(rows).mean for each in (again, on_a_table)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "model.fewbayes"}, "pass a Prior"),
        ({"method": "versa"}, "another method"),
        ({"method": PLATIPUS(hidden=(5,))}, "other shapes"),
        ({"method": MAML(hidden=(4,), standardise=False)}, "scaled its data otherwise"),
        ({"method": MAML(hidden=(4,), likelihood=poisson)}, "has a likelihood"),
        ({"target": "x"}, "start predicts 'y'"),
        ({"callback": [print]}, "one function"),
    ],
)
def test_a_start_or_callback_that_cannot_serve_is_refused(on_a_table, options, message):
    with pytest.raises(fewbayes.InputError, match=message):
        fewbayes.fit(table(), **{"start": on_a_table} | SMALL | options)


def test_modules_are_the_samples_that_predict():
    method = ABML(network=nn.Linear(2, 1), likelihood=poisson, samples=4, calibrate=False)
    x, y = counts(np.random.default_rng(1))
    posterior = fewbayes.fit(counts, method=method, **SMALL).adapt((x, y))
    rates = torch.stack([each(torch.tensor(x).float())[:, 0].exp() for each in posterior.modules(4)]).detach()
    assert rates.std(0).min() > 0
    np.testing.assert_allclose(rates.mean(0), posterior.predict(x).mean, rtol=1e-5)
