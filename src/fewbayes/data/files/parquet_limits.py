"""Whether Parquet files are within the limits once unpacked, found without taking that memory.

The footer gives the size of most columns. It does not for texts that are stored once and referred to, or as
their difference from the one before, so those are counted.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

from fewbayes.data.cells.limits import MOST_BYTES, check_bytes, check_size

# The bytes that a value of each physical type takes in memory. For a text, that is its offset.
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "INT64": 8, "INT96": 12, "FLOAT": 4, "DOUBLE": 8, "BYTE_ARRAY": 4}
_BYTES_AT_ONCE = MOST_BYTES // 10  # so that measuring a file takes far less memory than the limit


def check_limits(name: str, parts: Sequence[Path]) -> None:
    from pyarrow.parquet import read_metadata

    check_bytes(name, sum(part.stat().st_size for part in parts))
    footers = [read_metadata(part) for part in parts]
    columns = max((each.num_columns for each in footers), default=0)
    check_size(name, sum(each.num_rows for each in footers), columns)
    name = f"{name}, once unpacked,"
    check_bytes(name, sum(_stated_size(footer) for footer in footers))
    for size in accumulate(chain.from_iterable(map(_sizes, parts, footers))):
        check_bytes(name, size)


def _chunks(footer: Any, column: int) -> list[Any]:
    return [footer.row_group(group).column(column) for group in range(footer.num_row_groups)]


def _stated_size(footer: Any) -> int:
    return sum(_stated_size_of(footer, column) for column in range(footer.num_columns))


def _stated_size_of(footer: Any, column: int) -> int:
    described = footer.schema.column(column)
    width = _WIDTHS.get(described.physical_type, described.length)
    return sum(max(each.total_uncompressed_size, width * each.num_values) for each in _chunks(footer, column))


def _sizes(part: Path, footer: Any) -> Iterator[int]:
    """The unpacked bytes of each column, or of each run of its rows."""
    from pyarrow.parquet import ParquetFile

    for column in range(footer.num_columns):
        described, stated = footer.schema.column(column), _stated_size_of(footer, column)
        encodings = {each for chunk in _chunks(footer, column) for each in chunk.encodings}
        is_text = described.physical_type == "BYTE_ARRAY"
        if is_text and "DELTA_BYTE_ARRAY" in encodings:
            # No text is longer than the whole of its stored chunk.
            longest = max(chunk.total_uncompressed_size for chunk in _chunks(footer, column))
            with ParquetFile(part, metadata=footer) as file:
                rows = max(1, _BYTES_AT_ONCE // longest)
                yield from (batch.nbytes for batch in file.iter_batches(rows, columns=[described.path]))
        elif is_text and any("DICTIONARY" in each for each in encodings):
            with ParquetFile(part, metadata=footer, read_dictionary=[described.path]) as file:
                for group in range(footer.num_row_groups):
                    read = file.read_row_group(group, [described.path])
                    yield sum(_decoded_size(chunk) for each in read.columns for chunk in each.chunks)
        else:
            yield stated


def _decoded_size(array: Any) -> int:
    from pyarrow import compute, types

    if types.is_dictionary(array.type):
        return compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if types.is_struct(array.type):
        return sum(map(_decoded_size, array.flatten()))
    return _decoded_size(array.values) if types.is_nested(array.type) else array.nbytes
