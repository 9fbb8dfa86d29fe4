import numpy as np
import pytest
import torch
from clinic import NOISE, clinic, clinic_prior, graded, graded_prior
from scipy.special import expit
from scipy.stats import norm

import fewbayes
from fewbayes.methods.gp.latent_classes import gaussian_observations, node_logits
from fewbayes.methods.gp.task_process import Exact, KernelInputs, Sparse, moments


def constant_kernel(rows, variance=1.0):
    ones = torch.ones(1, 1, rows, 1, dtype=torch.float64)
    return KernelInputs(ones * variance**0.5, ones, ones * 0, ones[..., :0], ones[..., :0])


def random_points(rows):
    generator = torch.Generator().manual_seed(0)
    return KernelInputs(
        *(torch.rand(1, rows, width, generator=generator).double() for width in (2, 3, 1, 0, 0))
    )


def test_a_constant_kernel_gives_the_conjugate_posterior():
    solver = Exact(constant_kernel(3))
    # The third example has no precision, as padding has not.
    observed = torch.tensor([[[1.0, 1, 0]]]).double(), torch.tensor([[[1.0, 3, 99]]]).double()
    found, (shift, variance) = solver.condition(*observed), solver.estimate(*observed)
    assert (shift[0, 0, 0], variance[0, 0, 0]) == pytest.approx((4 / 3, 1 / 3))
    assert (found.mahalanobis + found.log_det_ratio).item() / 2 + np.log(2 * np.pi) == pytest.approx(
        4.7205, abs=1e-4
    )


@pytest.mark.parametrize("solver", [Exact, lambda points: Sparse(points, torch.arange(6))])
def test_a_widened_solver_is_the_solver_of_the_widened_points(solver):
    points, observed = (
        random_points(12),
        (torch.ones(1, 12).double(), torch.linspace(-1, 1, 12).double()[None]),
    )
    wider = points._replace(amplitude=points.amplitude + 1).with_features(points.position[..., :1])
    first = solver(points)
    first.left_out(*observed)
    torch.testing.assert_close(first.widened(wider).left_out(*observed), solver(wider).left_out(*observed))


def test_the_sparse_solver_with_every_row_as_an_anchor_is_exact():
    points, residual = random_points(20), torch.linspace(-1, 1, 20).double()[None]
    results = []
    for solver in (Exact(points), Sparse(points, torch.arange(20))):
        found = solver.condition(torch.full_like(residual, 9), residual)
        at_rows = moments(found.alpha, found.whitener, points.covariance(points), points.variance)
        estimate = solver.estimate(torch.full_like(residual, 9), residual)
        results.append([*at_rows, *estimate, found.mahalanobis, found.log_det_ratio])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("solver", [Exact, lambda points: Sparse(points, torch.arange(12))])
def test_leaving_a_row_out_is_conditioning_on_the_others(solver):
    points, residual = random_points(12), torch.linspace(-1, 1, 12).double()[None]
    precision = torch.logspace(-1, 3, 12).double()[None]
    found = solver(points).left_out(precision, residual)
    for row in (0, 5, 11):
        without = Exact(points).estimate(precision * (torch.arange(12) != row), residual)
        torch.testing.assert_close(
            *([part[0, row] for part in each] for each in (found, without)), atol=1e-4, rtol=0
        )


@pytest.mark.parametrize(("labels", "prior_mean"), [([1], 0.0), ([1, 1, 0, 1, 1], 0.0), ([1, 0, 0], -3.0)])
def test_class_probabilities_are_near_those_of_exact_integration(labels, prior_mean):
    y, points = torch.tensor([labels]), constant_kernel(len(labels), 2.0)
    solver = Exact(points)
    precision, values = gaussian_observations(
        solver, points.variance * 0 + prior_mean, points.variance, y, y >= 0, 3
    )
    shift, variance = (part[0, 0, 0].item() for part in solver.estimate(precision, values - prior_mean))
    grid = np.linspace(-12, 12, 2001)
    exact = norm.pdf(grid, prior_mean, 2**0.5) * expit(grid) ** sum(labels) * expit(-grid) ** labels.count(0)
    ours = norm.pdf(grid, prior_mean + shift, variance**0.5)
    assert np.average(expit(grid), weights=ours) == pytest.approx(
        np.average(expit(grid), weights=exact), abs=0.02
    )


@pytest.mark.parametrize(("classes", "width"), [(3, 1), (6, 1), (12, 1), (3, 6)])
def test_class_nodes_agree_with_sampling_the_logits(classes, width):
    torch.manual_seed(0)
    mean, variance = torch.randn(classes, 20) * 1.5 * width, (torch.rand(classes, 20) + 0.5) * width**2
    logits, log_weights = node_logits(mean, variance)
    sampled = (mean + variance.sqrt() * torch.randn(20_000, classes, 20)).softmax(1).mean(0).T
    torch.testing.assert_close(
        (logits.softmax(-1) * log_weights.exp()[:, None, None]).sum(0), sampled, atol=0.08, rtol=0
    )


def test_a_task_of_thousands_of_rows_keeps_a_small_state_and_finds_the_noise():
    patient = clinic(1, 2300, seed=8)
    posterior = clinic_prior().adapt(patient[:2100])
    assert posterior._belief.state["whitener"].shape[-1] <= 256
    prediction = posterior.predict(patient[2100:])
    assert (prediction.mean - patient["score"][2100:]).std() < 1.15 * NOISE
    assert prediction.std.mean() == pytest.approx(NOISE, rel=0.15)


def test_a_large_task_of_classes_is_predicted_well():
    patient = graded(clinic(1, 900, seed=8))
    assert (
        graded_prior().adapt(patient[:600]).predict(patient[600:]).label == patient["grade"][600:]
    ).mean() > 0.8


def test_a_table_with_no_features_learns_each_tasks_level():
    prior = fewbayes.fit(clinic()[["patient", "score"]], task="patient", target="score", shots=1)
    patient = clinic(1, seed=9)[["patient", "score"]]
    assert prior.adapt(patient).predict(patient[:1]).mean[0] == pytest.approx(patient["score"].mean(), abs=1)


def test_small_work_restores_the_threads_and_leaves_a_posterior_that_can_be_attacked():
    x = np.linspace(-1, 1, 12)[:, None]
    prior = fewbayes.fit(
        [(x, (x[:, 0] > cut).astype(int)) for cut in np.linspace(-0.3, 0.3, 6)], steps=2, shots=1
    )
    torch.set_num_threads(2)
    try:
        posterior = prior.adapt((x, (x[:, 0] > 0).astype(int)))
        posterior.predict(x)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    np.testing.assert_allclose(fewbayes.attack(posterior, [[0.1]], [1], epsilon=0.05), [[0.05]], atol=1e-6)


def test_working_through_tasks_in_parts_changes_nothing(monkeypatch):
    table = clinic(10).rename(columns={"week": "dose"})

    def predicted():
        prior = fewbayes.fit(table, task="patient", target="score", kind="regression", steps=1, shots=2)
        return prior.adapt(table.head(3)).predict(table[3:6]).interval(0.9)

    whole = predicted()
    monkeypatch.setattr("fewbayes.methods.gp.adaptation._NUMBERS_AT_ONCE", 2**14)
    np.testing.assert_allclose(predicted(), whole, rtol=1e-3)
