import numpy as np
import pytest
import scoringrules
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from fewbayes import metrics
from fewbayes.core.errors import InputError


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("classes", [2, 5])
def test_class_scores_match_scikit_learn(rng, classes):
    probs, y = rng.dirichlet(np.ones(classes), 300), rng.integers(classes, size=300)
    probs[0] = np.eye(classes)[(y[0] + 1) % classes]  # certain, and wrong
    assert metrics.accuracy(probs, y) == reference.accuracy_score(y, probs.argmax(1))
    assert metrics.nll(probs, y) == pytest.approx(reference.log_loss(y, probs))
    by_class = [reference.brier_score_loss(y == each, probs[:, each]) for each in range(classes)]
    assert metrics.brier(probs, y) == pytest.approx(sum(by_class))


def test_labels_and_pixel_maps_score_like_flat_indices(rng):
    probs, y = rng.dirichlet(np.ones(3), (4, 6)), rng.integers(3, size=(4, 6))
    names = np.array(["z", "a", "m"])
    for score in (metrics.accuracy, metrics.nll, metrics.brier, metrics.ece, metrics.mce):
        assert score(probs, names[y], names) == score(probs.reshape(-1, 3), y.ravel())


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_reliability_matches_scikit_learn(rng, strategy):
    confidence = rng.beta(5, 1, 500)
    correct = rng.random(500) < confidence**2
    found = metrics.reliability(confidence, correct, equal_count=strategy == "quantile")
    accuracy, mean = calibration_curve(correct, confidence, n_bins=15, strategy=strategy)
    np.testing.assert_allclose(found.accuracy, accuracy)
    np.testing.assert_allclose(found.confidence, mean)
    assert found.rows.sum() == 500


def test_calibration_errors_by_worked_values():
    probs, y = [[0.9, 0.1], [0.9, 0.1], [0.3, 0.7], [0.7, 0.3]], [0, 1, 1, 0]
    assert (metrics.ece(probs, y), metrics.mce(probs, y)) == pytest.approx((0.35, 0.4))
    probs, y = [[0.9, 0.1]] * 10, [0] * 7 + [1] * 3
    assert (metrics.ece(probs, y), metrics.mce(probs, y)) == pytest.approx((0.2, 0.2))


def test_confidence_0_and_1_fall_in_the_end_bins():
    assert metrics.reliability([0, 1], [False, True]).ece == 0
    assert metrics.reliability([0, 1], [True, False]).ece == 1
    found = metrics.reliability([0, 0.05, 0.95, 1], [0, 1, 1, 0])
    assert found.rows.tolist() == [2, 2]
    assert found.ece == pytest.approx(0.475)


@pytest.mark.parametrize(("edge", "bins"), [(0.2, 15), (0.6, 15), (0.8, 15), (0.3, 10), (0.7, 10)])
def test_an_edge_belongs_to_the_bin_below(edge, bins):
    found = metrics.reliability([edge - 0.01, edge, np.nextafter(edge, 1)], [1, 0, 1], bins=bins)
    assert found.rows.tolist() == [2, 1]
    assert found.ece == pytest.approx((2 * abs(0.5 - (edge - 0.005)) + 1 - edge) / 3)


def test_crps_matches_scoringrules(rng):
    means, stds, y = rng.normal(size=(4, 50)), rng.uniform(0.1, 2, (4, 50)), rng.normal(size=50)
    weights = rng.dirichlet(np.ones(4))
    mixture = scoringrules.crps_mixnorm(y, means.T, stds.T, np.tile(weights, (50, 1)), backend="numpy")
    assert metrics.crps(means, stds, y, weights) == pytest.approx(mixture.mean())
    single = scoringrules.crps_normal(y, means[0], stds[0], backend="numpy")
    assert metrics.crps(means[0], stds[0], y) == pytest.approx(single.mean())
    fair = scoringrules.crps_ensemble(y, means.T, estimator="fair", backend="numpy")
    assert metrics.sample_crps(means, y) == pytest.approx(fair.mean())


@pytest.mark.filterwarnings("error")
def test_crps_by_worked_values():
    assert metrics.crps([0], [1], [0]) == pytest.approx(0.233695, abs=1e-6)
    assert metrics.crps([3, 1], 0, [-5, 1]) == 4  # a point's CRPS is its absolute error


def test_intervals_include_their_ends():
    assert metrics.coverage([0, 0, 0, 0], [1, 1, 1, np.inf], [0, 1, 1.1, 9]) == 0.75
    assert metrics.width([0, 1], [1, 4]) == 2


def test_auroc_matches_scikit_learn_with_ties(rng):
    positive = rng.random(200) < 0.3
    scores = np.round(rng.normal(size=200) + positive)
    assert metrics.auroc(scores, positive) == pytest.approx(reference.roc_auc_score(positive, scores))


@pytest.mark.parametrize(
    ("score", "arguments", "message"),
    [
        (metrics.nll, ([[2.0, -1.0]], [0]), "not logits"),
        (metrics.nll, ([[0.2, 0.2]], [0]), "sums to 0.4"),
        (metrics.nll, ([[0.5, 0.5]], [-1]), "y holds -1"),
        (metrics.accuracy, ([[0.5, 0.5]], ["cat"]), "pass classes="),
        (metrics.accuracy, ([0.5, 0.5], [0, 1]), r"shape \(2,\)"),
        (metrics.coverage, ([0, 0], [1, 1], [[0], [1]]), "shapes differ"),
        (metrics.crps, ([0], [-1], [0]), "at least 0"),
        (metrics.crps, ([np.nan], [1], [0]), "NaN"),
        (metrics.sample_crps, ([[0, 1]], [0, 1]), "two or more"),
        (metrics.auroc, ([1, 2], [True, True]), "both kinds"),
        (metrics.reliability, ([], []), "empty"),
    ],
)
def test_bad_input_is_named(score, arguments, message):
    with pytest.raises(InputError, match=message):
        score(*arguments)
