import logging
import time

import numpy as np
import pandas as pd
import pytest
import torch
from compared_data import classes_pool, clinic
from tiny_encoders import WORDS, save_text_encoder
from torch import nn

from fewbayes import InputError, compare
from fewbayes.evaluation.protocol import episodes, fold_models
from fewbayes.evaluation.protocol.budget import already_spent
from fewbayes.likelihoods import restricted
from fewbayes.likelihoods.base import NumericDistribution
from fewbayes.methods import MAML

pytestmark = pytest.mark.usefixtures("small_comparisons")

COLUMNS = {"task": "patient", "target": "score"}
ROLES = COLUMNS | {"kind": "regression"}  # so that no time goes on choosing it
BASELINES = {"pooled", "random-intercept", "random-slopes", "task-alone"}
QUICK = {"shots": 2, "steps": 1}
SMALL = MAML(hidden=(4,), inner_steps=1, calibrate=False)


@pytest.fixture(scope="module")
def curves():
    return compare(clinic(30, bend=1), **ROLES, methods="auto", shots=[0, 4], steps=40)


@pytest.mark.xdist_group("compared_curves")
def test_a_method_that_learns_each_tasks_curve_wins(curves):
    assert curves.verdict.startswith("Use hierarchical-gp.")
    assert curves.left_out == []
    table = curves.table.set_index(["method", "shots"])
    assert table.loc[("hierarchical-gp", 4), "crps_high"] < table.loc[("random-intercept", 4), "crps_low"]
    assert 0.8 < table.loc[("hierarchical-gp", 4), "coverage"] < 0.98


@pytest.mark.xdist_group("compared_curves")
def test_the_advice_ends_with_a_call_and_a_notebook_shows_the_ranking(curves):
    call = "fewbayes.fit(data, target='score', task='patient', kind='regression', method='hierarchical-gp')"
    assert curves.verdict.endswith(f"To use hierarchical-gp:\nprior = {call}")
    assert "<td>random-slopes</td>" in curves._repr_html_()


@pytest.mark.usefixtures("no_active_learning")
def test_where_a_baseline_is_enough_the_advice_says_what_fits_it_and_gives_a_command(tmp_path):
    clinic(12).rename(columns={"score": "pain score"}).to_csv(path := tmp_path / "my clinic.csv", index=False)
    verdict = compare(path, task="patient", target="pain score", methods="auto", shots=4, steps=1).verdict
    assert verdict.startswith("A random-slopes model does")
    assert "lme4" in verdict
    assert verdict.endswith(
        f"fit '{path}' --target 'pain score' --task patient --method hierarchical-gp -o prior.fewbayes"
    )


@pytest.mark.xdist_group("compared_curves")
def test_the_table_has_every_score_with_its_interval(curves):
    table = curves.table
    assert set(table.query("baseline and shots == 4")["method"]) == BASELINES
    assert "task-alone" not in set(table.query("shots == 0")["method"])
    for score in ("crps", "mae", "rmse", "nll", "coverage", "width"):
        assert table[score].between(table[f"{score}_low"], table[f"{score}_high"]).all()
    assert (table[["fit_seconds", "predict_seconds"]] > 0).all(axis=None)
    # It ignores the labels, so this holds only if every number of shots is scored on the same rows.
    assert table.query("method == 'pooled'")["crps"].nunique() == 1


@pytest.mark.usefixtures("no_active_learning")
def test_where_tasks_do_not_differ_a_pooled_model_is_enough():
    found = compare(clinic(spread=0), **ROLES, methods="auto", shots=2, steps=10)
    assert found.verdict.startswith("A pooled model does")


@pytest.mark.usefixtures("no_active_learning")
def test_a_seed_repeats_and_methods_face_the_same_episodes():
    def scores(methods, seed=0):
        table = compare(clinic(6), **ROLES, methods=methods, seed=seed, **QUICK).table
        return table.set_index("method")["crps"]

    both = scores({"one": SMALL, "two": SMALL})
    assert both["one"] == both["two"]
    assert both["pooled"] == scores([])["pooled"] != scores([], seed=1)["pooled"]


@pytest.mark.usefixtures("no_active_learning")
def test_no_method_is_given_a_row_of_the_tasks_it_is_scored_on(monkeypatch):
    trained, fit = [], fold_models.fit

    def spy(data, **options):
        trained.append(set(data.cells["patient"]))
        return fit(data, **options)

    monkeypatch.setattr(fold_models, "fit", spy)
    table = clinic(6)
    compare(table, **ROLES, methods=SMALL, **QUICK)
    assert sorted(name for fold in trained for name in set(table["patient"]) - fold) == [
        f"p{i}" for i in range(6)
    ]


class Fussy(nn.Linear):
    def forward(self, x):
        raise ZeroDivisionError("no good")


@pytest.mark.usefixtures("no_active_learning")
def test_one_failing_or_unsuited_method_does_not_lose_the_others():
    methods = {"fussy": MAML(network=Fussy(1, 1)), "single": "laplace", "sound": SMALL}
    found = compare(clinic(6), **ROLES, methods=methods, **QUICK)
    assert set(found.table["method"]) == {"sound", *BASELINES}
    assert any("fussy" in line and "no good" in line for line in found.left_out)
    assert any("single" in line and "`adapt`" in line for line in found.left_out)


@pytest.fixture
def clock(monkeypatch):
    """Time passes only where a test says that it does."""
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def taking(seconds, clock):
    class Slow(nn.Linear):
        def forward(self, x):
            clock[0] += seconds
            return super().forward(x)

    return MAML(network=Slow(1, 1), inner_steps=1, inner_lr=0.01, calibrate=False)


def test_a_slow_method_is_cut_short_to_keep_the_budget(clock):
    found = compare(clinic(6), **ROLES, methods=taking(0.5, clock), shots=2, budget=100)
    assert 50 < clock[0] <= 100
    assert found.table.query("method == 'maml'")["cut_short"].item()
    assert "Training was cut short for maml" in str(found)
    assert "try a larger one before you settle on the baseline" in found.verdict


def test_time_spent_before_the_call_counts(clock):
    with already_spent(25):
        compare(clinic(6), **ROLES, methods=taking(0.5, clock), shots=2, budget=100)
    assert 30 < clock[0] <= 75


def test_a_hopeless_method_is_given_up_and_the_next_still_runs(clock):
    found = compare(
        clinic(6), **ROLES, methods={"glacial": taking(8, clock), "quick": SMALL}, budget=100, **QUICK
    )
    assert clock[0] <= 100
    assert set(found.table["method"]) == {"quick", *BASELINES}
    assert "left no time for glacial" in str(found)


@pytest.mark.usefixtures("no_active_learning")
def test_if_no_method_finishes_the_folds_that_one_got_through_count(clock, monkeypatch):
    fit = fold_models.fit

    def slow_fit(*data, **options):
        clock[0] += 50
        return fit(*data, **options)

    monkeypatch.setattr(fold_models, "fit", slow_fit)
    monkeypatch.setattr(episodes, "FOLDS", 3)
    found = compare(clinic(12), **ROLES, methods=SMALL, budget=100, **QUICK)
    assert "maml" in set(found.table["method"])
    assert "There was time for 1 of 3 folds." in found.left_out


def test_a_pool_of_arrays_holds_out_classes():
    found = compare(classes_pool(), methods="prototypes", shots=[1, 3], ways=3, steps=2)
    table = found.table.set_index(["method", "shots"])
    assert set(found.table["method"]) == {"prototypes", "tuned-logistic", "nearest-mean"}
    assert (table["accuracy"] > 0.6).all()
    assert "With 3 labels of each of 3 new classes" in found.verdict
    assert 4 < found._findings.diagnostics.labelling.bootstrap.units <= 12  # classes, and not the 4 episodes
    assert table.loc[("nearest-mean", 3), "nll"] < table.loc[("nearest-mean", 1), "nll"]
    assert found.left_out == []


def test_tasks_as_a_list_or_a_family():
    def family(rng):
        x = rng.normal(size=(8, 1))
        return x, 1000 + 3 * rng.normal() + x[:, 0] + 0.1 * rng.normal(size=8)

    rng = np.random.default_rng(0)
    for data in ([family(rng) for _ in range(9)], family):
        found = compare(data, methods=SMALL, **QUICK)
        assert found.table.set_index("method")["mae"]["random-intercept"] < 0.2
        assert found.table.set_index("method")["mae"]["maml"] < 10
        assert found.left_out == []


def test_embedding_stops_in_time_and_texts_appear_in_the_report(tmp_path, clock, monkeypatch):
    from fewbayes.data.columns.content import Content

    rng, encode = np.random.default_rng(0), Content.encode
    texts = [f"<i>{' '.join(rng.choice(WORDS, 4))}" for _ in range(600)]
    table = pd.DataFrame({"message": texts, "topic": np.repeat([f"t{i}" for i in range(30)], 20)})

    def slow_encode(self, items, where):
        clock[0] += 25 * (clock[0] < 50)
        return encode(self, items, where)

    monkeypatch.setattr(Content, "encode", slow_encode)
    roles = {"text": "message", "target": "topic", "encoder": save_text_encoder(tmp_path / "encoder")}
    found = compare(table, **roles, methods="prototypes", budget=100, **QUICK)
    assert len(found.left_out) == 1
    assert "time to embed 20 of 30 classes" in found.left_out[0]
    found.save(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("<td>&lt;i&gt;") == 10


def test_a_class_that_one_task_alone_has_stays_in_training():
    table = clinic(7)
    table["score"] = np.where(table["score"] > 50, "high", "low")
    table.loc[0, "score"] = "rare"
    found = compare(table, **COLUMNS, methods=SMALL, **QUICK)
    assert found.left_out == []
    assert found.table["nll"].max() < 3


def test_small_tasks_are_learnt_from_and_notes_come_once(caplog):
    table = clinic(6).assign(row=lambda rows: range(len(rows)))
    table.loc[0, "patient"] = "single"
    with caplog.at_level(logging.INFO, "fewbayes"):
        found = compare(table, **ROLES, methods=SMALL, **QUICK)
    assert found.left_out == ["1 task had fewer than 3 rows, and was learnt from, but not scored."]
    assert sum("row number" in message for message in caplog.messages) == 1


@pytest.mark.parametrize(
    ("warp", "options"),
    [
        (lambda score: np.exp(score / 10), {}),
        (lambda score: np.exp(score / 25).round(), {"kind": "count"}),
        (lambda score: 100 / (1 + np.exp(8 - score / 6)), {"bounds": (0, 100)}),
        (lambda score: (score / 8 - 3).round().clip(1, 5), {"kind": "rating", "bounds": (1, 5)}),
    ],
)
def test_methods_and_baselines_alike_predict_only_what_the_kind_of_target_allows(warp, options, monkeypatch):
    quantiles, scores = [], NumericDistribution.scores

    def spy(predictive, *truth):
        quantiles.append(predictive.quantile(torch.tensor([0.001, 0.999]).double()).flatten())
        return scores(predictive, *truth)

    monkeypatch.setattr(NumericDistribution, "scores", spy)
    monkeypatch.setattr(restricted, "_GRID", restricted._GRID[::6])  # it serves means, and not quantiles
    table = clinic(4).assign(score=lambda rows: warp(rows["score"]))
    found = compare(table, **COLUMNS, **options, methods=SMALL, **QUICK)
    assert found.left_out == []
    low, high = options.get("bounds", (0, np.inf))
    assert all(low <= each.min() and each.max() <= high for each in quantiles)
    assert all((each % 1 == 0).all() for each in quantiles) == ("kind" in options)


@pytest.mark.usefixtures("no_active_learning")
def test_nested_tasks_the_time_and_categories_reach_the_folds_and_the_advice():
    table = clinic(8).assign(ward=np.arange(96) // 24, patient=np.arange(96) // 12 % 2, drug=[7, 3, 9] * 32)
    roles = {"target": "score", "task": ["ward", "patient"], "time": "week", "categories": ["drug"]}
    found = compare(table, **roles, kind="regression", methods=SMALL, **QUICK)
    assert len(found.table) == 1 + len(BASELINES)
    assert found._findings.bootstrap.units == 8
    assert "task=('ward', 'patient'), kind='regression', time='week', categories=['drug']" in found.verdict


@pytest.mark.usefixtures("no_active_learning")
def test_two_settings_of_one_method_are_told_apart():
    methods = [SMALL, MAML(hidden=(4,), inner_steps=2, calibrate=False)]
    table = compare(clinic(6), **ROLES, methods=methods, **QUICK).table
    assert set(table["method"]) - BASELINES == {"maml (inner_steps=1)", "maml (inner_steps=2)"}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (clinic(3), ROLES, "needs 4 .* 3 in all. Add tasks"),
        (clinic(), ROLES | {"shots": 50}, "51 labelled rows .* fewer shots"),
        (clinic(), ROLES | {"shots": [-1]}, "shots is -1"),
        (clinic(), ROLES | {"shots": []}, "shots is empty"),
        (clinic(), ROLES | {"kind": "count"}, "index 0: the target is .* allows only whole"),
        (clinic(), COLUMNS | {"bounds": (9, 1)}, "the lowest and the highest"),
        (clinic(), ROLES | {"budget": 0}, "budget is 0"),
        (clinic(), ROLES | {"ways": 3}, "ways is for a pool"),
        (clinic(), ROLES | {"methods": "mamel"}, "Did you mean 'maml'"),
        (clinic(), ROLES | {"methods": "laplace"}, "goes with `adapt`"),
        (clinic(), ROLES | {"methods": {"pooled": "maml"}}, "name of a baseline"),
        (clinic().assign(score=2.5), ROLES, "Every target .* is 2.5"),
        (clinic().assign(score=lambda rows: rows["score"] > 50), {"target": "score"}, "name the task column"),
        (classes_pool(), {"shots": 0}, "at least one example"),
        (classes_pool(), {"ways": 20}, "fewer ways"),
        ([(torch.zeros(5, 2), torch.rand(5, 3))] * 5, {}, r"shape \(3,\)"),
    ],
)
def test_bad_input_says_what_would_work(data, options, message):
    with pytest.raises(InputError, match=message):
        compare(data, **options)
