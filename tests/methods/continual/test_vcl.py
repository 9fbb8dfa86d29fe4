import numpy as np
import pytest
from safetensors.numpy import load_file
from torch import nn

import fewbayes
from fewbayes.core.randomness import seeded_globally
from fewbayes.methods import VCL

ONE = np.ones((1, 1))


@pytest.mark.parametrize(
    ("batches", "coreset"),
    [
        ([[1], [2], [3]], {}),
        ([[3], [1, 2]], {}),
        ([[2, 3], [1]], {"coreset_size": 1}),
        ([[3], [1, 2]], {"coreset_size": 2, "coreset": "k-centre", "coreset_limit": 1}),
    ],
)
def test_a_gaussian_mean_has_the_exact_posterior_in_any_order_and_with_any_coreset(batches, coreset):
    settings = {"noise": 1, "standardise": False, "learning_rate": 0.08, "samples": 2000}
    method = VCL(network=nn.Linear(1, 1, bias=False), **settings, **coreset)
    first, *later = [(np.ones((len(batch), 1)), np.array(batch, float)) for batch in batches]
    posterior = fewbayes.adapt(first, kind="regression", method=method, steps=150)
    for batch in later:
        posterior = posterior.update(batch)
    prediction = posterior.predict(ONE)
    assert prediction.mean[0] == pytest.approx(1.5, abs=0.05)
    assert prediction.epistemic[0] == pytest.approx(0.25, abs=0.035)


def test_a_coreset_keeps_classes_that_later_batches_lack():
    rng, centres = np.random.default_rng(0), 3 * np.eye(4)

    def rows(*classes):
        y = np.repeat(classes, 30)
        return centres[y] + 0.3 * rng.normal(size=(len(y), 4)), y

    method = VCL(hidden=(), coreset_size=20, replay=False, standardise=False, learning_rate=0.05)
    posterior = fewbayes.adapt(rows(0, 1), method=method, steps=80).update(rows(2, 3))
    assert posterior.predict(centres).label.tolist() == [0, 1, 2, 3]


def test_the_file_holds_the_coreset_up_to_its_limit_and_no_other_rows(tmp_path):
    x = np.arange(1001.0, 1031)[:, None]
    method = VCL(hidden=(2,), coreset_size=4, coreset_limit=6, standardise=False)
    posterior = fewbayes.adapt((x[:15], np.sin(x[:15, 0])), method=method, steps=1)
    posterior.update((x[15:], np.sin(x[15:, 0]))).save(tmp_path / "kept.fewbayes")
    assert sum(np.isin(each, x).sum() for each in load_file(tmp_path / "kept.fewbayes").values()) == 6


RING = 4 * np.array([[np.cos(turn), np.sin(turn)] for turn in np.arange(6) * np.pi / 3])


def around_a_ring(*classes, each=30):
    y = np.repeat(classes, each)
    return RING[y] + 0.5 * np.random.default_rng([each, *classes]).normal(size=(len(y), 2)), y


@pytest.mark.parametrize("own", [False, True])
def test_classes_that_come_two_at_a_time_are_kept_through_a_file(own, tmp_path):
    with seeded_globally(0):
        network = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2)) if own else None
    posterior = fewbayes.adapt(around_a_ring(0, 1), method=VCL(network=network, samples=16), steps=200)
    posterior.update(around_a_ring(2, 3)).save(tmp_path / "four")
    posterior = fewbayes.load(tmp_path / "four", network=network).update(around_a_ring(4, 5))
    x, y = around_a_ring(*range(6), each=50)
    assert (posterior.predict(x).label == y).mean() > 0.95


def test_batches_with_the_same_classes_are_learnt_as_in_the_paper():
    default, papers = (
        fewbayes.adapt(around_a_ring(0, 1), method=VCL(replay=replay), steps=5).update(around_a_ring(1, 0))
        for replay in (True, False)
    )
    np.testing.assert_array_equal(default.predict(RING).probs, papers.predict(RING).probs)


def test_the_default_file_holds_no_row_even_of_a_rare_class(tmp_path, caplog):
    x, y = np.random.default_rng(0).uniform(100, 200, (13, 2)), np.repeat(range(4), [1, 2, 3, 7])
    posterior = fewbayes.adapt((x[:6], y[:6]), method=VCL(standardise=False), steps=1)
    posterior.update((x[6:], y[6:])).save(tmp_path / "file")
    assert not any(
        np.isclose(each[..., None], x.ravel()).any() for each in load_file(tmp_path / "file").values()
    )
    assert "no summary of 1 class with only one distinct row" in caplog.text


def test_tokens_are_not_made_up():
    network = nn.Sequential(nn.Embedding(4, 3), nn.Flatten(), nn.Linear(6, 2))
    x, y = np.random.default_rng(0).integers(4, size=(40, 2)), np.arange(40) // 10
    posterior = fewbayes.adapt((x[:20], y[:20]), method=VCL(network=network, samples=2), steps=20)
    assert posterior.update((x[20:], y[20:])).predict(x).probs.shape == (40, 4)
