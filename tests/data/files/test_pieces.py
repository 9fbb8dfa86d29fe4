"""A large file is read in pieces, which together are the file."""

import numpy as np
import pandas as pd
import pytest

from fewbayes.data.cells.read_options import ReadOptions
from fewbayes.data.files.parquet_rows import Footer, common_schema, read_rows
from fewbayes.data.files.text_files import read_delimited, read_stretch, stretches

ROWS = range(900)
TEXTS = {
    "plain": "a,b\n" + "".join(f"{n},x\n" for n in ROWS),
    "titled, with empty lines": "Sales\r\n\r\na;b;c\r\n" + "".join(f"{n};é;1,5\r\n\r\n" for n in ROWS),
    "breaks in cells": "a,b\n" + "".join(f'{n},"x\n{n},""y""\r\nz"\n' for n in ROWS),
    "quotes as text": "a,b\n" + "".join(f'{n},5" pipe\n' for n in ROWS),
    "tabs, with quotes left open": "a\tb\n" + "".join(f"{n}\t{chr(34) * (n % 3 > 0)}x\n" for n in ROWS),
    "no last line break": "a,b\n" + "\n".join(f"{n},x" for n in ROWS),
}


@pytest.mark.parametrize("encoding", [None, "utf-16"])
@pytest.mark.parametrize("kind", TEXTS)
def test_stretches_of_text_hold_every_row_once_under_its_number(tmp_path, kind, encoding):
    path, options = tmp_path / "long.csv", ReadOptions(encoding=encoding)
    path.write_bytes(TEXTS[kind].encode(encoding or "utf-8-sig"))
    whole = read_delimited(path, options)
    pieces = [read_stretch(path, options, each) for each in stretches(path, options, 700)]
    assert len(pieces) > 2
    assert pd.concat([each.cells for each in pieces], ignore_index=True).equals(whole.cells)
    assert np.concatenate([each.row_numbers for each in pieces]).tolist() == whole.row_numbers.tolist()


@pytest.mark.parametrize("rows", [range(0), range(0, 7), range(95, 305), range(300, 400), range(899, 900)])
def test_rows_of_parquet_are_found_across_its_groups(tmp_path, rows):
    pd.DataFrame({"a": ROWS}).to_parquet(path := tmp_path / "long.parquet", row_group_size=100)
    schema = common_schema([Footer.of(path, path.name, {})])
    assert read_rows(path, path.name, {}, schema, rows)["a"].tolist() == list(rows)
