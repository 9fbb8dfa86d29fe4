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
from fewbayes.api.fitted import Fitted
from fewbayes.core.batches import Rows
from fewbayes.core.episodes import Indices
from fewbayes.core.errors import InputError
from fewbayes.core.precision import full_precision
from fewbayes.core.randomness import SharedNormals
from fewbayes.data.labels import Classes
from fewbayes.data.preprocessor import Inputs
from fewbayes.likelihoods.base import Distribution, NumericDistribution
from fewbayes.likelihoods.categorical import drawn_classes
from fewbayes.likelihoods.restricted import restricted
from fewbayes.likelihoods.support import Support
from fewbayes.likelihoods.tabulated import Tabulated
from fewbayes.methods.forecasting import KNOTS, Forecast, Forecaster, Mixture, Panel

_FUNCTIONS = 256  # drawn to find how a task's rows move together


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
        """(tasks,); None where held-out tasks have no say in the intervals."""
        return None

    def novelty_threshold(self, rate: float) -> Tensor:
        raise InputError("Only classes can be rejected.")


@dataclass(frozen=True)
class _Normals:
    """Only a method whose components are not whole functions asks for the latent ones."""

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
    def of(cls, adapted: Adapted, inputs: Inputs, places: Indices, classes: Classes) -> "MethodPart":
        """`inputs` holds a row for each place."""
        padded = Inputs(inputs.x, inputs.unknown).rows(places)
        preprocessor = adapted.fitted.preprocessor
        support, end = preprocessor.possible, preprocessor.last_time
        if end is not None and inputs.times is not None and (inputs.times[places[places >= 0]] > end).any():
            could_forecast = not (
                classes or adapted.fitted.outlook or adapted.fitted.method._traits.models_tables
            )
            advice = " To forecast them, fit with time= or --time." * could_forecast
            preprocessor.note(
                "Some rows lie after the last time that was learnt from, and are not forecast from a history "
                f"of their own. Nothing has checked their uncertainty, which may be too small.{advice}"
            )
        return cls(
            adapted.predict(padded.x, padded.unknown),
            places,
            classes,
            support,
            adapted,
            padded,
            len(places) == 1,
        )

    def without_state(self) -> "MethodPart":
        """Where only samples would need it. Those adapt again, and a table's states may take gigabytes."""
        is_needed = (
            self.adapted.fitted.preprocessor.problem.new_classes
            or not self.adapted.fitted.method._traits.learns_prior
        )
        return self if is_needed else replace(self, adapted=replace(self.adapted, state={}), is_alone=False)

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
        (model, run), state = (self.adapted.fitted.model, self.adapted.fitted.run), self.adapted.state
        joint = (
            model.draw_jointly(state, self.inputs.x[0].to(run.device), shared, generator)
            if noise.numel()
            else None
        )
        if joint is not None and self.classes:
            factor = self.adapted.fitted.calibration.widening(self.adapted.shots)
            return drawn_classes((joint.cpu() / factor).softmax(-1), generator)

        def latent() -> Tensor:
            if joint is not None:
                return joint.cpu()
            weights = torch.randn(len(noise), len(self._movements), generator=generator, dtype=torch.float64)
            return (weights @ self._movements.flatten(1)).view(noise.shape)

        common, own = (
            model.shared_width(state),
            torch.randn(len(noise), generator=generator, dtype=torch.float64),
        )
        width = math.sqrt(common) * shared.width + math.sqrt(1 - common) * own
        return self.distribution.sample(len(noise), generator, _Normals(noise, width, latent))

    @cached_property
    def _movements(self) -> Tensor:
        """(ways, rows, ...); independent ways in which the function may err, of length 1 at each row."""
        drawn = self.adapted.functions(self.inputs.x[0], _FUNCTIONS, 0).cpu().double()
        ways = drawn - drawn.mean(0)
        lengths = ways.norm(dim=0)
        return torch.where(lengths > 0, ways / lengths, 1 / math.sqrt(len(ways)))

    @cached_property
    def _by_task(self) -> list["MethodPart"]:
        """A batch's state cannot be taken apart, so each task is adapted to again."""
        fitted, examples = self.adapted.fitted, self.adapted.examples
        assert examples is not None
        parts = []
        for task, (x, y, mask) in enumerate(zip(*examples, strict=True)):
            adapted = Adapted.to(fitted, Rows.of_one_task(x[mask], y[mask]), self.adapted.classes)
            own = np.arange(np.count_nonzero(self.places[task] >= 0))
            parts.append(MethodPart.of(adapted, self.inputs.rows(np.array(task)), own[None], self.classes))
        return parts


@dataclass(frozen=True)
class ForecastPart(Part):
    forecast: Forecast

    @classmethod
    def of(
        cls, fitted: Fitted, forecaster: Forecaster | Mixture, history: Panel, rows: Panel, places: Indices
    ) -> "ForecastPart":
        preprocessor, forecast = fitted.preprocessor, forecaster.forecast(history, rows)
        if forecast.unchecked.any():
            preprocessor.note(
                "Some rows lie further ahead than backtests on this data could check, so their intervals "
                "are extrapolated, and may not hold the truth as often as they claim."
            )
        if forecast.misses_year:
            preprocessor.note(
                "The history is too short to show a yearly season, so the forecasts and their intervals "
                "leave out any such season."
            )
        quantiles, shares = torch.tensor(forecast.quantiles), torch.tensor(forecast.epistemic_share)
        support = preprocessor.target.possible
        distribution: NumericDistribution = Tabulated(quantiles[None], float(KNOTS[-1]), shares[None])
        return cls(restricted(distribution, support), places[None], (), support, forecast)

    def sample(self, noise: Tensor, shared: SharedNormals, generator: torch.Generator) -> Tensor:
        rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
        normals = _Normals(
            noise, shared.width, lambda: torch.from_numpy(self.forecast.normal_scores(len(noise), rng))
        )
        return self.distribution.sample(len(noise), generator, normals)


@dataclass(frozen=True)
class TotalPart(Part):
    draw_sums: Callable[[int, torch.Generator], Tensor]

    def sample(self, noise: Tensor, shared: SharedNormals, generator: torch.Generator) -> Tensor:
        return self.draw_sums(len(noise), generator)
