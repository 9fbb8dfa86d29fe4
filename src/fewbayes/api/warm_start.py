"""`fit(start=prior)`: a prior's weights keep their meaning only if new rows are coded as its own were."""

from dataclasses import replace

from fewbayes.api.fitted import Fitted
from fewbayes.core.errors import InputError
from fewbayes.data.columns.arrays import ArraySchema
from fewbayes.data.stages.pipeline import Pipeline
from fewbayes.data.stages.scaling import Scaling
from fewbayes.methods.base import Method


def method_after(start: Fitted, method: Method) -> Method:
    """An `exact_rank` that is left open follows the start, whose network was built for it."""
    rank = getattr(start.model, "exact_rank", None)
    is_open = rank is not None and method != start.method and getattr(method, "exact_rank", rank) is None
    return replace(method, exact_rank=rank) if is_open else method  # type: ignore[call-arg]


def pipeline_of(start: Fitted, method: Method, fresh: Pipeline) -> Pipeline:
    """The start's stages, in place of the `fresh` ones that the new data would get."""
    old, before = start.pipeline, start.method
    if method._traits.models_tables:  # whose fit is too quick to gain by a start
        return fresh
    if isinstance(old.schema, ArraySchema) and fresh.schema != old.schema:
        here, there = fresh.schema.describe()[0], old.schema.describe()[0]
        raise InputError(f"start was made for other data. There: {there} Here: {here}")
    if (method._likelihood is None) != (before._likelihood is None):
        raise InputError("Only one of start and the method has a likelihood=, so their outputs differ.")
    if (fresh.stage(Scaling) is None) != (old.stage(Scaling) is None) or (
        fresh.problem.kind == "regression" and method._scales_target != before._scales_target
    ):
        raise InputError("start scaled its data otherwise. Give the method its network= and standardise=.")
    if fresh.problem.new_classes != old.problem.new_classes:
        raise InputError("Only one of start and this fit learns from a pool of classes; give both one form.")
    classes = fresh.problem.classes if fresh.problem.new_classes else old.problem.classes
    return Pipeline(
        fresh.schema, replace(old.problem, classes=classes, precision=fresh.problem.precision), old.stages
    )
