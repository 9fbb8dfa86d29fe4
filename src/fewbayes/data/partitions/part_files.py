"""A file, or a folder of Parquet or CSV parts, as a table in partitions. The workers read the rows."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask
import dask.dataframe
import numpy as np
import pandas as pd

from fewbayes.core.errors import InputError, listing
from fewbayes.core.note_filters import silenced
from fewbayes.core.permissions import permissions_from
from fewbayes.data.cells.limits import check_size
from fewbayes.data.cells.read_options import ReadOptions
from fewbayes.data.cells.table import Table
from fewbayes.data.files import parquet
from fewbayes.data.files.archives import ARCHIVES
from fewbayes.data.files.formats import read_table
from fewbayes.data.files.frames import text_dtype
from fewbayes.data.files.lake_tables import is_delta_table, refuse_lake_tables
from fewbayes.data.files.parquet_rows import Footer, common_schema, read_rows
from fewbayes.data.files.reading import reading
from fewbayes.data.files.summary_rows import without_summaries
from fewbayes.data.files.text_files import Stretch, read_stretch, stretches
from fewbayes.data.files.wide import lengthened
from fewbayes.data.partitions.layout import Layout, packed
from fewbayes.data.partitions.partitioned_table import PARTITION_ROWS, PartitionedTable
from fewbayes.data.partitions.reports import Reports

_PLAIN_TEXT = (".csv", ".tsv", ".part")  # the last is Dask's own
_TEXT = (*_PLAIN_TEXT, *(plain + packing for plain in _PLAIN_TEXT for packing in ARCHIVES))
_PARTITION_BYTES = 32 * PARTITION_ROWS  # a row of a task, a date and a few numbers takes about 32
_PACKING = 5  # about how many times smaller compressed text is


class Piece(NamedTuple):
    part: int
    share: float  # of a partition that it fills
    read: Callable[[], Table]


def open_parts(given: Path, options: ReadOptions) -> PartitionedTable:
    path = given.expanduser().absolute()
    with reading(given):
        files = _files(path)
        names = tuple(each.relative_to(path.parent).as_posix() for each in files)
        is_parquet = files[0].suffix.lower() in parquet.SUFFIXES
        head, pieces = (_of_parquet if is_parquet else _of_text)(path, files, names, options)
    with silenced():  # the first piece has the same notes
        empty = _finished(head).cells.iloc[:0].set_axis(pd.RangeIndex(0))
    layout = Layout(empty, path.name, names, options, path, head.delimiter, permissions_from(path, *files))
    groups, reports = list(_grouped(pieces)), Reports.new()
    read = reports.reporting(partial(_read_partition, layout), len(groups))
    jobs = [partial(read, each, number) for number, each in enumerate(groups)]
    with dask.config.set({"dataframe.convert-string": False}):
        rows = dask.dataframe.from_map(operator.call, jobs, meta=packed(empty, 0, 0), enforce_metadata=False)
    return PartitionedTable(rows, layout, reports)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if is_delta_table(path):
        raise InputError(f"{path.name} is a Delta Lake table. For --cluster, save its rows as Parquet parts.")
    refuse_lake_tables(path)
    typed, text = parquet.parts_in(path), parquet.parts_in(path, _TEXT)
    if typed and text:
        both = listing(each[0].relative_to(path).as_posix() for each in (typed, text))
        raise InputError(
            f"{path.name} holds both Parquet and CSV files, such as {both}. Keep one kind there."
        )
    if not (typed or text):
        raise InputError(f"{path.name} holds no Parquet or CSV parts, which --cluster reads.")
    return typed or text


def _of_parquet(
    path: Path, files: list[Path], names: Sequence[str], options: ReadOptions
) -> tuple[Table, list[Piece]]:
    keys = [parquet.keys_in(each.relative_to(path)) for each in files]
    footers = list(map(Footer.of, files, names, keys))
    schema, pieces = common_schema(footers), []
    check_size(path.name, 0, len(schema))
    for part, footer in enumerate(footers):
        # Parquet's numbers take twice the bytes of the same in text.
        whole = max(footer.rows / PARTITION_ROWS, footer.size / (2 * _PARTITION_BYTES))
        count = int(np.ceil(whole))
        for number in range(count if footer.rows else 0):
            rows = range(footer.rows * number // count, footer.rows * (number + 1) // count)
            read = partial(_parquet_rows, files[part], names[part], keys[part], schema, rows, options)
            pieces.append(Piece(part, whole / count, read))
    return _parquet_rows(files[0], names[0], keys[0], schema, range(0), options), pieces


def _parquet_rows(
    file: Path, name: str, keys: dict[str, str | None], schema: Any, rows: range, options: ReadOptions
) -> Table:
    cells = read_rows(file, name, keys, schema, rows)
    return without_summaries(Table(cells, name, options, file, np.arange(rows.start, rows.stop) + 1))


def _of_text(
    path: Path, files: list[Path], names: Sequence[str], options: ReadOptions
) -> tuple[Table, list[Piece]]:
    """Only plain text can be read from the middle. Any other file is one piece, within the usual limits."""
    shares = [
        each.stat().st_size / _PARTITION_BYTES * (_PACKING if each.suffix.lower() in ARCHIVES else 1)
        for each in files
    ]
    cut = dask.delayed(partial(stretches, options=options, characters=_PARTITION_BYTES), pure=False)
    (cuts,) = dask.compute(
        {
            part: cut(file)
            for part, file in enumerate(files)
            if shares[part] > 1 and file.suffix.lower() in (*_PLAIN_TEXT, ".txt")
        }
    )
    pieces = [
        Piece(part, min(shares[part], 1), partial(_text_rows, file, file.relative_to(path), stretch, options))
        for part, file in enumerate(files)
        for stretch in cuts.get(part, [None])
        if shares[part] or not any(shares)  # Spark writes a file of no bytes for an empty partition
    ]
    with silenced():
        return pieces[0].read(), pieces


def _text_rows(file: Path, within: Path, stretch: Stretch | None, options: ReadOptions) -> Table:
    try:
        table = read_stretch(file, options, stretch) if stretch else read_table(file, options)
    except InputError as error:  # files in different subfolders often have one name
        raise InputError(f"In {within.parent}: {error}") if within.parent.name else error from None
    keys = {name: value for name, value in parquet.keys_in(within).items() if not table.has(name)}
    return table.with_columns(
        {name: pd.array([value] * len(table), text_dtype()) for name, value in keys.items()}
    )


def _grouped(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """Successive pieces that together fill at most a partition."""
    group: list[Piece] = []
    filled = 0.0
    for piece in pieces:
        if group and filled + piece.share > 1:
            yield group
            group, filled = [], 0.0
        group.append(piece)
        filled += piece.share
    yield group


def _finished(table: Table) -> Table:
    return lengthened(table) if table.options.wide else table


def _read_partition(layout: Layout, pieces: list[Piece], number: int) -> pd.DataFrame:
    frames, headers = [], layout.table().headers
    for piece in pieces:
        with reading(name := layout.parts[piece.part], " Each worker must see it at the same path."):
            table = _finished(piece.read())
        frames.append(_in_columns(headers, table, name).set_axis(layout.empty.columns, axis=1))
    parts = np.repeat([piece.part for piece in pieces], list(map(len, frames)))
    filled = [each for each in frames if len(each)]
    return packed(pd.concat(filled) if filled else layout.empty, number, parts)


def _in_columns(headers: list[str], table: Table, name: str) -> pd.DataFrame:
    """A part may have its columns in another order, or in another case."""
    if table.headers != headers and (len(table.headers) != len(headers) or not all(map(table.has, headers))):
        raise InputError(
            f"{name} has the columns {listing(table.headers, 30)}, and the first part has "
            f"{listing(headers, 30)}. Give every part the same header."
        )
    cells = (
        table.cells if table.headers == headers else table.cells.iloc[:, list(map(table.position, headers))]
    )
    return cells.set_axis(pd.Index(np.asarray(table.row_numbers)))
