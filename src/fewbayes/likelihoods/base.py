"""What a kind of target is, and what a predictive distribution over one can be asked.

A predictive is a weighted mixture. Its tensors are (tasks, components, rows, *target_shape), with
classes as a further last axis. Everything but quantiles and samples is differentiable.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.batches import Counting, Kind, aligned
from fewbayes.likelihoods.support import Support

_CRPS_LEVELS = 64  # The CRPS is an integral over levels. More would be more precise, and take longer.


def equal_weights(components: Tensor) -> Tensor:
    """Log weights (tasks, components) for a tensor whose first two axes those are."""
    return components.new_full(components.shape[:2], -math.log(components.shape[1]))


def mixed(log_weights: Tensor, values: Tensor) -> Tensor:
    """The weighted mean of `values` over the components."""
    return (aligned(log_weights.exp(), values) * values).sum(1)


class CorrelatedNormals(Protocol):
    """Standard normals (count, rows, ...), correlated between rows as each part of their errors is."""

    @property
    def latent(self) -> Tensor: ...

    @property
    def noise(self) -> Tensor: ...

    @property
    def width(self) -> Tensor:
        """Normal scores (count,) that choose how wide the task's distribution turns out to be."""


class Distribution(ABC):
    """What a user can ask about the targets of some rows."""

    numeric: ClassVar[bool]

    @property
    @abstractmethod
    def epistemic(self) -> Tensor:
        """What more labels could remove: a variance, or nats for classes."""

    @property
    @abstractmethod
    def aleatoric(self) -> Tensor: ...

    @property
    @abstractmethod
    def novelty(self) -> Tensor:
        """Higher where a row more likely belongs to none of the classes."""

    @property
    @abstractmethod
    def is_finite(self) -> bool: ...

    @abstractmethod
    def log_prob(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def sample(
        self, count: int, generator: torch.Generator, normals: CorrelatedNormals | None = None
    ) -> Tensor:
        """(count, rows, ...) observations of the first task: values, or class indices."""

    @abstractmethod
    def error(self, y: Tensor) -> Tensor:
        """The absolute error of the best guess, or 1 for a wrong class."""

    @abstractmethod
    def nonconformity(self, y: Tensor) -> Tensor:
        """The score that conformal prediction ranks."""

    @abstractmethod
    def p_value(self, y: Tensor) -> Tensor:
        """The chance of a target at least as surprising as `y`."""

    @abstractmethod
    def scores(self, y: Tensor, level: float) -> dict[str, Tensor]:
        """Each row's scores by name, with the `coverage` and `width` of intervals or sets at `level`."""


class Predictive(Distribution):
    """What a method predicts: a mixture, which can be calibrated and cut into rows."""

    log_weights: Tensor  # (tasks, components), normalised
    widening_prior: ClassVar[float]  # the weight of the penalty that holds the factor of `widened` near 1

    @property
    @abstractmethod
    def functions(self) -> Tensor:
        """Each component without its noise: values, or logits."""

    @abstractmethod
    def component_log_probs(self, y: Tensor) -> Tensor: ...

    def log_prob(self, y: Tensor) -> Tensor:
        each = self.component_log_probs(y)
        return (each + aligned(self.log_weights, each)).logsumexp(1)

    def widened(self, factor: Tensor) -> Self:
        """The predictive widened by `factor`, (tasks,) or (tasks, 1, rows), if its family allows that."""
        return self

    def widening_loss(self, y: Tensor) -> Callable[[Tensor], Tensor]:
        """Each row's loss as a function of the `factor` of `widened`, which calibration minimises."""
        return lambda factor: torch.zeros_like(y)

    @abstractmethod
    def exported(self) -> Self:
        """The same distribution, in float64 on the CPU."""

    @abstractmethod
    def map_rows(self, change: Callable[..., Tensor], *others: Self) -> Self:
        """Applies `change` to each tensor that has rows on its third axis, along with those of `others`."""

    def joined(self, *others: Self) -> Self:
        """These predictions, followed by those of further rows from the same state."""
        return self.map_rows(lambda *parts: torch.cat(parts, 2), *others) if others else self

    def pick_components(self, count: int, generator: torch.Generator) -> Tensor:
        """Draws (count,) components of the first task, by their weights."""
        return torch.multinomial(self.log_weights[0].exp().cpu(), count, True, generator=generator)

    def pooled(self, versions: int) -> Self:
        """Merges each run of `versions` rows, which are equally likely versions of one row."""
        return self.map_rows(lambda part: part.unflatten(2, (-1, versions)).mean(3))


class NumericDistribution(Distribution):
    numeric = True

    @property
    @abstractmethod
    def mean(self) -> Tensor: ...

    @abstractmethod
    def cdf(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def prob_below(self, y: Tensor) -> Tensor:
        """The chance of a target less than `y`: `cdf` without the chance of `y` itself."""

    @abstractmethod
    def quantile(self, levels: Tensor) -> Tensor:
        """The quantiles, (tasks, rows, *target_shape, levels)."""

    def crps(self, y: Tensor) -> Tensor:
        """Twice the mean pinball loss."""
        levels = (torch.arange(_CRPS_LEVELS).to(y) + 0.5) / _CRPS_LEVELS
        error = y[..., None] - self.quantile(levels)
        return 2 * torch.maximum(levels * error, (levels - 1) * error).mean(-1)

    @property
    def std(self) -> Tensor:
        return (self.epistemic + self.aleatoric).sqrt()

    @property
    def novelty(self) -> Tensor:
        return torch.zeros_like(self.mean)

    def error(self, y: Tensor) -> Tensor:
        return (y - self.mean).abs()

    def nonconformity(self, y: Tensor) -> Tensor:
        return self.error(y) / self.std

    def p_value(self, y: Tensor) -> Tensor:
        """Twice the smaller tail. Each tail includes `y` itself."""
        return (2 * self.cdf(y).minimum(1 - self.prob_below(y))).clamp(0, 1)

    def conformal_interval(self, threshold: Tensor) -> tuple[Tensor, Tensor]:
        """The values whose `nonconformity` is within `threshold` (tasks,)."""
        reach = aligned(threshold, self.mean) * self.std
        return self.mean - reach, self.mean + reach

    def scores(self, y: Tensor, level: float) -> dict[str, Tensor]:
        low, high = self.quantile(y.new_tensor([1 - level, 1 + level]) / 2).unbind(-1)
        return {
            "crps": self.crps(y),
            "mae": self.error(y),
            "nll": -self.log_prob(y),
            "coverage": (low <= y) & (y <= high),
            "width": high - low,
            "level_needed": 1 - self.p_value(y),
            "uncertainty": self.std,
        }


class Numeric(Predictive, NumericDistribution):
    """A predictive over numbers. Its subclasses are dataclasses."""

    widening_prior = 0.02

    def exported(self) -> Self:
        moved = self.map_rows(lambda part: part.cpu().double())
        log_weights = self.log_weights.cpu().double().log_softmax(1)
        return replace(moved, log_weights=log_weights)  # type: ignore[type-var]


HeldOut = tuple[Predictive, Tensor, Tensor]  # calibrated; with the coded labels and their mask


@dataclass(frozen=True)
class Target(ABC):
    """A kind of target, fitted to some labels: the way from the user's values to a method's, and back.

    Its fields are stored in the model file.
    """

    kind: ClassVar[str]
    coded_as: ClassVar[Kind]  # what methods see
    held_out_wording: ClassVar[str]
    counting: ClassVar[Counting | None] = None  # for a method that has a likelihood for counts
    takes_bounds: ClassVar[bool] = False
    # A more specific kind wins even if its held-out loss is higher by this share. Each is a judgement.
    precedence: ClassVar[float] = 0.0

    @classmethod
    def candidates(cls, values: NDArray[Any], bounds: tuple[float, float] | None, stated: bool) -> list[Self]:
        """Versions fitted to numeric labels, the plainest first. Labels of another kind give none."""
        return []

    def encode(self, values: NDArray[Any], classes: Sequence[Any], dtype: torch.dtype) -> Tensor:
        """The user's values as a method sees them."""
        return torch.tensor(np.asarray(values, float), dtype=dtype)

    def decode(self, predictive: Predictive) -> Distribution:
        """A method's predictive in the user's units, in float64 on the CPU."""
        return predictive.exported()

    def decode_functions(self, drawn: Tensor) -> NDArray[np.float64]:
        """Whole functions in the user's units."""
        return drawn.cpu().double().numpy()

    def calibrated(self, drawn: Tensor, factor: float, predict: Callable[[], Predictive]) -> Tensor:
        """A method's whole functions widened as its predictive is: coded values, or class probabilities."""
        return drawn

    @abstractmethod
    def held_out_scores(self, predictive: Predictive, y: Tensor) -> dict[str, Tensor]:
        """What `held_out_wording` names, for each row of a coded predictive."""

    def row_units(self, sizes: Tensor) -> Tensor | None:
        """This target's unit in the user's units, for rows with these exposures or numbers of trials."""
        return sizes

    @property
    def unit(self) -> float:
        """How much of the user's units one coded unit is, near a typical value."""
        return 1.0

    @property
    def possible(self) -> Support:
        """The values that a number of this kind can take."""
        return Support()

    @property
    def scale_name(self) -> str:
        """The name of the warp, if there is one."""
        return ""

    @property
    def column_power(self) -> float:
        """The power at which an amount that is proportional to the target is straight in coded units."""
        return 1.0

    def log_jacobian(self, values: NDArray[Any]) -> float:
        """What takes the log density of these labels from coded units to the user's."""
        return -values.size * math.log(self.unit)

    def refuses(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Which labels contradict a kind that the user stated."""
        return np.zeros(len(values), bool)

    def accommodating(self, values: NDArray[Any]) -> Self:
        """The target with the same coding, but decoding to a range that holds these labels."""
        return self

    def matching_frequencies(self, values: NDArray[Any], tasks: int, held_out: Iterable[HeldOut]) -> Self:
        """The target adjusted to how often these labels, of `tasks` tasks, were predicted when held out."""
        return self

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**saved)

    def to_json(self) -> Mapping[str, Any]:
        return {"kind": self.counting or self.kind, **asdict(self)}
