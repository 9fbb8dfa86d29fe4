import logging

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import fewbayes
from fewbayes.api.auto import selection
from fewbayes.api.auto.cross_validation import CrossValidation
from fewbayes.core.batches import Problem
from fewbayes.data.columns.arrays import ArraySchema
from fewbayes.data.stages.pipeline import Pipeline
from fewbayes.likelihoods.categorical import Classification
from fewbayes.methods import Logistic
from fewbayes.training.run import Run


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_nearly_separable_classes_get_bolder_predictions_than_untempered_laplace(caplog):
    y = np.arange(2100) % 2
    x = normal(2100, 10) + 1.4 * y[:, None]
    with caplog.at_level(logging.INFO, "fewbayes"):
        auto = fewbayes.adapt((x[:100], y[:100]), steps=2)
    weak = fewbayes.adapt((x[:100], y[:100]), method=Logistic(prior_precision=0.01))
    ours, untempered = (-each.predict(x[100:]).log_prob(y[100:]).mean() for each in (auto, weak))
    rival = LogisticRegression().fit(x[:100], y[:100]).predict_log_proba(x[100:])[np.arange(2000), y[100:]]
    assert ours < min(untempered / 2, -1.05 * rival.mean())
    assert "auto chose Logistic(" in caplog.text
    assert "Ensemble() scored" in caplog.text


def test_many_nearly_separable_classes_beat_logistic_regression_at_its_best_penalty():
    y = np.arange(2100) % 5
    x = normal(2100, 20) + 4.2 * np.eye(5, 20)[y] @ np.linalg.qr(normal(20, 20, seed=1))[0]
    auto = fewbayes.adapt((x[:100], y[:100]), steps=2)
    rivals = [LogisticRegression(C=each).fit(x[:100], y[:100]) for each in np.logspace(-1, 4, 6)]
    best = min(fewbayes.metrics.nll(each.predict_proba(x[100:]), y[100:]) for each in rivals)
    assert auto.method.sharpness > 1
    assert -auto.predict(x[100:]).log_prob(y[100:]).mean() < 1.05 * best


def test_a_curved_boundary_goes_to_a_network():
    x = normal(200, 2)
    assert fewbayes.adapt((x, x[:, 0] * x[:, 1] > 0), steps=30).method.name in ("ensemble", "laplace")


def test_a_curve_goes_to_the_gaussian_process_and_a_plane_to_linear_regression():
    x = normal(25, 1)
    assert fewbayes.adapt((x, np.sin(3 * x[:, 0])), steps=10).method.name == "streaming-gp"
    x = normal(25, 12)
    plane = x.sum(1) + 0.01 * normal(25, seed=1)
    assert fewbayes.adapt((x, plane), steps=5).method == selection.LINEAR_REGRESSION


def coverage(posterior, x, y):
    lower, upper = posterior.predict(x).interval(0.9)
    return ((lower < y) & (y < upper)).mean()


@pytest.mark.parametrize(("rows", "least"), [(3, 0.8), (15, 0.85)])
def test_intervals_from_a_few_rows_allow_for_what_was_chosen_on_them(rows, least):
    x = normal(2000, 6)
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] / 2 + 0.5 * normal(2000, seed=1)
    tables = [(x[first : first + rows], y[first : first + rows]) for first in range(0, 300, 15)]
    chosen = [fewbayes.adapt(table) for table in tables]
    named = [fewbayes.adapt(table, method=each.method) for table, each in zip(tables, chosen, strict=True)]
    widened, plain = (
        np.mean([coverage(each, x[300:], y[300:]) for each in fits]) for fits in (chosen, named)
    )
    assert plain < least < widened < 0.94


def test_that_allowance_is_saved_and_fades_with_more_rows(tmp_path):
    x = normal(1000, 2)
    y = x[:, 0] + normal(1000, seed=1)
    fewbayes.adapt((x[:8], y[:8])).save(tmp_path / "few.fewbayes")
    chosen = fewbayes.load(tmp_path / "few.fewbayes")
    pair = [chosen, fewbayes.adapt((x[:8], y[:8]), method=chosen.method)]
    first = [each.predict(x[:1]).std for each in pair]
    later = [each.update((x[8:], y[8:])).predict(x[:1]).std for each in pair]
    assert first[0] > 1.25 * first[1]
    assert later[0] == pytest.approx(later[1], rel=0.01)


@pytest.mark.parametrize(
    ("x", "y", "reason"),
    [
        (normal(1, 2), np.array([0.3]), "there are 1"),
        (normal(1, 2), np.array(["a"]), "there are 1"),
        (normal(9, 2), np.full(9, "a"), "same target"),
        (normal(9, 2), np.full(9, 0.5), "same target"),
        (normal(7, 2), np.arange(7), "a class with two rows"),
        (normal(8, 2), np.array([0] * 7 + [1]), "Networks are tried from"),
        (normal(8, 2), normal(8, 3), "targets have shape (3,)"),
        (normal(8, 4, 4), normal(8), "rows have shape (4, 4)"),
        (normal(40, 4, 4), np.arange(40) % 2, "Dropout() scored"),
    ],
)
def test_awkward_examples_get_a_prediction_and_a_reason(x, y, reason, caplog):
    with caplog.at_level(logging.INFO, "fewbayes"):
        posterior = fewbayes.adapt((x, y), steps=2)
    assert np.isfinite(posterior.predict(x).log_prob(y)).all()
    assert reason in caplog.text


def test_a_large_table_is_judged_on_a_sample(monkeypatch, caplog):
    monkeypatch.setattr(selection, "MOST_ROWS", 300)
    x = normal(1000, 1)
    with caplog.at_level(logging.INFO, "fewbayes"):
        posterior = fewbayes.adapt((x, x[:, 0] + normal(1000, seed=1)), steps=1)
    assert "on 300 rows" in caplog.text
    assert "1,000 examples" in repr(posterior)


def test_folds_score_each_row_once_and_share_out_a_rare_class():
    y = torch.tensor([1] * 5 + [0] * 18)
    trials = CrossValidation(
        Pipeline(
            ArraySchema("classification", (1,), ()),
            Problem("classification", "array", (1,), classes=2),
            Classification(),
        ),
        y[:, None],
        y,
        Run(),
    )
    splits = [trials.split(fold) for fold in range(5)]
    assert sorted(torch.cat([scored for _, scored in splits]).tolist()) == list(range(23))
    assert all(
        y[scored].sum() == 1 and sorted([*learnt, *scored]) == list(range(23)) for learnt, scored in splits
    )
    assert not torch.equal(trials.split(5)[1], splits[0][1])
