"""The flags that describe columns and ask questions give what Python gives."""

import io
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from clinic import blanked, clinic, clinic_prior, graded, graded_prior

import fewbayes

SAVED = "predict clinic.csv --model prior.fewbayes"
NUMBERS = ["prediction", "std", "lower", "upper"]


def printed(shell, line):
    return pd.read_csv(io.StringIO(shell(line).out))


def shops():
    rng = np.random.default_rng(0)
    shop, month = np.indices((6, 12)).reshape(2, -1)
    sold = rng.poisson(rng.uniform(20, 60, 6)[shop] + month)
    return pd.DataFrame(
        {
            "town": shop // 2,
            "shop": shop % 2,
            "till": rng.integers(3, size=72),
            "month": month + 1,
            "sold": sold,
        }
    )


@cache
def shops_prior():
    return fewbayes.fit(
        shops(),
        task=["town", "shop"],
        target="sold",
        time="month",
        kind="count",
        categories=["till"],
        steps=2,
    )


def test_above_adds_one_column(shell):
    plain, asked = printed(shell, SAVED), printed(shell, f"{SAVED} --above 55")
    assert list(asked) == [*plain, "p_above"]
    np.testing.assert_allclose(asked["p_above"], clinic_prior().predict("clinic.csv").prob_above(55))


@pytest.mark.parametrize(("flags", "by"), [("--total", None), ("--total-by drug", "drug")])
def test_totals_replace_the_rows_and_can_be_asked_about(shell, flags, by):
    expected = clinic_prior().predict("clinic.csv").total(by)
    limit = round(expected.mean[0])
    found = printed(shell, f"{SAVED} {flags} --level 0.5 --above {limit}")
    assert list(found) == [*([by] if by else []), *NUMBERS, "p_above"]
    assert by is None or found[by].tolist() == ["active", "placebo"]
    np.testing.assert_allclose(found[NUMBERS], expected.to_frame(0.5))
    np.testing.assert_allclose(found["p_above"], expected.prob_above(limit))


def test_columns_and_a_horizon_reach_the_model(shell):
    shops().to_csv("shops.csv", index=False)
    roles = "--task town --task shop --target sold --time month --kind count --category till"
    found = printed(shell, f"predict shops.csv {roles} --steps 2 --horizon 2")
    assert found[["town", "shop", "month"]].to_numpy().tolist() == [
        [town, shop, month] for town in range(3) for shop in range(2) for month in (13, 14)
    ]
    np.testing.assert_allclose(found[NUMBERS], shops_prior().fill(shops(), horizon=2)[NUMBERS], rtol=1e-5)
    shops_prior().save("shops.fewbayes")
    assert printed(shell, f"predict shops.csv {roles} --model shops.fewbayes --horizon 1").shape == (6, 9)


def test_one_series_needs_no_task_column(shell):
    Path("one.csv").write_text("week,level\n1,10.9\n2,11.6\n3,13.9\n")
    found = printed(shell, "predict one.csv --target level --time week --horizon 3 --plot one.png")
    assert found["week"].tolist() == [4, 5, 6]
    assert found["upper"].iloc[-1] > 18  # the rise may go on


@pytest.mark.usefixtures("rough_fits")
def test_bounds_may_be_negative_and_hold_the_intervals(shell):
    table = pd.read_csv("clinic.csv")
    table.assign(score=np.tanh((table["score"] - 55) / 4).round(3)).to_csv("mood.csv", index=False)
    found = printed(shell, "predict mood.csv --task patient --target score --bounds -1 1 --steps 1")
    assert found[["lower", "upper"]].abs().max(axis=None) <= 1


@pytest.mark.parametrize("flags", ["--task patient", "--ignore patient", "--task patient --target week"])
def test_a_table_with_no_blanks_is_refused_before_fitting(shell, monkeypatch, flags):
    monkeypatch.delattr("fewbayes.api.fitting.fit")
    monkeypatch.delattr("fewbayes.api.fitting.adapt")
    clinic(6).to_csv("full.csv", index=False)
    assert "Nothing to predict" in shell(f"predict full.csv --target score {flags}", status=2).err


@pytest.mark.usefixtures("rough_fits", "blank_pictures")
def test_several_targets_get_a_model_columns_and_a_plot_each(shell):
    whole = clinic(6)
    table = blanked(whole, 6).assign(pulse=blanked(whole, 7)["score"] * -2)
    table.loc[0, "pulse"] = None
    table.to_csv("two.csv", index=False)
    line = "predict two.csv --task patient --steps 1 --kind regression --target pulse"
    both, alone = (
        printed(shell, f"{line} {more}") for more in ("--target score --plot p.png", "--ignore score")
    )
    assert list(both) == [*table, *(f"{name}_{each}" for name in ("pulse", "score") for each in NUMBERS)]
    assert both["week"].tolist() == table["week"][table.isna().any(axis=1)].tolist()
    for name in ("pulse", "score"):
        assert both[f"{name}_prediction"].notna().equals(both[name].isna())
        assert Path(f"p-{name}.png").exists()
    np.testing.assert_allclose(both["pulse_upper"].dropna(), alone["upper"])


@pytest.mark.usefixtures("rough_fits")
def test_a_wide_sheet_gives_what_the_long_one_does(shell):
    long = shops().assign(shop=np.repeat(list("abcdef"), 12))[["shop", "month", "sold"]]
    long.loc[long.index % 24 == 11, "sold"] = None
    long.set_axis(["shop", "time", "value"], axis=1).to_csv("long.csv", index=False)
    long.pivot(index="shop", columns="month", values="sold").add_prefix("month ").to_csv("wide.csv")
    assert "--wide" in shell("predict wide.csv --task shop", status=2).err
    shell("fit wide.csv --task shop --wide --kind regression --steps 1 -o wide.fewbayes")
    wide, long = (
        printed(shell, f"predict {data} --model wide.fewbayes") for data in ("wide.csv --wide", "long.csv")
    )
    assert len(wide) == 3
    pd.testing.assert_frame_equal(wide, long)


def test_a_negative_code_for_missing_is_named_and_then_read_as_a_blank(shell):
    pd.read_csv("clinic.csv").fillna(-999).to_csv("coded.csv", index=False)
    line = "predict coded.csv --model prior.fewbayes"
    assert "--missing" in shell(line, status=2).err
    assert printed(shell, f"{line} --missing -999")[NUMBERS].equals(printed(shell, SAVED)[NUMBERS])


def test_check_puts_an_outlier_first_with_its_row_in_the_file(shell):
    table = clinic(12)
    table.loc[20, "score"] += 15
    table.to_csv("outlier.csv", index=False)
    said = shell("check outlier.csv --model prior.fewbayes -o checked.csv").err
    found = pd.read_csv("checked.csv")
    assert list(found) == [*table, "row", "prediction", "lower", "upper", "p_value", "suspect"]
    assert found.loc[found["suspect"], "row"].tolist() == [found["row"][0]] == [22]
    assert "Checked 96 rows, and found 1 suspect." in said


def test_explain_prints_sentences_and_writes_its_page(shell):
    clinic().to_csv("clinic.csv", index=False)
    said = shell("explain clinic.csv --model prior.fewbayes -o why.html").out
    assert "week" in said
    assert "drug" in Path("why.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{SAVED} --horizon 0", "--horizon is 0"),
        (f"{SAVED} --above nan", "--above is nan"),
        (f"{SAVED} --total --conformal", "not of totals"),
        (f"{SAVED} --total-by drugs", "Did you mean 'drug'"),
        (f"{SAVED} --task ward --task patient", "made with --task patient, not --task ward --task patient"),
        (f"{SAVED} --bounds 0 100", "made with no --bounds"),
        (f"{SAVED} --category week", "made with no --category week"),
        (f"{SAVED} --target score --target week", "--model is for one target"),
        ("predict clinic.csv --target score --target Score", "one column twice"),
        ("predict graded.csv --model graded.fewbayes --total", "classes"),
        ("predict graded.csv --model graded.fewbayes --above 1", "classes"),
        ("explain clinic.csv --model prior.fewbayes -o why.csv", ".html"),
        ("check clinic.csv --model prior.fewbayes -o clinic.csv", "would replace"),
    ],
)
def test_a_question_that_has_no_answer_is_refused(shell, line, message):
    if "graded" in line:
        blanked(graded(clinic(3)), 4, "grade").to_csv("graded.csv", index=False)
        graded_prior().save("graded.fewbayes")
    printed = shell(line, status=2)
    assert (printed.out, message in printed.err) == ("", True), printed.err


def test_contrast_says_in_a_sentence_what_python_gives(shell):
    line = "contrast clinic.csv --model prior.fewbayes --set Drug=active --against drug=placebo --at week=5"
    found = clinic_prior().contrast(
        "clinic.csv", {"drug": "active", "week": 5}, {"drug": "placebo", "week": 5}
    )
    said = shell(line).out
    assert f"rather than drug = placebo, at week = 5, score is {-found.mean[0]:.2f} lower" in said
    assert "an association, unless drug was assigned at random" in said
    assert "'active', 'placebo'" in shell(line.replace("=active", "=none"), 2).err
    assert "COLUMN=VALUE" in shell(line.replace("=5", ""), 2).err
    assert "set twice" in shell(f"{line} --set week=2", 2).err


def test_update_gives_a_prior_further_tasks_once(shell):
    clinic(5, seed=3).to_csv("more.csv", index=False)
    shell("update prior.fewbayes more.csv -o prior.fewbayes")
    assert "Updated with 40 labelled rows of 5 tasks" in fewbayes.load("prior.fewbayes").summary
    assert "already seen 5 tasks" in shell("update prior.fewbayes more.csv -o prior.fewbayes", 2).err


def test_totals_may_be_by_several_columns(shell):
    found = printed(shell, f"{SAVED} --total-by drug --total-by patient")
    total = clinic_prior().predict("clinic.csv").total(["drug", "patient"])
    assert found.columns[:2].tolist() == ["drug", "patient"]
    np.testing.assert_allclose(found["prediction"], total.mean, rtol=1e-4)
