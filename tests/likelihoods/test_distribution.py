"""Mixtures of PyTorch's families, against SciPy's."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions as d

from fewbayes.likelihoods.base import equal_weights
from fewbayes.likelihoods.distribution import FamilyMixture


class OwnPoisson(d.Distribution):
    """A user's class with no moments and no distribution function."""

    support = d.constraints.nonnegative_integer

    def __init__(self, rate):
        self._inner = d.Poisson(rate)
        super().__init__(rate.shape)

    def sample(self, sample_shape=()):
        return self._inner.sample(sample_shape)

    def log_prob(self, value):
        return self._inner.log_prob(value)


def three_faces(a):
    return stats.rv_discrete(values=([0, 1, 2], np.array([1, a, a * a]) / (1 + a + a * a)))


FAMILIES = {
    "poisson": (d.Poisson, stats.poisson),
    "negative binomial": (lambda a: d.NegativeBinomial(a, 0.7), lambda a: stats.nbinom(a, 0.3)),
    "binomial": (lambda a: d.Binomial(9, a / 10), lambda a: stats.binom(9, a / 10)),
    "bernoulli": (lambda a: d.Bernoulli(a / 10), lambda a: stats.bernoulli(a / 10)),
    "geometric": (lambda a: d.Geometric(1 / a), lambda a: stats.geom(1 / a, -1)),
    "categorical": (lambda a: d.Categorical(a[:, None] ** torch.arange(3)), three_faces),
    "student": (lambda a: d.StudentT(3.0, a, 0.5), lambda a: stats.t(3, a, 0.5)),
    "beta": (lambda a: d.Beta(a, 2.0), lambda a: stats.beta(a, 2)),
    "gamma": (lambda a: d.Gamma(a, 2.0), lambda a: stats.gamma(a, scale=0.5)),
    "log normal": (lambda a: d.LogNormal(a, 1.0), lambda a: stats.lognorm(1, scale=math.exp(a))),
    "own": (OwnPoisson, stats.poisson),
}
OUTPUTS = torch.tensor([[[1.5, 2.0], [4.0, 7.0]]], dtype=torch.float64)  # two components of two rows


def mixture_of(family, outputs=OUTPUTS, target_shape=()):
    return FamilyMixture(equal_weights(outputs), outputs, family, target_shape)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_mixture_answers_as_scipy_does(name):
    family, reference = FAMILIES[name]
    mixture, parts = mixture_of(family), [reference(a) for a in OUTPUTS[0, :, 1].tolist()]
    tolerance, whole = 0.05 if name == "own" else 1e-5, hasattr(parts[0], "pmf")
    means, y = [part.mean() for part in parts], 1.0 if whole else 0.8
    at_y = torch.full((1, 2), y, dtype=torch.float64)

    def cdf(value):
        return np.mean([part.cdf(value) for part in parts], axis=0)

    assert mixture.mean[0, 1].item() == pytest.approx(np.mean(means), rel=tolerance)
    variance = np.var(means) + np.mean([part.var() for part in parts])
    assert mixture.std[0, 1].item() == pytest.approx(variance**0.5, rel=tolerance)
    density = np.mean([part.pmf(y) if whole else part.pdf(y) for part in parts])
    assert mixture.log_prob(at_y)[0, 1].item() == pytest.approx(math.log(density), abs=1e-5)
    assert mixture.cdf(at_y)[0, 1].item() == pytest.approx(cdf(y), abs=tolerance)
    tail = min(cdf(y), 1 - cdf(y) + whole * density)
    assert mixture.p_value(at_y)[0, 1].item() == pytest.approx(min(1, 2 * tail), abs=2 * tolerance)

    levels = np.array([0.05, 0.48, 0.95])
    quantiles = mixture.quantile(torch.from_numpy(levels))[0, 1].numpy()
    assert (cdf(quantiles) >= levels - tolerance).all()
    assert (cdf(quantiles - whole) <= levels + tolerance).all()
    drawn = mixture.sample(4000, torch.Generator().manual_seed(0))[:, 1].numpy()
    assert (drawn <= quantiles[1]).mean() == pytest.approx(cdf(quantiles[1]), abs=0.03)
    if whole:
        assert (quantiles % 1 == 0).all()
    crps = np.abs(drawn - y).mean() - np.abs(drawn - drawn[::-1]).mean() / 2
    assert mixture.crps(at_y)[0, 1].item() == pytest.approx(crps, rel=0.1)


@pytest.mark.parametrize("name", ["poisson", "categorical", "log normal"])
def test_values_below_the_support_are_impossible(name):
    mixture, y = mixture_of(FAMILIES[name][0]), torch.full((1, 2), -4.0, dtype=torch.float64)
    assert (mixture.log_prob(y) == -math.inf).all()
    assert (mixture.cdf(y) == 0).all()
    assert (mixture.conformal_interval(torch.tensor([50.0]))[0] == 0).all()


def test_tails_too_heavy_for_a_mean_still_give_a_centre_and_quantiles():
    mixture = mixture_of(lambda a: d.Cauchy(a, 1.0), OUTPUTS[:, :1])
    assert mixture.mean.tolist() == [[1.5, 2]]
    assert mixture.std.isinf().all()
    assert mixture.quantile(torch.tensor([0.75]).double())[0, :, 0].tolist() == pytest.approx([2.5, 3])


def test_the_elements_of_a_joint_family_share_its_density_and_have_its_marginals():
    covariance, y = np.array([[1, 0.8], [0.8, 4]]), np.array([2.0, 3.0])
    mixture = mixture_of(
        lambda a: d.MultivariateNormal(a, torch.from_numpy(covariance)), OUTPUTS[:, :, None], (2,)
    )
    means, at_y = OUTPUTS[0].numpy(), torch.from_numpy(y)[None, None]
    density = np.mean([stats.multivariate_normal(mean, covariance).pdf(y) for mean in means])
    assert mixture.log_prob(at_y).sum().item() == pytest.approx(math.log(density))
    np.testing.assert_allclose(mixture.cdf(at_y)[0, 0], stats.norm(means, [1, 2]).cdf(y).mean(0))


def test_the_process_keeps_its_validation_and_its_random_state():
    before = torch.get_rng_state()
    mixture_of(OwnPoisson).quantile(torch.tensor([0.5]).double())
    mixture_of(d.Poisson).sample(2, torch.Generator())
    assert torch.equal(torch.get_rng_state(), before)
    with pytest.raises(ValueError, match="rate"):
        d.Poisson(-1.0)
