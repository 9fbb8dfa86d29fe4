"""Labelling on a local page."""

import sys
import threading
import webbrowser
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from fewbayes.cli.options import (
    ClassesFile,
    Columns,
    Data,
    HeadOption,
    Learning,
    ModelFile,
    Reading,
    as_flags,
    check_output,
)
from fewbayes.cli.suggest import Strategy
from fewbayes.core.errors import InputError, import_extra
from fewbayes.core.feedback import inform, note
from fewbayes.core.terminal import command_line

# Each item is the best of a fresh sample of this many rows. A larger sample would choose better, but the
# user would wait longer after each answer.
_ROWS_COMPARED = 400

Port = Annotated[
    int | None,
    typer.Option(
        metavar="N", min=0, max=65535, help="The port, or 0 for any free one. Default: fixed for DATA."
    ),
]
LabelledOutput = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Write the table with its answers here on exit."),
]


def label(
    data: Data,
    columns: Columns,
    learning: Learning,
    reading: Reading,
    model: ModelFile = None,
    output: LabelledOutput = None,
    strategy: Strategy = "variance",
    port: Port = None,
    browser: Annotated[bool, typer.Option(help="Open the page, when run from a terminal.")] = True,
    head: HeadOption = None,
    classes: ClassesFile = None,
) -> None:
    """Label on a local page, which shows the item most worth labelling and learns from each answer.

    Answers are saved in DATA.answers.jsonl, which the other commands read. DATA is never changed.

    Example: fewbayes label messages.csv --text message --target topic -o labelled.csv
    """
    server = import_extra("fewbayes.labelling.server", "label", "The labelling page")
    from fewbayes.cli.choosing import open_rows
    from fewbayes.data.files.writing import check_table_path
    from fewbayes.labelling.answers import answers_path
    from fewbayes.labelling.export import LabelledFile, usual_name
    from fewbayes.labelling.memory import PageMemory
    from fewbayes.labelling.record import AnswerLog, sole_writer
    from fewbayes.labelling.session import Session
    from fewbayes.labelling.worklist import Worklist

    check_output(output, data, model, classes, answers_path(data))
    check_table_path(output)

    def opened(columns: Columns) -> tuple[Worklist, AnswerLog, bool]:
        rows = open_rows(data, columns, learning, reading, model, head, strategy, classes)
        worklist = rows.worklist(strategy, learning.seed, _ROWS_COMPARED)
        if worklist.labelled.all():
            target = rows.learner.schema.target
            how = "put loose pictures in it" if rows.table.is_image_folder else f"leave {target!r} empty"
            raise InputError(f"Every item of {rows.table.name} has a label; to label more, {how}.")
        return worklist, AnswerLog(data, worklist), rows.is_kind_unknown

    with sole_writer(data), server.listen_for(data) if port is None else server.listen(port) as listener:
        worklist, record, asks_kind = opened(columns)
        roles = replace(columns, target=worklist.learner.schema.target)
        memory = PageMemory(data)
        labelled_file = LabelledFile(output or usual_name(data), memory)
        session = Session(
            worklist,
            record,
            output=labelled_file,
            advice=_next_steps(data, roles, reading, model, head, classes),
            as_numbers=(lambda: opened(replace(columns, kind="regression"))[:2]) if asks_kind else None,
        )
        with closing(session):
            access = server.Access(memory.secret)
            address = f"http://127.0.0.1:{listener.getsockname()[1]}/?token="
            inform(
                f"Label at {address}{memory.secret} and stop with Ctrl-C. Answers are saved in {record.path}."
            )
            if browser and sys.stderr.isatty():
                # A text-mode browser would block until it is closed, so it is opened in a thread.
                threading.Thread(
                    target=webbrowser.open, args=[address + access.ticket()], daemon=True
                ).start()
            try:
                server.serve(session, access, listener)
            finally:
                if output:
                    session.write_table()
                    inform(f"\nWrote {labelled_file.path}.")
                    if labelled_file.path != output.expanduser():
                        note(f"{output} is left as it is, since it is not what the page last wrote there.")
    inform(f"\nAnswers saved: {sum(answer is not None for answer in session.record.given.values()):,}.")
    for purpose, command in session.advice:
        inform(f"{purpose}:\n  {command}")


def _next_steps(
    data: Path, columns: Columns, reading: Reading, model: Path | None, head: str | None, classes: Path | None
) -> list[tuple[str, str]]:
    """Pairs of a purpose and a command that reads the answers along with the data."""
    given = {"model": model, "head": head} if model else asdict(columns)
    arguments = command_line([data, *as_flags(given | {"classes": classes} | asdict(reading))])
    steps = [("To predict the rows that have no label", f"fewbayes predict {arguments} -o predictions.csv")]
    if model is None:
        command = f"fewbayes {'fit' if columns.task else 'adapt'} {arguments} -o model.fewbayes"
        steps.append(("To keep a model, which predicts other tables with --model", command))
    return steps
