"""Comparing methods with simple baselines, on held-out tasks."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from fewbayes.core.arguments import whole_number
from fewbayes.core.errors import InputError
from fewbayes.core.note_filters import each_note_once
from fewbayes.core.notebook import html_summary
from fewbayes.core.permissions import UNRESTRICTED
from fewbayes.core.terminal import escaped, escaped_lines
from fewbayes.data.training_data import roles_among
from fewbayes.evaluation.protocol.backtests import Backtests
from fewbayes.evaluation.protocol.candidates import Methods, asked_for, candidates_for
from fewbayes.evaluation.protocol.dataset import open_dataset
from fewbayes.evaluation.protocol.episodes import make_splits
from fewbayes.evaluation.protocol.experiment import Experiment
from fewbayes.evaluation.protocol.new_tasks import NewTasks
from fewbayes.evaluation.report.tables import ranking_table
from fewbayes.evaluation.results.findings import ComparisonFindings
from fewbayes.evaluation.results.scoring import score_table
from fewbayes.training.processes import choose_device

# A random stream that `fit` does not use, so that a family's held-out tasks are not its training tasks.
_STREAM = 1000


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """The result of `fewbayes.compare`. Printing it gives the verdict."""

    _findings: ComparisonFindings
    _permissions: int  # the widest file permissions that the report may have

    def __repr__(self) -> str:
        return f"<Comparison: {escaped(self._findings.verdict.headline)}>"

    def __str__(self) -> str:
        return "\n".join([self.verdict, *self.left_out])

    def _repr_html_(self) -> str:
        ranking = ranking_table(self._findings)
        cells = [[line.name, *(value for value, _ in line.cells)] for line in ranking.lines]
        table = pd.DataFrame(cells, columns=["Method", *ranking.columns])
        return html_summary("Comparison", [*str(self).splitlines(), ranking.caption], table)

    @property
    def verdict(self) -> str:
        """Sentences that say which method to use, whether its gain is beyond noise, and what to run next."""
        return escaped_lines("\n".join([str(self._findings.verdict), *(self._findings.next_step or ())]))

    @property
    def left_out(self) -> list[str]:
        """A sentence on each method or part of the data that failed, was cut short or had no time."""
        return [escaped(line) for line in self._findings.left_out]

    @property
    def table(self) -> pd.DataFrame:
        """One row per `method` and number of `shots`, or of `steps_ahead`, best method first.

        Each score has a 95% interval, in the columns of its name with `_low` and `_high`.
        """
        return self._table.copy()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report: one HTML file that needs no other, and no network."""
        from fewbayes.evaluation.report.page import save_report  # imports Matplotlib

        save_report(check_report_path(path), self._findings, self._table, self._permissions)

    @cached_property
    def _table(self) -> pd.DataFrame:
        return score_table(
            self._findings.verdict.ranking, self._findings.breakdown.column, self._findings.bootstrap
        )


def compare(
    data: Any,
    *,
    target: str | None = None,
    task: str | Sequence[str] | None = None,
    time: str | None = None,
    holidays: str | None = None,
    absent: str | None = None,
    repeats: str | None = None,
    text: str | None = None,
    image: str | None = None,
    encoder: str | None = None,
    ignore: str | Sequence[str] = (),
    categories: str | Sequence[str] = (),
    kind: str | None = None,
    bounds: tuple[float, float] | None = None,
    exposure: str | None = None,
    trials: str | None = None,
    censored: str | None = None,
    prompt: str | None = None,
    split: str = "tasks",
    horizon: int | None = None,
    methods: Methods = None,
    shots: int | Iterable[int] | None = None,
    ways: int | None = None,
    seed: int = 0,
    budget: float = 120,
    steps: int | None = None,
    device: str | torch.device = "auto",
) -> Comparison:
    """Score methods and simple baselines on the same held-out tasks, classes or dates.

    Args:
        data: As for `fit`. So is every argument that is not described here.
        split: "tasks" holds out whole tasks, or classes. "future" cuts the history at a few dates, and
            scores forecasts of what came after.
        horizon: With "future", the most steps ahead to score. By default a fifth of the dates, up to 12.
        methods: Names or settings, or a dict of them by the names to show; "all" is every method that
            suits the data. By default, the choice of "auto" and, on new tasks, two others. Baselines are
            always added.
        shots: The numbers of labels to score at (of each class, in a pool). By default 0, 1, 2, 5 and
            10, or 1, 2 and 5 in a pool, as far as most tasks have the rows.
        budget: Seconds for the whole comparison. Training is cut short, and methods are left out, to
            keep to it. The baselines always run on at least one fold.

    Examples:
        Six patients have levels of their own, so a model that pools them does worst. To be quick,
        this scores only the baselines. Leave `methods` out to score fewbayes's methods too.

        >>> import numpy as np, pandas as pd, fewbayes
        >>> patient = np.repeat(range(6), 4)
        >>> score = 10 * patient + np.random.default_rng(0).normal(size=24)
        >>> table = pd.DataFrame({"patient": patient, "score": score})
        >>> comparison = fewbayes.compare(
        ...     table, task="patient", target="score", kind="regression", methods=[], shots=2
        ... )
        >>> crps = comparison.table.set_index("method")["crps"]
        >>> sorted(crps.index)
        ['pooled', 'random-intercept', 'random-slopes', 'task-alone']
        >>> crps.idxmax()
        'pooled'

        `print(comparison)` gives the verdict, and `comparison.save("report.html")` writes the report.
    """
    if isinstance(budget, bool) or not (isinstance(budget, Real) and float(budget) > 0):
        raise InputError(f"budget is {budget!r}; pass a number of seconds above 0.")
    _check_split(split, horizon, shots, ways)
    counts = None if shots is None else _counts(shots)
    options = {
        "seed": whole_number(seed, "seed", 0),
        "steps": steps if steps is None else whole_number(steps, "steps", 0),
        "shots": counts and (counts[0], max(counts[-1], 1)),
        "device": (chosen_device := choose_device(device)),
    }
    ways = ways if ways is None else whole_number(ways, "ways", 2)
    asked_for(methods)  # a mistyped method is refused before the data is read
    experiment = Experiment(float(budget), options)
    rng = np.random.default_rng([seed, _STREAM])
    roles = roles_among(locals() | {"device": chosen_device})
    with each_note_once():
        dataset = open_dataset(
            data, roles, counts[-1] if counts else 0, experiment.after, rng, split == "future"
        )
        plan = (
            Backtests(dataset, horizon)
            if split == "future"
            else NewTasks(make_splits(dataset, counts, ways, rng))
        )
        findings = experiment.run(plan, *candidates_for(plan, methods), rng)
    return Comparison(findings, UNRESTRICTED if dataset.table is None else dataset.table.permissions)


def check_report_path(path: str | os.PathLike[str]) -> Path:
    from fewbayes.plots.pages import check_page_path  # imports Matplotlib

    return check_page_path(path)


def _check_split(split: str, horizon: int | None, shots: object, ways: int | None) -> None:
    if split not in ("tasks", "future"):
        raise InputError(f"split is {split!r}; pass 'tasks' or 'future'.")
    if horizon is not None:
        whole_number(horizon, "horizon")
    if split == "tasks" and horizon is not None:
        raise InputError("horizon is for scoring forecasts: add split='future', or --split future.")
    if split == "future" and not (shots is None and ways is None):
        raise InputError("shots and ways are for new tasks. A backtest gives each task all of its past rows.")


def _counts(shots: int | Iterable[int]) -> list[int]:
    given = list(shots) if isinstance(shots, Iterable) and not isinstance(shots, str) else [shots]
    if not given:
        raise InputError("shots is empty; pass numbers of labels, such as [1, 5].")
    return sorted({whole_number(count, "shots", 0) for count in given})
