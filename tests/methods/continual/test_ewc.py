import numpy as np
import pytest
from torch import nn

import fewbayes
from fewbayes.methods import EWC


@pytest.mark.parametrize("strength", [0.0, 2.0])
def test_a_line_minimises_the_mean_loss_plus_one_penalty_for_each_earlier_batch(strength):
    rng = np.random.default_rng(0)
    settings = {"strength": strength, "prior_precision": 3, "noise": 1, "learning_rate": 0.1}
    method = EWC(network=nn.Linear(2, 1, bias=False), standardise=False, **settings)
    posterior, earlier = None, []
    for rows in (10, 6, 14):
        x = rng.normal(size=(rows, 2))
        y = x @ rng.normal(size=2)
        posterior = (
            posterior.update((x, y)) if posterior else fewbayes.adapt((x, y), method=method, steps=150)
        )
        penalties = earlier or [(np.full(2, 3 / rows), np.zeros(2))]
        curvature = x.T @ x / rows + np.diag(sum(weight for weight, _ in penalties))
        best = np.linalg.solve(curvature, x.T @ y / rows + sum(weight * at for weight, at in penalties))
        np.testing.assert_allclose(posterior.predict(np.eye(2)).mean, best, atol=5e-3)
        earlier.append((strength * np.mean(x**2, axis=0), best))


def test_the_noise_comes_from_rows_that_were_not_learnt():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 30)), rng.normal(size=60)
    prediction = fewbayes.adapt((x, y), method=EWC(hidden=(32,)), steps=100).predict(x)
    assert np.std(prediction.mean - y) < 0.2
    assert prediction.std[0] > 0.7


def test_few_errors_leave_heavy_tails_and_no_epistemic_spread():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 1))
    prediction = fewbayes.adapt((x, rng.normal(size=3)), method=EWC(hidden=()), steps=20).predict(x)
    wide, narrow = (np.ptp(prediction.interval(level), 0) for level in (0.99, 0.5))
    assert (wide / narrow > 1.3 * 2.576 / 0.674).all()  # against a Gaussian's
    np.testing.assert_allclose(prediction.epistemic, 0, atol=1e-12)
