import numpy as np
import pytest
from scipy import integrate

from fewbayes.methods.continual.scales import noise_quantiles


@pytest.mark.parametrize(("count", "squares"), [(1, 0.3), (4, 0.01), (30, 12)])
def test_the_noise_has_the_quantiles_of_its_posterior(count, squares):
    def density(std):
        return np.exp(-squares / std**2 / 2) / std**count / (2 + std**2)

    stds = noise_quantiles(count, squares, 2).sqrt().tolist()
    below = [integrate.quad(density, 0, std, points=[stds[0]])[0] for std in (*stds[3::20], 30)]
    np.testing.assert_allclose(np.divide(below[:-1], below[-1]), (np.arange(3, 64, 20) + 0.5) / 64, atol=0.04)
