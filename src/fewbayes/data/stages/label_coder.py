"""From the user's labels to a method's, and from its predictions back to the user's units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.batches import Problem
from fewbayes.core.episodes import Groups, Indices
from fewbayes.data.cells.censored_cells import AT_LEAST
from fewbayes.data.columns.table_schema import TableSchema
from fewbayes.data.labels import Classes, refuse_above_trials, refuse_outside
from fewbayes.data.training_data import AnySchema, note_once
from fewbayes.likelihoods.base import Distribution, Predictive, Target
from fewbayes.likelihoods.scaled import Scaled
from fewbayes.likelihoods.support import Support
from fewbayes.metrics import Floats


@dataclass(frozen=True)
class LabelCoder:
    """Each method takes the coded rows `x` too, since they hold any exposures, trials and limits."""

    target: Target
    problem: Problem
    schema: AnySchema

    def encode(self, values: NDArray[Any], classes: Classes, x: Tensor) -> Tensor:
        values = self._per_unit(values, x)
        if self.problem.qualifies_labels and (step := self.target.possible.step):
            # The model's limits include their value, unless it sees steps as a rounded continuous number.
            sides = x[..., -1].numpy()
            steps = np.abs(sides) - AT_LEAST - (not self.problem.counting) / 2
            values = values + np.sign(sides) * step * steps
        return self.target.encode(values, classes, self.problem.dtype)

    def groups(self, values: NDArray[Any], classes: Classes, x: Tensor, task: Indices) -> Groups:
        time = None if self.problem.time is None else x[:, self.problem.time].numpy()
        return Groups.by(x, self.encode(values, classes, x), task, time)

    def decode(self, predictive: Predictive, x: Tensor) -> Distribution:
        decoded, units = self.target.decode(predictive), self._units(x)
        return decoded if units is None else Scaled.of(decoded, units, bool(self.problem.counting))

    def decode_functions(self, drawn: Tensor, x: Tensor) -> Floats:
        decoded, units = self.target.decode_functions(drawn), self._units(x)
        return decoded if units is None else decoded * units.numpy()

    @property
    def possible(self) -> Support:
        """The values that any row's target can take, in the user's units."""
        is_scaled = self._units(torch.ones(1, 2)) is not None
        return replace(self.target.possible, step=0.0) if is_scaled else self.target.possible

    def target_holding(self, values: NDArray[Any], x: Tensor, where: Callable[[int], str]) -> Target:
        """A stated kind refuses labels that lie outside it, and an inferred one makes room for them."""
        refuse_outside(self.target, values, where)
        if self.problem.counting == "successes":
            refuse_above_trials(self._per_unit(values, x), self.problem.size_and_side(x)[0].numpy(), where)
        elif self.problem.counting and (values % 1 != 0).any():
            note_once(
                self.schema,
                "The target was taken to hold counts, and some labels do not. They are predicted as counts.",
            )
        target = self.target.accommodating(self._per_unit(values, x))
        if target.possible != self.target.possible:
            note_once(
                self.schema,
                f"The target was taken to hold {self.target.possible}, and some labels do not. "
                f"Their tasks are predicted as {target.possible}.",
            )
        return target

    def _units(self, x: Tensor) -> Tensor | None:
        """For each row, the target's unit in the user's units; None unless rows differ in that."""
        if not (isinstance(self.schema, TableSchema) and self.schema.qualifiers.size_column):
            return None
        return self.target.row_units(self.problem.size_and_side(x.cpu())[0])

    def _per_unit(self, values: NDArray[Any], x: Tensor) -> NDArray[Any]:
        units = self._units(x)
        return values if units is None else values / units.numpy()
