"""The main job: filling the blanks of a table, and forecasting beyond it."""

import re
from dataclasses import replace
from pathlib import Path

from fewbayes.cli.options import (
    ClassesFile,
    ClusterOption,
    Columns,
    Data,
    HeadOption,
    Learning,
    MaskFlags,
    ModelFile,
    PlotOutput,
    Questions,
    Reading,
    TableOutput,
    TargetsOption,
    Training,
    check_output,
    check_plot,
)
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform, is_first_process
from fewbayes.core.note_filters import each_note_once
from fewbayes.core.permissions import permissions_from
from fewbayes.core.wording import counted


def predict(
    data: Data,
    *,
    model: ModelFile = None,
    output: TableOutput = None,
    plot: PlotOutput = None,
    head: HeadOption = None,
    target: TargetsOption = None,
    columns: Columns,
    classes: ClassesFile = None,
    masks: MaskFlags,
    questions: Questions,
    learning: Learning,
    training: Training,
    reading: Reading,
    cluster: ClusterOption = None,
) -> None:
    """Predict the rows whose target is empty, each from the labelled rows of its own task.

    Example: fewbayes predict clinic.csv --task patient --target score -o filled.csv

    To forecast: fewbayes predict sales.csv --task shop --target sold --horizon 12 --plot sold.png

    To segment images: fewbayes predict images/ --masks masks/ -o out/
    """
    if cluster is not None:
        from fewbayes.cli.cluster import connected, folder_for, refuse_beside_cluster

        refuse_beside_cluster(masks, target, plot=plot, head=head, classes=classes)
        (columns,) = _one_by_one(columns, target or [], model, training)
        folder = folder_for(output, data, model)
        with connected(cluster, data) as jobs:
            count = jobs.predict(data, model, folder, columns, learning, training, reading, questions)
        return _report(count, questions, output)
    if masks.are_meant(model):
        from fewbayes.cli.mask_job import MaskJob, refuse_unused
        from fewbayes.cli.masks import predict_masks

        refuse_unused(questions, training, target=target, plot=plot, head=head, classes=classes)
        return predict_masks(MaskJob(data, model, masks, columns, learning, reading), output, questions.level)
    each_target = _one_by_one(columns, target or [], model, training)
    plots = [_plot_of(plot, each.target) if len(each_target) > 1 else plot for each in each_target]
    check_output(output, data, model, classes, training.checkpoint)
    for path in plots:
        check_plot(path, data, model, output)
    from fewbayes.cli.answering import answer, from_saved, predict_blanks, side_by_side
    from fewbayes.cli.class_list import read_classes
    from fewbayes.cli.opening import check_can_predict, learn, open_model, read_data, with_labels
    from fewbayes.cli.results import draw, write_results
    from fewbayes.data.files.writing import check_table_path
    from fewbayes.labelling.answers import answers_path

    check_table_path(output)
    names = read_classes(classes)
    saved = open_model(model, each_target[0], learning, training) if model else None
    cells = read_data(data, reading)
    tables = [with_labels(cells, data, each, saved, names) for each in each_target]
    for name in questions.total_by or ():
        cells.header(name)  # a mistyped column is refused before the slow fitting
    with each_note_once():
        if not saved:  # and so is a table that has nothing to predict
            for each, table in zip(each_target, tables, strict=True):
                check_can_predict(table, each, names, learning, questions.horizon)
        predictions = [
            from_saved(saved, table, questions.horizon, head, names)
            if saved
            else predict_blanks(learn(table, each, learning, training, names), table, questions.horizon, head)
            for each, table in zip(each_target, tables, strict=True)
        ]
        answers = [answer(each, questions) for each in predictions]
    if not is_first_process():
        return
    results = side_by_side(answers, [each.target for each in each_target], questions)
    permissions = cells.permissions & permissions_from(model, classes, answers_path(data))
    write_results(results, output, permissions)
    _report(len(results), questions, output)
    for path, prediction in zip(plots, predictions, strict=True):
        if path:
            draw(prediction.plot(level=questions.level), path, permissions)


def _report(count: int, questions: Questions, output: Path | None) -> None:
    made = counted(count, "total" if questions.sums else "row")
    inform(f"Predicted {made}" + (f", and wrote {output}." if output else "."))


def _one_by_one(
    columns: Columns, targets: list[str], model: Path | None, training: Training
) -> list[Columns]:
    """The columns for each target. Each ignores the other targets, since a row to predict seldom has them."""
    if len(targets) <= 1:
        return [replace(columns, target=next(iter(targets), None))]
    if len({name.strip().casefold() for name in targets}) < len(targets):
        raise InputError("--target names one column twice; name each once.")
    for flag, given in {"--model": model, "--checkpoint": training.checkpoint}.items():
        if given:
            raise InputError(f"{flag} is for one target, and {len(targets)} are given. Run each by itself.")
    return [
        replace(columns, target=name, ignore=[*(columns.ignore or ()), *(t for t in targets if t != name)])
        for name in targets
    ]


def _plot_of(plot: Path | None, target: str | None) -> Path | None:
    """With several targets, each has a picture of its own."""
    return plot and plot.with_stem(f"{plot.stem}-" + re.sub(r"[^\w%-]+", "_", str(target)))
