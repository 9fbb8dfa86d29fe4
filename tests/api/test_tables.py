"""The main job from Python."""

import numpy as np
import pandas as pd
import pytest
from clinic import blanked, clinic, clinic_prior, graded, graded_prior

import fewbayes
from fewbayes import InputError


def coverage(filled, truth):
    return truth.loc[filled.index, "score"].between(filled["lower"], filled["upper"]).mean()


@pytest.mark.parametrize("keep", [0, 2, 5])
def test_intervals_hold_for_new_tasks(keep):
    new = clinic(400, seed=1)
    assert 0.85 <= coverage(clinic_prior().fill(blanked(new, keep)), new) <= 0.95


def test_intervals_hold_when_the_prior_is_learnt_from_the_table_it_fills():
    whole = clinic(150, seed=2)
    # A column that names each patient invites the prior to memorise them.
    whole["weight"] = whole["patient"].map(
        dict(zip(whole["patient"].unique(), np.random.default_rng(0).normal(70, 9, 150), strict=True))
    )
    table = blanked(whole, 3)
    prior = fewbayes.fit(table, task="patient", target="score", shots=1)
    assert 0.85 <= coverage(prior.fill(table), whole) <= 0.95


def test_conformal_intervals_and_sets_hold_and_say_when_tasks_are_too_few():
    new = clinic(300, seed=1)
    assert 0.88 <= coverage(clinic_prior().fill(blanked(new, 2), conformal=True), new) <= 0.97
    grades = graded(new)
    filled = graded_prior().fill(blanked(grades, 2, "grade"), conformal=True)
    inside = [
        truth in labels
        for truth, labels in zip(grades["grade"][filled.index], filled["label_set"], strict=True)
    ]
    assert 0.87 <= np.mean(inside) <= 0.98
    with pytest.raises(InputError, match=r"at least 99 held-out tasks, and this model has 40"):
        clinic_prior().adapt().predict(new[:2]).interval(0.99, conformal=True)


def test_fill_returns_the_blank_rows_in_order_with_their_own_index_and_columns():
    table = blanked(clinic(5, seed=3), 2).sample(frac=1, random_state=0).assign(std="mine")
    table.index = ["same"] * len(table)
    filled = clinic_prior().fill(table)
    pd.testing.assert_frame_equal(filled[table.columns], table[table["score"].isna()])
    assert list(filled.columns[5:]) == ["prediction", "fewbayes_std", "lower", "upper"]


def test_an_unseen_category_and_an_empty_cell_are_predicted_with_a_note(caplog):
    rows = pd.DataFrame({"week": [1.0, np.nan], "drug": ["herbal", "active"]})
    prediction = clinic_prior().adapt(clinic(1, seed=4)).predict(rows)
    assert np.isfinite(prediction.mean).all()
    assert "herbal" in caplog.text


@pytest.mark.parametrize("labels", [[False, True], [0, 1], ["no", "yes"]])
@pytest.mark.usefixtures("rough_fits")
def test_labels_keep_their_type_through_saving(labels, tmp_path):
    table = clinic(12)
    table["score"] = [labels[int(score > 53)] for score in table["score"]]
    fewbayes.fit(table, task="patient", target="score", steps=1, shots=1).save(tmp_path / "prior")
    prediction = fewbayes.load(tmp_path / "prior").adapt(table[:3]).predict(table[3:6])
    assert [(type(each), each) for each in prediction.classes.tolist()] == [
        (type(each), each) for each in labels
    ]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t, {"target": "scor"}, "Did you mean 'score'"),
        (lambda t: t.assign(patient="ada"), {}, "single task"),
        (lambda t: t.groupby("patient").head(1), {}, "only one labelled row"),
        (lambda t: t.assign(score="well"), {}, "Every label"),
        (lambda t: t, {"method": "mamml"}, "Did you mean 'maml'"),
        (lambda t: t, {"method": "laplace"}, "goes with `adapt`"),
        (lambda t: t, {"method": "weight-prior"}, "does not do regression"),
        (lambda t: t, {"shots": 8}, "at least 9 labelled rows"),
        (lambda t: t, {"ways": 3}, "ways is for a pool"),
        (lambda t: t, {"steps": 1.5}, "whole number"),
        (lambda t: t, {"device": "abacus"}, "not available"),
        (lambda t: t, {"kind": "ranking"}, "'regression', 'classification'"),
        (lambda t: t, {"task": None}, "task"),
    ],
)
def test_bad_training_input_is_refused_with_its_cause(change, options, message):
    with pytest.raises(InputError, match=message):
        fewbayes.fit(change(clinic(6)), **{"task": "patient", "target": "score"} | options)


def test_bad_examples_are_refused_with_their_cause():
    with pytest.raises(InputError, match="2 tasks"):
        clinic_prior().adapt(clinic(2))
    with pytest.raises(InputError, match="superb"):
        graded_prior().adapt(graded(clinic(1)).assign(grade="superb"))
    with pytest.raises(InputError, match="Nothing to predict"):
        clinic_prior().fill(clinic(2))
    with pytest.raises(InputError, match="made from a table"):
        clinic_prior().adapt().predict(np.zeros((3, 2)))


def test_no_rows_get_no_predictions():
    prediction = clinic_prior().adapt().predict(clinic(1)[:0])
    assert prediction.mean.shape == (0,)
    assert prediction.to_frame().shape == (0, 4)
    assert graded_prior().adapt().predict(clinic(1)[:0]).probs.shape == (0, 3)


def test_settings_are_checked():
    with pytest.raises(InputError, match=r"NeuralProcess\(width=0\).*whole number from 1"):
        fewbayes.methods.NeuralProcess(width=0)


def test_a_table_of_nothing_but_unnamed_text_is_refused():
    table = pd.DataFrame(
        {"message": [f"my card number {n} is lost" for n in range(12)], "topic": ["a", "b"] * 6}
    )
    with pytest.raises(InputError, match="--text"):
        fewbayes.adapt(table, target="topic")


def test_a_stray_target_and_very_few_tasks_are_pointed_out(caplog):
    table = clinic(4)
    table.loc[5, "score"] = 99999
    fewbayes.fit(table, task="patient", target="score", steps=1, shots=1)
    assert "99999 is far from the rest" in caplog.text
    assert "4 tasks say little" in caplog.text
