import numpy as np
import pytest
import torch
from meta_problems import CONSTANT, built, observed, predicted
from scipy.special import expit, softmax
from scipy.stats import multivariate_normal
from torch import nn

import fewbayes
from fewbayes.core.batches import Rows
from fewbayes.inference.linear_heads import NOISE_FLOOR
from fewbayes.inference.softmax_heads import LowRankLogits
from fewbayes.methods import MAML, VERSA, ALPaCA

UNIT_NOISE = 1 + np.log(np.expm1(1 - NOISE_FLOOR))


def constant_heads(*means):
    """Each head has y ~ N(w, 1), with w ~ N(its mean, 1)."""
    model = built(ALPaCA(hidden=(), heads=len(means), rank=1), CONSTANT)
    model.outputs.bias.data = torch.tensor([[mean, UNIT_NOISE, 1.0] for mean in means]).double().flatten()
    return model


def test_one_head_is_the_conjugate_posterior():
    found = predicted(constant_heads(0.0), observed(1.0, 3.0), observed(0.0).x)
    assert (found.mean.item(), found.epistemic.item(), found.aleatoric.item()) == pytest.approx(
        (4 / 3, 1 / 3, 1)
    )


def test_heads_are_weighed_by_their_evidence():
    found = predicted(constant_heads(0.0, 5.0), observed(1.0, 3.0), observed(0.0).x)
    shares = softmax([multivariate_normal.logpdf([1, 3], [mean] * 2, np.eye(2) + 1) for mean in (0, 5)])
    means = np.array([4 / 3, 3])
    assert found.mean.item() == pytest.approx(shares @ means)
    assert found.epistemic.item() == pytest.approx(1 / 3 + shares @ (means - shares @ means) ** 2)


def test_a_class_head_is_near_the_exact_posterior_of_logistic_regression():
    """Two classes' weights of variance 1 differ by one of variance 2."""
    x, y, w = np.array([-1, -0.5, 0.3, 0.6, 1.2]), np.array([0, 1, 0, 1, 1]), np.linspace(-12, 12, 4001)
    joint = expit(np.outer(w, x * (2 * y - 1))).prod(1) * softmax(-(w**2) / 4)
    mean = joint @ w / joint.sum()
    factors = torch.tensor(x).view(1, 1, 5, 1)
    heads = LowRankLogits(factors.new_zeros(1, 1), factors.new_zeros(1, 1, 5, 2), factors)
    found = heads.solved(Rows.of_one_task(factors[0, 0], torch.tensor(y)))
    assert found.mean.diff().item() == pytest.approx(mean, rel=0.12)
    assert 2 * found.root.item() ** 2 == pytest.approx(joint @ (w - mean) ** 2 / joint.sum(), rel=0.25)
    assert found.log_evidence.item() == pytest.approx(np.log(joint.sum()), abs=0.15)


def test_it_learns_that_tasks_are_of_two_kinds():
    def rising_or_falling(rng):
        x = rng.uniform(-1, 1, (12, 1))
        return x, rng.choice([-2, 2]) * x[:, 0] + rng.normal(0, 0.2, 12)

    method = ALPaCA(hidden=(16,), heads=4, rank=1, learning_rate=0.03, calibrate=False)
    prior, at = fewbayes.fit(rising_or_falling, method=method, shots=(0, 2), steps=300), np.array([[0.8]])
    drawn = prior.adapt().draw(at, 400)
    assert 0.3 < (drawn > 0).mean() < 0.7
    assert np.median(np.abs(drawn)) == pytest.approx(1.6, abs=0.2)
    found = prior.adapt((np.array([[-0.5], [0.4]]), np.array([1.0, -0.8]))).predict(at)
    assert (found.mean[0], found.std[0]) == pytest.approx((-1.6, 0.2), abs=0.12)


def clusters(rng, classes, each):
    y = np.repeat(np.arange(classes), each)
    return np.c_[3 * rng.normal(size=(classes, 4))[y], np.zeros((len(y), 4))] + rng.normal(
        size=(len(y), 8)
    ), y


def test_it_takes_the_users_network_and_more_new_classes_than_it_was_trained_with():
    rng, method = np.random.default_rng(0), ALPaCA(network=nn.Linear(8, 8), rank=8, calibrate=False)
    prior = fewbayes.fit(clusters(rng, 60, 8), method=method, ways=3, shots=2, steps=60)
    x, y = clusters(rng, 5, 20)
    assert (prior.adapt((x[::5], y[::5])).predict(x).label == y).mean() > 0.8


@pytest.mark.parametrize("kind", [MAML, VERSA])
def test_other_methods_can_start_from_its_features(kind):
    pool, sizes = clusters(np.random.default_rng(0), 10, 8), {"ways": 3, "shots": 2}
    features = nn.Sequential(nn.Linear(8, 4), nn.ReLU())
    start = fewbayes.fit(pool, method=ALPaCA(network=features, calibrate=False), steps=3, **sizes)
    network = nn.Sequential(*features, nn.Linear(4, 3)) if kind is MAML else features
    method = kind(network=network, calibrate=False, learning_rate=0)
    model = fewbayes.fit(pool, method=method, start=start, steps=1, **sizes)._fitted.model
    taken = (model.network if kind is MAML else model.features).module[0].weight
    assert torch.equal(taken, start._fitted.model.features.module[0].weight)
    assert not torch.equal(taken, features[0].weight)
