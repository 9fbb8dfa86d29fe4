import pytest
import torch
from sklearn.gaussian_process.kernels import RBF, Matern
from torch.distributions import MultivariateNormal

from fewbayes.methods.gp.kernels import StationaryKernel
from fewbayes.methods.gp.sparse_gp import absorbed, exact_evidence, gathered, spread_out

FAMILIES = {"rbf": RBF, "matern32": lambda s: Matern(s, nu=1.5), "matern52": lambda s: Matern(s, nu=2.5)}


def doubles(*values):
    return torch.tensor(values, dtype=torch.float64)


def normal(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def kernel_of(family, *scales, variance=1.0):
    return StationaryKernel(family, doubles(*scales), doubles(variance)[0])


def log_density(covariance, noise, y):
    return MultivariateNormal(0 * y, covariance + noise * torch.eye(len(y)).double()).log_prob(y)


NOISE = doubles(0.1)[0]


def moments(summary, kernel, x):
    rows = gathered(summary, kernel, NOISE, summary.inducing, x[:0], doubles())
    return tuple(each[0] for each in rows.moments(kernel, x, doubles(1), doubles(1)))


@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_agree_with_scikit_learn_and_have_the_right_gradient_at_equal_rows(family):
    x = normal(5, 2)
    kernel = kernel_of(family, 0.7, 2.0, variance=3.0)
    torch.testing.assert_close(kernel(x, x), 3 * torch.from_numpy(FAMILIES[family]([0.7, 2.0])(x.numpy())))
    leaves = [each.clone().requires_grad_() for each in (x, kernel.scales, kernel.variance)]
    assert torch.autograd.gradcheck(lambda z, *settings: StationaryKernel(family, *settings)(z, x), leaves)


@pytest.mark.parametrize(("second_scale", "total"), [(1.0, -2.405074 - 2.148529), (1.5, -5.082867)])
def test_two_batches_have_the_known_bounds(second_scale, total):
    x, y, later = doubles(0, 1, 2, 3)[:, None], doubles(0, 1, 0, -1), kernel_of("rbf", second_scale)
    summary, first = absorbed(None, kernel_of("rbf", 1.0), NOISE, x[:2], x[:2], y[:2])
    second = absorbed(summary, later, NOISE, x, x[2:], y[2:])[1]
    assert float(first) == pytest.approx(-2.405074, abs=2e-6)
    assert float(first + second) == pytest.approx(total, abs=2e-6)
    assert float(log_density(later(x, x), NOISE, y)) == pytest.approx(total, abs=2e-6)


def test_streaming_with_fixed_settings_is_the_batch_sparse_process():
    x, y, z, new = normal(60, 2), normal(60, seed=1), normal(7, 2, seed=2), normal(9, 2, seed=3)
    kernel, summary, total = kernel_of("matern52", 1.0, 2.0, variance=1.5), None, 0
    for rows, targets in zip(x.split(13), y.split(13), strict=True):
        summary, bound = absorbed(summary, kernel, NOISE, z, rows, targets)
        total += bound

    def explained(a, b):
        return kernel(a, z) @ torch.linalg.solve(kernel(z, z), kernel(z, b))

    titsias = log_density(explained(x, x), NOISE, y) - (kernel(x, x) - explained(x, x)).trace() / (2 * NOISE)
    gain = torch.linalg.solve(explained(x, x) + NOISE * torch.eye(60), explained(x, new)).T
    expected = gain @ y, 1.5 - (gain @ explained(x, new)).diagonal()
    torch.testing.assert_close(total, titsias, atol=1e-3, rtol=0)
    torch.testing.assert_close(moments(summary, kernel, new), expected, atol=1e-5, rtol=0)


def test_abandoning_old_rows_lowers_the_bound():
    kernel, old, new = kernel_of("rbf", 1.0), doubles(0, 1)[:, None], doubles(20, 21)[:, None]
    summary = absorbed(None, kernel, NOISE, old, old, doubles(0, 0))[0]
    kept, left = (
        absorbed(summary, kernel, NOISE, z, new, doubles(0, 0))[1] for z in (torch.cat([old, new]), new)
    )
    assert kept - left > 5


def test_exact_evidence_has_the_value_and_gradient_of_the_density():
    x, y, logs = normal(12, 2), normal(12, seed=1), normal(4, seed=2).requires_grad_()
    settings = logs.exp()
    kernel = StationaryKernel("matern32", settings[:2], settings[2])
    found, expected = exact_evidence(kernel, settings[3], x, y), log_density(kernel(x, x), settings[3], y)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, logs, retain_graph=True) for each in (found, expected))
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_drawn_functions_have_the_posterior_moments(family):
    x, kernel, new = normal(15, 1), kernel_of(family, 0.8, variance=2.0), doubles(-0.5, 0.1, 2.5, 9)[:, None]
    summary = absorbed(None, kernel, NOISE, x[:5], x, x[:, 0].sin())[0]
    drawn = summary.functions(kernel, new, 2000, torch.Generator().manual_seed(0))
    mean, variance = moments(summary, kernel, new)
    assert ((drawn.mean(0) - mean).abs() < 0.1 * variance.sqrt()).all()
    torch.testing.assert_close(drawn.var(0), variance, rtol=0.15, atol=0)


def test_inducing_points_reach_every_cluster():
    points = torch.cat([normal(50, 1) / 10, doubles(10, 20)[:, None]])
    assert sorted(spread_out(kernel_of("rbf", 1.0), points, 3).round().flatten().tolist()) == [0, 10, 20]
