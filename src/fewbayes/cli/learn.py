"""The commands that write a model: fit, adapt and update."""

from pathlib import Path
from typing import Annotated

import typer

from fewbayes.cli.options import (
    ClassesFile,
    ClusterOption,
    Columns,
    Data,
    HeadOption,
    Learning,
    MaskFlags,
    ModelFile,
    ModelOutput,
    Reading,
    Training,
    check_output,
)
from fewbayes.core.atomic import locked
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import inform
from fewbayes.core.model_path import check_model_path


def fit(
    data: Data,
    output: ModelOutput,
    columns: Columns,
    learning: Learning,
    training: Training,
    reading: Reading,
    cluster: ClusterOption = None,
) -> None:
    """Learn a prior from related tasks, or from a pool of classes, and save it.

    Example: fewbayes fit clinic.csv --task patient --target score -o clinic.fewbayes
    """
    check_output(output, data, training.checkpoint)
    check_model_path(output)
    if cluster is not None:
        from fewbayes.cli.cluster import connected

        with connected(cluster, data) as jobs:
            prior = jobs.fit(data, columns, learning, training, reading)
    else:
        from fewbayes.cli.opening import learn_prior, open_data

        prior = learn_prior(open_data(data, reading, columns), columns, learning, training)
    prior.save(output)
    inform(f"Wrote {output}.")


def adapt(
    data: Data,
    output: ModelOutput,
    columns: Columns,
    masks: MaskFlags,
    learning: Learning,
    reading: Reading,
    model: ModelFile = None,
    head: HeadOption = None,
    classes: ClassesFile = None,
) -> None:
    """Learn one task from its labelled rows, with a saved prior or none, and save the posterior.

    Example: fewbayes adapt ada.csv --model clinic.fewbayes -o ada.fewbayes
    """
    check_output(output, data, model)
    check_model_path(output)
    if masks.are_meant(model):
        from fewbayes.cli.mask_job import MaskJob, refuse_unused
        from fewbayes.cli.masks import adapt_to_masks

        refuse_unused(head=head, classes=classes)
        return adapt_to_masks(MaskJob(data, model, masks, columns, learning, reading), output)
    from fewbayes.api.prior import Prior
    from fewbayes.cli.class_list import read_classes
    from fewbayes.cli.opening import learn_alone, open_data, open_model

    names = read_classes(classes)
    if model is None:
        table = open_data(data, reading, columns, classes=names)
        posterior = learn_alone(table, columns, learning, classes=names, head=head)
    else:
        prior = open_model(model, columns, learning)
        if not isinstance(prior, Prior):
            raise InputError(f"{model} has already been adapted; add rows to it with `fewbayes update`.")
        if head is not None:
            raise InputError(f"{prior.method.name} has no heads; leave out --head.")
        posterior = prior.adapt(open_data(data, reading, columns, prior))
    posterior.save(output)
    inform(f"Wrote {output}, from {posterior._belief.count:,} examples.")


def update(
    file: Annotated[Path, typer.Argument(help="A saved prior or posterior.", metavar="FILE")],
    data: Data,
    output: ModelOutput,
    masks: MaskFlags,
    reading: Reading,
    head: HeadOption = None,
    device: Annotated[str, typer.Option(metavar="NAME", help="cpu, cuda or auto.")] = "auto",
) -> None:
    """Add further tasks to a saved prior, or new rows or masks to a posterior. The output may replace it.

    Example: fewbayes update ada.fewbayes next-visit.csv -o ada.fewbayes
    """
    check_output(output, data)
    check_model_path(output)
    if masks.are_meant(file):
        from fewbayes.cli.mask_job import refuse_unused
        from fewbayes.cli.masks import update_with_masks

        refuse_unused(head=head)
        return update_with_masks(file, data, output, masks, reading, device)
    from fewbayes.api.posterior import Posterior
    from fewbayes.cli.opening import open_data, open_model, schema_of

    # The lock is taken before the model is read. Otherwise one of two simultaneous updates would be lost.
    with locked(output):
        before = open_model(file, Columns(), Learning(device=device))
        table = open_data(data, reading, Columns(), before)
        if isinstance(before, Posterior):
            after = before.update(table, head=head)
            if after is before:
                raise InputError(f"{data} has no rows with a value of {schema_of(before).target!r} to add.")
            after.save(output)
            inform(f"Wrote {output}, from {after._belief.count:,} examples in all.")
        elif head is not None:
            raise InputError(f"{file} is a prior, which has no heads; leave out --head.")
        else:
            before.update(table).save(output)
            inform(f"Wrote {output}.")
