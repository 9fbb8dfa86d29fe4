import re
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from fewbayes.core.batches import Rows
from fewbayes.core.episodes import EpisodeShape, Groups, Pool
from fewbayes.evaluation.baselines import alone, mixed, mixed_numbers


def groups(target, tasks=60, rows=20, seed=0):
    """`target(x, intercept, rng)`, for two features and one standard normal intercept a task."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(tasks), rows)
    x = rng.uniform(-1.7, 1.7, (len(task), 2))
    y = target(x, rng.normal(size=tasks)[task], rng)
    return Groups.by(torch.from_numpy(x), torch.from_numpy(y), task)


def tried(baseline, target, shots, classes=0):
    """Predictions for new tasks, and their true values."""
    rng = np.random.default_rng(1)
    predict = baseline(groups(target), classes, rng)
    examples, query, _ = groups(target, 200, seed=2).draw(rng, 200, EpisodeShape((shots, shots), 8))
    return predict(examples, query.x), query.y


def test_the_baselines_import_none_of_the_products_models():
    """The layers allowed here lie below `inference/`, so nothing reaches a model through them either."""
    allowed = ("core.", "metrics.", "likelihoods.", "evaluation.baselines.")
    sources = "\n".join(path.read_text(encoding="utf-8") for path in Path(alone.__file__).parent.glob("*.py"))
    modules = set(re.findall(r"(?m)^\s*(?:from|import) (fewbayes\S*|\.\S*)", sources))
    assert "fewbayes.core.episodes" in modules
    assert [name for name in modules if not f"{name}.".removeprefix("fewbayes.").startswith(allowed)] == []


def test_the_pooled_model_finds_curves_and_interactions():
    def target(x, _, rng):
        return np.sin(3 * x[:, 0]) + x[:, 0] * x[:, 1] + 0.1 * rng.normal(size=len(x))

    predictive, y = tried(mixed.pooled, target, shots=0)
    assert (predictive.mean - y).std() == pytest.approx(0.1, rel=0.15)
    assert predictive.std.mean() == pytest.approx(0.1, rel=0.15)


@pytest.mark.parametrize("shots", [0, 1, 5])
def test_the_random_intercept_model_is_as_good_as_the_true_one(shots):
    def target(x, intercept, rng):
        return x[:, 0] ** 2 + intercept + 0.5 * rng.normal(size=len(x))

    predictive, y = tried(mixed.random_intercept, target, shots)
    best = np.sqrt(0.25 + 1 / (1 + shots / 0.25))
    assert (predictive.mean - y).std() == pytest.approx(best, rel=0.1)
    assert predictive.std.mean() == pytest.approx(best, rel=0.1)


def test_the_random_slopes_model_has_the_exact_posteriors_error_and_spread():
    def target(x, effect, rng):
        return x[:, 0] ** 2 + effect * (1 + x[:, 1]) + 0.5 * rng.normal(size=len(x))

    rng = np.random.default_rng(1)
    predict = mixed.random_slopes(groups(target, 150), 0, rng)
    examples, query, _ = groups(target, 200, seed=2).draw(rng, 200, EpisodeShape((2, 2), 8))
    known, wanted = 1 + examples.x[..., 1], 1 + query.x[..., 1]
    precision = 1 + known.square().sum(1, keepdim=True) / 0.25
    effect = (known * (examples.y - examples.x[..., 0] ** 2)).sum(1, keepdim=True) / 0.25 / precision
    predictive = predict(examples, query.x)
    assert (predictive.mean - query.x[..., 0] ** 2 - wanted * effect).std() < 0.1
    assert (predictive.std / (0.25 + wanted**2 / precision).sqrt() - 1).abs().mean() < 0.05


def test_for_classes_slopes_gain_where_they_differ():
    def target(x, effect, rng):
        return (2 * effect * x[:, 1] + rng.logistic(size=len(x)) > 0).astype(np.int64)

    tries = (
        tried(each, target, shots=10, classes=2) for each in (mixed.random_intercept, mixed.random_slopes)
    )
    intercept, slopes = (-predictive.log_prob(y).mean() for predictive, y in tries)
    assert slopes < 0.9 * intercept


def test_variance_components_match_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    table = 2 * rng.normal(size=(40, 1)) + rng.normal(size=(40, 6))
    noise, ratio = mixed_numbers.variance_components(
        torch.tensor(table).ravel(), torch.arange(40).repeat_interleave(6)
    )
    within = table.var(1, ddof=1).mean()
    assert noise == pytest.approx(within, rel=0.01)
    assert noise * ratio == pytest.approx(np.mean(table.mean(1) ** 2) - within / 6, rel=0.04)


def test_for_classes_the_intercept_gains_on_the_pooled_model():
    def target(x, intercept, rng):
        return (2 * x[:, 0] ** 2 - 2 + 2 * intercept + rng.logistic(size=len(x)) > 0).astype(np.int64)

    losses = []
    for baseline in (mixed.pooled, mixed.random_intercept, alone.each_alone):
        predictive, y = tried(baseline, target, shots=10, classes=2)
        losses.append(-predictive.log_prob(y).mean())
    pooled, intercept, by_itself = losses
    assert intercept < 0.85 * pooled
    assert max(pooled, by_itself) < 0.9 * np.log(2)


def test_a_task_alone_learns_its_own_curve_with_honest_intervals():
    def target(x, intercept, rng):
        return 0.7 * np.sin(x[:, 0] + 3 * intercept) + 0.1 * rng.normal(size=len(x))

    predictive, y = tried(alone.each_alone, target, shots=12)
    assert (predictive.mean - y).std() < 0.5 * y.std()
    assert 0.85 < ((predictive.cdf(y) - 0.5).abs() < 0.45).float().mean() < 0.98


@pytest.mark.parametrize("variance", [1, 100])
def test_logistic_regression_matches_scikit_learn(variance):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(4, 30, 8)), np.tile(np.arange(3), (4, 4))
    examples = Rows(torch.tensor(x[:, :12]), torch.tensor(y), torch.ones(4, 12, dtype=torch.bool))
    found = alone.logistic(examples, torch.tensor(x[:, 12:]), 3, variance).softmax(-1)
    for task in range(4):
        design = np.c_[(x[task] - x[task, :12].mean(0)) * np.sqrt(variance / 8), np.ones(30)]
        reference = LogisticRegression(fit_intercept=False, tol=1e-9).fit(design[:12], y[task])
        np.testing.assert_allclose(found[task], reference.predict_proba(design[12:]), atol=0.01)


@pytest.mark.parametrize("baseline", [alone.tuned_logistic, alone.nearest_mean])
@pytest.mark.parametrize("shots", [1, 5])
def test_tuning_makes_confidence_match_accuracy(baseline, shots):
    rng = np.random.default_rng(0)
    label = np.repeat(np.arange(100), 15)
    x = 0.6 * rng.normal(size=(100, 20))[label] + rng.normal(size=(len(label), 20))
    pool = Pool.by(torch.tensor(x), torch.zeros(len(label), dtype=torch.int64), label)
    predict = baseline(pool.take(np.arange(50)), 5, rng)
    examples, query, _ = pool.take(np.arange(50, 100)).draw(rng, 60, EpisodeShape((shots, shots), 8, 5))
    confidence, guess = predict(examples, query.x).log_mean.exp().max(-1)
    accuracy = (guess == query.y).double().mean().item()
    assert accuracy > 0.4
    assert confidence.mean() == pytest.approx(accuracy, abs=0.04)
