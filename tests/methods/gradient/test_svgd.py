import math

import pytest
import torch
from meta_problems import CLASSES, NUMBERS, built, random_episodes
from torch import nn

from fewbayes.methods import BFA
from fewbayes.methods.gradient.inner_loop import repeated
from fewbayes.methods.gradient.svgd import SteinKernel, inner_products


def step(particles, scores, rate, bandwidth=None):
    return SteinKernel.of(inner_products(particles), bandwidth).stepped(particles, scores, rate)


def plain_step(particles, scores, rate):
    """One task's step, term by term."""
    count = len(particles)
    h = torch.pdist(particles).square().median() / math.log(count)
    moves = [
        sum(
            torch.exp(-(own - other).square().sum() / h) * (score + 2 / h * (own - other))
            for other, score in zip(particles, scores, strict=True)
        )
        for own in particles
    ]
    return particles + rate / count * torch.stack(moves)


@pytest.mark.parametrize("h", [1.0, 3.0])
def test_two_particles_settle_at_the_known_distance(h):
    particles = torch.tensor([[[-0.1], [2.0]]], dtype=torch.float64)
    for _ in range(200):
        particles = step(particles, -particles, 0.3, torch.full((1, 1, 1), h))
    settled = math.sqrt(h / 4 * math.log(1 + 4 / h))  # 0.6343 for h = 1
    assert particles.flatten().tolist() == pytest.approx([-settled, settled], abs=1e-6)


def test_many_particles_take_the_spread_of_their_target():
    particles = torch.linspace(-1, 0, 40, dtype=torch.float64).view(1, -1, 1)
    for _ in range(600):
        particles = step(particles, (1 - particles) / 0.25, 0.1)
    assert (particles.mean(), particles.std()) == pytest.approx((1, 0.5), abs=0.02)


def test_one_particle_takes_a_plain_gradient_step():
    particle, score = torch.tensor([[[1.0, 2.0]]]), torch.tensor([[[3.0, -1.0]]])
    torch.testing.assert_close(step(particle, score, 0.1), particle + 0.1 * score)


def test_identical_particles_have_a_finite_gradient():
    particles = torch.ones(1, 3, 2, requires_grad=True)
    step(particles, -particles, 0.1).square().sum().backward()
    assert particles.grad.isfinite().all()


@pytest.mark.parametrize("problem", [NUMBERS, CLASSES], ids=["numbers", "classes"])
def test_a_step_on_networks_follows_the_log_posterior(problem):
    settings = BFA(hidden=(4,), particles=4, inner_lr=0.01, precision_prior=(2, 3), noise_prior=(4, 0.5))
    model, support = built(settings, problem), random_episodes(problem).support
    start = model.particles(support)
    spread = torch.linspace(-1, 1, start.log_precisions.numel()).view_as(start.log_precisions)
    start = start._replace(log_precisions=start.log_precisions + spread)
    size = model.network.size

    def log_posterior(particle, x, y):
        weights, log_lambda, log_gamma = particle[:size], particle[size], particle[-1]
        outputs = model.network(x[None], weights[None])[0]
        total = (size / 2 + 2) * log_lambda - log_lambda.exp() * (weights.square().sum() / 2 + 3)
        if problem.classes:
            return total - nn.functional.cross_entropy(outputs, y, reduction="sum")
        return (
            total + (len(y) / 2 + 4) * log_gamma - log_gamma.exp() * ((y - outputs).square().sum() / 2 + 0.5)
        )

    found = torch.cat(model.stein_loop().run(start, repeated(support, 4), 1), dim=2)
    for particles, end, x, y, real in zip(torch.cat(start, dim=2), found, *support, strict=True):
        scores = [torch.autograd.grad(log_posterior(each, x[real], y[real]), each)[0] for each in particles]
        torch.testing.assert_close(end, plain_step(particles, scores, 0.01))
