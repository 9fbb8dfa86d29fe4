import json

import pandas as pd
import pytest
from PIL import Image

from fewbayes import InputError
from fewbayes.data.files.reading import open_table
from fewbayes.labelling.answers import (
    Answer,
    RowTexts,
    answered_kind,
    answers_path,
    with_answers,
    with_column,
    write_answers,
)


def answer(path, target, labels):
    cells = RowTexts(with_column(open_table(path), target))
    answers = [Answer(target, label, row, cells.row(row)) for row, label in labels.items()]
    write_answers(answers_path(path), answers)


def labels(path, target="y"):
    table = with_answers(open_table(path), path, target)
    words = table.words(target)
    return [words.distinct[code] for code in words.codes]


@pytest.fixture
def data(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("x,y\na,cat\nb,\nc,\nc,\n")
    answer(path, "y", {1: "dög", 2: None, 3: "eel"})
    return path


def test_answers_fill_their_own_rows_and_skips_fill_none(data):
    assert labels(data) == ["cat", "dög", "", "eel"]
    assert labels(data, "Y") == ["cat", "dög", "", "eel"]
    assert answered_kind(data, "y") == "classification"


def test_answers_about_another_target_are_passed_over(data):
    table = open_table(data)
    assert with_answers(table, data, "x") is table
    assert answered_kind(data, "x") is None


def test_answers_follow_rows_that_move(data, caplog):
    data.write_text("new,y,x\n1,,z\n2,,c\n3,,c\n4,,b\n5,cat,a\n")
    assert labels(data) == ["", "eel", "", "dög", "cat"]
    assert "Not used" not in caplog.text


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ("x,y\na,cat\nother,\nc,\nc,\n", ["cat", "", "", "eel"]),
        ("x,y\na,cat\nb,own\nc,\nc,\n", ["cat", "own", "", "eel"]),
        ("x,y\na,cat\nb,\nc,\nc,own\nc,\n", ["cat", "dög", "", "own", ""]),
        ("renamed,y\na,cat\nb,\nc,\nc,\n", ["cat", "", "", ""]),
        ("x,y\na,cat\n", ["cat"]),
    ],
)
def test_an_answer_whose_row_has_changed_is_not_used(data, caplog, changed, expected):
    data.write_text(changed)
    assert labels(data) == expected
    assert "Not used" in caplog.text


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ("x,y\na,\nb,\nb,\n", ["cat", "", "eel"]),
        ("x,y\nb,\nb,\na,\n", ["", "", "cat"]),  # which b was the eel?
    ],
)
def test_answers_outlive_a_column_while_their_rows_can_be_told_apart(data, changed, expected):
    data.write_text("x,note,y\na,1,\nb,2,\nb,3,\n")
    answer(data, "y", {0: "cat", 2: "eel"})
    data.write_text(changed)
    assert labels(data) == expected


def test_an_answer_copied_into_the_data_needs_no_note(data, caplog):
    data.write_text("x,y\na,cat\nb,dög\nc,\nc,eel\n")
    assert labels(data) == ["cat", "dög", "", "eel"]
    assert "Not used" not in caplog.text


def test_numbers_join_a_file_with_decimal_commas(tmp_path):
    from fewbayes.data.cells.numbers import finite_numbers

    path = tmp_path / "data.csv"
    path.write_text("x;y\n1;2,5\n2;\n3;NA\n")
    answer(path, "y", {1: 1.234, 2: 7.0})
    assert finite_numbers(with_answers(open_table(path), path, "y"), "y").tolist() == [2.5, 1.234, 7]
    assert answered_kind(path, "y") == "regression"


def test_a_typed_file_takes_a_new_class_and_a_new_column(tmp_path):
    path = tmp_path / "data.parquet"
    pd.DataFrame({"x": [0.5, 1.5], "y": pd.Categorical(["a", None])}).to_parquet(path)
    answer(path, "y", {1: "b"})
    assert labels(path) == ["a", "b"]
    answer(path, "z", {0: "c"})
    assert labels(path, "z") == ["c", ""]


def test_a_folder_can_be_named_from_anywhere(tmp_path, monkeypatch):
    (folder := tmp_path / "photos").mkdir()
    for name in ("a.png", "b.png"):
        Image.new("RGB", (4, 4)).save(folder / name)
    answer(folder, "label", {1: "cat"})
    monkeypatch.chdir(folder)
    assert labels(".", "label") == ["", "cat"]


@pytest.mark.parametrize(
    "line",
    ["{", "[1]", '{"target": "y"}', json.dumps({"target": "y", "answer": [], "position": 1, "cells": {}})],
)
def test_a_damaged_line_is_named(data, line):
    with answers_path(data).open("a") as file:
        file.write(line)
    with pytest.raises(InputError, match=r"answers\.jsonl, line 4"):
        labels(data)
