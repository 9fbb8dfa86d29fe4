from dataclasses import replace

import numpy as np
import pytest
import torch
from meta_problems import (
    CLASSES,
    CONSTANT,
    NEW_CLASSES,
    NUMBERS,
    built,
    observed,
    predicted,
    random_episodes,
    random_tasks,
)

import fewbayes
from fewbayes.core.batches import Rows
from fewbayes.core.episodes import Family
from fewbayes.core.randomness import Noise
from fewbayes.methods import VERSA, Prototypes
from fewbayes.training.run import Run

SMALL = VERSA(hidden=(8,), width=8, calibrate=False)
PUBLISHED = replace(SMALL, joint=False, exact_rank=0)


def test_on_gaussian_tasks_it_learns_the_exact_posterior():
    def sample(rng, count):
        y = torch.from_numpy(rng.normal(size=(count, 1)) + rng.normal(size=(count, 12)))
        return Rows(y.new_zeros(count, 12, 0), y, torch.ones(count, 12, dtype=torch.bool))

    settings = replace(
        PUBLISHED, hidden=(), noise_std=1, training_samples=64, samples=4000, learning_rate=0.01
    )
    model = built(settings, CONSTANT)
    model.learn(Family(sample), Run(steps=600, tasks_per_step=32, shots=(2, 2), queries=6))
    for seen in [(1.0, 3.0), (0.5, -0.5), (-1.0, -0.5)]:
        found = predicted(model, observed(*seen), observed(0.0).x)
        assert found.mean.item() == pytest.approx(sum(seen) / 3, abs=0.1)
        assert found.epistemic.item() == pytest.approx(1 / 3, abs=0.08)


@pytest.mark.parametrize("problem", [NUMBERS, CLASSES, NEW_CLASSES], ids=["numbers", "classes", "new"])
def test_the_order_of_examples_changes_nothing(problem):
    model, (support, query, _) = built(SMALL, problem), random_episodes(problem)
    backwards = Rows(*(part.flip(1) for part in support))
    torch.testing.assert_close(
        *(predicted(model, s, query.x).log_prob(query.y) for s in (support, backwards))
    )


@pytest.mark.parametrize("method", [SMALL, Prototypes()], ids=["versa", "prototypes"])
def test_any_number_of_new_classes_in_any_order(method):
    model = built(method, NEW_CLASSES)
    support, query, _ = random_episodes(replace(NEW_CLASSES, classes=7))
    order = torch.tensor([3, 0, 6, 1, 7, 2, 5, 4])  # the eighth class has no example
    first = predicted(model, support, query.x, classes=8).log_mean
    renamed = predicted(model, support._replace(y=order[support.y]), query.x, classes=8).log_mean
    torch.testing.assert_close(renamed[..., order], first)
    assert first[..., 7].exp().max() == 0


@pytest.mark.parametrize("problem", [NUMBERS, CLASSES], ids=["numbers", "classes"])
def test_the_loss_is_that_of_the_prediction_query_by_query(problem):
    """For classes, training samples logits and prediction samples weights."""
    model = built(replace(SMALL, samples=10_000, training_samples=10_000, joint=False), problem)
    model.amortiser[-1].bias.data += 5  # a wide q, so that other ways of averaging would show
    support, query, _ = episodes = random_episodes(problem)
    expected = -predicted(model, support, query.x).log_prob(query.y).mean()
    assert model.loss(episodes, Noise(1)).item() == pytest.approx(expected.item(), rel=0.02)


@pytest.mark.parametrize("shape", [(4,), (9, 12), (3, 8, 11)])
@pytest.mark.parametrize("problem", [NUMBERS, CLASSES], ids=["numbers", "classes"])
def test_vectors_pictures_and_pixel_maps_as_targets(problem, shape):
    problem = replace(problem, target_shape=shape)
    model, (support, query, _) = built(replace(SMALL, samples=2), problem), random_episodes(problem)
    model.learn(random_tasks(problem), Run(steps=1, tasks_per_step=2))
    found = predicted(model, support, query.x).log_prob(query.y)
    other = predicted(model, support._replace(y=support.y.flip(-1)), query.x).log_prob(query.y)
    assert found.shape == query.y.shape
    assert found.isfinite().all()
    assert not torch.allclose(found, other, rtol=1e-9, atol=0)


def test_lines_of_either_slope_are_told_apart_early_in_training():
    def line(rng):
        x = rng.uniform(-1, 1, (15, 1))
        return x, rng.normal() * x[:, 0]

    prior = fewbayes.fit(line, method=VERSA(calibrate=False), shots=5, steps=150)
    x = np.linspace(-1, 1, 5)[:, None]
    for slope in (-1.0, 1.0):
        np.testing.assert_allclose(prior.adapt((x, slope * x[:, 0])).predict(x[-1:]).mean, slope, atol=0.4)


def test_the_joint_loss_tells_the_functions_spread_from_the_noise():
    def level(rng):
        return np.zeros((14, 1)), rng.normal() + rng.normal(size=14)

    method = replace(
        PUBLISHED, joint=True, training_samples=64, samples=4000, learning_rate=0.01, standardise=False
    )
    prior = fewbayes.fit(level, method=method, shots=2, queries=12, steps=200, tasks_per_step=32)
    found = prior.adapt((np.zeros((2, 1)), np.array([0.5, -0.5]))).predict(np.zeros((1, 1)))
    assert (found.epistemic[0], found.aleatoric[0]) == pytest.approx((1 / 3, 1), abs=0.1)


@pytest.mark.parametrize("joint", [True, None])
def test_the_joint_loss_draws_classifiers_that_commit_to_one_rule(joint):
    def coin(rng):
        return np.zeros((10, 1)), np.full(10, rng.integers(2))

    method = replace(SMALL, joint=joint, samples=200, learning_rate=0.01, standardise=False)
    drawn = fewbayes.fit(coin, method=method, shots=(0, 1), steps=200).adapt().draw(np.zeros((1, 1)), 200)
    assert drawn.max(-1).mean() > 0.9
    assert 0.3 < drawn[..., 0].mean() < 0.7
