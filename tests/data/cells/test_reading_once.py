"""Each column is parsed once, its parts share the result, and no reading outlives its cells."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fewbayes.core.errors import InputError
from fewbayes.data.cells import dates, numbers, words
from fewbayes.data.cells.numbers import finite_numbers
from fewbayes.data.cells.read_options import ReadOptions
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.horizon import with_horizon
from fewbayes.data.columns.regular_table import regularised
from fewbayes.data.columns.roles import Roles
from fewbayes.data.columns.schema_inference import infer_schema
from fewbayes.data.files.reading import open_table


@pytest.fixture
def parses(monkeypatch):
    """How often each parser was called, by its name and arguments."""
    calls = Counter()

    def count(module, name):
        parse = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: calls.update([(name, *given)]) or parse(*given))

    count(words, "spelling")
    count(numbers, "_parse_plain")
    count(numbers, "_parse_number")
    count(dates, "_parse_date")
    return calls


def untidy(saved, days):
    """No two columns share a cell, so that a repeated parse is of one column."""
    lines = [
        f"Shop {shop};{date:%d/%m/%Y};{row % 37},5 kg;{('sun', 'Sun', 'rain')[row % 3]};{row % 53},25"
        for shop in "KLM"
        for row, date in enumerate(pd.date_range("2024-01-01", periods=days), ord(shop))
        if row % 10 or shop == "K"
    ]
    return open_table(saved("\n".join(["shop;date;load;sky;sales", *lines])))


def read_everything(schema, table):
    for read in (schema.inputs, schema.targets, schema.tasks, schema.times, schema.sides, schema.groupings):
        read(table)


@pytest.mark.parametrize("days", [20, 800])
def test_a_table_and_its_parts_parse_each_cell_once(saved, parses, days):
    table = untidy(saved, days)
    schema = infer_schema(table, Roles("sales", "shop"))
    part = table.take(np.arange(len(table))[::-2])
    for rows in (table, table, part, part.take([0, 1]), part.blanked("sales", 3), table.restricted_to(0o600)):
        read_everything(schema, rows)
    assert parses["spelling", "02/01/2024"] == parses["_parse_date", "02/01/2024"] == 1
    assert parses["_parse_number", "3,5 kg", "kg"] == 1
    assert max(parses.values()) == 1


def test_a_table_with_further_rows_parses_only_their_numbers_and_dates(saved, parses):
    table = untidy(saved, 20)
    schema = infer_schema(table, Roles("sales", "shop", absent="zero"))
    for longer in (regularised(schema, table).table, with_horizon(schema, table, 2)):
        assert len(longer) > len(table)
        read_everything(schema, longer)
    assert parses["_parse_date", "02/01/2024"] == parses["_parse_number", "3,5 kg", "kg"] == 1


def table_of(*cells):
    return Table(pd.DataFrame({"x": list(cells)}))


@pytest.mark.parametrize("is_read_first", [False, True])
@pytest.mark.parametrize("cells", [["1,5", "2,5"], [1.5, 2.5]])
def test_changed_cells_are_read_afresh(cells, is_read_first):
    whole = table_of(*cells)
    part = whole.take([1, 0])
    smaller = part.take([0])
    if is_read_first:
        assert finite_numbers(part, "x").tolist() == [2.5, 1.5]
    assert finite_numbers(part.with_columns({"X": ["3,5", "1,5"]}), "x").tolist() == [3.5, 1.5]
    assert finite_numbers(replace(part, cells=part.cells.assign(x=4)), "x").tolist() == [4, 4]
    assert finite_numbers(part, "x").tolist() == [2.5, 1.5]
    assert finite_numbers(smaller, "x").tolist() == [2.5]
    assert finite_numbers(whole, "x").tolist() == [1.5, 2.5]


def test_other_options_give_another_reading():
    table = table_of("1.000", "2.000")
    assert finite_numbers(table, "x").tolist() == [1, 2]
    assert finite_numbers(replace(table, options=ReadOptions(decimal=",")), "x").tolist() == [1000, 2000]


def test_a_caller_may_edit_the_numbers_that_it_gets():
    table = table_of("1,5", "2,5")
    finite_numbers(table, "x")[:] = 0
    assert finite_numbers(table, "x").tolist() == [1.5, 2.5]


@pytest.mark.parametrize("fault", ["soon", "5%", [1]])
def test_a_part_is_refused_only_for_its_own_cells(fault):
    table = table_of("12,5", fault, "2,5")
    assert finite_numbers(table.take([2, 0]), "x").tolist() == [2.5, 12.5]
    with pytest.raises(InputError, match="'x'"):
        finite_numbers(table.take([0, 1]), "x")
