import numpy as np
import pytest
from torch import nn

import fewbayes
from fewbayes.methods import VI


@pytest.mark.parametrize("kl_weight", [1.0, 0.25])
def test_linear_regression_has_the_exact_mean_and_the_inverse_diagonal_precision(kl_weight):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 2)) @ [[1, 0.8], [0, 0.6]]
    y = x @ [1, -0.5] + 0.5 * rng.normal(size=12)
    precision = x.T @ x / 0.5**2 / kl_weight + 2 * np.eye(2)
    settings = {"prior_precision": 2, "kl_weight": kl_weight, "noise": 0.5, "samples": 4000}
    method = VI(network=nn.Linear(2, 1, bias=False), standardise=False, learning_rate=0.04, **settings)
    posterior = fewbayes.adapt((x, y), method=method, steps=400)
    weights = posterior.predict(np.eye(2))
    np.testing.assert_allclose(
        weights.mean, np.linalg.solve(precision, x.T @ y / 0.5**2 / kl_weight), atol=0.03
    )
    np.testing.assert_allclose(weights.epistemic, 1 / precision.diagonal(), rtol=0.15)
    np.testing.assert_allclose(weights.aleatoric, 0.25, rtol=1e-5)
    [(mean, std)] = posterior.weights().values()
    np.testing.assert_allclose(mean[0], weights.mean, atol=1e-4)
    np.testing.assert_allclose(std[0] ** 2, 1 / precision.diagonal(), rtol=0.15)


def test_weights_are_named_as_in_the_network_and_are_copies():
    network = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)).double()
    x = np.random.default_rng(0).normal(size=(9, 2))
    posterior = fewbayes.adapt((x, x[:, 0]), method=VI(network=network), steps=3)
    before, weights = posterior.predict(x).mean, posterior.weights()
    shapes = {name: (each.shape, each.shape) for name, each in network.named_parameters()}
    assert {name: (mean.shape, std.shape) for name, (mean, std) in weights.items()} == shapes
    weights["0.weight"][0][:] = 100
    np.testing.assert_array_equal(posterior.predict(x).mean, before)


def test_each_head_has_its_own_last_weights():
    x = np.random.default_rng(0).normal(size=(9, 2))
    posterior = fewbayes.adapt((x, np.arange(9) % 2), method="vcl", steps=3, head="two")
    posterior = posterior.update((x, np.arange(9) % 3), head="three")
    two, three = (posterior.weights(head=name) for name in ("two", "three"))
    np.testing.assert_array_equal(two["linear1.weight"], three["linear1.weight"])
    assert [len(each["head.bias"][0]) for each in (two, three)] == [2, 3]


def test_a_method_with_no_gaussian_for_each_weight_says_so():
    posterior = fewbayes.adapt((np.eye(2), np.arange(2)), method="logistic")
    with pytest.raises(fewbayes.InputError, match="logistic has no Gaussian for each weight"):
        posterior.weights()


def test_the_noise_is_learnt():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 1))
    noise = 3 * rng.normal(size=300)
    method = VI(hidden=(), learning_rate=0.05)
    posterior = fewbayes.adapt((x, 10 * x[:, 0] + noise), method=method, steps=300)
    assert np.sqrt(posterior.predict(x[:1]).aleatoric[0]) == pytest.approx(noise.std(), rel=0.05)


def test_a_convolutional_network_learns_and_predicts_rows_independently():
    rng = np.random.default_rng(0)
    y = np.arange(80) % 2
    x = rng.normal(size=(80, 6, 6)) + 2 * y[:, None, None]
    posterior = fewbayes.adapt((x[:60], y[:60]), method=VI(hidden=(3,), samples=8), steps=60)
    prediction = posterior.predict(x[60:])
    assert (prediction.label == y[60:]).mean() >= 0.9
    np.testing.assert_allclose(posterior.predict(x[-1:]).probs, prediction.probs[-1:], atol=1e-5)


@pytest.mark.parametrize("method", [VI(), VI(prior_precision=1, samples=4000)], ids=["default", "papers"])
def test_draws_have_the_predicted_spread_and_are_the_same_at_any_rows(method):
    x = np.random.default_rng(0).normal(size=(4000, 2))
    posterior = fewbayes.adapt((x[:9], x[:9, 0]), method=method, steps=3)
    drawn = posterior.draw(x[:2], 4000)
    np.testing.assert_allclose(drawn.var(0), posterior.predict(x[:2]).epistemic, rtol=0.1)
    np.testing.assert_allclose(posterior.draw(x, 7)[:, :2], drawn[:7], atol=1e-4)


def test_a_users_network_gives_a_class_for_each_pixel():
    x = np.random.default_rng(0).choice([-1.0, 1.0], (6, 1, 4, 4))
    y = (x[:, 0] > 0).astype(int)
    method = VI(network=nn.Conv2d(1, 2, 1), learning_rate=0.1, samples=8)
    np.testing.assert_array_equal(fewbayes.adapt((x, y), method=method, steps=60).predict(x).label, y)


def test_a_small_batch_does_not_widen_the_posterior():
    x = np.random.default_rng(0).normal(size=(150, 2))
    small, usual = (
        fewbayes.adapt((x, np.sin(x[:, 0])), method=VI(batch_size=n), steps=20) for n in (4, None)
    )
    np.testing.assert_allclose(small.predict(x).epistemic, usual.predict(x).epistemic)


@pytest.mark.parametrize("units", [16, 256])
def test_spare_units_do_not_blur_a_sine(units):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (40, 1))
    y = np.sin(2 * x[:, 0]) + 0.1 * rng.normal(size=40)
    prediction = fewbayes.adapt((x, y), method=VI(hidden=(units,), samples=64)).predict(x)
    assert 0.08 < prediction.std.mean() < 0.2
    assert np.std(prediction.mean - np.sin(2 * x[:, 0])) < 0.1


def test_a_gap_is_less_sure_than_the_clusters_beside_it():
    rng = np.random.default_rng(0)
    x = (rng.uniform(1, 2, 40) * np.resize([-1, 1], 40))[:, None]
    posterior = fewbayes.adapt((x, np.sin(3 * x[:, 0]) + 0.1 * rng.normal(size=40)), method="vi")
    left, middle, right = posterior.predict(np.array([[-1.5], [0], [1.5]])).std
    assert middle > 3 * max(left, right)


@pytest.mark.parametrize("last", [[nn.Linear(3, 1), nn.Tanh()], [nn.Linear(3, 1, bias=False)]])
def test_a_last_layer_that_cannot_be_integrated_out_has_the_papers_form(last):
    x, network = (
        np.random.default_rng(0).normal(size=(9, 2)),
        nn.Sequential(nn.Linear(2, 3), nn.ReLU(), *last),
    )
    default, papers = (
        fewbayes.adapt((x, x[:, 0]), method=VI(network=network, prior_precision=precision), steps=3)
        for precision in (None, 1)
    )
    np.testing.assert_array_equal(default.predict(x).mean, papers.predict(x).mean)
