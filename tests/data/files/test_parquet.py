"""Parquet as warehouses write it: tables with a log, parts that differ, and small files of many bytes."""

import sys
import zipfile

import deltalake
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fewbayes import InputError, read
from fewbayes.data.files.reading import open_table
from fewbayes.data.files.writing import write_table

SALES = pa.table({"shop": ["a b", "a b", "c"], "sold": [1, 2, 3]})


@pytest.fixture
def delta(tmp_path):
    deltalake.write_deltalake(tmp_path / "sales", SALES, partition_by=["shop"])
    later = SALES.set_column(1, "sold", pa.array([4, 5, 6]))
    deltalake.write_deltalake(tmp_path / "sales", later, partition_by=["shop"], mode="overwrite")
    return tmp_path / "sales"


def test_a_delta_table_is_read_through_its_log(delta):
    assert read(delta).sort_values("sold").to_dict("list") == {"shop": ["a b", "a b", "c"], "sold": [4, 5, 6]}


def test_a_delta_table_is_refused_by_name_without_its_package(delta, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match="Delta Lake table, which needs the extra 'delta'"):
        read(delta)


def test_a_damaged_log_is_an_error(delta):
    next(delta.glob("_delta_log/*1.json")).write_text('{"add": ')
    with pytest.raises(InputError, match="cannot be read as a Delta Lake table"):
        read(delta)


def test_a_partition_of_a_delta_table_and_a_folder_around_it_are_refused(delta):
    for folder in (delta / "shop=c", delta.parent):
        with pytest.raises(InputError, match="sales is a table in the Delta Lake format"):
            read(folder)


@pytest.mark.parametrize("given", [".", "data"])
@pytest.mark.parametrize(
    ("marker", "name"), [("metadata/v2.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")]
)
def test_iceberg_and_hudi_tables_are_refused_by_name(tmp_path, marker, name, given):
    for path in (tmp_path / marker, tmp_path / "data/part-0.parquet"):
        path.parent.mkdir()
        pq.write_table(SALES, path)
    with pytest.raises(InputError, match=f"in the {name} format"):
        read(tmp_path / given)


@pytest.mark.parametrize("other", [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())])
def test_parts_may_differ_in_whether_a_column_has_a_dictionary(tmp_path, other):
    for number, shop in enumerate([SALES["shop"].dictionary_encode(), SALES["shop"].cast(other)]):
        pq.write_table(SALES.set_column(0, "shop", shop), tmp_path / f"part-{number}.parquet")
    assert read(tmp_path).to_dict("list") == {name: 2 * cells for name, cells in SALES.to_pydict().items()}


def repeated(length, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["x" * length])


@pytest.mark.parametrize(
    "column",
    [
        repeated(100_000, 100_000),
        pa.ListArray.from_arrays([0, 100_000], repeated(100_000, 100_000)),
        pa.StructArray.from_arrays([repeated(100_000, 100_000), np.arange(100_000)], ["text", "number"]),
    ],
    ids=["texts", "list", "record"],
)
def test_one_text_repeated_to_ten_gigabytes_is_refused_without_the_memory(tmp_path, column):
    pq.write_table(pa.table({"text": column}), tmp_path / "small.parquet", store_schema=False)
    assert (tmp_path / "small.parquet").stat().st_size < 1e6
    with pytest.raises(InputError, match=r"once unpacked, holds 10,000,\d+,\d+ bytes"):
        read(tmp_path / "small.parquet")
    assert pa.default_memory_pool().max_memory() < 1e9


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_the_limit_on_bytes_holds_for_every_encoding(tmp_path, monkeypatch, encoding):
    path, texts = tmp_path / "small.parquet", pa.table({"text": ["x" * 1000] * 1000})
    pq.write_table(texts, path, compression="zstd", use_dictionary=False, column_encoding=encoding)
    monkeypatch.setattr("fewbayes.data.cells.limits.MOST_BYTES", 1_100_000)
    assert len(read(path)) == 1000
    monkeypatch.setattr("fewbayes.data.cells.limits.MOST_BYTES", 900_000)
    with pytest.raises(InputError, match="once unpacked"):
        read(path)


def test_a_workbooks_shared_text_counts_for_each_cell(tmp_path, monkeypatch):
    path = tmp_path / "small.xlsx"
    pd.DataFrame({"text": ["x" * 10_000] * 100}).to_excel(path, index=False, engine="xlsxwriter")
    with zipfile.ZipFile(path) as archive:
        assert sum(member.file_size for member in archive.infolist()) < 100_000
    monkeypatch.setattr("fewbayes.data.cells.limits.MOST_BYTES", 900_000)
    with pytest.raises(InputError, match="once unpacked, holds 1,000,00"):
        read(path)


def test_whole_numbers_of_128_bits_are_read_and_written(tmp_path):
    ids = [2**100, None, 2**100 + 1]
    frame = polars.DataFrame({"id": polars.Series(ids, dtype=polars.Int128), "dose": [1.5, 2, 3]})
    cells = open_table(frame).cells
    assert cells["id"].tolist() == ids
    write_table(cells, tmp_path / "out.jsonl")
    assert read(tmp_path / "out.jsonl")["id"].tolist() == ids
    write_table(cells, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["id"].to_pylist() == [each and str(each) for each in ids]
