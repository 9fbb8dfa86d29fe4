"""Tail probabilities where single values have a chance of their own, against the normal distribution."""

import pytest
import torch
from scipy.stats import norm

from fewbayes.likelihoods.gaussian import Gaussians
from fewbayes.likelihoods.restricted import Restricted
from fewbayes.likelihoods.support import Support
from fewbayes.likelihoods.tabulated import Tabulated


def one(value, axes=2):
    return torch.full((1,) * axes, float(value), dtype=torch.float64)


@pytest.mark.parametrize(
    ("support", "mean", "y", "tail"),
    [
        (Support(0.0, step=1.0), -50, 0, 1),  # surely zero
        (Support(0.0), -50, 0, 1),
        (Support(0.0, step=1.0), 0, 2, norm.sf(1.5)),
        (Support(0.0, step=1.0), 3, 0, norm.cdf(-2.5)),
        (Support(0.0, step=1.0), 1e9, 1e9 + 2, norm.sf(1.5)),
        (Support(0.0), 2, 0, norm.cdf(-2)),
        (Support(0.0), 0, 2, norm.sf(2)),
        (Support(1.0, 5.0, 0.5), 3, 5, norm.sf(1.75)),
        (Support(0.0, 1.0), -1, 1, norm.sf(2)),
        (Support(0.0, 1.0), 50, 1, 1),
    ],
)
def test_a_tail_includes_the_value_itself(support, mean, y, tail):
    predictive = Restricted(Gaussians.of_samples(one(mean, 3), one(1, 3)), support)
    assert predictive.p_value(one(y)).item() == pytest.approx(min(1, 2 * tail))


def test_a_value_that_many_quantiles_share_is_no_surprise():
    forecast = Tabulated(torch.tensor([[[0.0, 0, 0, 0, 1]]], dtype=torch.float64), 2.0, one(0))
    assert forecast.p_value(one(0)).item() == 1
    assert forecast.p_value(one(1)).item() == pytest.approx(2 * norm.sf(2))
