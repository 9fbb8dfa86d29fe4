"""The posterior over what tasks share, against a linear mixed model with known variances, and quadrature."""

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

from fewbayes.likelihoods.count_mixture import Counts
from fewbayes.likelihoods.counting import CountLikelihood
from fewbayes.methods.gp import trend_sums
from fewbayes.methods.gp.basis import Basis, Shape
from fewbayes.methods.gp.label_noise import beyond
from fewbayes.methods.gp.trend import Trend
from fewbayes.methods.gp.trend_fitting import TrendFitting
from fewbayes.methods.gp.trend_sums import TrendSums

TASKS, ROWS, LEVELS, LEVEL_SCALE = 30, 5, 12, 0.8
SCALES, KEYS = np.array([3.0, 1.0, 0.4]), torch.arange(LEVELS)
COVARIANCE = 0.7 + 0.25 * np.eye(ROWS)  # a random intercept, and noise


def number(value):
    return torch.tensor([value], dtype=torch.float64)


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    design = np.concatenate([np.ones((TASKS, ROWS, 1)), rng.normal(size=(TASKS, ROWS, 2))], -1)
    return design, rng.integers(LEVELS, size=(TASKS, ROWS)), rng.normal(1, 1, (TASKS, ROWS))


def sums_of(design, level, y):
    whitener = torch.tensor(np.linalg.inv(np.linalg.cholesky(COVARIANCE))).expand(len(y), 1, -1, -1)
    return TrendSums.of(
        torch.tensor(design), torch.tensor(y)[:, None], whitener, torch.tensor(level)[..., None], LEVELS
    )


def solved(sums, earlier=None):
    basis = Basis(term=torch.arange(3), sizes=torch.ones(3).double(), shapes=torch.full((3,), Shape.LINE))
    prior = Trend(log_scales=torch.tensor(SCALES).log(), log_level_scales=number(LEVEL_SCALE).log())
    return TrendFitting(basis, earlier).fitted(prior, sums, KEYS)


def exact(design, level, y):
    """The mean and covariance of the coefficients, followed by the levels' effects."""
    x = np.hstack([design.reshape(-1, 3), np.eye(LEVELS)[level.ravel()]])
    weighed = x.T @ np.linalg.inv(np.kron(np.eye(len(y)), COVARIANCE))
    covariance = np.linalg.inv(weighed @ x + np.diag(np.r_[SCALES, [LEVEL_SCALE] * LEVELS] ** -2))
    return covariance @ weighed @ y.ravel(), covariance


@pytest.mark.parametrize("most_factorised", [1500, 0])
def test_the_trend_is_the_mixed_models_posterior(rows, most_factorised, monkeypatch):
    monkeypatch.setattr(trend_sums, "_MOST_LEVELS_FACTORISED", most_factorised)
    trend, (mean, covariance) = solved(sums_of(*rows)), exact(*rows)
    np.testing.assert_allclose(np.r_[trend.mean[0], trend.level_mean[0]], mean, atol=1e-3)
    np.testing.assert_allclose(trend.root[0] @ trend.root[0].T, covariance[:3, :3], atol=1e-5)
    # Given the coefficients, the levels are taken to be independent, so their spread is only close.
    at = trend.at(torch.tensor([[[1.0, 0.5, -1]]]).double(), torch.tensor([[[4]]]))
    row = np.r_[1, 0.5, -1, np.eye(LEVELS)[4]]
    variance = at.loadings.square().sum() + at.level_deviation.square().sum()
    assert variance.sqrt().item() == pytest.approx(np.sqrt(row @ covariance @ row), rel=0.08)


def test_a_posterior_stands_for_the_tasks_behind_it(rows):
    first = solved(sums_of(*(part[:10] for part in rows)))
    behind = TrendSums.behind(first, torch.tensor(SCALES), KEYS)
    both = solved(sums_of(*(part[10:] for part in rows)).plus(behind), first)
    mean, covariance = exact(*rows)
    deviations = np.sqrt(covariance.diagonal()[:3])
    assert (np.abs(both.mean[0].numpy() - mean[:3]) < 0.3 * deviations).all()
    np.testing.assert_allclose(both.root[0].norm(dim=1), deviations, rtol=0.1)


def moments(likelihood, mean, deviation):
    """By quadrature: the evidence, and the mean and variance of the latent value."""
    grid = np.linspace(mean - 9 * deviation, mean + 9 * deviation, 40_001)
    density = likelihood(grid) * stats.norm.pdf(grid, mean, deviation)
    centre = np.average(grid, weights=density)
    return integrate.trapezoid(density, grid), centre, np.average((grid - centre) ** 2, weights=density)


FAMILIES = {
    "events": (CountLikelihood(number(4.0), False), lambda u: stats.nbinom(4, 4 / (4 + np.exp(u)))),
    "successes": (CountLikelihood(number(40.0), True), lambda u: stats.binom(40, special.expit(u))),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("count", "mean", "deviation"), [(0, 0.5, 1.5), (1, -2.0, 0.7), (35, 2.0, 0.4)])
def test_a_count_agrees_with_quadrature(family, count, mean, deviation):
    counting, given = FAMILIES[family]
    arguments = number(count), number(mean), number(deviation**2)
    log_prob, *found = (part.item() for part in counting.tilted(*arguments))
    expected = moments(lambda u: given(u).pmf(count), mean, deviation)
    assert [np.exp(log_prob), *found] == pytest.approx(expected, rel=0.01)
    below = moments(lambda u: given(u).cdf(count), mean, deviation)[0]
    assert counting.cdf(*arguments).item() == pytest.approx(below, abs=0.005)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_predicted_counts_moments_and_quantiles_are_those_of_its_probabilities(family):
    counting, counts = FAMILIES[family][0], torch.arange(600).double()[None]
    latent = (number(each).expand(1, 1, 600) for each in (1.0, 0.3, 0.1))
    found = Counts(torch.zeros(1, 1).double(), *latent, counting.size.expand(1, 1, 600), counting.has_trials)
    chances, levels = found.log_prob(counts)[0].exp(), torch.tensor([0.05, 0.5, 0.95]).double()
    mean = chances @ counts[0]
    assert found.mean[0, 0].item() == pytest.approx(mean.item(), rel=1e-3)
    assert found.std[0, 0].item() == pytest.approx(
        (chances @ (counts[0] - mean) ** 2).sqrt().item(), rel=1e-2
    )
    assert found.quantile(levels)[0, 0].tolist() == torch.searchsorted(chances.cumsum(0), levels).tolist()


@pytest.mark.parametrize(("side", "limit"), [(1, 2.0), (-1, 0.0), (-1, -4.0)])
def test_a_limit_agrees_with_quadrature(side, limit):
    found = beyond(*map(number, (limit, 0.09, side, 0.5, 1.44)))
    expected = moments(lambda u: stats.norm.cdf(side * (u - limit) / 0.3), 0.5, 1.2)[1:]
    assert [part.item() for part in found] == pytest.approx(expected, rel=1e-4)
