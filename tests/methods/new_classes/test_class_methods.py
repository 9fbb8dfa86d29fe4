from functools import cache

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import fewbayes
from fewbayes import metrics
from fewbayes.methods import ClassBlend, GaussianClasses, WeightPrior

pytestmark = pytest.mark.xdist_group("class priors")
NAMES = ["class-blend", "gaussian-classes", "weight-prior"]


class Classes:
    """Gaussian classes, which differ along the first third of the features only."""

    def __init__(self, count, seed, width=24, spread=1.3):
        self.rng = np.random.default_rng(seed)
        self.means = spread * self.rng.normal(size=(count, width)) * (np.arange(width) < width / 3)

    def rows(self, sizes):
        y = np.repeat(np.arange(len(self.means)), sizes)
        return self.means[y] + self.rng.normal(size=self.means[y].shape), y


@cache
def prior(name):
    return fewbayes.fit(Classes(30, 0).rows(14), method=name)


def episodes(adapt, shots, count=40, **world):
    """Pooled probabilities, labels, false alarms at a rate of 0.1, and the novelty of all kinds of rows."""
    parts = []
    for seed in range(1, count + 1):
        task = Classes(len(shots), seed, **world)
        posterior, (x, y) = adapt(task.rows(shots)), task.rows(10)
        outsiders = Classes(len(x), 1000 + seed, **world).rows(1)[0]
        found, known = posterior.predict(np.vstack([x, outsiders])), slice(len(x))
        parts.append((found.probs[known], y, found.none_of_these(0.1)[known], *np.split(found.novelty, 2)))
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


@pytest.mark.parametrize("shots", [[1] * 5, [1, 3, 20]])
@pytest.mark.parametrize("name", NAMES)
def test_probabilities_and_false_alarms_hold_on_new_classes(name, shots):
    probs, y, alarms, known, outsiders = episodes(prior(name).adapt, shots)
    assert metrics.accuracy(probs, y) > 0.65
    assert metrics.ece(probs, y) < 0.07
    assert alarms.mean() == pytest.approx(0.1, abs=0.05)
    assert np.mean(outsiders > known) > 0.6


def test_the_weight_prior_is_not_timid_at_one_shot_on_wide_features():
    world = {"width": 300, "spread": 0.8}
    learnt = fewbayes.fit(Classes(15, 0, **world).rows(10), method=WeightPrior(shrinkage=1))
    probs, y, *_ = episodes(learnt.adapt, [1] * 5, 20, **world)
    assert metrics.ece(probs, y) < 0.2  # at the scale of the base classes' weights, it is 0.47


def test_base_classes_help_and_the_stated_prior_is_calibrated_without_them():
    probs, y, alarms, *_ = episodes(lambda rows: fewbayes.adapt(rows, method="class-blend"), [5] * 5)
    assert metrics.ece(probs, y) < 0.06
    assert 0.03 < alarms.mean() < 0.13
    learnt = episodes(prior("class-blend").adapt, [5] * 5)[0]
    assert metrics.nll(learnt, y) < 0.9 * metrics.nll(probs, y)


def test_uncalibrated_gaussian_classes_reach_the_true_posterior_predictive():
    method = GaussianClasses(within_shrinkage=0, between_shrinkage=0, calibrate=False)
    learnt = fewbayes.fit(Classes(8000, 0, width=3, spread=2).rows(4), method=method)
    examples, row = np.array([[-1.0, 0, 0], [2, 1, 0], [1, 0, 0]]), np.array([[0.5, 1, -1]])
    prediction = learnt.adapt((examples, np.array([0, 1, 1]))).predict(row)
    # Along the first feature: the two classes, and one never seen.
    means, variances = np.array([-0.8, 4 / 3, 0]), 1 + np.array([0.8, 4 / 9, 4])
    density = np.exp(-((0.5 - means) ** 2) / variances / 2) / np.sqrt(variances)
    np.testing.assert_allclose(prediction.probs[0], density[:2] / density[:2].sum(), atol=0.02)
    assert prediction.novelty[0] == pytest.approx(density[2] / (density[2] + density[:2].mean()), abs=0.02)


def test_the_isotropic_weight_prior_is_logistic_regression_and_laplace_softens_it():
    base, task = Classes(5, 0).rows(10), Classes(3, 1)
    (x, y), rows = task.rows(3), task.rows(5)[0]

    def predict(inference):
        method = WeightPrior(inference=inference, shrinkage=1, calibrate=False, unit_length=True, samples=512)
        return fewbayes.fit(base, method=method).adapt((x, y)).predict(rows)

    def logistic(variance, features, labels):
        return LogisticRegression(C=variance, fit_intercept=False, tol=1e-10, max_iter=5000).fit(
            features, labels
        )

    def scaled(values):
        return normalize(values) - normalize(base[0]).mean(0)

    weights = logistic(1000 / np.square(scaled(base[0])).sum(1).mean(), scaled(base[0]), base[1]).coef_
    expected = logistic(weights.var(0).mean(), scaled(x), y).predict_proba(scaled(rows))
    point, laplace = predict("map"), predict("laplace")
    np.testing.assert_allclose(point.probs, expected, atol=2e-3)
    assert point.epistemic.max() < 1e-5 < laplace.epistemic.min()
    assert laplace.entropy.mean() > point.entropy.mean()


@pytest.mark.parametrize("name", NAMES)
def test_draws_are_whole_functions_about_the_prediction_that_narrow_with_examples(name):
    task = Classes(4, 1)
    rows = task.rows(10)[0]
    few, many = (prior(name).adapt(task.rows(shots)) for shots in (1, 30))
    draws = few.draw(rows, 64)
    np.testing.assert_allclose(draws.mean(0), few.predict(rows).probs, atol=1e-5)
    np.testing.assert_allclose(few.draw(rows[:3] + 1e-4, 64), draws[:, :3], atol=2e-3)
    assert few.predict(rows).epistemic.mean() > 1.5 * many.predict(rows).epistemic.mean() > 0


def test_update_adds_a_class_at_once():
    task = Classes(4, 3, spread=3)
    (x, y), (rows, truth) = task.rows([3, 3, 3, 1]), task.rows(20)
    before = prior("class-blend").adapt((x[:9], y[:9]))
    after = before.update((x[9:], y[9:]))
    newcomers = rows[truth == 3]
    assert before.predict(newcomers).none_of_these().mean() > 0.8
    assert (after.predict(newcomers).label == 3).mean() > 0.9
    assert after.predict(newcomers).none_of_these().mean() < 0.2


@pytest.mark.parametrize("sizes", [[9, 9], [1, 1, 2], [2] * 6, [1, 2, 3, 4, 5, 6, 300]])
@pytest.mark.parametrize("name", NAMES)
def test_any_base_classes_will_do(name, sizes):
    task = Classes(3, 1, spread=4)
    x, y = task.rows(20)
    learnt = fewbayes.fit(Classes(len(sizes), 0, spread=4).rows(sizes), method=name)
    assert (learnt.adapt(task.rows(4)).predict(x).label == y).mean() > 0.8


@pytest.mark.parametrize("name", NAMES)
def test_examples_that_say_little_give_finite_answers(name):
    rows = Classes(2, 0).rows(2)[0]
    for x, y in [(rows[:1], [0]), (rows, [0] * 4), (rows[[0] * 4], [0, 0, 1, 1]), (0 * rows, [0, 0, 1, 1])]:
        prediction = prior(name).adapt((x, np.array(y))).predict(rows)
        assert np.isfinite(prediction.novelty).all()
        if max(y):
            prediction = fewbayes.adapt((x, np.array(y)), method=name).predict(rows)
            assert np.isfinite(prediction.novelty).all()
        np.testing.assert_allclose(prediction.probs, 1 / (max(y) + 1), atol=0.02)


def test_features_may_be_wide_constant_or_in_any_units(monkeypatch):
    monkeypatch.setattr("fewbayes.methods.new_classes.model.MOST_AXES", 40)
    units = np.r_[np.geomspace(1e-3, 1e4, 89), 0]
    task = Classes(5, 1, width=90)
    (x, y), (rows, truth), base = task.rows(3), task.rows(20), Classes(30, 0, width=90).rows(8)
    learnt = fewbayes.fit((base[0] * units + 7, base[1]), method=ClassBlend())
    assert (learnt.adapt((x * units + 7, y)).predict(rows * units + 7).label == truth).mean() > 0.9


@pytest.mark.parametrize("name", NAMES)
def test_many_examples_show_how_common_each_class_is(name):
    task = Classes(3, 1, spread=0.5)
    examples, (x, y) = task.rows([450, 35, 15]), task.rows([1800, 140, 60])
    prediction = fewbayes.adapt(examples, method=name).predict(x)
    assert (prediction.label == y).mean() >= 0.89
    assert prediction.probs[:, 0].mean() == pytest.approx(0.9, abs=0.04)


def test_shares_are_the_mean_of_a_dirichlet_posterior_unless_they_are_stated_to_be_equal():
    task = Classes(3, 1)
    examples, x = task.rows([1, 3, 20]), task.rows(5)[0]
    learnt, equal = (
        fewbayes.adapt(examples, method=ClassBlend(equal_shares=each)).predict(x).probs
        for each in (False, True)
    )
    np.testing.assert_allclose(learnt, normalize(equal * (np.array([1, 3, 20]) + 11**2 / 8), "l1"), atol=1e-5)


@pytest.mark.parametrize("ways", [2, 5])
def test_with_one_example_a_class_alarms_err_on_the_side_of_fewer(ways):
    """These classes scatter more than those that the default weights were fitted to."""
    world = {"width": 300, "spread": 0.8}
    alarms = episodes(lambda rows: fewbayes.adapt(rows, method="class-blend"), [1] * ways, **world)[2]
    assert alarms.mean() < 0.1
