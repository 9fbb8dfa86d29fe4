"""A command's table of results, and its picture. This imports PyTorch, so import it late."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from fewbayes.api.filling import beside
from fewbayes.cli.process import standard_output
from fewbayes.core.atomic import replacing
from fewbayes.core.feedback import inform, is_first_process
from fewbayes.data.cells.table import Table
from fewbayes.data.files.writing import write_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_results(results: pd.DataFrame, output: Path | None, permissions: int) -> None:
    """Write the table to `output`, or to standard output if that is None."""
    if is_first_process():
        with nullcontext() if output else standard_output():
            write_table(results, output, permissions)


def numbered(rows: Table, added: pd.DataFrame) -> pd.DataFrame:
    """The rows, then each one's number in the file, then the `added` columns."""
    numbers = {} if rows.row_numbers is None else {"row": rows.row_numbers}
    return beside(rows.cells, pd.concat([pd.DataFrame(numbers), added.reset_index(drop=True)], axis=1))


def draw(figure: "Figure", path: Path, permissions: int) -> None:
    with replacing(path, permissions) as temporary:
        figure.savefig(temporary, dpi=130)
    inform(f"Drew {path}.")
