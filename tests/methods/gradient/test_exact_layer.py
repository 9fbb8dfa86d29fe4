"""A last layer that is solved exactly, against the Gaussian process that it stands for."""

import numpy as np
import pytest
import torch
from meta_problems import CLASSES, NUMBERS, built, predicted, random_episodes
from torch import nn
from torch.testing import assert_close

import fewbayes
from fewbayes.core.errors import InputError
from fewbayes.methods import ABML, AGILE, BMAML, MAML, PLATIPUS, VERSA
from fewbayes.methods.gradient.exact_layer import MarginalError


def as_process(outputs, noise):
    means, factors = outputs[:, 0], outputs[:, 1:]
    return means, factors @ factors.T + noise * torch.eye(len(outputs))


def test_the_loss_is_the_marginal_likelihood_and_the_slope_is_its_gradient():
    support, noise = random_episodes(NUMBERS).support, torch.full((3, 1), 0.3, dtype=torch.float64)
    outputs = torch.randn(*support.y.shape, 4, dtype=torch.float64, requires_grad=True)
    loss = MarginalError(support, noise, summed=True)
    for found, each, y, real in zip(loss(outputs), outputs, support.y, support.mask, strict=True):
        log_prob = torch.distributions.MultivariateNormal(*as_process(each[real], 0.3)).log_prob(y[real])
        assert found.item() / 0.6 == pytest.approx(
            -log_prob.item() - int(real.sum()) * np.log(0.6 * np.pi) / 2
        )
    assert_close(loss.slope(outputs), torch.autograd.grad(loss(outputs).sum(), outputs)[0])


@torch.no_grad()
def test_with_no_steps_the_mean_and_the_spread_are_those_of_the_process():
    model = built(BMAML(hidden=(6,), particles=1, inner_steps=0, exact_rank=3), NUMBERS)
    model.likelihood.log_noise.fill_(np.log(0.01))
    support, query, _ = random_episodes(NUMBERS, 1)
    seen, y = support.x[support.mask], support.y[support.mask]
    means, covariance = as_process(model.network(torch.cat([seen, query.x[0]])[None])[0], 0.01)
    gain = torch.linalg.solve(covariance[: len(y), : len(y)], covariance[: len(y), len(y) :]).T
    variance = (covariance[len(y) :, len(y) :] - gain @ covariance[: len(y), len(y) :]).diagonal()
    found = predicted(model, support, query.x)
    assert_close(found.mean[0], means[len(y) :] + gain @ (y - means[: len(y)]))
    assert_close(found.std[0].square(), variance)


def line(rng):
    x = rng.uniform(-1, 1, (15, 1))
    return x, rng.normal() * x[:, 0] + rng.normal() + rng.normal(0, 0.2, 15)


@pytest.mark.parametrize("kind", [PLATIPUS, ABML, BMAML, VERSA])
def test_on_lines_it_finds_the_noise_and_the_exact_posterior(kind):
    settings = {"width": 8} if kind is VERSA else {"inner_steps": 1}
    method = kind(hidden=(8,), exact_rank=3, learning_rate=0.02, calibrate=False, **settings)
    prior = fewbayes.fit(line, method=method, shots=2, steps=150)
    x, y, at = np.array([[-0.5], [0.0]]), np.array([0.2, 0.9]), np.array([[-0.2], [1.0]])
    design, asked = np.c_[x, np.ones(2)], np.c_[at, np.ones(2)]
    covariance = np.linalg.inv(np.eye(2) + design.T @ design / 0.04)
    found = prior.adapt((x, y)).predict(at)
    np.testing.assert_allclose(found.mean, asked @ covariance @ design.T @ y / 0.04, atol=0.25)
    np.testing.assert_allclose(found.std, np.sqrt(np.diag(asked @ covariance @ asked.T) + 0.04), rtol=0.3)
    np.testing.assert_allclose(np.sqrt(found.aleatoric), 0.2, rtol=0.3)


class Squeezing(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.last = nn.Linear(1, 5), nn.Linear(5, 1)

    def forward(self, x):
        return self.last(self.body(x).tanh()).squeeze(-1)


@pytest.mark.parametrize(
    ("kind", "settings"), [(MAML, {}), (PLATIPUS, {}), (AGILE, {}), (BMAML, {"last_layer": True})]
)
def test_modules_and_draws_are_samples_of_what_is_predicted(kind, settings):
    network, (x, y) = Squeezing(), line(np.random.default_rng(0))
    method = kind(network=network, standardise=False, calibrate=False, **settings)
    posterior = fewbayes.fit(line, method=method, shots=3, steps=1).adapt((x[:3], y[:3]))
    prediction, modules = posterior.predict(x[3:6]), posterior.modules(400)
    modules_give = np.array([module(torch.tensor(x[3:6]).float()).detach().numpy() for module in modules])
    for samples in (modules_give, posterior.draw(x[3:6], 400)):
        np.testing.assert_allclose(samples.mean(0), prediction.mean, atol=0.12)
        np.testing.assert_allclose(samples.var(0), prediction.epistemic, rtol=0.25, atol=1e-9)
    network.load_state_dict(modules[0].state_dict())  # which refuses other shapes


@pytest.mark.parametrize(
    "settings",
    [
        {"inner_lr": 0.01},
        {"inner_steps": 0},
        {"hidden": ()},
        {"network": nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1), nn.Tanh())},
    ],
    ids=["published steps", "no steps", "no features", "no last layer"],
)
def test_by_default_these_take_plain_steps(settings):
    assert built(MAML(**settings), NUMBERS).network.output_shape == ()


def test_asking_for_it_where_it_cannot_be_had_is_refused():
    with pytest.raises(InputError, match="needs one number for each row"):
        built(MAML(exact_rank=2), CLASSES)
    with pytest.raises(InputError, match=r"must end in an nn\.Linear"):
        built(MAML(exact_rank=2, network=nn.Sequential(nn.Linear(3, 1), nn.Tanh())), NUMBERS)


def test_a_start_that_took_plain_steps_goes_on_with_them():
    start = fewbayes.fit(line, method=MAML(inner_lr=0.01, calibrate=False), steps=1)
    assert fewbayes.fit(line, method=PLATIPUS(calibrate=False), start=start, steps=1).method.exact_rank == 0
