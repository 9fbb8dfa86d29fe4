"""What is believed about one task, after its examples."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from fewbayes.api.adapted import Adapted
from fewbayes.api.coefficients import coefficient_table
from fewbayes.api.examples import Examples, TaskRows, adapt_to
from fewbayes.api.filling import blank_rows
from fewbayes.api.fitted import Fitted
from fewbayes.api.large_datasets import batches_of, sample_of
from fewbayes.api.one_task import check_one_task, placed_in, read_one_task
from fewbayes.api.predicting import LabelHistory, predict
from fewbayes.api.prediction import Prediction
from fewbayes.api.storage import Belief, HeadName, save_model
from fewbayes.api.suggestion import Chooser
from fewbayes.core.arguments import share, whole_number
from fewbayes.core.batches import Rows
from fewbayes.core.errors import InputError, listing
from fewbayes.core.lazy_rows import in_memory
from fewbayes.core.notebook import html_summary
from fewbayes.core.packing import concatenated
from fewbayes.core.precision import full_precision
from fewbayes.data.cells.table import Table
from fewbayes.data.columns import datasets
from fewbayes.data.columns.arrays import Arrays
from fewbayes.data.columns.horizon import with_horizon
from fewbayes.data.columns.regular_table import regularised
from fewbayes.data.labels import Classes, label_array
from fewbayes.data.stages.pipeline import Inputs
from fewbayes.data.stages.timing import Timing
from fewbayes.likelihoods.categorical import class_indices
from fewbayes.methods.base import Method
from fewbayes.methods.forecasting import Panel
from fewbayes.metrics import Floats

_LONGEST_HISTORY = 4000  # labels, as a budget of size, so that the posterior of a stream stops growing


@dataclass(frozen=True, repr=False, eq=False)
class Posterior:
    """What is believed about one task, from `Prior.adapt`, `fewbayes.adapt` or `update`. It never changes.

    Where a method has one head per task, `head` names the task. It may be left out while there is one.

    Examples:
        >>> import fewbayes
        >>> posterior = fewbayes.adapt(([[1.0], [2.0], [8.0], [9.0]], ["low", "low", "high", "high"]))
        >>> posterior.predict([[1.5], [8.5]]).label.tolist()
        ['low', 'high']
        >>> posterior.update(([[5.0]], ["low"]))
        <Posterior: logistic, from 5 examples>
    """

    _fitted: Fitted
    _belief: Belief

    def __repr__(self) -> str:
        return f"<Posterior: {self.method.name}, from {self._belief.count:,} examples>"

    def _repr_html_(self) -> str:
        task = {"task": " / ".join(self._belief.task.values())} if self._belief.task else {}
        return html_summary("Posterior", [], self._fitted.overview(**task, examples=self._belief.count))

    @property
    def method(self) -> Method:
        """The method's settings; `.name` is its name."""
        return self._fitted.method

    @property
    def kind(self) -> str:
        """The kind of the target, as in `Prior.kind`."""
        return self._fitted.pipeline.target.kind

    def predict(self, rows: Any, *, head: HeadName = None) -> Prediction:
        """Predict each row: a table (any target column is ignored), an array, a Dataset or some texts."""
        return self._predict(self._fitted.pipeline.open(rows, False, datasets.MOST_VALUES), head)

    def _predict(self, rows: Table | Arrays, head: HeadName) -> Prediction:
        given, task = rows if isinstance(rows, Table) else rows.x, np.zeros(len(rows), np.int64)
        prediction = predict({0: self._adapted(head)}, self._read(rows), task, given, self._history)
        return prediction._beside(self._belief.history) if self._belief.history else prediction

    def _predict_blanks(self, table: Table, horizon: int | None = None, head: HeadName = None) -> Prediction:
        """The table's labelled rows are not learnt from, and serve only for the picture."""
        schema = self._fitted.pipeline.table_schema
        table = table if horizon is None else with_horizon(schema, table, horizon)
        blanks = table.take(blank_rows(schema.targets(table), table))
        check_one_task(schema, blanks)
        shown = regularised(schema, table).believed
        shown = shown.take(schema.targets(shown).labelled)
        return self._predict(blanks, head)._beside(shown or self._belief.history)

    @cached_property
    def _history(self) -> LabelHistory:
        labels, timing = self._belief.history, self._fitted.pipeline.stage(Timing)
        end = labels.time.max(initial=timing.last_time or -np.inf) if labels and timing else None
        return LabelHistory(self._fitted, labels, end)

    def _read(self, rows: Table | Arrays) -> Inputs:
        pipeline, names = self._fitted.pipeline, self._belief.task
        return pipeline.apply(placed_in(names, rows, pipeline) if isinstance(rows, Table) else rows)

    def update(self, examples: Any, *, head: HeadName = None) -> "Posterior":
        """A new posterior, from these examples too. A new `head` starts a new task."""
        if head is None:
            head = self._head(None)
        _check_head(self.method, head)
        posterior = self
        for batch in batches_of(examples, self.method, self._fitted.run.seed):
            posterior = posterior._updated(batch, head)
        return posterior

    def _updated(self, examples: Any, head: HeadName) -> "Posterior":
        belief, pipeline = self._belief, self._fitted.pipeline
        if (classes := belief.heads.get(head)) and not pipeline.classes:  # their spelling and type prevail
            pipeline = pipeline.reading(lambda schema: schema.knowing(classes))
        new = read_one_task(pipeline, examples, belief.task, belief.history.time if belief.history else None)
        if not len(new.examples.values):
            return self
        return condition(new.remembered_by(self._fitted), belief, new.examples, head, new.names)

    @torch.no_grad()
    def draw(self, rows: Any, n: int, seed: int = 0, *, head: HeadName = None) -> Floats:
        """`n` whole functions, without noise: values (n, rows), or probabilities (n, rows, classes).

        The same seed gives the same functions, at whatever rows they are asked for.
        """
        x = self._read(self._fitted.pipeline.open(rows, labelled=False)).x
        drawn = self._adapted(head).functions(x, whole_number(n, "n"), whole_number(seed, "seed", 0))
        return self._fitted.pipeline.labels.decode_functions(drawn, x)

    @torch.no_grad()
    def suggest(
        self, pool: Any, n: int = 1, strategy: str = "variance", *, seed: int = 0, head: HeadName = None
    ) -> pd.DataFrame:
        """The `n` rows of `pool` most worth labelling, best first, with their index and a `score`.

        Args:
            strategy: "variance" (expected reduction of variance over the pool), "entropy", "bald",
                "random", or "thompson" (the row likely to have the highest target).
        """
        opened = self._fitted.pipeline.open(pool, False, datasets.MOST_VALUES)
        n, seed = whole_number(n, "n"), whole_number(seed, "seed", 0)
        x, places = sample_of(self._read(opened).x, n, seed)
        picked, scores = self._chooser(seed, head).choose(x, n, strategy)
        positions = places[picked]
        if isinstance(opened, Table):
            chosen = opened.cells.iloc[positions]
        else:
            cells = in_memory(opened.x[positions]) if opened.x.ndim == 2 else None
            chosen = pd.DataFrame(cells, index=positions)
        if "score" in chosen:
            chosen = chosen.rename(columns={"score": "score_given"})
        return chosen.assign(score=np.asarray(scores))

    @property
    def log_evidence(self) -> float:
        """Log probability (or density) of the examples under the prior, for methods that give it."""
        evidence = self._fitted.model.log_evidence(self._belief.state)
        if evidence is None:
            raise AttributeError(f"This {self.method.name} posterior has no evidence.")
        return float(evidence) + self._belief.log_jacobian

    def coefficients(self, level: float = 0.9) -> pd.DataFrame:
        """A linear model's coefficients per unit of each column: `estimate`, `std`, `lower`, `upper`."""
        found = self._fitted.model.coefficients(self._belief.state)
        if found is None:
            raise InputError(f"{self.method.name} has no coefficients; method='logistic' has.")
        return coefficient_table(
            *found, self._fitted.pipeline, self._classes(None), share(level, "The level")
        )

    def weights(self, *, head: HeadName = None) -> dict[str, tuple[Floats, Floats]]:
        """For `vi` and `vcl`: the mean and standard deviation of each of the network's parameters, by name.

        They are the network's own, so they act on inputs and targets after any standardising.
        """
        found = self._fitted.model.weight_beliefs(self._adapted(head).state)
        if found is None:
            raise InputError(f"{self.method.name} has no Gaussian for each weight; 'vi' and 'vcl' have.")
        return {
            name: (mean.cpu().double().numpy(), std.cpu().double().numpy())
            for name, (mean, std) in found.items()
        }

    @full_precision()
    def modules(self, n: int = 1, *, seed: int = 0, head: HeadName = None) -> list[nn.Module]:
        """`n` copies of the network, on the CPU and in evaluation mode, each with one sample of its weights.

        They act on inputs and targets after any standardising, and are not recalibrated.
        """
        count, seed = whole_number(n, "n"), whole_number(seed, "seed", 0)
        found = self._fitted.model.sample_modules(self._adapted(head).state, count, seed)
        if found is None:
            raise InputError(f"{self.method.name} does not adapt a network's weights; use `draw` instead.")
        return [module.cpu() for module in found]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `fewbayes.load` opens. It holds the coded examples if `update` refits."""
        save_model(path, self._fitted, self._belief)

    def _head(self, head: HeadName) -> HeadName:
        heads = self._belief.heads
        if head is None and len(heads) == 1:
            return next(iter(heads))
        _check_head(self.method, head)
        if head not in heads:
            raise InputError(f"There is no head {head!r}; pass head= one of {listing(heads)}.")
        return head

    def _classes(self, head: HeadName) -> Classes:
        return self._belief.heads[self._head(head)]

    def _adapted(self, head: HeadName = None) -> Adapted:
        belief, head = self._belief, self._head(head)
        state = self._fitted.model.at_head(belief.state, list(belief.heads).index(head))
        examples = belief.examples and Rows.of_one_task(*belief.examples)
        if examples:
            examples.mask[0, list(belief.outliers)] = False
        count = torch.tensor([belief.count - len(belief.outliers)])
        return Adapted(self._fitted, state, count, belief.heads[head], examples)

    def _chooser(self, seed: int, head: HeadName = None) -> Chooser:
        examples = self._belief.examples
        return Chooser(self._adapted(head), examples[0] if examples else None, seed)


def _check_head(method: Method, head: HeadName) -> None:
    if head is not None and not method._traits.heads:
        raise InputError(f"{method.name} has no heads; leave out head=, or use a method such as 'vcl'.")
    if not isinstance(head, HeadName):
        raise InputError(f"head is {head!r}; name a head by a string or a whole number.")


@torch.no_grad()
def condition(
    fitted: Fitted,
    before: Belief | None,
    new: Examples,
    head: HeadName = None,
    task_names: Mapping[str, str] | None = None,
    history: Panel | None = None,
) -> Posterior:
    """The posterior after these examples too. A given `history` takes the place of theirs."""
    _check_head(fitted.method, head)
    if new.table is not None:
        fitted = replace(fitted, run=fitted.run.restricted_to(new.table.permissions))
    belief, rows = before or Belief({}, {}, 0, None), TaskRows(fitted, new)
    known = belief.heads.get(head, fitted.pipeline.classes)
    task = rows.coded(np.arange(len(new.values)), known, belief.count)
    fitted, count, heads = task.fitted, belief.count + len(task.x), belief.heads | {head: task.classes}
    if belief.count:
        fitted = replace(fitted, calibration=fitted.calibration.outgrown(belief.count, count))
    if belief.examples:
        old_x, old_y = belief.examples
        if task.classes != known:
            old_y = torch.where(old_y < 0, old_y, class_indices(label_array(known), task.classes)[old_y])
        x = torch.from_numpy(concatenated([old_x.numpy(), task.x.numpy()], fitted.pipeline.problem.fields))
        positions = np.r_[np.full(len(old_x), -1), task.positions]
        task = replace(task, x=x, y=torch.cat([old_y, task.y]), positions=positions)
    is_sequential = fitted.method._traits.sequential
    adapted = adapt_to([task], list(heads).index(head), before.state if before and is_sequential else None)
    exact = new.values[rows.believed & (rows.sides == 0)]
    after = Belief(
        adapted.state,
        heads,
        count,
        None if is_sequential else (task.x, task.y),
        belief.log_jacobian + fitted.pipeline.target.log_jacobian(exact),
        tuple(np.flatnonzero(~adapted.examples.mask[0].numpy()).tolist()) if adapted.examples else (),
        {**(task_names or {}), **belief.task},
        _joined(belief.history, history or rows.history),
    )
    return Posterior(fitted, after)


def _joined(earlier: Panel | None, later: Panel | None) -> Panel | None:
    """The latest labels, in order of time."""
    if later is None:
        return earlier
    panel = Panel._make(map(np.concatenate, zip(earlier, later, strict=True))) if earlier else later
    return panel.take(np.argsort(panel.time, kind="stable")[-_LONGEST_HISTORY:])
