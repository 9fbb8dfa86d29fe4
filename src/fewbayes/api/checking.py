"""Each labelled row against the rest of its task."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from fewbayes.api.filling import beside
from fewbayes.api.fitted import Fitted
from fewbayes.api.table_tasks import Episode, TableTasks, padded
from fewbayes.core.arguments import share
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.feedback import note, progress
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.labels import Classes, label_array
from fewbayes.likelihoods.base import Distribution, NumericDistribution
from fewbayes.likelihoods.categorical import Categoricals, class_indices

FALSE_DISCOVERIES = 0.05  # the share of suspects that are expected to be sound
_FOLDS = 8  # of a task, for a method that cannot leave out each row in one go
_MOST_NAMED, _MOST_ROWS_UNASKED = 3, 20_000


def checked_rows(fitted: Fitted, table: Table, level: float = 0.9) -> pd.DataFrame:
    """What `Prior.check` returns. From a stated prior, the table is one task."""
    tasks = TableTasks.of_given(fitted, table)
    if not tasks.labelled.any():
        raise InputError(f"There are no labelled rows in {table.name} to check.")
    judged = _checked(tasks, share(level, "The level"))
    rows, schema = tasks.as_given(judged.index.to_numpy()).cells, fitted.preprocessor.schema
    if isinstance(schema, TableSchema) and schema.time and schema.time.repeats == "sum":
        rows[table.column(schema.target)] = tasks.values[judged.index]
    return beside(rows, judged)


def note_suspects(tasks: TableTasks) -> None:
    """Name the worst few labels, where that costs little. Those set aside have been named already."""
    problem = tasks.fitted.preprocessor.problem
    work = tasks.labelled.sum() * max(1, problem.classes / 2)
    if problem.source != "table" or problem.new_classes or not 0 < work <= _MOST_ROWS_UNASKED:
        return
    checked = _checked(tasks, None)
    suspects = checked[checked["suspect"] & tasks.believed[checked.index]]
    if len(suspects):
        wording = (
            "{} has {:.4g}, not about {:.4g}" if problem.kind == "regression" else "{} has {!r}, not {!r}"
        )
        worst = suspects.index[:_MOST_NAMED]
        cases = zip(worst, tasks.values[worst].tolist(), suspects["prediction"].tolist(), strict=False)
        named = "; ".join(wording.format(tasks.table.where(row), *labels) for row, *labels in cases)
        count = "1 label is" if len(suspects) == 1 else f"{len(suspects):,} labels are"
        note(f"{count} surprising, given the rest of the task: {named}. They are used; `check` lists them.")


@torch.no_grad()
def _checked(tasks: TableTasks, level: float | None) -> pd.DataFrame:
    frames = [_judged(tasks, *found, level) for found in _left_out(tasks)]
    nothing = pd.DataFrame(columns=["prediction", "p_value", "surprise"], dtype=float)
    is_given = tasks.regular is None or tasks.regular.source >= 0
    judged = pd.concat(frames or [nothing]).reindex(np.flatnonzero(tasks.labelled & is_given))
    judged = judged.sort_values(["p_value", "surprise"], ascending=[True, False]).drop(columns="surprise")
    # Benjamini and Hochberg (1995), so that looking at more rows does not find more suspects by chance.
    passes = judged["p_value"].to_numpy() <= FALSE_DISCOVERIES * np.arange(1, len(judged) + 1) / len(judged)
    return judged.assign(suspect=np.logical_or.accumulate(passes[::-1])[::-1])


def _left_out(tasks: TableTasks) -> Iterator[tuple[Distribution, Indices, Classes]]:
    """Predictions of labelled rows, at those positions, that did not see them or any slip."""
    members = [rows for rows in tasks.members if tasks.believed[rows].any()]
    waiting = tasks.labelled.copy()
    if tasks.fitted.model.leaves_one_out:
        for batch in tasks.batches(tasks.episode(rows[tasks.believed[rows]], rows[:0]) for rows in members):
            left_out, places = tasks.adapt(batch).left_out(), padded([each.examples for each in batch])
            decoded = batch[0].fitted.preprocessor.decode(left_out, tasks.inputs.x[places])
            places = np.where(tasks.believed[places], places, -1)
            waiting[places[places >= 0]] = False
            yield decoded, places, batch[0].classes
    episodes = [each for rows in members if waiting[rows].any() for each in _folds(tasks, rows, waiting)]
    with progress("Checking", len(episodes)) as advance:
        for batch in tasks.batches(episodes):
            places = padded([each.queries for each in batch])
            inputs = tasks.inputs.rows(places)
            yield tasks.adapt(batch).predict(inputs.x, inputs.unknown), places, batch[0].classes
            advance(len(batch))


def _folds(tasks: TableTasks, rows: Indices, waiting: np.ndarray) -> Iterator[Episode]:
    """Each class is dealt round the folds. A row that alone shows its class cannot be judged."""
    preprocessor, believed, asked = tasks.fitted.preprocessor, rows[tasks.believed[rows]], rows[waiting[rows]]
    if preprocessor.problem.kind == "classification":
        label = pd.factorize(tasks.values[asked])[0]
        is_judged = (np.bincount(label)[label] > 1) | bool(preprocessor.classes)
        asked = asked[is_judged][np.argsort(label[is_judged], kind="stable")]
    for fold in range(min(_FOLDS, len(asked))):
        examples = np.setdiff1d(believed, asked[fold::_FOLDS])
        if len(examples) or tasks.fitted.method._traits.no_examples:
            yield tasks.episode(examples, asked[fold::_FOLDS])


def _judged(
    tasks: TableTasks, predicted: Distribution, places: Indices, classes: Classes, level: float | None
) -> pd.DataFrame:
    real = places >= 0
    values = tasks.values[np.where(real, places, places.max())]
    if isinstance(predicted, NumericDistribution):
        y, columns = torch.tensor(values.astype(float)), {"prediction": predicted.mean.numpy()}
        sides = torch.from_numpy(tasks.sides[places])
        # A limit is surprising only if the truth is unlikely to lie beyond it.
        beyond = torch.where(sides > 0, 1 - predicted.prob_below(y), predicted.cdf(y)) if sides.any() else y
        p_value = predicted.p_value(y).where(sides == 0, beyond)
        if level is not None:
            ends = predicted.quantile(y.new_tensor([1 - level, 1 + level]) / 2).numpy()
            columns |= {"lower": ends[..., 0], "upper": ends[..., 1]}
    else:
        assert isinstance(predicted, Categoricals)
        y = class_indices(values.ravel(), classes).view(places.shape)
        p_value, columns = (
            predicted.p_value(y),
            {
                "prediction": label_array(classes)[
                    predicted.log_mean[..., : len(classes)].argmax(-1).numpy()
                ],
                "probability": predicted.log_prob(y).exp().numpy(),
            },
        )
    columns |= {"p_value": p_value.numpy(), "surprise": predicted.nonconformity(y).numpy()}
    return pd.DataFrame({name: each[real] for name, each in columns.items()}, index=places[real])
