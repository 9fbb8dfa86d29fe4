"""The `fewbayes` command. Commands import PyTorch only when they run, so that help is instant."""

from typing import Annotated

import typer

from fewbayes.cli.compare import compare
from fewbayes.cli.demo import demo
from fewbayes.cli.examine import check, contrast, explain
from fewbayes.cli.label import label
from fewbayes.cli.learn import adapt, fit, update
from fewbayes.cli.parsing import Command, CommandGroup, with_flag_groups
from fewbayes.cli.predict import predict
from fewbayes.cli.process import as_a_command, let_waiting_threads_sleep, tune_memory
from fewbayes.cli.suggest import suggest

app = typer.Typer(
    cls=CommandGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for command in (demo, predict, explain, contrast, check, suggest, label, compare, fit, adapt, update):
    app.command(cls=Command)(with_flag_groups(command))


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(version("fewbayes"))
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Learn from many small related tasks, then predict a new one from a handful of labels.

    Example: fewbayes predict clinic.csv --task patient --target score -o filled.csv
    """


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: with 2, and one message, on bad input."""
    if arguments is None:
        tune_memory()
        let_waiting_threads_sleep()
    with as_a_command():
        app(arguments, prog_name="fewbayes")
