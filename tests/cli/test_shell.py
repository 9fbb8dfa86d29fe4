"""The commands, as a user runs them."""

import io

import numpy as np
import pandas as pd
import pytest
from clinic import blanked, clinic, graded, graded_prior
from PIL import Image

import fewbayes
from fewbayes.cli import app

ROLES = "--task patient --target score"


def test_predict_prints_only_csv_and_explains_itself_on_standard_error(shell):
    pd.read_csv("clinic.csv").to_csv("numbered.csv", index_label="row")
    printed = shell(f"predict numbered.csv {ROLES} --steps 5")
    filled = pd.read_csv(io.StringIO(printed.out))
    assert list(filled) == ["row", "patient", "week", "drug", "score", "prediction", "std", "lower", "upper"]
    assert filled["row"].tolist() == [row for row in range(96) if row % 8 >= 5]
    for said in ("drug", "row", "Left out", "90% intervals cover"):
        assert said in printed.err


def test_cells_come_back_as_typed_and_the_level_sets_the_width(shell, tmp_path):
    (tmp_path / "new.csv").write_text(
        "patient,week,drug,score\n007,1.50,active,50\n007,02.0,active,\n7,3,active,\n"
    )
    wide, narrow = (
        shell(f"predict new.csv --model prior.fewbayes --level {level}").out for level in (0.9, 0.5)
    )
    assert [line.split(",")[:4] for line in wide.splitlines()[1:]] == [
        ["007", "02.0", "active", ""],
        ["7", "3", "active", ""],
    ]
    wide, narrow = (pd.read_csv(io.StringIO(text)) for text in (wide, narrow))
    assert (narrow["upper"] < wide["upper"]).all()
    assert wide["std"][0] < wide["std"][1] / 2


@pytest.mark.parametrize("model", ["prior.fewbayes", "graded.fewbayes"])
def test_predict_writes_its_table_and_its_plot(shell, model):
    graded_prior().save("graded.fewbayes")
    both = blanked(clinic(3), 4).assign(grade=blanked(graded(clinic(3)), 4, "grade")["grade"])
    both.to_csv("both.csv", index=False)
    assert shell(f"predict both.csv --model {model} -o out.csv --plot out.png").out == ""
    assert len(pd.read_csv("out.csv")) == 12
    with Image.open("out.png") as picture:
        assert picture.width > 500


def test_fit_adapt_update_and_predict_equal_the_same_steps_in_python(shell):
    ada = clinic(1, seed=7)
    for name, rows in {"first": ada[:2], "second": ada[2:4], "next": ada[4:].drop(columns="score")}.items():
        rows.to_csv(f"{name}.csv", index=False)
    shell(f"fit clinic.csv {ROLES} --kind regression --steps 2 -o model")
    shell("adapt first.csv --model model -o ada")
    shell("update ada second.csv -o ada")
    found = pd.read_csv(io.StringIO(shell("predict next.csv --model ada").out))
    prior = fewbayes.fit("clinic.csv", task="patient", target="score", kind="regression", steps=2)
    expected = prior.adapt(ada[:4]).predict(ada[4:])
    np.testing.assert_allclose(found["prediction"], expected.mean, rtol=1e-5)


def test_a_table_without_tasks_is_learnt_alone(shell):
    blanked(clinic(1, 30), 25).drop(columns="patient").to_csv("ada.csv", index=False)
    found = pd.read_csv(io.StringIO(shell("predict ada.csv --target score --method streaming-gp").out))
    np.testing.assert_allclose(found["prediction"], clinic(1, 30)["score"][25:], atol=4)


def test_reject_answers_none_of_these_for_strangers_and_seldom_for_known_classes(shell):
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 3, (60, 8))

    def rows(classes, each):
        labels = np.repeat(classes, each)
        values = centres[labels] + rng.normal(size=(len(labels), 8))
        return pd.DataFrame(values).add_prefix("x").assign(species=[f"s{label}" for label in labels])

    rows(range(30), 12).to_csv("pool.csv", index=False)
    known, strangers = rows(range(30, 35), 40), rows(range(35, 60), 2)
    blanks = pd.concat([known, strangers]).assign(species=None)
    pd.concat([rows(range(30, 35), 5), blanks]).to_csv("new.csv", index=False)
    shell("fit pool.csv --target species --method gaussian-classes -o pool")
    answers = pd.read_csv(io.StringIO(shell("predict new.csv --model pool --reject 0.1").out))["prediction"]
    rejected = answers == "none of these"
    assert 0.03 < rejected[:200].mean() < 0.2
    assert rejected[200:].mean() > 0.85
    assert ((answers[:200] == known["species"]) | rejected[:200]).mean() > 0.98


@pytest.mark.parametrize(
    ("edit", "flags", "message"),
    [
        (None, "--task patient --target scores", "Did you mean 'score'"),
        (lambda t: t.assign(score=None), ROLES, "no label"),
        (lambda t: t.assign(patient="ada"), ROLES, "single task"),
        (lambda t: t.assign(week=t["week"].astype(object).mask(t.index == 4, "soon")), ROLES, "row 6"),
        (lambda t: t.assign(score=t["score"].mask(t.index == 2, np.inf)), ROLES, "row 4"),
        (None, "--model clinic.csv", "not a fewbayes model"),
        (None, "--model prior.fewbayes --target week", "made with --target score"),
        (None, "--model prior.fewbayes --steps 4", "already trained"),
        (None, "--model prior.fewbayes --level 90", "between 0 and 1"),
        (None, "--model prior.fewbayes --reject 0.1", "for classes"),
        (None, "--model prior.fewbayes --plot plot.doc", ".png"),
        (None, "--model prior.fewbayes -o clinic.csv", "would replace"),
        (None, "--model prior.fewbayes -o nowhere/out.csv", "does not exist"),
    ],
)
def test_bad_input_gets_one_message_exit_2_and_no_output(shell, tmp_path, edit, flags, message):
    if edit:
        edit(pd.read_csv("clinic.csv")).to_csv("clinic.csv", index=False)
    printed = shell(f"predict clinic.csv {flags}{'' if ' -o ' in flags else ' -o out.csv'}", status=2)
    assert message in printed.err
    assert (printed.out, printed.err.count("Error"), "Traceback" in printed.err) == ("", 1, False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clinic.csv", "prior.fewbayes"]


@pytest.mark.parametrize("command", [each.callback.__name__ for each in app.registered_commands])
def test_each_command_has_an_example_in_its_help(shell, command):
    assert f"Example: fewbayes {command}" in " ".join(shell(f"{command} --help").out.split())


@pytest.mark.parametrize("command", ["", "predict"])
def test_help_shows_no_value_after_a_switch(shell, command):
    assert "bool" not in shell(f"{command} --help").out.lower()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"predict clinic.csv {ROLES} --seed 1 --seed=2", "--seed is given 2 times"),
        (f"predict clinic.csv {ROLES} -o a.csv --output b.csv", "--output is given 2 times"),
        (f"fit clinic.csv {ROLES} --target week -o model", "Only `fewbayes predict` takes several"),
        (f"compare clinic.csv {ROLES} --target week", "Only `fewbayes predict` takes several"),
    ],
)
def test_a_repeated_flag_is_refused_where_one_value_would_be_lost(shell, line, message):
    assert message in shell(line, status=2).err


def test_the_demo_beats_the_monthly_average(shell, tmp_path):
    said = shell("demo").err.splitlines()[-1]
    ours, plain = (float(word) for word in said.split() if word.startswith("0."))
    assert ours < plain
    assert (tmp_path / "fewbayes-demo" / "predictions.png").exists()


def test_blank_scores_of_real_schools_are_filled(shell, shared_data):
    whole = pd.read_csv(shared_data / "tabular" / "school.csv")
    whole = whole[whole["school"].isin(whole["school"].unique()[::3])]
    # About 1,200 rows are hidden, so coverage has a standard error of 1%.
    hidden = whole.groupby("school").cumcount() % 4 == 3
    whole.assign(exam_score=whole["exam_score"].mask(hidden)).to_csv("school.csv", index=False)
    filled = pd.read_csv(io.StringIO(shell("predict school.csv --task school --target exam_score").out))
    truth = whole["exam_score"][hidden].reset_index(drop=True)
    assert 0.86 <= truth.between(filled["lower"], filled["upper"]).mean() <= 0.94
    assert (filled["prediction"] - truth).std() < 0.83 * truth.std()
