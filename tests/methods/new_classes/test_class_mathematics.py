import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import one_hot

from fewbayes.inference.calibration.class_probabilities import (
    SoftmaxData,
    expected_inverse_temperature,
    fit_weights,
)
from fewbayes.methods.new_classes.example_folds import example_folds
from fewbayes.methods.new_classes.plda import ClassMeans, Scatter, isotropic_estimates
from fewbayes.methods.new_classes.sinkhorn import draws_with_mean
from fewbayes.methods.new_classes.softmax_weights import laplace_deviations, mode


def normal(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def test_log_ratios_equal_those_of_the_joint_gaussian():
    x, y = normal(60, 3) @ normal(3, 3, seed=1), torch.arange(60) % 10
    x = x + 3 * normal(10, 3, seed=2)[y]
    scatter = Scatter.of(x, y)
    within, between = scatter.within, scatter.between - scatter.within / 6

    def log_joint(rows):
        n = len(rows)
        covariance = np.kron(np.eye(n), within) + np.kron(np.ones((n, n)), between)
        return multivariate_normal(cov=covariance).logpdf(rows.flatten())

    classes, row = [normal(1, 3, seed=3), normal(4, 3, seed=4)], normal(1, 3, seed=5)
    expected = [log_joint(torch.cat([each, row])) - log_joint(each) - log_joint(row) for each in classes]
    transform, variances = scatter.diagonalise(0, 0)
    sums = torch.stack([each.sum(0) for each in classes]) @ transform
    means = ClassMeans.given(sums[None], torch.tensor([[1.0, 4.0]]), variances)
    np.testing.assert_allclose(means.log_ratios((row @ transform)[None])[0, 0], expected, atol=1e-9)


def test_deviations_are_those_of_drawn_means():
    means = ClassMeans.given(normal(1, 2, 3), torch.tensor([[1.0, 4.0]]), torch.tensor([0.5, 1, 2]).double())
    z, noise = normal(1, 5, 3, seed=1), normal(2, 7, 3, seed=2)
    drawn = means.mean[0, :, None] + means.variance[0, :, None].sqrt() * noise
    logits = -torch.cdist(drawn, z[0]).square().permute(1, 2, 0) / 2
    at_mean = -torch.cdist(z[0], means.mean[0]).square() / 2
    torch.testing.assert_close(means.deviations(z, noise, z.new_ones(1))[0], logits - at_mean)


def test_the_stated_prior_is_refined_to_the_true_variances():
    y = torch.arange(600) % 30
    x = 5 + 0.3 * normal(600, 50) + 0.6 * normal(30, 50, seed=1)[y]
    centre, deviation, between = isotropic_estimates(x[None], one_hot(y)[None].double())
    assert (centre.mean(), deviation, between) == pytest.approx((5, 0.3, 4), rel=0.08)


def test_the_mode_of_two_opposite_examples():
    scale = 0.5**0.5
    weights = scale * mode(scale * torch.tensor([[[1.0], [-1.0]]]).double(), torch.eye(2)[None].double())
    assert weights.flatten().tolist() == pytest.approx([0.337416, -0.337416], abs=1e-6)


@pytest.mark.parametrize(("width", "scale"), [(3, 1), (40, 1), (40, 30)])
def test_the_mode_is_penalised_logistic_regression(width, scale):
    x, y = scale * normal(20, width), torch.arange(20) % 4
    expected = LogisticRegression(fit_intercept=False, tol=1e-10, solver="newton-cholesky").fit(x, y).coef_
    np.testing.assert_allclose(mode(x[None], one_hot(y)[None].double())[0].T, expected, atol=1e-6)


def test_laplace_draws_have_the_inverse_hessian_as_their_covariance():
    x, y = normal(6, 2), torch.arange(6) % 3
    members = one_hot(y)[None].double()
    weights = mode(x[None], members)

    def loss(flat):
        return torch.nn.functional.cross_entropy(x @ flat.view(2, 3), y, reduction="sum") + flat @ flat / 2

    # Draws are linear in the noise, so one draw for each of its coordinates gives the exact covariance.
    noise = torch.eye(24).double().view(24, 8, 3).transpose(0, 1)
    draws = laplace_deviations(x[None], members, weights, noise[:2], noise[2:])[0].transpose(0, 1).flatten(1)
    hessian = torch.autograd.functional.hessian(loss, weights.flatten())
    torch.testing.assert_close(draws.T @ draws, hessian.inverse())


@pytest.mark.parametrize("size", [0, 1, 50])
def test_spreading_keeps_the_mean_and_the_sum_exact(size):
    log_probs = (4 * normal(2, 9, 5)).log_softmax(2).float()
    spread = draws_with_mean(log_probs, size * normal(2, 32, 9, 5, seed=1).float()).exp()
    torch.testing.assert_close(spread.mean(1).log(), log_probs, atol=1e-4, rtol=0)
    torch.testing.assert_close(spread.sum(3), torch.ones(2, 32, 9))
    assert (spread.std(1).max() > 0.1) == (size > 0)


def test_fitted_weights_recover_the_true_ones():
    design, truth = normal(20_000, 4, 2), torch.tensor([3.0, -1.0]).double()
    chosen = torch.multinomial((design @ truth).softmax(1), 1, generator=torch.Generator().manual_seed(0))
    data = SoftmaxData(design, chosen[:, 0], design.new_ones(len(design)))
    assert fit_weights([data], -3 * truth, torch.ones(2)).tolist() == pytest.approx([3, -1], rel=0.03)


def test_folds_hold_each_spare_example_out_once_and_empty_no_class():
    y = torch.tensor([0, 1, 2, 1, 2, 2, 2, 2, 2, 2, 3, 3])
    rows, held = example_folds(one_hot(y).float())
    assert sorted(rows[held].tolist()) == list(range(1, 12))
    for fold, real in zip(rows, held, strict=True):
        assert (y[fold[real]].bincount(minlength=4) < y.bincount()).all()


@pytest.mark.parametrize("dimension", [36, 81])
def test_sharpness_follows_the_number_of_directions(dimension):
    examples = 7 + normal(60, dimension) @ torch.linalg.qr(normal(300, dimension, seed=1)).Q.T
    assert expected_inverse_temperature(examples) == pytest.approx((dimension / 100) ** 0.5, rel=0.07)
