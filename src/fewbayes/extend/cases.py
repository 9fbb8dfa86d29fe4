"""Small problems for a method, chosen by the traits that it declares."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewbayes.api.fitting import adapt, fit
from fewbayes.api.posterior import Posterior
from fewbayes.api.prediction import Prediction
from fewbayes.api.prior import Prior
from fewbayes.methods.base import Method, Traits

FEATURES = list("abcd")
# These settings keep the checks quick.
NARROW = {"hidden": (16,), "width": 8}
FEW_COPIES = {"particles": 3, "members": 3}
CLASSES = ["ash", "birch", "cedar"]
# How each kind is made from a plain number, its ends, and whether it is whole.
KINDS: dict[str, tuple[Callable[[Any], Any], tuple[float, float], bool]] = {
    "amount": (lambda y: (np.exp(y / 2) - 0.3).clip(0), (0, np.inf), False),
    "count": (lambda y: np.exp(1 + y / 2).round(), (0, np.inf), True),
    "bounded": (lambda y: (50 + 15 * y).clip(0, 100), (0, 100), False),
    "rating": (lambda y: (3 + y / 2).round().clip(1, 5), (1, 5), True),
}


@dataclass(frozen=True)
class Case:
    method: type[Method]
    problem: str  # "numbers", "classes" (the same in all tasks) or "new-classes"
    related: bool  # through `fit`, or from a stated prior
    as_arrays: bool = False

    def __str__(self) -> str:
        return f"{self.name}-{self.problem}{'' if self.related else '-alone'}"

    @property
    def name(self) -> str:
        return self.method.name

    @property
    def traits(self) -> Traits:
        return self.method._traits

    @cached_property
    def prior(self) -> Prior:
        return self.fit(self.tasks())

    @cached_property
    def posterior(self) -> Posterior:
        return self.adapt(self.examples)

    @property
    def examples(self) -> pd.DataFrame:
        return self.task(0, 17)[:9]

    @property
    def rows(self) -> Any:
        """Further rows of the task that `examples` are from."""
        return self.given(self.task(0, 17)[9:].drop(columns="y"))

    @cached_property
    def quicker(self) -> "Case":
        """The same case, without the search for outliers that a table of numbers gets for most methods."""
        is_searched = self.problem == "numbers" and not self.traits.models_tables
        return replace(self, as_arrays=True) if is_searched else self

    def given(self, table: pd.DataFrame) -> Any:
        """One task's rows, in the form that this case passes them in."""
        if not self.as_arrays:
            return table
        x = table[FEATURES].to_numpy()
        return (x, table["y"].to_numpy()) if "y" in table else x

    def small(self, keep_widths: bool = False) -> Method:
        small: dict[str, Any] = FEW_COPIES | ({} if keep_widths else NARROW)
        small |= {"samples": 6} if self.related else {}  # they are costly only in training
        return self.method(**{f.name: small[f.name] for f in fields(self.method) if f.name in small})

    def task(self, number: int, rows: int) -> pd.DataFrame:
        return _task(self.problem, number, rows).copy()

    def tasks(self, count: int = 6) -> pd.DataFrame:
        return _tasks(self.problem, count).copy()

    def further_tasks(self, count: int, after: int = 6) -> pd.DataFrame:
        """Those that follow the first `after`."""
        return self.tasks(after + count)[len(self.tasks(after)) :]

    def as_tasks(self, table: pd.DataFrame) -> Any:
        """Many tasks' rows, in the form that this case passes them in."""
        return [self.given(task) for _, task in table.groupby("task")] if self.as_arrays else table

    def fit(self, table: pd.DataFrame, method: Method | None = None, **options: Any) -> Prior:
        brief: dict[str, Any] = {"steps": 3, "tasks_per_step": 4, "shots": (1, 2), "queries": 3}
        method, options = method or self.small(), brief | options
        if self.as_arrays:
            return fit(self.as_tasks(table), method=method, **options)
        roles: dict[str, Any] = {"ways": 3} if self.problem == "new-classes" else {"task": "task"}
        return fit(table, target="y", method=method, **roles | options)

    def adapt(self, examples: pd.DataFrame, prior: Prior | None = None, **options: Any) -> Posterior:
        if self.related:
            return (prior or self.prior).adapt(self.given(examples))
        usual: dict[str, Any] = {
            "method": self.small(),
            "steps": 5,
            "target": None if self.as_arrays else "y",
        }
        return adapt(self.given(examples), **usual | options)


@cache
def _task(problem: str, number: int, rows: int) -> pd.DataFrame:
    """One task's rows. In any three consecutive rows, each class comes once."""
    rng = np.random.default_rng([number, 1])
    shift = np.random.default_rng([number, 2]).normal(size=(3, 4))
    x, label = rng.normal(size=(rows, 4)), np.arange(rows) % 3
    if problem == "numbers":
        noise = 0.2 * np.random.default_rng([number, 3]).normal(size=rows)
        y = x[:, 0] * (1 + 0.5 * shift[0, 0]) + 2 * shift[0, 1] + noise
    elif problem == "classes":
        x, y = 0.6 * x + 1.5 * shift[label] + np.eye(4)[label], [CLASSES[each] for each in label]
    else:
        x, y = 0.8 * x + shift[label], [f"{CLASSES[each]}{number}" for each in label]
    return pd.DataFrame(x, columns=FEATURES).assign(y=y)


@cache
def _tasks(problem: str, count: int) -> pd.DataFrame:
    tasks = [_task(problem, n, 15 + n % 7).assign(task=n) for n in range(100, 100 + count)]
    table = pd.concat(tasks, ignore_index=True)
    return table.drop(columns="task") if problem == "new-classes" else table


@cache
def cases_of(method: type[Method]) -> list[Case]:
    traits = method._traits
    numbers, classes = "regression" in traits.kinds, "classification" in traits.kinds
    served = {
        ("numbers", True): traits.learns_prior and numbers,
        ("classes", True): traits.learns_prior and classes and traits.fixed_classes,
        ("new-classes", True): traits.learns_prior and classes and traits.new_classes,
        ("numbers", False): traits.stated_prior and numbers,
        ("classes", False): traits.stated_prior and classes,
    }
    return [Case(method, *setting) for setting in served if served[setting]]


def numbers_of(prediction: Prediction) -> NDArray[np.float64]:
    """All that a prediction says, one row of numbers for each row predicted."""
    if hasattr(prediction, "probs"):
        return np.column_stack([prediction.probs, prediction.novelty, prediction.epistemic])
    return np.column_stack([prediction.mean, prediction.std, prediction.epistemic])
