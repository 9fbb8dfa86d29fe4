"""The commands that look at the labelled rows: check and explain."""

from pathlib import Path
from typing import Annotated

import typer

from fewbayes.cli.options import (
    Columns,
    Data,
    Learning,
    Level,
    ModelFile,
    PlotOutput,
    Reading,
    TableOutput,
    Training,
    check_output,
    check_plot,
)
from fewbayes.cli.process import standard_output
from fewbayes.core.arguments import share
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform
from fewbayes.core.wording import counted


def check(
    data: Data,
    columns: Columns,
    learning: Learning,
    reading: Reading,
    model: ModelFile = None,
    output: TableOutput = None,
    level: Level = 0.9,
) -> None:
    """Find labels that look wrong: list the labelled rows, the most surprising first.

    Example: fewbayes check clinic.csv --task patient --target score -o checked.csv
    """
    check_output(output, data, model)
    share(level, "--level")
    from fewbayes.api.checking import checked_rows
    from fewbayes.cli.opening import learn, open_data, open_model
    from fewbayes.cli.results import numbered, write_results
    from fewbayes.data.files.writing import check_table_path

    check_table_path(output)
    saved = open_model(model, columns, learning) if model else None
    table = open_data(data, reading, columns, saved)
    # As `Prior.check`, which a table without tasks has no prior to call.
    checked = checked_rows((saved or learn(table, columns, learning, Training()))._fitted, table, level)
    added = checked.iloc[:, table.cells.shape[1] :]
    write_results(
        numbered(table.take(table.cells.index.get_indexer(checked.index)), added), output, table.permissions
    )
    suspects = int(added.filter(regex="suspect$").iloc[:, 0].sum())
    found = f"Checked {counted(len(checked), 'row')}, and found {counted(suspects, 'suspect')}."
    inform(found + (f" Wrote {output}." if output else ""))


def explain(
    data: Data,
    columns: Columns,
    learning: Learning,
    reading: Reading,
    model: ModelFile = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The HTML page to write.")
    ] = None,
    plot: PlotOutput = None,
) -> None:
    """Say which columns matter and how, which tasks stand out, and how much is noise.

    Example: fewbayes explain clinic.csv --task patient --target score -o why.html
    """
    check_output(output, data, model)
    check_plot(plot, data, model, output)
    from fewbayes.api.posterior import Posterior
    from fewbayes.cli.opening import has_tasks, learn_prior, open_data, open_model
    from fewbayes.cli.results import draw
    from fewbayes.plots.pages import check_page_path

    if output:
        check_page_path(output)
    saved = open_model(model, columns, learning) if model else None
    if isinstance(saved, Posterior):
        raise InputError(
            f"{model} has been adapted to one task. To explain, give a prior from `fewbayes fit`."
        )
    table = open_data(data, reading, columns, saved)
    if not (saved or has_tasks(table, columns)):
        raise InputError("`explain` learns from related tasks: name the column that groups rows with --task.")
    explanation = (saved or learn_prior(table, columns, learning, Training())).explain(table)
    if output:
        explanation.save(output)
        inform(f"Wrote {output}.")
    if plot:
        draw(explanation.plot(), plot, table.permissions)
    with standard_output():
        print(explanation)
