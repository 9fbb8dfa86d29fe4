"""The integrated last layer, against sums over the two scales with dense Gaussian densities."""

import numpy as np
import pytest
import torch
from scipy.special import softmax

from fewbayes.methods.continual.last_layer import SIGNAL, IntegratedLayer

FLAT = 1e6  # the variance that stands for the bias's flat prior


def rows(count, width):
    rng = np.random.default_rng(0)
    features = rng.normal(1, 1, (count + 1, width))
    y = 3 + features[:count, :2].sum(1) + 0.5 * rng.normal(size=count)
    return features, y


def exact(features, y, noise, signal):
    """The log joint of y and the log scales, and the mean and variance of the last row's function."""
    kernel = FLAT + signal**2 * features @ features.T / features.shape[1]
    covariance = kernel[:-1, :-1] + noise**2 * np.eye(len(y))
    gain = np.linalg.solve(covariance, kernel[:-1, -1])
    log_prior = -np.log((1 / noise + noise) * (SIGNAL / signal + signal / SIGNAL))
    log_density = -(np.linalg.slogdet(covariance)[1] + y @ np.linalg.solve(covariance, y)) / 2
    return log_prior + log_density, gain @ y, kernel[-1, -1] - gain @ kernel[:-1, -1]


@pytest.mark.parametrize(("count", "width"), [(12, 3), (8, 10)])
@pytest.mark.parametrize("noise", [None, 0.5])
def test_draws_have_the_exact_mean_spread_and_noise(count, width, noise):
    features, y = rows(count, width)
    grid = [
        (s, t)
        for s in ([noise] if noise else np.geomspace(0.003, 20, 50))
        for t in np.geomspace(0.01, 999, 50)
    ]
    log_joint, means, variances = np.array([exact(features, y, *scales) for scales in grid]).T
    posterior = softmax(log_joint)
    chunks = zip(torch.tensor(features[:-1]).split(5), torch.tensor(y)[:, None].split(5), strict=True)
    layer = IntegratedLayer(torch.ones(1), noise)
    weights, biases, noises = layer.drawn(chunks, 10_000, torch.Generator().manual_seed(0))
    drawn, mean = (weights.numpy() @ features[-1] + biases.numpy()), posterior @ means
    assert drawn.mean() == pytest.approx(mean, abs=0.02)
    assert drawn.var() == pytest.approx(posterior @ (variances + (means - mean) ** 2), rel=0.05)
    assert noises.sqrt().mean() == pytest.approx(posterior @ np.array(grid)[:, 0], rel=0.03)


@pytest.mark.parametrize(("count", "width"), [(12, 3), (8, 10)])
def test_the_training_objective_is_the_exact_log_joint(count, width):
    features, y = rows(count, width)
    layer, tensors = (
        IntegratedLayer(torch.ones(1), 0.5),
        (torch.tensor(features[None, :-1]), torch.tensor(y)[:, None]),
    )
    found = [layer.log_joint(*tensors, torch.tensor(ratio).double().log()).item() for ratio in (2.0, 90.0)]
    expected = [exact(features, y, 0.5, 0.5 * ratio**0.5)[0] for ratio in (2, 90)]
    assert np.diff(found) == pytest.approx(np.diff(expected), abs=1e-3)
