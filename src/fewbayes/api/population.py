"""The average target over the population of tasks, for a table's rows with some of their cells set."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewbayes.api.fitted import Fitted
from fewbayes.core.errors import InputError
from fewbayes.core.note_filters import silenced
from fewbayes.core.randomness import SharedNormals
from fewbayes.core.threads import one_thread
from fewbayes.data.cells.table import Table

ColumnValues = Mapping[str, Any]  # a value for each of some columns


def outcome_labels(fitted: Fitted) -> tuple[object, ...]:
    """The classes to report on, or None for a number. Of two, the first only mirrors the second."""
    classes = fitted.pipeline.classes
    return classes[len(classes) == 2 :] or (None,)


def _with_cells(rows: Table, settings: Sequence[ColumnValues]) -> Table:
    """A copy of the rows for each setting, one after another."""
    copies, columns = rows.take(np.tile(np.arange(len(rows)), len(settings))), {}
    for name in dict.fromkeys(name for setting in settings for name in setting):
        columns[name] = column = np.full(len(copies), None, object)
        if rows.has(name):
            column[:] = copies.series(name).astype(object)
        for own, setting in zip(np.split(column, len(settings)), settings, strict=True):
            if name in setting:
                own[:] = [setting[name]] * len(rows)
    return copies.with_columns(columns)


@torch.no_grad()
@one_thread()
def population_means(
    fitted: Fitted, rows: Table, settings: Sequence[ColumnValues], shared: SharedNormals
) -> Tensor:
    """(settings, draws, outcomes). A draw has the same trend under every setting."""
    pipeline = fitted.with_own_notes().pipeline
    with silenced():
        x = pipeline.apply(_with_cells(rows, settings)).x

    def decode(coded: Tensor, own: Tensor) -> Tensor:
        return torch.from_numpy(pipeline.labels.decode_functions(coded, own)).to(coded)

    means = []
    for own in x.split(len(rows)):
        distinct, counts = (
            own.unique(dim=0, return_counts=True) if own.shape[1] else (own, own.new_ones(len(own)))
        )
        weights = (counts / len(rows)).to(fitted.run.device)
        means.append(fitted.model.population_means(distinct.to(fitted.run.device), weights, shared, decode))
    return torch.stack(means)[..., -len(outcome_labels(fitted)) :].cpu()


def check_has_shared_posterior(fitted: Fitted, action: str) -> None:
    if fitted.model.has_shared_posterior:
        return
    if fitted.method._traits.models_tables:
        raise InputError(
            f"This prior was saved by an earlier release, which kept no posterior over what tasks share, "
            f"so it cannot {action}. Fit it again."
        )
    raise InputError(
        f"{fitted.method.name} has no posterior over what tasks share, so it cannot {action}. "
        "Fit the prior with method='hierarchical-gp'."
    )
