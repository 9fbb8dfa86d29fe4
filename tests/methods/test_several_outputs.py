"""Each output of a vector target has a noise level of its own."""

import numpy as np
import pytest

import fewbayes
from fewbayes.methods import VERSA, VI, Dropout, Ensemble

NOISE = np.array([0.2, 1.0])


def task(rng, rows=20):
    x = rng.normal(size=(rows, 1))
    return x, x * [0.3, -0.5] + NOISE * rng.normal(size=(rows, 2))


@pytest.mark.parametrize(
    "method",
    [
        VI(hidden=(), learning_rate=0.05),
        Dropout(hidden=(16,), dropout=0.01, samples=5, held_out=0.3, learning_rate=0.05),
        Ensemble(hidden=(), members=2, held_out=0.3, varying_noise=False, learning_rate=0.05),
        Ensemble(hidden=(), members=2, held_out=0.3, learning_rate=0.05),
        VERSA(hidden=(8,), width=8, calibrate=False, learning_rate=0.02),
    ],
    ids=lambda method: method.name,
)
def test_each_output_has_its_own_noise(method):
    examples = task(np.random.default_rng(0), 400)
    if isinstance(method, VERSA):
        posterior = fewbayes.fit(task, method=method, steps=100).adapt(examples)
    else:
        posterior = fewbayes.adapt(examples, method=method, steps=500 if isinstance(method, VI) else 150)
    np.testing.assert_allclose(np.sqrt(posterior.predict(examples[0]).aleatoric.mean(0)), NOISE, rtol=0.3)
