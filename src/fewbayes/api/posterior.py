"""What is believed about one task, after its examples."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fewbayes.api.adapted import Adapted
from fewbayes.api.asking import ask_before_forecasting
from fewbayes.api.coefficients import coefficient_table
from fewbayes.api.fitted import Fitted
from fewbayes.api.forecasting import fit_forecaster, panel_of, timed
from fewbayes.api.parts import ForecastPart, MethodPart, Part
from fewbayes.api.predicted_rows import PredictedRows
from fewbayes.api.prediction import Prediction
from fewbayes.api.slips import note_slips, slips_for
from fewbayes.api.storage import Belief, HeadName, save_model
from fewbayes.api.suggestion import Chooser
from fewbayes.core.arguments import share, whole_number
from fewbayes.core.batches import Problem, Rows
from fewbayes.core.errors import InputError, listing
from fewbayes.core.notebook import html_summary
from fewbayes.core.packing import concatenated
from fewbayes.core.precision import full_precision
from fewbayes.data.cells.spelling import folded
from fewbayes.data.cells.table import Table
from fewbayes.data.columns.arrays import Arrays
from fewbayes.data.labels import Classes, classes_in, label_array
from fewbayes.data.preprocessor import Examples, Inputs
from fewbayes.likelihoods.base import Predictive
from fewbayes.likelihoods.categorical import class_indices
from fewbayes.methods.base import Method, Traits
from fewbayes.methods.forecasting import Forecaster, Mixture, Panel

_LONGEST_HISTORY = 4000


@dataclass(frozen=True, repr=False, eq=False)
class Posterior:
    """Made by `Prior.adapt`, `fewbayes.adapt` or `update`. It never changes.

    Where a method has one head per task, `head` names the task. It may be left out while there is one.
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
        """Of the target, as `Prior.kind`."""
        return self._fitted.preprocessor.target.kind

    def predict(self, rows: Any, *, head: HeadName = None) -> Prediction:
        """Predict each row: a table (any target column is ignored), an array, or a list of texts."""
        return self._predict(self._fitted.preprocessor.open(rows, labelled=False), head, asks=True)

    @torch.no_grad()
    def _predict(
        self, opened: Table | Arrays, head: HeadName, labelled: Table | None = None, asks: bool = False
    ) -> Prediction:
        """With `asks`, a forecast from ambiguous rows is refused."""
        preprocessor, history = self._fitted.preprocessor, self._belief.history
        inputs, parts = self._read(opened), list[Part]()
        is_forecast = np.zeros(len(inputs.x), bool)
        if history and self._fitted.outlook:
            asked = panel_of(inputs, np.zeros(len(inputs.x), np.int64))
            is_forecast = self._fitted.outlook.covers(history, asked)
            if asks:
                end = history.time.max(initial=preprocessor.last_time or -np.inf)
                ask_before_forecasting(preprocessor, asked.time, is_forecast, end)
            if is_forecast.any() and self._forecaster:
                later = np.flatnonzero(is_forecast)
                parts.append(
                    ForecastPart.of(self._fitted, self._forecaster, history, asked.take(later), later)
                )
        if not (parts and is_forecast.all()):
            places = np.flatnonzero(~is_forecast) if parts else np.arange(len(inputs.x))
            parts.append(MethodPart.of(self._adapted(head), inputs, places[None], self._classes(head)))
        given = opened if isinstance(opened, Table) else opened.x
        return Prediction(parts, PredictedRows(given, preprocessor, labelled or history))

    @cached_property
    def _forecaster(self) -> Forecaster | Mixture | None:
        """The prior's; or, for a task that stands alone, one fitted when it is first needed."""
        outlook, history = self._fitted.outlook, self._belief.history
        assert outlook is not None
        assert history is not None
        return outlook.forecaster or fit_forecaster(history, self._fitted.preprocessor, self._fitted.run.seed)

    def _read(self, rows: Table | Arrays) -> Inputs:
        preprocessor = self._fitted.preprocessor
        if not isinstance(rows, Table):
            return preprocessor.read(rows)
        self._note_other_tasks(rows)
        return preprocessor.read(preprocessor.placed_in(self._belief.task, rows))

    def _note_other_tasks(self, rows: Table) -> None:
        for column, own in self._belief.task.items():
            names = rows.words(column).distinct if rows.has(column) else []
            if others := [name for name in names if name and folded(name) != folded(own)]:
                self._fitted.preprocessor.note(
                    f"This posterior is about the {column} {own!r}, and {rows.name} has rows of another task "
                    f"({listing(others, 3)}). They are taken as rows of {own!r}. For several tasks, give the "
                    "whole table to the prior."
                )

    def update(self, examples: Any, *, head: HeadName = None) -> "Posterior":
        """A new posterior, from these examples too. A new `head` starts a new task."""
        if head is None:
            head = self._head(None)
        _check_head(self.method, head)
        history = self._belief.history
        new = self._fitted.preprocessor.knowing(self._belief.heads.get(head, ())).examples(
            examples, self._belief.task, history.time if history else None
        )
        if new.table:
            self._note_other_tasks(new.table)
        return condition(self._fitted, self._belief, new, head) if len(new.values) else self

    @torch.no_grad()
    def draw(self, rows: Any, n: int, seed: int = 0, *, head: HeadName = None) -> NDArray[np.float64]:
        """`n` whole functions, without noise: values (n, rows), or probabilities (n, rows, classes).

        The same seed gives the same functions, at whatever rows they are asked for.
        """
        preprocessor = self._fitted.preprocessor
        x = self._read(preprocessor.open(rows, labelled=False)).x
        drawn = self._adapted(head).functions(x, whole_number(n, "n"), whole_number(seed, "seed", 0))
        return preprocessor.decode_functions(drawn, x)

    @torch.no_grad()
    def suggest(
        self, pool: Any, n: int = 1, strategy: str = "variance", *, seed: int = 0, head: HeadName = None
    ) -> pd.DataFrame:
        """The `n` rows of `pool` most worth labelling, best first, with their index and a `score`.

        Args:
            strategy: "variance" (expected reduction of variance over the pool), "entropy", "bald",
                "random", or "thompson" (the row likely to have the highest target).
        """
        opened = self._fitted.preprocessor.open(pool, labelled=False)
        x = self._read(opened).x
        chooser = self._chooser(whole_number(seed, "seed", 0), head)
        positions, scores = chooser.choose(x, whole_number(n, "n"), strategy)
        if isinstance(opened, Table):
            chosen = opened.cells.iloc[positions]
        else:
            chosen = pd.DataFrame(opened.x[positions] if opened.x.ndim == 2 else None, index=positions)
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
            *found, self._fitted.preprocessor, self._classes(None), share(level, "The level")
        )

    def weights(self, *, head: HeadName = None) -> dict[str, tuple[NDArray[np.float64], NDArray[np.float64]]]:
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
        """`n` copies of the network, in evaluation mode, each with one sample of the adapted weights.

        They act on inputs and targets after any standardising, and are not recalibrated.
        """
        count, seed = whole_number(n, "n"), whole_number(seed, "seed", 0)
        found = self._fitted.model.sample_modules(self._adapted(head).state, count, seed)
        if found is None:
            raise InputError(f"{self.method.name} does not adapt a network's weights; use `draw` instead.")
        return found

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `fewbayes.load` opens. It holds the coded examples if `update` refits."""
        save_model(path, self._fitted, self._belief)

    @property
    def _traits(self) -> Traits:
        return self.method._traits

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
        state = self._fitted.model.at_head(
            self._belief.state, list(self._belief.heads).index(self._head(head))
        )
        belief = self._belief
        examples = belief.examples and Rows.of_one_task(*belief.examples)
        if examples:
            examples.mask[0, list(belief.slips)] = False
        count = torch.tensor([belief.count - len(belief.slips)])
        return Adapted(self._fitted, state, count, len(self._classes(head)), examples)

    def _chooser(self, seed: int, head: HeadName = None) -> Chooser:
        examples = self._belief.examples
        return Chooser(self._adapted(head), self._classes(head), examples[0] if examples else None, seed)

    def _predict_tensor(self, x: Tensor, head: HeadName = None) -> Predictive:
        """Calibrated and coded, for rows in an array's own units, and differentiable by them."""
        features = self._fitted.preprocessor.features
        if features:
            x = (x - x.new_tensor(features.centre)) / x.new_tensor(features.scale)
        return self._adapted(head).coded(x.to(self._fitted.preprocessor.problem.dtype)[None])


def _check_head(method: Method, head: HeadName) -> None:
    if head is not None and not method._traits.heads:
        raise InputError(f"{method.name} has no heads; leave out head=, or use a method such as 'vcl'.")
    if not isinstance(head, HeadName):
        raise InputError(f"head is {head!r}; name a head by a string or a whole number.")


@torch.no_grad()
def condition(
    fitted: Fitted, before: Belief | None, new: Examples, head: HeadName, series: Panel | None = None
) -> Posterior:
    """The posterior after these examples too. `series` is the same by time, if outliers have left `new`."""
    _check_head(fitted.method, head)
    history = _joined(before.history if before else None, series or _series(new, fitted.preprocessor.problem))
    if new.table:
        task = np.zeros(len(new.values), np.int64)
        new = new.rows(
            ~slips_for(fitted.method, fitted.preprocessor, new.inputs.x, new.values, task, new.where)
        )
    x, values, sequential = new.inputs.x, new.values, fitted.method._traits.sequential
    preprocessor = fitted.preprocessor.for_labels(values, x, new.where).remembering(new.ambiguities)
    fitted = fitted.using(preprocessor)
    if new.table is not None:
        fitted = replace(fitted, run=fitted.run.restricted_to(new.table.permissions))
    heads = dict(before.heads) if before else {}
    earlier = classes = heads.get(head, preprocessor.classes)
    if preprocessor.problem.kind == "classification" and not preprocessor.classes:
        classes = (*earlier, *(label for label in preprocessor.own_classes(values) if label not in earlier))
        # A refit must equal one `adapt` on all the rows, which sorts; a sequential state keeps its order.
        classes = classes if sequential or not classes else classes_in(label_array(classes))
    heads[head] = classes
    count = len(x) + (before.count if before else 0)
    fitted.check_examples(count, classes, "the examples")
    if before and before.count:
        fitted = replace(fitted, calibration=fitted.calibration.outgrown(before.count, count))
    y = preprocessor.y(values, classes, x)
    if before and before.examples:
        old_x, old_y = before.examples
        if classes != earlier:
            moved = class_indices(label_array(earlier), classes)
            old_y = torch.where(old_y < 0, old_y, moved[old_y])
        x = torch.from_numpy(concatenated([old_x.numpy(), x.numpy()], preprocessor.problem.fields))
        y = torch.cat([old_y, y])
    rows, place = Rows.of_one_task(x, y), list(heads).index(head)
    if sequential:
        adapted, slips = (
            Adapted.to(
                fitted, rows, len(classes), place, before.state if before else None, fitted.names_of(classes)
            ),
            np.zeros(0, int),
        )
    else:
        adapted = Adapted.without_slips(fitted, rows, classes, place)
        slips = adapted.slips(rows)[0].nonzero()[0]
    own_slips = slips[slips >= len(x) - len(values)] - (len(x) - len(values))
    note_slips(preprocessor, own_slips, values, new.where)
    is_value = preprocessor.problem.size_and_side(new.inputs.x)[1].numpy() == 0
    believed = np.setdiff1d(np.flatnonzero(is_value), own_slips)
    belief = Belief(
        adapted.state,
        heads,
        count,
        None if sequential else (x, y),
        preprocessor.target.log_jacobian(values[believed]) + (before.log_jacobian if before else 0),
        tuple(slips.tolist()),
        {**new.task, **(before.task if before else {})},
        history,
    )
    return Posterior(fitted, belief)


def _series(examples: Examples, problem: Problem) -> Panel | None:
    if examples.inputs.times is None or problem.kind != "regression":
        return None
    is_value = problem.size_and_side(examples.inputs.x)[1].numpy() == 0
    task = np.zeros(len(examples.values), np.int64)
    return timed(panel_of(examples.inputs, task, examples.values).take(is_value))


def _joined(earlier: Panel | None, later: Panel | None) -> Panel | None:
    """The latest labels in order of time, so that a stream's posterior does not grow without end."""
    if later is None:
        return earlier
    panel = Panel._make(map(np.concatenate, zip(earlier, later, strict=True))) if earlier else later
    return panel.take(np.argsort(panel.time, kind="stable")[-_LONGEST_HISTORY:])
