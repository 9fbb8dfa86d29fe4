"""From training data and a method to the preprocessor that stands between them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from fewbayes.api.auto.kind import best_target
from fewbayes.api.slips import note_slips, slips_for
from fewbayes.core.batches import Problem
from fewbayes.core.errors import InputError
from fewbayes.core.terminal import command_line
from fewbayes.core.threads import one_thread_in_numpy_too
from fewbayes.data.column_powers import ColumnPowers
from fewbayes.data.columns.arrays import ArraySchema
from fewbayes.data.columns.duplicates import duplicate_rows
from fewbayes.data.columns.features import WEEKDAYS, Category, Date
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.imputation import Imputation
from fewbayes.data.labels import Classes, classes_in, refuse_outside
from fewbayes.data.preprocessor import Preprocessor, Scaling
from fewbayes.data.shared_effects import SharedEffects
from fewbayes.data.task_sources import pool_classes
from fewbayes.data.training_data import TrainingData, time_features
from fewbayes.inference.mixed_model import Design, Floats, Indices
from fewbayes.likelihoods.base import Target
from fewbayes.likelihoods.categorical import Classification, class_indices
from fewbayes.likelihoods.count import stray_negatives
from fewbayes.likelihoods.counted import Events, Successes
from fewbayes.likelihoods.distribution import AsGiven
from fewbayes.likelihoods.gaussian import Regression
from fewbayes.likelihoods.kinds import candidates
from fewbayes.methods.base import Method

_MOST_CLASSES_WITH_EFFECTS = 8


class Prepared(NamedTuple):
    data: TrainingData  # without copies and slips
    preprocessor: Preprocessor


def for_related_tasks(data: TrainingData, method: Method, ways: int | None, seed: int) -> Prepared:
    traits, numeric = method._traits, data.schema.kind == "regression"
    if numeric and data.task is None:
        raise InputError(
            "A numeric target needs related tasks: name the task column, or pass a list of (x, y) tasks. "
            "For one task, use `adapt`."
        )
    own_classes = data.schema.source in ("text", "image") or not traits.fixed_classes
    pooled = not numeric and (data.task is None or (own_classes and traits.new_classes and not data.family))
    if ways is not None and not pooled:
        raise InputError("ways is for a pool of classes, and this data has its own tasks; leave it out.")
    prepared = _prepared(data, method, seed)
    if pooled:
        return _with_classes(prepared, ways or min(5, int(pool_classes(data).max()) + 1), new_classes=True)
    classes = () if numeric else classes_in(data.y)
    if len(classes) == 1:
        raise InputError(f"Every label in {data.name} is {classes[0]!r}; at least two classes are needed.")
    return _with_classes(prepared, len(classes), classes)


def for_shared_classes(data: TrainingData, method: Method, classes: Classes, seed: int) -> Prepared:
    """With classes that are known already, though these rows may not show them all."""
    return _with_classes(_prepared(data, method, seed), len(classes), classes)


def for_one_task(data: TrainingData, method: Method | None, seed: int = 0) -> Prepared:
    prepared = _prepared(data, method, seed)
    if data.schema.kind == "regression":
        return prepared
    known = method and method._known_classes(prepared.preprocessor.problem)
    return _with_classes(
        prepared, known or len(prepared.preprocessor.own_classes(data.y)), tuple(range(known or 0))
    )


def _with_classes(
    prepared: Prepared, count: int, shared: Classes = (), new_classes: bool = False
) -> Prepared:
    problem = replace(prepared.preprocessor.problem, classes=count, new_classes=new_classes)
    return prepared._replace(preprocessor=replace(prepared.preprocessor, problem=problem, classes=shared))


@one_thread_in_numpy_too()
def _prepared(data: TrainingData, method: Method | None, seed: int) -> Prepared:
    data, preprocessor = prepared = _coded(data, method, seed)
    if not (preprocessor.screens and data.schema.kind == "regression") or _models_tables(method):
        return prepared
    slips = slips_for(
        method, preprocessor, preprocessor.training_inputs(data), data.y, data.task_numbers, data.where
    )
    return _coded(data.rows(~slips), method, seed) if slips.any() else prepared


def _models_tables(method: Method | None) -> bool:
    return method is not None and method._traits.models_tables


def _coded(data: TrainingData, method: Method | None, seed: int) -> Prepared:
    """Everything but the classes. With no method yet, everything is standardised."""
    schema, network = data.schema, method._network if method else None
    weights = [] if network is None else [p.dtype for p in network.parameters() if p.is_floating_point()]
    double = (weights[0] if weights else torch.get_default_dtype()) == torch.float64
    shapes = data.x.shape[1:], data.y.shape[1:]
    problem = Problem(schema.kind, schema.source, *shapes, precision="float64" if double else "float32")
    preprocessor = Preprocessor(schema, problem, Classification())
    if isinstance(schema, ArraySchema) and schema.fields:
        if network is None:
            raise InputError("A dict as x needs the module that takes it, as in Laplace(network=module).")
        preprocessor = replace(preprocessor, problem=replace(problem, fields=schema.fields))
    elif isinstance(schema, ArraySchema) and data.x.ndim == 2 and (method is None or method._scales_inputs):
        preprocessor = replace(preprocessor, features=Scaling.of(data.x))
    if isinstance(schema, TableSchema) and schema.source == "table" and data.table:
        preprocessor = replace(preprocessor, screens=True)
        data = data.rows(~duplicate_rows(schema, data.table))
    if schema.kind == "regression":
        data, preprocessor = _for_numbers(preprocessor, data, method, seed)
    if data.table and _models_tables(method):
        preprocessor = _with_further_columns(preprocessor, data)
    elif data.is_qualified:
        raise InputError(
            f"{method and method.name} takes no exposure, trials or limits such as <0.1. "
            "Use the default method, which does."
        )
    if schema.source == "table" and data.table:
        preprocessor = _for_columns(preprocessor, data, _models_tables(method))
    if preprocessor.problem.counting == "successes":
        preprocessor.for_labels(data.y, preprocessor.training_inputs(data), data.where)
    return Prepared(data, preprocessor)


def _for_numbers(
    preprocessor: Preprocessor, data: TrainingData, method: Method | None, seed: int
) -> Prepared:
    is_stated = data.bounds is not None or data.kind not in (None, "regression")
    if method and method._likelihood is not None:
        if is_stated:
            raise InputError("The method's likelihood= says what the target is; leave out kind and bounds.")
        return Prepared(data, replace(preprocessor, target=AsGiven()))
    if not (is_stated or method is None or method._scales_target):
        return Prepared(data, replace(preprocessor, target=Regression()))
    if data.is_limit.all():
        raise InputError(f"Every label in {data.name} is a limit, and some must be values to learn from.")
    if isinstance(data.schema, TableSchema) and data.schema.qualifiers.trials:
        return Prepared(data, _counting(preprocessor, Successes.of(data.y)))
    # Arrays are taken as they come, unless a kind is stated.
    kind = data.kind or (None if data.bounds or isinstance(data.schema, TableSchema) else "regression")
    refuse_outside(candidates(data.y, kind, data.bounds)[0], data.y, data.where)
    if not is_stated and data.table and (stray := stray_negatives(data.y)).any():
        note_slips(preprocessor, np.flatnonzero(stray), data.y, data.where)
        data = data.rows(~stray)
    if not is_stated and (name := data.likely_trials):
        preprocessor.note(
            f"The target is never above the column {name!r}. If it counts successes out of that many, pass "
            f"trials={name!r} or {command_line(['--trials', name])}, so that no prediction is either."
        )
    target = _target_for(data, preprocessor.features, kind, _models_tables(method), seed)
    return Prepared(data, replace(_counting(preprocessor, target), powers=_powers(data, target)))


def _target_for(
    data: TrainingData, features: Scaling | None, kind: str | None, can_count: bool, seed: int
) -> Target:
    allowed, events = candidates(data.y, kind, data.bounds), Events(stated=kind == "count")
    may_count = can_count and any(each.kind == events.kind for each in allowed)
    if data.sizes is not None:
        if may_count:
            return events
        allowed = [
            each for each in candidates(data.rates, kind, None) if each.kind in ("regression", "amount")
        ]
    elif data.is_limit.any() and not (kind or data.bounds):  # limits pile up, but at no end of the scale
        allowed = [each for each in allowed if not each.takes_bounds]
    if data.y.ndim > 1:
        return allowed[0]
    exact = data.rows(~data.is_limit)
    x = features.apply(exact.x) if features else exact.x

    def design_for(target: Target, rows: Indices) -> Design:
        powers = _powers(data, target)
        inputs = powers.apply(x[rows]) if powers else x[rows].reshape(len(rows), -1)
        return Design.of(inputs, target.encode(exact.rates[rows], (), torch.float64).numpy(), rows, data.time)

    return best_target(
        allowed, design_for, exact.rates, exact.task_numbers, seed, events if may_count else None
    )


def _counting(preprocessor: Preprocessor, target: Target) -> Preprocessor:
    return replace(
        preprocessor, target=target, problem=replace(preprocessor.problem, counting=target.counting)
    )


def _powers(data: TrainingData, target: Target) -> ColumnPowers | None:
    if not data.table or data.schema.source != "table" or target.column_power == 1:
        return None
    _, centres, scales = data.schema.coded_columns()
    zeros = -centres / scales
    zeros[time_features(data.schema)] = np.nan
    return ColumnPowers.learn(data.x, zeros, target.column_power)


def _with_further_columns(preprocessor: Preprocessor, data: TrainingData) -> Preprocessor:
    """For a method that takes the levels of groupings, exposures and limits as they are."""
    schema, problem = data.schema, preprocessor.problem
    assert isinstance(schema, TableSchema)
    assert data.table is not None
    if len(problem.input_shape) > 1:
        return preprocessor
    groupings = len(schema.grouping_columns) + _share_a_calendar(data, schema.times(data.table))
    qualifies = problem.kind == "regression"
    width = problem.input_shape[0] + 2 * groupings + 2 * qualifies
    problem = replace(problem, input_shape=(width,), groupings=groupings, qualifies_labels=qualifies)
    return replace(preprocessor, problem=problem)


def _for_columns(preprocessor: Preprocessor, data: TrainingData, models_tables: bool) -> Preprocessor:
    """With likely values for empty cells, and shared effects for a method that cannot learn those itself."""
    assert data.table is not None
    assert isinstance(data.schema, TableSchema)
    problem = with_layout(preprocessor.problem, data.schema)
    if data.schema.time and data.task is not None:
        preprocessor = replace(preprocessor, last_time=float(np.fmax.reduce(data.schema.times(data.table))))
    if not models_tables and (levels := data.schema.groupings(data.table)):
        columns = preprocessor.x(data.x).double().numpy()
        outcomes = _outcomes(preprocessor, data)
        effects = SharedEffects.learn(columns, outcomes, data.schema.tasks(data.table), levels, data.time)
        if effects:
            problem = replace(problem, input_shape=(columns.shape[1] + len(effects.effects) + 2,))
            preprocessor = replace(preprocessor, effects=effects)
    x, task = preprocessor.training_inputs(data)[:, : problem.features], torch.from_numpy(data.task_numbers)
    imputation = Imputation.learn(x, task, data.time) if x.shape[1] else None
    return replace(preprocessor, problem=problem, imputation=imputation)


def with_layout(problem: Problem, schema: TableSchema) -> Problem:
    """Knowing which features are the time, which belong to one category, and which are cycles."""
    categories, cycles = [], []
    for feature, span in zip(schema.features, schema.spans().values(), strict=True):
        if isinstance(feature, Category):
            categories.append((span.start, len(span)))
        elif isinstance(feature, Date):
            at = span.start + 1 + feature.has_empties
            cycles += [at + 2 * place for place, cycle in enumerate(feature.cycles) if cycle != "weekday"]
            categories += [(span.stop - len(WEEKDAYS), len(WEEKDAYS))] * ("weekday" in feature.cycles)
    time = next(iter(time_features(schema)), None)
    return replace(problem, time=time, categories=tuple(categories), cycles=tuple(cycles))


def _share_a_calendar(data: TrainingData, times: np.ndarray) -> bool:
    """Then each time has an effect of its own. The trend's curve copes with a few times."""
    distinct = len(np.unique(times))
    return data.task is not None and 6 < distinct <= len(times) / 2.5


def _outcomes(preprocessor: Preprocessor, data: TrainingData) -> list[Floats]:
    """What shared effects act on: the coded number, or whether a row is of each common class."""
    if preprocessor.problem.kind == "regression":
        return [preprocessor.target.encode(data.y, (), torch.float64).numpy()]
    labels = class_indices(data.y, classes_in(data.y)).numpy()
    common = np.argsort(-np.bincount(labels))[: 1 if labels.max() < 2 else _MOST_CLASSES_WITH_EFFECTS]
    return [Scaling.of(labels == each).apply(labels == each) for each in np.sort(common)]
