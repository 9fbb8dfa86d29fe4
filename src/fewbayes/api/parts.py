"""The parts of a prediction: rows that a method answered for, rows that were forecast, and totals."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.api.adapted import Adapted
from fewbayes.api.predicted_rows import PredictedRows
from fewbayes.api.sums import GroupSums
from fewbayes.core.batches import Rows
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.precision import full_precision
from fewbayes.core.randomness import SharedNormals, Stream, torch_generator
from fewbayes.data.labels import Classes
from fewbayes.data.stages.pipeline import Inputs, Pipeline
from fewbayes.likelihoods.base import Distribution
from fewbayes.likelihoods.categorical import drawn_classes
from fewbayes.likelihoods.restricted import restricted
from fewbayes.likelihoods.support import Support
from fewbayes.likelihoods.tabulated import Tabulated
from fewbayes.methods.forecasting import KNOTS, Forecast

_FUNCTIONS = 256  # drawn to find how a task's rows move together; a correlation is then within 1 / √256
_VALUES_AT_ONCE = 4_000_000  # that are drawn for one task, as a budget of memory


class DrawnBlock(NamedTuple):
    """Some of the joint draws of some rows."""

    places: Indices  # in the prediction
    draws: slice
    values: Tensor  # (draws, rows, ...)


@dataclass(frozen=True)
class Part(ABC):
    distribution: Distribution  # (tasks, rows, ...)
    places: Indices  # (tasks, rows); each row's place in the prediction, or -1 for padding
    classes: Classes
    support: Support

    def real(self, values: Tensor) -> NDArray[Any]:
        """`values` (tasks, rows, ...) without their padding."""
        return values.numpy()[self.places >= 0]

    @abstractmethod
    def draws(self, rows: PredictedRows, shared: SharedNormals, seed: int) -> Iterator[DrawnBlock]:
        """`shared.count` joint draws. A task's do not depend on which other tasks are predicted."""

    def conformal_threshold(self, level: float) -> Tensor | None:
        """(tasks,); None where the intervals do not come from held-out tasks."""
        return None

    def novelty_threshold(self, rate: float) -> Tensor:
        raise InputError("Only classes can be rejected.")


@dataclass(frozen=True)
class _LazyNormals:
    """Standard normals for sampling. The latent ones are costly, and few kinds of prediction ask for them."""

    noise: Tensor
    width: Tensor
    draw_latent: Callable[[], Tensor]

    @cached_property
    def latent(self) -> Tensor:
        return self.draw_latent()


@dataclass(frozen=True)
class MethodPart(Part):
    adapted: Adapted
    inputs: Inputs  # (tasks, rows, ...)
    is_alone: bool  # whether the state is at hand, and is of one task

    @classmethod
    def of(cls, adapted: Adapted, inputs: Inputs, places: Indices, leave_out: bool = False) -> "MethodPart":
        """`inputs` holds a row for each place."""
        padded = Inputs(inputs.x, inputs.imputed).rows(places)
        support = adapted.fitted.pipeline.labels.possible
        distribution = adapted.left_out() if leave_out else adapted.predict(padded.x, padded.imputed)
        return cls(distribution, places, adapted.classes, support, adapted, padded, len(places) == 1)

    def without_state(self) -> "MethodPart":
        """A table's states may take gigabytes. Only samples need them, and those adapt again."""
        return replace(self, adapted=replace(self.adapted, state={}), is_alone=False)

    def conformal_threshold(self, level: float) -> Tensor:
        return self.adapted.conformal_threshold(level)

    def novelty_threshold(self, rate: float) -> Tensor:
        return self.adapted.novelty_threshold(rate)

    def draws(self, rows: PredictedRows, shared: SharedNormals, seed: int) -> Iterator[DrawnBlock]:
        for part in [self] if self.is_alone else self._by_task():
            places, shape = part.places[0], part.distribution.novelty.shape[1:]
            size = max(1, _VALUES_AT_ONCE // max(1, shape.numel()))
            for first in range(0, shared.count if len(places) else 0, size):
                generator = torch_generator(seed, Stream.DRAWS, int(rows.task_keys[places[0]]), first)
                some = shared.of_draws(torch.arange(shared.count) // size == first // size)
                drawn = part._drawn(rows.noise(places, shape, some, generator), some, generator)
                yield DrawnBlock(places, slice(first, first + some.count), drawn)

    @torch.no_grad()
    @full_precision()
    def _drawn(self, noise: Tensor, shared: SharedNormals, generator: torch.Generator) -> Tensor:
        """Joint draws of a single task, given standard normals (count, rows, ...) for its noise."""
        fitted, state = self.adapted.fitted, self.adapted.state
        x = self.inputs.x[0].to(fitted.run.device)
        joint = fitted.model.draw_jointly(state, x, shared, generator)
        if joint is not None and self.classes:
            factor = fitted.calibration.widening(self.adapted.shots)
            return drawn_classes((joint.cpu() / factor).softmax(-1), generator)

        def latent() -> Tensor:
            if joint is not None:
                return joint.cpu()
            weights = torch.randn(
                len(noise), len(self._error_directions), generator=generator, dtype=torch.float64
            )
            return (weights @ self._error_directions.flatten(1)).view(noise.shape)

        common = fitted.model.shared_width(state)
        own = torch.randn(len(noise), generator=generator, dtype=torch.float64)
        width = math.sqrt(common) * shared.width + math.sqrt(1 - common) * own
        return self.distribution.sample(len(noise), generator, _LazyNormals(noise, width, latent))

    @cached_property
    def _error_directions(self) -> Tensor:
        """(draws, rows, ...); drawn functions less their mean, scaled to a length of 1 at each row."""
        drawn = self.adapted.functions(self.inputs.x[0], _FUNCTIONS, 0).cpu().double()
        errors = drawn - drawn.mean(0)
        lengths = errors.norm(dim=0)
        return torch.where(lengths > 0, errors / lengths, 1 / math.sqrt(len(errors)))

    def _by_task(self) -> Iterator["MethodPart"]:
        """A batch's state cannot be taken apart, so each task is adapted to again."""
        fitted, examples = self.adapted.fitted, self.adapted.examples
        assert examples is not None
        for task, (x, y, mask) in enumerate(zip(*examples, strict=True)):
            adapted = Adapted.to(fitted, Rows.of_one_task(x[mask], y[mask]), self.classes)
            own = np.arange(np.count_nonzero(self.places[task] >= 0))
            part = MethodPart.of(adapted, self.inputs.rows(np.array(task)), own[None])
            yield replace(part, places=self.places[task, own][None])


@dataclass(frozen=True)
class ForecastPart(Part):
    forecast: Forecast
    unrestricted: Tabulated

    @classmethod
    def of(cls, pipeline: Pipeline, forecast: Forecast, places: Indices) -> "ForecastPart":
        if forecast.unchecked.any():
            pipeline.note(
                "Some rows lie further ahead than backtests on this data could check, so their intervals "
                "are extrapolated, and may not hold the truth as often as they claim."
            )
        if forecast.misses_year:
            pipeline.note(
                "The history is too short to show a yearly season, so the forecasts and their intervals "
                "leave out any such season."
            )
        quantiles, shares = torch.from_numpy(forecast.quantiles), torch.from_numpy(forecast.epistemic_share)
        support, whole = pipeline.target.possible, Tabulated(quantiles[None], float(KNOTS[-1]), shares[None])
        return cls(restricted(whole, support), places[None], (), support, forecast, whole)

    def draws(self, rows: PredictedRows, shared: SharedNormals, seed: int) -> Iterator[DrawnBlock]:
        places, whole = self.places[0], self.unrestricted
        for some, draws, scores in self.forecast.normal_scores(rows.task_keys[places], shared.count, seed):
            values = replace(whole, quantiles=whole.quantiles[:, some]).at_scores(torch.from_numpy(scores))
            yield DrawnBlock(places[some], draws, self.support.nearest(values[0]).T)


@dataclass(frozen=True)
class TotalPart(Part):
    draw_sums: Callable[[int, int], Tensor]  # from a count and a seed

    @classmethod
    def of(cls, sums: GroupSums, support: Support, draw_sums: Callable[[int, int], Tensor]) -> "TotalPart":
        return cls(sums.distribution(support), np.arange(len(sums.mean))[None], (), support, draw_sums)

    def draws(self, rows: PredictedRows, shared: SharedNormals, seed: int) -> Iterator[DrawnBlock]:
        yield DrawnBlock(self.places[0], slice(None), self.draw_sums(shared.count, seed))
