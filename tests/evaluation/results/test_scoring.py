import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm

from fewbayes import metrics
from fewbayes.evaluation.report.figures import errors_when_set_aside
from fewbayes.evaluation.results.resampling import Bootstrap
from fewbayes.evaluation.results.scoring import estimate, finite, reliability_bins, score_rows
from fewbayes.likelihoods.categorical import Categoricals
from fewbayes.likelihoods.gaussian import Gaussians

MASK = torch.arange(12).expand(6, 12) < 10


def scored(predictive, y):
    """A function from a score's name to its value over six tasks of ten rows."""
    rows = finite(score_rows(predictive, y), MASK.numpy()).assign(count=1, unit=MASK.nonzero()[:, 0].numpy())
    return lambda score: estimate(rows, score, Bootstrap(6, np.random.default_rng(0))).value


def test_scores_of_numbers_are_the_public_metrics():
    rng = np.random.default_rng(0)
    means, y = torch.tensor(rng.normal(size=(2, 6, 12)))
    found = scored(Gaussians.of_samples(means[:, None], torch.tensor(0.25, dtype=torch.float64)), y)
    means, y = means[MASK].numpy(), y[MASK].numpy()
    low, high = norm.interval(0.9, means, 0.5)
    assert found("crps") == pytest.approx(metrics.crps(means, 0.5, y))
    assert found("nll") == pytest.approx(-norm.logpdf(y, means, 0.5).mean())
    assert found("mae") == pytest.approx(np.abs(y - means).mean())
    assert found("rmse") == pytest.approx(np.sqrt(np.square(y - means).mean()))
    assert found("coverage") == pytest.approx(metrics.coverage(low, high, y))
    assert found("width") == pytest.approx(metrics.width(low, high))


@pytest.mark.parametrize("score", ["accuracy", "nll", "brier", "ece", "mce"])
def test_scores_of_classes_are_the_public_metrics(score):
    rng = np.random.default_rng(0)
    logits, y = torch.tensor(2 * rng.normal(size=(6, 3, 12, 4))), torch.tensor(rng.integers(4, size=(6, 12)))
    expected = getattr(metrics, score)(logits.softmax(-1).mean(1)[MASK], y[MASK].numpy())
    assert scored(Categoricals.of_samples(logits), y)(score) == pytest.approx(expected)


def test_a_label_set_is_the_fewest_classes_that_hold_the_level():
    logits = torch.tensor([0.15, 0.05, 0.8]).log().expand(1, 1, 3, 3)
    rows = finite(score_rows(Categoricals.of_samples(logits), torch.tensor([[0, 1, 2]])))
    assert rows["width"].tolist() == [2, 2, 2]
    assert rows["coverage"].tolist() == [True, False, True]


def test_calibration_errors_at_different_numbers_of_labels_do_not_cancel():
    rows = pd.DataFrame({"count": [1, 1, 5, 5], "unit": [0, 1] * 2, "accuracy": [0.5, 0.5, 0.9, 0.9]})
    bootstrap = Bootstrap(2, np.random.default_rng(0))
    assert estimate(rows.assign(confidence=0.7), "ece", bootstrap).value == pytest.approx(0.2)


def test_the_reliability_diagram_weighs_tasks_as_the_score_does():
    rows = pd.DataFrame({"count": 1, "unit": [0] * 9 + [1], "accuracy": [1] * 9 + [0], "confidence": 0.9})
    np.testing.assert_allclose(reliability_bins(rows), [[1], [0.9], [0.5]])
    assert estimate(rows, "ece", Bootstrap(2, np.random.default_rng(0))).value == pytest.approx(0.4)


def test_a_large_task_counts_no_more_than_a_small_one():
    rows = pd.DataFrame({"count": 1, "unit": [0] * 9 + [1], "mae": [0.0] * 9 + [4.0]})
    assert estimate(rows, "mae", Bootstrap(2, np.random.default_rng(0))).value == 2


def test_setting_aside_drops_the_most_uncertain_rows_and_splits_ties():
    rows = pd.DataFrame({"unit": 0, "mae": [1.0] * 8 + [6.0] * 2})
    np.testing.assert_allclose(
        errors_when_set_aside(rows.assign(uncertainty=rows["mae"]))[:3], [2, 14 / 9, 1]
    )
    np.testing.assert_allclose(errors_when_set_aside(rows.assign(uncertainty=1.0)), 2)
