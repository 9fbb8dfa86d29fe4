"""The command that puts a comparison's best method to use on the same data."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Any

from fewbayes.core.terminal import command_line
from fewbayes.evaluation.baselines.catalogue import Baseline
from fewbayes.evaluation.protocol.plan import ScoringPlan
from fewbayes.evaluation.results.findings import NextStep
from fewbayes.methods.base import Method

_FLAGS = {"categories": "category"}


def next_step(plan: ScoringPlan[Any], method: Method, name: str, enough: Baseline | None) -> NextStep:
    """The command or call that uses `method`. `enough` is the baseline that did as well, if one did."""
    lead = f"To use {name}:"
    if enough:
        lead = (
            f"Baselines are here only to be compared with: for {enough.phrase}, use {enough.software}. "
            f"To stay with fewbayes, its best method here is {name}:"
        )
    dataset, horizon = plan.dataset, plan.horizon
    roles, settings, table = _stated(dataset.stated), _stated(method), dataset.table
    roles.pop("device", None)
    if table is None or table.path is None or settings:
        written = ", ".join(
            f"{key}={'...' if key == 'network' else repr(value)}" for key, value in settings.items()
        )
        chosen = f"fewbayes.methods.{type(method).__name__}({written})" if settings else repr(method.name)
        arguments = ["data", *(f"{key}={value!r}" for key, value in roles.items()), f"method={chosen}"]
        if not plan.has_related_tasks:
            return NextStep(lead, f"posterior = fewbayes.adapt({', '.join(arguments)})")
        forecast = f"\nprior.fill(data, horizon={horizon})" if horizon else ""
        return NextStep(lead, f"prior = fewbayes.fit({', '.join(arguments)}){forecast}")
    flags = [word for item in (roles | _stated(table.options)).items() for word in _flag(*item)]
    flags += _flag("horizon", horizon) if horizon else []
    # A pool's prior is for classes that this file does not hold.
    can_predict = (dataset.has_blanks or horizon) and not dataset.is_pool
    verb, output = ("predict", []) if can_predict else ("fit", ["-o", "prior.fewbayes"])
    words = ["fewbayes", verb, _from_here(table.path), *flags, "--method", method.name, *output]
    return NextStep(lead, command_line(words))


def _from_here(path: Path) -> str:
    """The path, made relative if it lies below the working folder so that a report names no folder above."""
    whole, here = path.absolute(), Path.cwd()
    shown = str(whole.relative_to(here) if whole.is_relative_to(here) else whole)
    return os.path.join(os.curdir, shown) if shown.startswith(("-", "~")) else shown


def _stated(settings: Any) -> dict[str, Any]:
    """A dataclass's fields that are not at their defaults."""
    values = {field: getattr(settings, field.name) for field in fields(settings)}
    return {field.name: value for field, value in values.items() if value not in (field.default, None, [])}


def _flag(keyword: str, value: Any) -> list[str]:
    flag = "--" + _FLAGS.get(keyword, keyword).replace("_", "-")
    if value is True:
        return [flag]
    values = [str(each) for each in value] if isinstance(value, list | tuple) else [str(value)]
    return [flag, *values] if keyword == "bounds" else [word for each in values for word in (flag, each)]
