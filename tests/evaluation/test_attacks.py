import math

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import fewbayes
from fewbayes import InputError
from fewbayes.evaluation.attacks import attack, detection_auroc
from fewbayes.methods import Dropout, Ensemble, Laplace, Logistic

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 3)) * [1, 5, 0.5] + 2
Y = np.where((X - 2) @ [2, -0.4, 3] + RNG.logistic(size=80) > 0, "yes", "no")


@pytest.fixture(scope="module")
def linear():
    return fewbayes.adapt((X, Y), method=Logistic(inference="map"))


def margins(posterior, x):
    right = posterior.predict(x).log_prob(Y)
    return right - posterior.predict(x).log_prob(np.where(Y == "yes", "no", "yes"))


@pytest.mark.parametrize("settings", [{}, {"steps": 20}, {"loss": "expected"}])
def test_a_linear_margin_falls_by_epsilon_times_the_one_norm(linear, settings):
    estimates = linear.coefficients()["estimate"]
    norm = estimates.abs().sum() - abs(estimates.filter(like="intercept").item())
    attacked = attack(linear, X, Y, epsilon=0.2, **settings)
    assert margins(linear, X) - margins(linear, attacked) == pytest.approx(0.2 * norm, abs=1e-4)


def test_a_saturated_softmax_does_not_hide_the_gradient():
    module = nn.Linear(2, 2)
    with torch.no_grad():
        module.weight.copy_(torch.tensor([[500.0, 400], [0, 1000]]))
    x = np.array([[1.0, 0.0]])
    posterior = fewbayes.adapt(
        (x, np.array([0])), method=Laplace(network=module, trained=True, temperature=0)
    )
    assert attack(posterior, x, epsilon=0.5).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize(
    "method", [Laplace(hidden=(8,), samples=10), Dropout(hidden=(8,)), Ensemble(hidden=(8,))]
)
def test_attacks_stay_in_bounds_and_beat_random_noise(method):
    posterior, bounds = fewbayes.adapt((X, Y), method=method, steps=45), (X.min(), X.max())
    attacked = attack(posterior, X, Y, epsilon=0.3, steps=4, bounds=bounds)
    assert np.abs(attacked - X).max() == pytest.approx(0.3)
    assert bounds[0] <= attacked.min() < attacked.max() <= bounds[1]
    noisy = X + 0.3 * np.sign(np.random.default_rng(1).normal(size=X.shape))
    assert (margins(posterior, attacked) < margins(posterior, X)).all()
    assert margins(posterior, attacked).mean() < margins(posterior, noisy).mean()


def test_entropy_detects_small_attacks_and_misses_large_ones(linear):
    assert detection_auroc(linear, X, attack(linear, X, Y, epsilon=0.1), Y) > 0.8
    assert detection_auroc(linear, X, attack(linear, X, Y, epsilon=4), Y) < 0.1
    assert math.isnan(detection_auroc(linear, X, X))


def test_an_evading_attack_leaves_less_entropy(linear):
    plain, evading = (attack(linear, X, Y, epsilon=0.2, steps=5, evade=each) for each in (0, 20))
    assert linear.predict(evading).entropy.mean() < linear.predict(plain).entropy.mean() - 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epsilon": -1}, "epsilon is -1"),
        ({"bounds": (0, 1)}, "outside bounds"),
        ({"y": Y[:3]}, r"shape \(80,\)"),
        ({"y": np.full(80, "maybe")}, "'maybe'"),
        ({"x": X[:, :2]}, "shape"),
        ({"loss": "worst"}, "'expected'"),
    ],
)
def test_bad_arguments_are_named(linear, arguments, message):
    with pytest.raises(InputError, match=message):
        attack(linear, **{"x": X, "epsilon": 0.1} | arguments)


def test_posteriors_that_cannot_be_attacked_are_refused():
    table = pd.DataFrame({"x": X[:, 0], "y": Y})
    with pytest.raises(InputError, match="made from a table"):
        attack(fewbayes.adapt(table, target="y", method="logistic"), table, epsilon=0.1)
    with pytest.raises(InputError, match="predicts numbers"):
        attack(fewbayes.adapt((X, X[:, 0]), method="streaming-gp", steps=0), X, epsilon=0.1)
