import pytest
import torch
from torch.distributions import Normal, kl_divergence

from fewbayes.inference.mean_field import MeanField


def test_kl_has_the_known_value():
    one = torch.ones((), dtype=torch.float64)
    assert MeanField(one, (one / 4).log()).kl(MeanField.centred(one)) == pytest.approx(0.818147, abs=1e-6)


def test_kl_density_and_samples_agree_with_torch_distributions():
    values = torch.randn(5, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    q, p, point = MeanField(*values[:2]), MeanField(*values[2:4]), values[4]
    q_normal, p_normal = (Normal(each.mean, each.variance.sqrt()) for each in (q, p))
    torch.testing.assert_close(q.kl(p), kl_divergence(q_normal, p_normal))
    torch.testing.assert_close(q.log_prob(point), q_normal.log_prob(point))
    torch.testing.assert_close(q.sample(point), q_normal.loc + q_normal.scale * point)
