"""The most that a table may hold: well above real use, and checked before the costly work."""

from fewbayes.core.errors import InputError

# These limits are budgets of memory.
MOST_ROWS = 5_000_000
MOST_COLUMNS = 10_000
MOST_CELLS = 100_000_000  # rows × columns, checked both as read and after categories are coded
MOST_BYTES = 2_000_000_000  # of a file, checked both before and after unpacking
MOST_CLASSES = 10_000
MOST_STEPS_AHEAD = 100_000  # over ten years of hours
BLOCK_BYTES = 2**20  # a file whose size is in question is read in blocks, which bounds the memory
_ADVICE = (
    "Split it, or take a sample. With --cluster local, or a Dask DataFrame in Python, "
    "`fit`, `predict` and `check` take a table of any number of tasks."
)


def check_size(name: str, rows: int, columns: int, unit: str = "columns") -> None:
    if rows > MOST_ROWS:
        raise InputError(f"{name} has more than the limit of {MOST_ROWS:,} rows. {_ADVICE}")
    if columns > MOST_COLUMNS:
        raise InputError(f"{name} has {columns:,} {unit}; the limit is {MOST_COLUMNS:,}. Remove some.")
    if rows * columns > MOST_CELLS:
        raise InputError(
            f"{name} has more than the limit of {MOST_CELLS:,} cells ({rows:,} rows or more, "
            f"by {columns:,} {unit}). Remove columns, or rows. {_ADVICE}"
        )


def check_bytes(name: str, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(f"{name} holds {size:,} bytes or more; the limit is {MOST_BYTES:,}. {_ADVICE}")
