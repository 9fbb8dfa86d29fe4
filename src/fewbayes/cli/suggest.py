"""Which rows to label next."""

from typing import Annotated

import typer

from fewbayes.cli.options import (
    ClassesFile,
    Columns,
    Data,
    HeadOption,
    Learning,
    MaskFlags,
    ModelFile,
    Reading,
    TableOutput,
    check_output,
)
from fewbayes.core.arguments import whole_number
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform, note

Strategy = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="How to choose: variance, entropy, bald, random, or thompson to seek high targets.",
    ),
]


def suggest(
    data: Data,
    columns: Columns,
    masks: MaskFlags,
    learning: Learning,
    reading: Reading,
    n: Annotated[int, typer.Option("-n", metavar="N", help="How many rows, chosen together.")] = 5,
    strategy: Strategy = "variance",
    model: ModelFile = None,
    output: TableOutput = None,
    head: HeadOption = None,
    classes: ClassesFile = None,
) -> None:
    """Pick, among the rows whose target is empty, those most worth labelling, best first.

    Example: fewbayes suggest clinic.csv --task patient --target score -n 5
    """
    check_output(output, data, model, classes)
    whole_number(n, "-n")
    if masks.are_meant(model):
        from fewbayes.cli.mask_job import MaskJob, refuse_unused
        from fewbayes.cli.masks import suggest_masks

        refuse_unused(head=head, classes=classes)
        job = MaskJob(data, model, masks, columns, learning, reading)
        return suggest_masks(job, output, n, strategy, learning.seed)
    import pandas as pd

    from fewbayes.cli.choosing import open_rows
    from fewbayes.cli.results import numbered, write_results
    from fewbayes.data.files.writing import check_table_path
    from fewbayes.labelling.record import AnswerLog

    check_table_path(output)
    rows = open_rows(data, columns, learning, reading, model, head, strategy, classes)
    table, learner, worklist = rows.table, rows.learner, rows.worklist(strategy, learning.seed)
    picks = worklist.best(n, AnswerLog(data, worklist).given)
    if not picks:
        raise InputError(
            f"Nothing to suggest in {table.name}: leave {learner.schema.target!r} empty in some rows."
        )
    if len(picks) < n:
        note(f"{n:,} rows were asked for, and only {len(picks):,} are unlabelled: all of them are ranked.")
    chosen = table.take([pick.row for pick in picks])
    write_results(
        numbered(chosen, pd.DataFrame({"score": [pick.score for pick in picks]})), output, table.permissions
    )
    if output:
        inform(f"Wrote {output}.")
