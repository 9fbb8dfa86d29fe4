"""The parts of a prediction: rows that a method answered for, rows that were forecast, and totals."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.api.adapted import Adapted
from fewbayes.core.batches import Rows
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.precision import full_precision
from fewbayes.core.randomness import SharedNormals
from fewbayes.data.labels import Classes
from fewbayes.data.stages.pipeline import Inputs, Pipeline
from fewbayes.likelihoods.base import Distribution, NumericDistribution
from fewbayes.likelihoods.categorical import drawn_classes
from fewbayes.likelihoods.restricted import restricted
from fewbayes.likelihoods.support import Support
from fewbayes.likelihoods.tabulated import Tabulated
from fewbayes.methods.forecasting import KNOTS, Forecast

_FUNCTIONS = 256  # drawn to find how a task's rows move together; a correlation is then within 1 / √256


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
    def sample(self, noise: Tensor, shared: SharedNormals, generator: torch.Generator) -> Tensor:
        """Joint draws (count, real rows, ...), given standard normals of that shape for the rows' noise."""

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

    @torch.no_grad()
    @full_precision()
    def sample(self, noise: Tensor, shared: SharedNormals, generator: torch.Generator) -> Tensor:
        if not self.is_alone:
            parts = zip(self._by_task, noise.split((self.places >= 0).sum(1).tolist(), 1), strict=True)
            return torch.cat([part.sample(own, shared, generator) for part, own in parts], 1)
        fitted, state = self.adapted.fitted, self.adapted.state
        x = self.inputs.x[0].to(fitted.run.device)
        joint = fitted.model.draw_jointly(state, x, shared, generator) if noise.numel() else None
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

    @cached_property
    def _by_task(self) -> list["MethodPart"]:
        """A batch's state cannot be taken apart, so each task is adapted to again."""
        fitted, examples = self.adapted.fitted, self.adapted.examples
        assert examples is not None
        parts = []
        for task, (x, y, mask) in enumerate(zip(*examples, strict=True)):
            adapted = Adapted.to(fitted, Rows.of_one_task(x[mask], y[mask]), self.classes)
            own = np.arange(np.count_nonzero(self.places[task] >= 0))
            parts.append(MethodPart.of(adapted, self.inputs.rows(np.array(task)), own[None]))
        return parts


@dataclass(frozen=True)
class ForecastPart(Part):
    forecast: Forecast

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
        quantiles, shares = torch.tensor(forecast.quantiles), torch.tensor(forecast.epistemic_share)
        support = pipeline.target.possible
        distribution: NumericDistribution = Tabulated(quantiles[None], float(KNOTS[-1]), shares[None])
        return cls(restricted(distribution, support), places[None], (), support, forecast)

    def sample(self, noise: Tensor, shared: SharedNormals, generator: torch.Generator) -> Tensor:
        rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
        normals = _LazyNormals(
            noise, shared.width, lambda: torch.from_numpy(self.forecast.normal_scores(len(noise), rng))
        )
        return self.distribution.sample(len(noise), generator, normals)


@dataclass(frozen=True)
class TotalPart(Part):
    draw_sums: Callable[[int, torch.Generator], Tensor]

    def sample(self, noise: Tensor, shared: SharedNormals, generator: torch.Generator) -> Tensor:
        return self.draw_sums(len(noise), generator)
