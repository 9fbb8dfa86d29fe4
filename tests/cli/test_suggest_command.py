import io

import numpy as np
import pandas as pd
import pytest
from tiny_encoders import save_text_encoder

import fewbayes
from fewbayes.cli import main
from fewbayes.labelling import worklist
from fewbayes.labelling.answers import Answer, answers_path, write_answers

ROLES = ["--task", "patient", "--target", "pain"]


@pytest.fixture(scope="module")
def clinic():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"patient": np.repeat([f"p{i}" for i in range(12)], 6), "day": np.tile(range(6), 12)}
    )
    table["pain"] = np.repeat(rng.normal(0, 3, 12), 6) + table["day"] + rng.normal(0, 0.3, 72)
    # Two patients have no labels at all, and six lack only their last.
    table.loc[table["patient"].isin(["p3", "p8"]) | ((table["day"] == 5) & (table.index < 42)), "pain"] = None
    return table


@pytest.fixture(scope="module")
def model(clinic, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "clinic.fewbayes"
    fewbayes.fit(clinic, task="patient", target="pain", kind="regression", steps=10).save(path)
    return str(path)


@pytest.fixture
def run(clinic, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    clinic.to_csv("clinic.csv", index=False)

    def run(*flags, command="suggest", data="clinic.csv"):
        with pytest.raises(SystemExit) as stopped:
            main([command, data, *flags])
        out, err = capsys.readouterr()
        return (pd.read_csv(io.StringIO(out)) if stopped.value.code == 0 else stopped.value.code), err

    return run


@pytest.mark.parametrize("examined", [100, 1])
def test_the_least_known_tasks_come_first_and_once_each(run, model, clinic, monkeypatch, examined):
    monkeypatch.setattr(worklist, "_TASKS_EXAMINED", examined)
    chosen, _ = run("--model", model, "-n", "2")
    assert sorted(chosen["patient"]) == ["p3", "p8"]
    assert chosen.columns.tolist() == ["patient", "day", "pain", "row", "score"]
    assert (
        chosen[["patient", "day"]].values.tolist()
        == clinic.loc[chosen["row"] - 2, ["patient", "day"]].values.tolist()
    )


@pytest.mark.parametrize("strategy", ["variance", "entropy", "bald", "random", "thompson"])
def test_all_blank_rows_can_be_ranked(run, model, clinic, strategy):
    chosen, err = run("--model", model, "-n", "50", "--strategy", strategy)
    assert sorted(chosen["row"] - 2) == clinic.index[clinic["pain"].isna()].tolist()
    assert chosen["score"].is_monotonic_decreasing
    assert "only 18 are unlabelled" in err


def test_answers_count_as_labels(run):
    cells = {"patient": "p3", "day": "2", "pain": ""}
    write_answers(answers_path("clinic.csv"), [Answer("pain", 1.5, 20, cells)])
    chosen, err = run(*ROLES, "--kind", "regression", "--steps", "10", "-n", "1")
    assert chosen["patient"].tolist() == ["p8"]
    assert err.count("Answers read") == 1


def test_too_few_labels_for_a_prior(run, clinic):
    clinic.assign(pain=clinic["pain"].where(clinic.index < 4)).to_csv("clinic.csv", index=False)
    chosen, err = run(*ROLES)
    assert len(chosen) == 5
    assert "too few to learn a prior" in err


def test_texts_with_no_labels_get_one_of_each_kind(run, tmp_path):
    pd.DataFrame({"message": ["lost card", "send money", "new pin"] * 4}).to_csv("texts.csv", index=False)
    encoder = save_text_encoder(tmp_path / "encoder")
    chosen, _ = run("--text", "message", "--encoder", encoder, "-n", "3", data="texts.csv")
    assert chosen["message"].nunique() == 3


@pytest.mark.parametrize("command", ["suggest", "label"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Name the column to label"),
        (["--target", "pian"], "Did you mean 'pain'"),
        ([*ROLES, "--strategy", "varience"], "Did you mean 'variance'"),
        (["--target", "day"], "leave 'day' empty"),
        (["--target", "pain", "--method", "logistic"], "does not do regression"),
        ([*ROLES, "--head", "a"], "--model"),
    ],
)
def test_bad_input(run, command, flags, message):
    code, err = run(*flags, command=command)
    assert code == 2
    assert message in err
