"""The command that compares methods with simple baselines."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fewbayes.cli.options import Columns, Data, Reading, check_output
from fewbayes.cli.process import standard_output
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform, note

if TYPE_CHECKING:
    from fewbayes.evaluation.report.tables import TextTable


def compare(
    data: Data,
    columns: Columns,
    reading: Reading,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The HTML report to write.")
    ] = None,
    methods: Annotated[
        list[str] | None,
        typer.Option(
            "--methods",
            "--method",
            metavar="NAMES",
            help="Such as auto,maml, or all. Default: auto and two others.",
        ),
    ] = None,
    shots: Annotated[
        list[str] | None, typer.Option(metavar="COUNTS", help="Numbers of labels to score at, such as 1,5.")
    ] = None,
    split: Annotated[
        str, typer.Option(metavar="HOW", help="'tasks' scores new tasks, and 'future' scores forecasts.")
    ] = "tasks",
    horizon: Annotated[
        int | None, typer.Option(metavar="N", help="With --split future: the steps ahead to score.")
    ] = None,
    ways: Annotated[int | None, typer.Option(metavar="N", help="Classes in each episode of a pool.")] = None,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="The time limit for the whole run.")] = 120,
    seed: Annotated[int, typer.Option(metavar="N", help="The random seed.")] = 0,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Training steps for each method.")] = None,
    device: Annotated[str, typer.Option(metavar="NAME", help="cpu, cuda or auto.")] = "auto",
) -> None:
    """Score methods against simple baselines on held-out tasks or dates, and say which to use.

    Example: fewbayes compare clinic.csv --task patient --target score -o report.html
    """
    started = time.monotonic()
    check_output(output, data)
    counts = _listed(shots)
    if odd := [count for count in counts or () if not count.isdecimal()]:
        raise InputError(f"--shots holds {odd[0]!r}; pass whole numbers, such as --shots 1,5.")
    from fewbayes.cli.opening import open_data
    from fewbayes.evaluation import comparison
    from fewbayes.evaluation.protocol.budget import already_spent
    from fewbayes.evaluation.report.tables import ranking_table

    if output:
        comparison.check_report_path(output)
    table = open_data(data, reading, columns)
    with already_spent(time.monotonic() - started):
        compared = comparison.compare(
            table,
            **asdict(columns),
            methods=_listed(methods),
            shots=None if counts is None else map(int, counts),
            split=split,
            horizon=horizon,
            ways=ways,
            seed=seed,
            budget=budget,
            steps=steps,
            device=device,
        )
    for line in compared.left_out:
        note(line)
    if output:
        compared.save(output)
        inform(f"Wrote {output}.")
    with standard_output():
        _print(compared.verdict, ranking_table(compared._findings))


def _listed(values: list[str] | None) -> list[str] | None:
    """A flag may be repeated, or hold several values between commas."""
    return [word for value in values for word in value.replace(",", " ").split()] if values else None


def _print(verdict: str, ranking: "TextTable") -> None:
    from rich import box, console, table

    shown = table.Table(box=box.SIMPLE_HEAD, caption=ranking.caption, pad_edge=False, collapse_padding=True)
    shown.add_column("Method", no_wrap=True)
    for heading in ranking.columns:
        shown.add_column(heading, justify="right", max_width=13, overflow="fold")
    for line in ranking.lines:
        shown.add_row(line.name, *(value for value, _ in line.cells), style="bold" if line.chosen else None)
    terminal = console.Console(markup=False, highlight=False, emoji=False)
    terminal.print(verdict, soft_wrap=True)  # the advised command must stay on one line, to be copied
    terminal.print(shown)
