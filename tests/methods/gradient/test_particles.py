from dataclasses import replace

import numpy as np
import pytest
import torch
from meta_problems import (
    NEW_CLASSES,
    NUMBERS,
    QUAD,
    built,
    gradients,
    observed,
    one_weight,
    predicted,
    random_episodes,
    random_tasks,
)
from torch import nn

import fewbayes
from fewbayes.core.episodes import EpisodeShape
from fewbayes.core.errors import InputError
from fewbayes.core.randomness import Noise
from fewbayes.methods import BFA, BMAML, EMAML, MAML
from fewbayes.methods.base import Context
from fewbayes.methods.gradient.bmaml import chaser_constants
from fewbayes.training.loop import tasks_of
from fewbayes.training.run import Run

FLAT = {"prior_precision": 1e-12, "precision_prior": (0, 0), "noise_prior": (0, 0)}


@pytest.mark.parametrize(("first_order", "slope"), [(False, -0.504), (True, -0.56)])
def test_the_chaser_loss_on_a_quadratic(first_order, slope):
    model = one_weight(BMAML, particles=1, inner_steps=1, inner_lr=0.1, first_order=first_order, **FLAT)
    loop, start = model.stein_loop(), model.particles(QUAD.support)
    chaser = loop.run(start, QUAD.support, 1)
    leader = chaser_constants(model, start, chaser, QUAD.support, QUAD.query, 1)[0]
    assert (chaser.weights.item(), leader.item()) == pytest.approx((0.1, 0.38))
    assert gradients(model, model.loss(QUAD, Noise(0)))["network.module.head.bias"].item() == pytest.approx(
        slope
    )


def test_the_loss_of_bfa_is_that_of_the_mean_joint_likelihood():
    model = built(BFA(hidden=(4,), particles=3, even_share=0, exact_rank=0), NUMBERS)
    support, query, _ = episodes = random_episodes(NUMBERS)
    mixture = predicted(model, support, query.x)
    joint = torch.distributions.Normal(mixture.means, mixture.scales).log_prob(query.y[:, None]).sum(2)
    torch.testing.assert_close(model.loss(episodes, Noise(0)), -joint.exp().mean(1).log().mean() / 4)


def test_scaled_steps_settle_where_plain_ones_do():
    ends = []
    for inner_lr in (0.05, None):
        model = one_weight(
            BFA, particles=2, inner_steps=600, inner_lr=inner_lr, noise_prior=(2, 1), prior_precision=0.01
        )
        if inner_lr is None:
            model.step_sizes.chosen_rate.fill_(0.2)
        model.other_particles.data.fill_(1.0)
        mixture = predicted(model, observed(1.0, 3.0), observed(0.0).x)
        ends.append(torch.cat([mixture.means, mixture.noise]).sort(1).values)
    torch.testing.assert_close(*ends, atol=0.02, rtol=0.02)


def test_each_member_of_an_ensemble_trains_as_a_separate_maml():
    settings = {"hidden": (4,), "inner_lr": 0.05, "learning_rate": 0.003, "calibrate": False}
    ensemble, tasks, run = built(EMAML(particles=3, **settings), NUMBERS), random_tasks(NUMBERS), Run(steps=5)
    starts = ensemble.start(1)[0].detach().clone()
    ensemble.learn(tasks, run)
    support, query, _ = random_episodes(NUMBERS)
    together = predicted(ensemble, support, query.x)
    for member, start in enumerate(starts):
        single = built(MAML(**settings), NUMBERS)
        nn.utils.vector_to_parameters(start, single.network.parameters())
        single.learn(tasks, run)
        alone = predicted(single, support, query.x)
        torch.testing.assert_close(together.means[:, member], alone.means[:, 0])
        torch.testing.assert_close(together.noise[:, member], alone.noise[:, 0])


def test_a_bootstrap_weighs_each_task_by_its_own_count_for_each_member():
    tasks, shape = random_tasks(NUMBERS), EpisodeShape((3, 3), 4)
    plain, resampled = (built(EMAML(hidden=(4,), bootstrap=choice), NUMBERS) for choice in (False, True))
    resampled.schedule(tasks, shape)
    every_task = tasks.draw(np.random.default_rng(0), len(tasks), shape)
    counts = []
    for index in range(len(tasks)):
        episode = tasks_of(every_task, range(index, index + 1), "cpu")
        weighed, even = (
            gradients(m, m.loss(episode, Noise(0)))["other_particles"] for m in (resampled, plain)
        )
        counts.append(weighed.norm(dim=1) / even.norm(dim=1))
    counts = torch.stack(counts)
    torch.testing.assert_close(counts, counts.round())
    assert counts.sum(0).tolist() == pytest.approx([len(tasks)] * 4)
    assert len(counts.round().unique(dim=1).T) == 4


def test_a_pool_has_no_tasks_to_bootstrap():
    with pytest.raises(InputError, match="fixed set of tasks"):
        built(EMAML(bootstrap=True), NEW_CLASSES).learn(random_tasks(NEW_CLASSES), Run(steps=1))


@pytest.mark.parametrize("kind", [EMAML, BFA, BMAML])
def test_with_the_last_layer_only_the_rest_is_shared_and_still_trained(kind):
    model, episodes = (
        built(kind(hidden=(6,), particles=3, last_layer=True, exact_rank=0), NUMBERS),
        random_episodes(NUMBERS),
    )
    with torch.no_grad():
        assert model.adapt(episodes.support, Context(Run()))["weights"].shape == (3, 3, 7)
    assert gradients(model, model.loss(episodes, Noise(0)))["body.module.linear1.weight"].abs().max() > 1e-6


@pytest.mark.parametrize("kind", [EMAML, BFA, BMAML])
def test_each_particle_learns_its_own_noise(kind):
    model = built(kind(hidden=(4,), particles=3, calibrate=False, exact_rank=0), NUMBERS)
    model.learn(random_tasks(NUMBERS), Run(steps=3))
    support, query, _ = random_episodes(NUMBERS)
    assert model.likelihood.log_noise.ne(0).all()
    assert len(predicted(model, support, query.x).noise[0, :, 0].unique()) == 3


def test_particles_differ_even_if_no_layer_can_be_initialised_afresh():
    class Line(nn.Module):
        def __init__(self):
            super().__init__()
            self.slope = nn.Parameter(torch.ones(3))

        def forward(self, x):
            return x @ self.slope

    assert torch.pdist(built(BFA(network=Line()), NUMBERS).start(1)[0]).min() > 0


def test_settings_that_could_not_train_are_refused():
    with pytest.raises(InputError, match="first_order=False"):
        replace(BMAML(last_layer=True), first_order=True)
    with pytest.raises(InputError, match=r"noise_prior=\(1.0,\).*shape, rate"):
        BFA(noise_prior=(1,))


def test_the_chasers_distance_does_not_move_the_noise():
    """Only the query's likelihood does: at y = 2, its slope in log variance is (1 − γ(2 − φ)²)/2."""
    model = one_weight(BMAML, particles=1, inner_steps=1, inner_lr=0.1, **FLAT)
    weights, log_precisions = model.stein_loop().run(model.particles(QUAD.support), QUAD.support)
    slope = (1 - log_precisions[..., 1].exp().item() * (2 - weights.item()) ** 2) / 2
    assert gradients(model, model.loss(QUAD, Noise(0)))["likelihood.log_noise"].sum().item() == pytest.approx(
        slope
    )


def test_a_bootstrapped_ensemble_takes_further_tasks():
    rng = np.random.default_rng(0)
    tasks = [(rng.normal(size=(6, 1)), rng.normal(size=6)) for _ in range(10)]
    prior = fewbayes.fit(tasks[:6], method=EMAML(hidden=(4,), particles=2, bootstrap=True), shots=2, steps=2)
    before, after = (
        each.adapt(tasks[0]).predict(tasks[1][0]).mean for each in (prior, prior.update(tasks[6:]))
    )
    assert np.isfinite(after).all()
    assert not np.allclose(before, after)
