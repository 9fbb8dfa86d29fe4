import numpy as np
import pytest
import torch
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern
from torch import nn

import fewbayes
from fewbayes.methods import Dropout, Ensemble, Laplace
from fewbayes.methods.single_task.waves import Waves, _spectrum

GAP = np.linspace(-0.9, 0.9, 10)[:, None]
METHODS = [Laplace, Ensemble, Dropout]


def clusters(seed, rows=30):
    """Rows of a function from a Gaussian process, and its exact predictive between them."""
    rng, kernel = np.random.default_rng(seed), RBF(0.5)
    x = (rng.uniform(1, 2, rows) * np.resize([-1, 1], rows))[:, None]
    y = np.linalg.cholesky(kernel(x) + 0.01 * np.eye(rows)) @ rng.normal(size=rows)
    mean, std = GaussianProcessRegressor(kernel, alpha=0.01, optimizer=None).fit(x, y).predict(GAP, True)
    return (x, y), norm(mean, np.hypot(std, 0.1))


def test_batch_by_batch_the_waves_are_a_gaussian_process():
    frequencies, shares = _spectrum(1, torch.Generator().manual_seed(0))
    root = torch.eye(2 * len(shares)).double()[None]
    waves = Waves(frequencies, shares.sqrt(), torch.tensor(0.01), root, 0 * root[:, :1])
    x, y = clusters(0)[0]
    for rows, targets in zip(torch.tensor(x).split(20), torch.tensor(y).split(20), strict=True):
        waves = waves.conditioned(rows[None], targets - waves.means(rows[None]))
    found = waves.means(torch.tensor(GAP)[None])[0, 0], waves.variances(torch.tensor(GAP)[None])[0, 0].sqrt()

    def own(a, b):
        return np.cos((a - b.T)[..., None] * frequencies[0].numpy()) @ shares.numpy()

    gain = np.linalg.solve(own(x, x) + 0.01 * np.eye(len(x)), own(x, GAP))
    np.testing.assert_allclose(found, [y @ gain, np.sqrt(1 - (gain * own(x, GAP)).sum(0))], atol=1e-5)
    matern = GaussianProcessRegressor(Matern(nu=2.5), alpha=0.01, optimizer=None).fit(x, y)
    np.testing.assert_allclose(found[1], matern.predict(GAP, True)[1], rtol=0.15)


@pytest.mark.parametrize("method", METHODS)
def test_intervals_in_a_gap_hold_most_of_the_exact_predictive(method):
    held = []
    for seed in range(5):
        rows, exact = clusters(seed)
        lower, upper = fewbayes.adapt(rows, method=method(), steps=90).predict(GAP).interval(0.9)
        held.append(exact.cdf(upper) - exact.cdf(lower))
    assert 0.8 < np.mean(held) < 0.99


@pytest.mark.parametrize("method", METHODS)
def test_drawn_functions_have_the_predicted_moments_after_an_update(method):
    x, y = clusters(0)[0]
    posterior = fewbayes.adapt((x[:20], y[:20]), method=method(hidden=(8,)), steps=30).update(
        (x[20:], y[20:])
    )
    drawn, prediction = posterior.draw(GAP, 3000), posterior.predict(GAP)
    assert (np.abs(drawn.mean(0) - prediction.mean) < 0.1 * prediction.epistemic**0.5).all()
    assert drawn.var(0) == pytest.approx(prediction.epistemic, rel=0.15)


def test_an_update_within_the_gap_closes_it():
    rows, exact = clusters(0)
    before = fewbayes.adapt(rows, method=Laplace(hidden=(16,)), steps=150)
    new = np.repeat(GAP, 4, 0), np.repeat(exact.mean() + 1, 4)
    after = before.update(new).predict(GAP)
    assert np.abs(after.mean - exact.mean() - 1)[2:-2].max() < 0.15
    assert after.epistemic.mean() < before.predict(GAP).epistemic.mean() / 5


def test_your_own_network_has_waves_only_if_you_ask():
    rows, module = clusters(0)[0], nn.Linear(1, 1)
    plain, asked = (
        fewbayes.adapt(rows, method=Laplace(network=module, trained=True, waves=each)).predict(GAP).mean
        for each in (None, True)
    )
    assert np.abs(np.diff(plain, 2)).max() < 1e-5 < np.abs(np.diff(asked, 2)).max()
