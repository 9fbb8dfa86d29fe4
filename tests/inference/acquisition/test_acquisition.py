import math

import pytest
import torch

from fewbayes.inference.acquisition.strategies import STRATEGIES, acquire, cover
from fewbayes.likelihoods.categorical import Categoricals
from fewbayes.likelihoods.gaussian import Gaussians


class Linear:
    """Bayesian linear regression. Its draws have exactly the posterior's covariance, where they can."""

    classes, elements = 0, 1

    def __init__(self, covariance, noise=0.25, mean=None, seed=0):
        self.covariance, self.noise, self.seed = covariance.double(), noise, seed
        self.mean = torch.zeros(len(covariance)).double() if mean is None else mean.double()

    def predict(self, x):
        latent = ((x @ self.covariance) * x).sum(1)[None, None]
        log_weights = torch.zeros(1, 1).double()
        return Gaussians(
            log_weights, (x @ self.mean)[None, None], latent, torch.full_like(latent, self.noise)
        )

    def draw(self, x, count):
        z = torch.randn(count, x.shape[1], dtype=x.dtype, generator=torch.Generator().manual_seed(self.seed))
        if count > 100:
            z = torch.linalg.qr(z - z.mean(0))[0] * count**0.5
        return (self.mean + z @ torch.linalg.cholesky(self.covariance).T) @ x.T


class Samples:
    """Equally likely classifiers, with `probs` (samples, rows, ..., classes) at the row numbered x[0]."""

    def __init__(self, probs):
        self.probs = probs.double()
        self.classes, self.elements = probs.shape[-1], probs[0, 0, ..., 0].numel()

    def predict(self, x):
        return Categoricals.of_samples(self.probs[None, :, x[:, 0].long()].log())

    def draw(self, x, count):
        return self.probs[torch.arange(count) % len(self.probs)][:, x[:, 0].long()]


def normal(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def numbered(count):
    return torch.arange(count).double()[:, None]


def test_batch_bald_oracle():
    a, b = [0, 0, 1, 1], [0, 1, 0, 1]
    posterior = Samples(torch.nn.functional.one_hot(torch.tensor([a, a, b]).T))
    for row in range(3):
        assert acquire(posterior, numbered(3)[row][None], 1, "bald", 0).scores == pytest.approx(math.log(2))
    assert acquire(posterior, numbered(2), 2, "bald", 0).scores.sum() == pytest.approx(math.log(2))
    for strategy in ("bald", "entropy"):
        positions, scores = acquire(posterior, numbered(3), 2, strategy, 0)
        assert 2 in positions
        assert scores.sum() == pytest.approx(math.log(4))
    assert 2 in acquire(posterior, numbered(3), 2, "variance", 0).positions


def test_entropy_likes_noise_and_bald_does_not():
    coin, disputed = [[0.5, 0.5], [0.5, 0.5]], [[0.99, 0.01], [0.3, 0.7]]
    posterior = Samples(torch.tensor([coin, disputed]).transpose(0, 1))
    picks = [
        int(acquire(posterior, numbered(2), 1, each, 0).positions) for each in ("entropy", "bald", "variance")
    ]
    assert picks == [0, 1, 1]


@pytest.mark.parametrize("strategy", ["entropy", "bald"])
def test_linear_regression_picks_the_largest_leverage(strategy):
    x, covariance = normal(3000, 3), torch.tensor([1.0, 0.2, 3.0]).diag().double()
    best = ((x @ covariance) * x).sum(1).argmax()
    assert acquire(Linear(covariance), x, 1, strategy, 0).positions[0] == best
    assert acquire(Linear(covariance), x, 4, strategy, 0).positions[0] == best


def test_scores_of_a_batch_add_up_to_its_joint_value():
    x, posterior = normal(50, 4), Linear(torch.eye(4))

    def picked(strategy):
        positions, scores = acquire(posterior, x, 3, strategy, 0)
        return x[positions], float(scores.sum())

    rows, total = picked("bald")
    assert total == pytest.approx(0.5 * float(torch.logdet(torch.eye(3) + rows @ rows.T / 0.25)))
    rows, total = picked("entropy")
    joint = torch.distributions.MultivariateNormal(
        torch.zeros(3).double(), rows @ rows.T + 0.25 * torch.eye(3)
    )
    assert total == pytest.approx(float(joint.entropy()))
    rows, total = picked("variance")
    after = torch.linalg.inv(torch.eye(4) + rows.T @ rows / 0.25)
    assert total == pytest.approx(float(((x @ (torch.eye(4) - after)) * x).sum()))


def test_variance_serves_the_many_and_entropy_the_outlier():
    x = torch.tensor([[1.0, 0]] * 20 + [[0, 3.0]]).double()
    assert acquire(Linear(torch.eye(2)), x, 1, "variance", 0).positions == 0
    assert acquire(Linear(torch.eye(2)), x, 1, "entropy", 0).positions == 20


def test_a_shortlist_estimates_the_gain_over_the_whole_pool():
    x = normal(20_000, 3)
    positions, scores = acquire(Linear(torch.eye(3)), x, 1, "variance", 0)
    gains = ((x @ (x.T @ x)) * x).sum(1) / (x.square().sum(1) + 0.25)
    assert float(scores) == pytest.approx(float(gains[positions]), rel=0.1)
    assert gains[positions] > 0.95 * gains.max()


@pytest.mark.parametrize("strategy", ["variance", "entropy", "bald"])
def test_near_copies_are_not_picked_twice(strategy):
    x = torch.tensor([1.2, 1.1, 1.0]).diag().repeat_interleave(700, 0) + 1e-3 * normal(2100, 3)
    positions, _ = acquire(Linear(torch.eye(3), noise=0.01), x, 3, strategy, 0)
    assert sorted((positions // 700).tolist()) == [0, 1, 2]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_copies_wait_until_every_distinct_row_is_taken(strategy):
    x = normal(3, 2).repeat(4, 1)
    positions, scores = acquire(Linear(torch.eye(2), noise=100), x, 12, strategy, 0)
    assert sorted(positions.tolist()) == list(range(12))
    assert (positions.view(4, 3) % 3).sort().values.tolist() == [[0, 1, 2]] * 4
    assert (scores.diff() <= 0).all()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_batch_may_be_the_whole_pool(strategy):
    positions, scores = acquire(Linear(torch.eye(2)), normal(1100, 2), 1100, strategy, 0)
    assert len(positions.unique()) == 1100
    assert scores.isfinite().all()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_pixel_maps_and_certainty(strategy):
    for probs in (normal(4, 6, 5, 5, 7).softmax(-1), torch.eye(2)[torch.zeros(4, 6).long()]):
        positions, scores = acquire(Samples(probs), numbered(6), 3, strategy, 0)
        assert len(positions.unique()) == 3
        assert scores.isfinite().all()


def test_thompson_picks_a_row_as_often_as_it_is_the_best():
    x, mean = torch.eye(2).double(), torch.tensor([0.0, 1.0])
    picks = [
        acquire(Linear(torch.eye(2), mean=mean, seed=s), x, 1, "thompson", s).positions for s in range(400)
    ]
    assert float(torch.cat(picks).double().mean()) == pytest.approx(0.76025, abs=0.06)  # Φ(1/√2)


def test_random_follows_the_seed_and_counts_copies():
    x = torch.tensor([[0.0], [1], [1], [1]])
    picks = [int(acquire(None, x, 1, "random", seed).positions) for seed in range(400)]
    assert picks.count(0) == pytest.approx(100, abs=30)
    assert picks[:20] == [int(acquire(None, x, 1, "random", seed).positions) for seed in range(20)]


def test_cover_takes_one_row_from_each_cluster_without_a_label():
    x = 10 * torch.eye(4).repeat_interleave(25, 0) + 0.1 * normal(100, 4)
    assert sorted((cover(x, 4, 0, x[:0]).positions // 25).tolist()) == [0, 1, 2, 3]
    assert sorted((cover(x, 2, 0, x[[3, 60]]).positions // 25).tolist()) == [1, 3]


def test_a_whole_batch_need_not_hold_the_best_single_row():
    x = torch.tensor([[1.0, 0], [0, 1], [0.6, 0.6]]).double()
    posterior = Linear(torch.eye(2), noise=0.05)
    assert acquire(posterior, x, 2, "variance", 0, whole=False).positions[0] == 2
    assert sorted(acquire(posterior, x, 2, "variance", 0).positions.tolist()) == [0, 1]
