"""The neural process, against closed forms."""

import numpy as np
import pytest
import torch
from torch.distributions import MultivariateNormal

import fewbayes
from fewbayes.core.batches import Rows
from fewbayes.inference.linear_heads import LowRankGaussians
from fewbayes.methods import NeuralProcess


def test_conditioning_on_examples_gives_the_joint_density_over_their_own():
    torch.manual_seed(0)
    means, factors, y = torch.randn(1, 2, 7), torch.randn(1, 2, 7, 3), torch.randn(1, 7)
    whole = LowRankGaussians(torch.tensor([[0.3, 0.7]]).log(), means, factors, torch.rand(1, 2, 7) + 0.1)
    covariance = (factors @ factors.mT + whole.noise.diag_embed())[0]

    def dense(rows):
        normal = MultivariateNormal(means[0][:, rows], covariance[:, rows][:, :, rows])
        return (whole.log_weights[0] + normal.log_prob(y[0, rows])).logsumexp(0).item()

    given = whole.given(Rows(y[:, :4], y[:, :4], torch.tensor([[True, True, False, True]])))
    found = given.joint_log_prob(Rows.of_one_task(y[0, 4:], y[0, 4:])).item()
    assert found == pytest.approx(dense([0, 1, 3, 4, 5, 6]) - dense([0, 1, 3]), abs=1e-4)


def line(rng):
    x = rng.uniform(-2, 2, 20)
    return x, rng.normal() * x + rng.normal() + rng.normal(0, 0.3, 20)


def test_on_lines_it_has_the_exact_mean_spread_and_correlation():
    method = NeuralProcess(width=16, depth=1, components=1, rank=2, learning_rate=0.02, calibrate=False)
    prior, rng = fewbayes.fit(line, method=method, steps=200, shots=(0, 5)), np.random.default_rng(0)
    at = np.column_stack([[-1.5, 1.5], [1, 1]])
    for shots in (3, 15):  # the second is more than it was trained with
        x, y = (part[:shots] for part in line(rng))
        design = np.column_stack([x, np.ones(shots)])
        covariance = np.linalg.inv(np.eye(2) + design.T @ design / 0.09)
        exact, drawn = at @ covariance @ at.T, prior.adapt((x, y)).draw(at[:, :1], 4000)
        np.testing.assert_allclose(drawn.mean(0), at @ covariance @ design.T @ y / 0.09, atol=0.15)
        np.testing.assert_allclose(drawn.std(0), np.sqrt(exact.diagonal()), rtol=0.3)
        assert np.corrcoef(drawn.T)[0, 1] == pytest.approx(
            exact[0, 1] / exact.diagonal().prod() ** 0.5, abs=0.2
        )


def test_draws_of_classes_move_together_until_examples_settle_the_rule():
    def either_side(rng):
        x = rng.choice([-1.0, 1.0], 12) * rng.uniform(0.5, 1, 12)
        return x, ((x > 0) == (rng.random() < 0.5)).astype(int)

    method = NeuralProcess(width=16, depth=1, components=4, learning_rate=0.02, calibrate=False)
    prior, at = fewbayes.fit(either_side, method=method, steps=150, shots=(0, 2)), np.array([[-0.8], [0.8]])
    unsure = prior.adapt().predict(at)
    np.testing.assert_allclose(unsure.probs, 0.5, atol=0.15)
    drawn = unsure.sample(500)
    assert np.mean(drawn[:, 0] != drawn[:, 1]) > 0.85
    assert prior.adapt(([[0.7]], [1])).predict(at).probs.diagonal().min() > 0.85
