"""What `method="auto"` picks, and whether a method suits a problem."""

from fewbayes.core.batches import Problem, Rows
from fewbayes.core.errors import InputError, listing
from fewbayes.data.stages.pipeline import Pipeline
from fewbayes.data.training_data import TrainingData
from fewbayes.inference.calibration import Calibration
from fewbayes.methods.base import Method, Traits
from fewbayes.methods.registry import method_class, names, resolve
from fewbayes.training.run import Run


def for_tasks(data: TrainingData) -> Method:
    vectors, classes = data.x.ndim == 2, data.schema.kind == "classification"
    if classes and (data.task is None or data.schema.source in ("text", "image")):
        return resolve("class-blend" if vectors else "prototypes")
    return resolve("hierarchical-gp" if vectors and data.y.ndim == 1 else "versa")


def for_one_task(pipeline: Pipeline, examples: Rows, run: Run) -> tuple[Method, Calibration]:
    """The method that cross-validation on the examples favours, and how far to widen it."""
    if _is_embedded(pipeline.problem):
        return quickest(pipeline.problem), Calibration.none()
    from fewbayes.api.auto.selection import choose_method  # imports every candidate

    return choose_method(pipeline, examples.to(run.device), run)


def quickest(problem: Problem) -> Method:
    """The quickest method for one task, which can be refitted after every label."""
    if _is_embedded(problem):
        return resolve("class-blend")
    return resolve("streaming-gp" if problem.kind == "regression" else "logistic")


def _is_embedded(problem: Problem) -> bool:
    """Whether the problem classifies texts or images, which an encoder has made into vectors."""
    return (
        problem.kind == "classification"
        and problem.source in ("text", "image")
        and len(problem.input_shape) == 1
    )


def objection(traits: Traits, problem: Problem, related: bool) -> str | None:
    """Why a method with these traits cannot serve, if it cannot."""
    if related and not traits.learns_prior:
        return "learns one task from a stated prior, so it goes with `adapt`, or with no --task"
    if not related and not traits.stated_prior:
        return "learns from related tasks, so it goes with `fit`, or with --task"
    if problem.kind not in traits.kinds:
        return f"does not do {problem.kind}"
    if related and problem.new_classes and not traits.new_classes:
        return "needs tasks that share their classes, not a pool of classes, so name the task column"
    if related and problem.kind == "classification" and not (problem.new_classes or traits.fixed_classes):
        return "learns from a pool of classes, given as one (x, y) pair or as a table"
    if len(problem.input_shape) > 1 and not traits.shaped_inputs:
        return f"takes a vector for each row, not inputs of shape {problem.input_shape}"
    if problem.target_shape and not traits.shaped_targets:
        return f"predicts one value for each row, not targets of shape {problem.target_shape}"
    return None


def check_suits(method: Method, problem: Problem, related: bool) -> None:
    if reason := objection(method._traits, problem, related):
        able = [name for name in names() if not objection(method_class(name)._traits, problem, related)]
        others = f" Here you can use {listing(able, 20)}." if able else ""
        raise InputError(f"{method.name} {reason}.{others}")
