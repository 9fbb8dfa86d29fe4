"""The commands that look at the labelled rows: check, explain and contrast."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fewbayes.cli.options import (
    ClusterOption,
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
from fewbayes.core.terminal import escaped_lines
from fewbayes.core.wording import counted


def check(
    data: Data,
    columns: Columns,
    learning: Learning,
    reading: Reading,
    model: ModelFile = None,
    output: TableOutput = None,
    level: Level = 0.9,
    cluster: ClusterOption = None,
) -> None:
    """Find labels that look wrong: list the labelled rows, the most surprising first.

    Example: fewbayes check clinic.csv --task patient --target score -o checked.csv
    """
    share(level, "--level")
    if cluster is not None:
        from fewbayes.cli.cluster import connected, folder_for

        folder = folder_for(output, data, model)
        with connected(cluster, data) as jobs:
            rows, suspects = jobs.check(data, model, folder, columns, learning, reading, level)
        return _report_suspects(rows, suspects, output)
    check_output(output, data, model)
    from fewbayes.api.checking import checked_rows
    from fewbayes.cli.opening import learn, open_data, open_model
    from fewbayes.cli.results import numbered, write_results
    from fewbayes.data.files.writing import check_table_path

    check_table_path(output)
    saved = open_model(model, columns, learning) if model else None
    table = open_data(data, reading, columns, saved)
    # `Prior.check` makes the same call, but a table without tasks has no prior.
    checked = checked_rows((saved or learn(table, columns, learning, Training()))._fitted, table, level)
    added = checked.iloc[:, table.cells.shape[1] :]
    write_results(
        numbered(table.take(table.cells.index.get_indexer(checked.index)), added), output, table.permissions
    )
    _report_suspects(len(checked), int(added.iloc[:, -1].sum()), output)


def _report_suspects(rows: int, suspects: int, output: Path | None) -> None:
    found = f"Checked {counted(rows, 'row')}, and found {counted(suspects, 'suspect')}."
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
    from fewbayes.cli.opening import learn_prior, open_with_prior
    from fewbayes.cli.results import draw
    from fewbayes.plots.pages import check_page_path

    if output:
        check_page_path(output)
    table, saved = open_with_prior("explain", data, model, columns, learning, reading)
    explanation = (saved or learn_prior(table, columns, learning, Training())).explain(table)
    if output:
        explanation.save(output)
        inform(f"Wrote {output}.")
    if plot:
        draw(explanation.plot(), plot, table.permissions)
    with standard_output():
        print(explanation)


def _pairs(flag: str, text: str) -> Any:
    return typer.Option(flag, metavar="COLUMN=VALUE", help=f"{text} Repeatable.", rich_help_panel="Answers")


def contrast(
    data: Data,
    *,
    first: Annotated[list[str], _pairs("--set", "The value whose effect is wanted.")],
    against: Annotated[list[str], _pairs("--against", "The value to compare it with.")],
    at: Annotated[list[str] | None, _pairs("--at", "A value for both sides.")] = None,
    level: Level = 0.9,
    model: ModelFile = None,
    columns: Columns,
    learning: Learning,
    reading: Reading,
) -> None:
    """Say how far the average target differs between two values of a column, with an interval.

    Example: fewbayes contrast trial.csv --task patient --target level --set arm=drug --against arm=placebo
    """
    share(level, "--level")
    a, b = (_setting([*each, *(at or ())]) for each in (first, against))
    from fewbayes.cli.contrast_words import in_words
    from fewbayes.cli.opening import learn_prior, open_with_prior, schema_of

    table, saved = open_with_prior("contrast", data, model, columns, learning, reading)
    a, b = (
        {table.header(name) if table.has(name) else name: value for name, value in each.items()}
        for each in (a, b)
    )
    prior = saved or learn_prior(table, columns, learning, Training())
    words = in_words(prior.contrast(table, a, b), schema_of(prior).target, a, b, level)
    with standard_output():
        print(escaped_lines(words))


def _setting(pairs: list[str]) -> dict[str, str]:
    """The values that COLUMN=VALUE pairs give, by column."""
    setting: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise InputError(f"{pair!r} does not say what to set. Write COLUMN=VALUE, such as arm=drug.")
        if name.casefold() in map(str.casefold, setting):
            raise InputError(
                f"Column {name!r} is set twice on one side. Give it one value on each, or one in --at."
            )
        setting[name] = value
    return setting
