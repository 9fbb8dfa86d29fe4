"""The classes that all tasks share, if they do, and how many classes a task has."""

from dataclasses import dataclass

from fewbayes.core.errors import InputError
from fewbayes.data.labels import Classes, classes_in
from fewbayes.data.stages.base import Draft, Stage
from fewbayes.data.training_data import own_classes

_USUAL_WAYS = 5  # as in most few-shot benchmarks


@dataclass(frozen=True)
class ClassCoding(Stage):
    shared: Classes  # empty where each task has classes of its own

    @classmethod
    def learn(cls, draft: Draft) -> Draft:
        data, is_pool = draft.data, _is_pool(draft)
        if draft.ways is not None and not is_pool:
            raise InputError("ways is for a pool of classes, and this data has its own tasks; leave it out.")
        if draft.problem.kind == "regression":
            return draft
        if is_pool:
            ways = draft.ways or min(_USUAL_WAYS, int(data.pool_classes.max()) + 1)
            return draft.adding(cls(()), classes=ways, new_classes=True)
        if not draft.is_related:
            known = (draft.method and draft.method._known_classes(draft.problem)) or 0
            return draft.adding(
                cls(tuple(range(known))), classes=known or len(own_classes(data.schema, data.y))
            )
        if len(shared := draft.classes or classes_in(data.y)) == 1:
            raise InputError(f"Every label in {data.name} is {shared[0]!r}; at least two classes are needed.")
        return draft.adding(cls(shared), classes=len(shared))


def _is_pool(draft: Draft) -> bool:
    """Whether episodes draw their classes afresh, so that the prior adapts to classes never seen."""
    if draft.classes or not (draft.is_related and draft.method and draft.problem.kind == "classification"):
        return False
    traits = draft.method._traits
    has_own = draft.problem.source in ("text", "image") or not traits.fixed_classes
    return draft.data.task is None or (has_own and traits.new_classes and not draft.data.family)
