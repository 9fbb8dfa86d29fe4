"""Which methods a comparison runs, and under what names."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

from fewbayes.api.auto import choice as auto
from fewbayes.core.batches import Problem
from fewbayes.core.errors import InputError
from fewbayes.evaluation.baselines.catalogue import FOR_GROUPS, FOR_POOLS, FOR_SERIES
from fewbayes.evaluation.protocol.plan import ScoringPlan
from fewbayes.methods.base import Method
from fewbayes.methods.registry import method_class, names, resolve

Methods = str | Method | Sequence[str | Method] | Mapping[str, str | Method] | None


class Candidate(NamedTuple):
    name: str
    method: Method
    comes_first: bool = False  # takes the time that it needs, and the others share what is left


def asked_for(methods: Methods) -> list[tuple[str | None, Method | str]]:
    """Pairs of the user's name for a method, if any, and its settings or "auto" or "all"."""
    if methods is None:
        return []
    if isinstance(methods, Mapping):
        pairs: list[tuple[str | None, Any]] = [(str(name), method) for name, method in methods.items()]
    else:
        pairs = [(None, each) for each in (methods if isinstance(methods, list | tuple) else [methods])]
    baselines = [baseline.name for baseline in (*FOR_GROUPS, *FOR_POOLS, *FOR_SERIES)]
    if clash := next((name for name, _ in pairs if name in baselines), None):
        raise InputError(f"{clash!r} is the name of a baseline; give your method another.")
    # Baselines always run, so asking for one adds nothing.
    pairs = [(name, each) for name, each in pairs if each not in baselines]
    return [(name, each if each in ("auto", "all") else resolve(each)) for name, each in pairs]


def candidates_for(plan: ScoringPlan[Any], methods: Methods) -> tuple[list[Candidate], list[str]]:
    """The methods to run, and a sentence on each that was asked for but does not suit the data."""
    data = plan.dataset.data
    problem = Problem(
        data.schema.kind, data.schema.source, data.x.shape[1:], new_classes=plan.dataset.is_pool
    )
    default = auto.for_tasks(data) if plan.has_related_tasks else auto.quickest(problem)

    def objection(method: type[Method] | Method) -> str | None:
        if not (plan.gives_labels or method._traits.no_examples):
            return "needs at least one label"
        return auto.objection(method._traits, problem, plan.has_related_tasks)

    def suitable(candidates: Sequence[str]) -> list[Method]:
        return [
            resolve(each) for each in candidates if each != default.name and not objection(method_class(each))
        ]

    if methods is None:
        others = suitable(plan.rivals)
        return [Candidate(default.name, default, True), *(Candidate(each.name, each) for each in others)], []
    chosen: list[tuple[str | None, Method]] = []
    for name, method in asked_for(methods):
        if method == "all":
            chosen += [(None, each) for each in (default, *suitable(names()))]
        else:
            chosen.append((name, default if isinstance(method, str) else method))
    candidates = _named(list(dict.fromkeys(chosen)))
    refused = [f"{each.name} {reason}." for each in candidates if (reason := objection(each.method))]
    if refused and len(refused) == len(candidates):
        raise InputError(" ".join(refused))
    return [each for each in candidates if not objection(each.method)], refused


def _named(chosen: list[tuple[str | None, Method]]) -> list[Candidate]:
    """Give each a distinct name. Two settings of one method are told apart by fields, or else by number."""
    candidates, seen = [], Counter[str]()
    for name, method in chosen:
        twins = [other for given, other in chosen if given is None and other.name == method.name]
        differences = [
            f"{field.name}={getattr(method, field.name)}"
            for field in fields(method)
            if field.name != "network" and len({getattr(twin, field.name) for twin in twins}) > 1
        ]
        name = name or (f"{method.name} ({', '.join(differences)})" if differences else method.name)
        seen[name] += 1
        candidates.append(Candidate(name if seen[name] == 1 else f"{name} {seen[name]}", method))
    return candidates
