"""What is written can be read back, and users' text stays text."""

import csv
import json
import sys
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewbayes.core.errors import InputError
from fewbayes.data.files.formulas import guarded, unguarded
from fewbayes.data.files.reading import read
from fewbayes.data.files.writing import check_table_path, write_table

FRAME = pd.DataFrame(
    {
        "id": ["007", "7", "8"],
        "=remark": ["=1+1", 'é, "x"\ry', "http://example.org"],
        "day": pd.to_datetime(["2024-03-14 00:00", None, "2024-03-15 08:30"]).as_unit("us"),
        "ill": [True, False, True],
        "prediction": [1.25e-20, np.nan, -3.5],
    }
)


@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".xlsx", ".parquet", ".jsonl"])
def test_every_format_reads_back(tmp_path, suffix):
    write_table(FRAME, tmp_path / f"out{suffix}")
    pd.testing.assert_frame_equal(read(tmp_path / f"out{suffix}"), FRAME, check_exact=True)


def test_standard_output_gets_csv(capsys):
    write_table(pd.DataFrame({"id": ["007"], "x": [" 1.50"]}, index=[9]), None)
    assert capsys.readouterr().out == "id,x\n007, 1.50\n"


def test_a_workbook_has_no_formulas(tmp_path):
    write_table(FRAME, tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["B"]
    assert [(cell.value, cell.data_type) for cell in cells[:2]] == [("=remark", "s"), ("=1+1", "s")]


FORMULAS = ["=1+1", "+1+1", "-A1+1", "@A1", "-1-1", "＝1", "'=1", "''@A1", "-5 kg"]
HARMLESS = ["-5", "+5", "-1.5e-3", "-1.234,5", "-5%", "-$5", "--", "'tis", "'-5", "a=1", "''"]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("suffix", [".csv", ".tsv", None])
def test_formulas_get_an_apostrophe_which_reading_takes_off(tmp_path, capsys, suffix, dtype):
    frame = pd.DataFrame({"=text": pd.Series(FORMULAS + HARMLESS, dtype=dtype), "'@number": -5})
    path = tmp_path / f"out{suffix or '.csv'}"
    write_table(frame, suffix and path)
    if suffix is None:
        path.write_text(capsys.readouterr().out, encoding="utf-8")
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file, delimiter="\t" if suffix == ".tsv" else ",")
    assert header == ["'=text", "''@number"]
    assert rows == [[text, "-5"] for text in [f"'{each}" for each in FORMULAS] + HARMLESS]
    assert read(path).to_dict("list") == frame.to_dict("list")


def test_a_guard_after_a_spaced_delimiter_is_taken_off(tmp_path):
    (tmp_path / "spaced.csv").write_text("id, note\n1, '=2\n")
    assert read(tmp_path / "spaced.csv")["note"].tolist() == ["=2"]


@given(st.text("'=+-@ 1a.\t"))
def test_any_text_comes_back_from_its_guard(text):
    assert unguarded(guarded(text)) == text


def test_a_line_break_in_a_cell_starts_no_row_on_standard_output(capsys):
    write_table(pd.DataFrame({"text": ["a\r=1+1", "b\r\n=2", "\t=3"]}), None)
    assert capsys.readouterr().out == 'text\n"a\r=1+1"\n"b\r\n=2"\n\'\t=3\n'


def test_only_a_terminal_gets_control_characters_escaped(capsys, monkeypatch):
    frame = pd.DataFrame({"\x1b[2Jname": ["a\x07\x9b\nb"]})
    write_table(frame, None)
    assert capsys.readouterr().out == '\x1b[2Jname\n"a\x07\x9b\nb"\n'
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    write_table(frame, None)
    assert capsys.readouterr().out.splitlines() == [r"\x1b[2Jname", r"a\x07\x9b\nb"]


def test_decimals_stay_numbers_with_all_their_digits(tmp_path):
    long = Decimal("12345678901234567890.123")
    frame = pd.DataFrame({"kg": [Decimal("58.400"), None, long], "all": [np.array([Decimal("1E+2")])] * 3})
    write_table(frame, tmp_path / "out.jsonl")
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert lines[0] == '{"kg": 58.400, "all": [100]}'
    assert [json.loads(line, parse_float=Decimal)["kg"] for line in lines[1:]] == [None, long]
    write_table(frame[["kg"]], tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [cell.value for cell in cells[1:]] == [58.4, None, str(long)]


@pytest.mark.parametrize(
    ("ids", "stored"),
    [([2**64 - 1, None, 3], "uint64"), ([2**63, None, -1], "string"), ([2**99, None], "string")],
)
def test_parquet_takes_whole_numbers_beyond_its_signed_ones(tmp_path, ids, stored):
    write_table(pd.DataFrame({"id": pd.Series(ids, dtype=object)}), tmp_path / "out.parquet")
    column = pyarrow.parquet.read_table(tmp_path / "out.parquet")["id"]
    assert stored in str(column.type)
    assert [each and int(each) for each in column.to_pylist()] == ids


def test_plain_numerals_become_numbers_where_the_format_has_types(tmp_path):
    typed = {"a": ["3", ""], "b": ["1.5", "2"], "c": ["007", "7"], "d": ["1.000", "2"], "e": ["1.1", "1.10"]}
    write_table(pd.DataFrame(typed), tmp_path / "out.jsonl")
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert first == {"a": 3, "b": 1.5, "c": "007", "d": "1.000", "e": "1.1"}


def test_parquet_takes_a_column_of_mixed_cells(tmp_path):
    write_table(pd.DataFrame({"id": [7, "x", ""], "dose": [1, 2.5, ""]}), tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet")[:2].to_dict("list") == {
        "id": ["7", "x"],
        "dose": [1, 2.5],
    }


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "out.xlsx").write_text("old")
    with pytest.raises(InputError, match="too long"):
        write_table(pd.DataFrame({"text": ["a" * 40_000]}), tmp_path / "out.xlsx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("name", "message"), [("out.doc", "'.csv'"), ("absent/out.csv", "does not exist")])
def test_a_hopeless_destination_is_refused_early(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        check_table_path(tmp_path / name)
