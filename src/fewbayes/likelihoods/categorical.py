"""Classes, predicted by mixtures of class probabilities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbayes.core.batches import aligned
from fewbayes.core.errors import InputError, listing
from fewbayes.likelihoods.base import CorrelatedNormals, Predictive, Target, equal_weights, mixed
from fewbayes.metrics import SMALLEST_PROBABILITY


def _at_labels(log_probs: Tensor, y: Tensor) -> Tensor:
    return log_probs.gather(-1, y.clamp(min=0)[..., None])[..., 0].masked_fill(y < 0, 0)


def drawn_classes(probs: Tensor, generator: torch.Generator) -> Tensor:
    return (probs / torch.empty_like(probs).exponential_(generator=generator)).argmax(-1)


def _entropy(log_probs: Tensor) -> Tensor:
    return -(log_probs.exp() * log_probs.clamp(min=-1e4)).sum(-1)


@dataclass(frozen=True)
class Categoricals(Predictive):
    """A mixture over classes. Probabilities are averaged, never logits."""

    numeric = False
    widening_prior = 0.3

    log_weights: Tensor  # (tasks, components), normalised
    log_probs: Tensor  # normalised over the last axis
    own_novelty: Tensor | None = None  # (tasks, rows), from a method that models unseen classes

    @classmethod
    def of_samples(cls, logits: Tensor) -> "Categoricals":
        """Equally likely whole functions."""
        return cls(equal_weights(logits), logits.log_softmax(-1))

    @cached_property
    def log_mean(self) -> Tensor:
        """Log of the predicted probabilities, (tasks, rows, *target_shape, classes)."""
        return (self.log_probs + aligned(self.log_weights, self.log_probs)).logsumexp(1)

    @property
    def entropy(self) -> Tensor:
        return _entropy(self.log_mean)

    @property
    def aleatoric(self) -> Tensor:
        return mixed(self.log_weights, _entropy(self.log_probs))

    @property
    def epistemic(self) -> Tensor:
        return (self.entropy - self.aleatoric).clamp(min=0)

    @property
    def novelty(self) -> Tensor:
        return 1 - self.log_mean.amax(-1).exp() if self.own_novelty is None else self.own_novelty

    def component_log_probs(self, y: Tensor) -> Tensor:
        return _at_labels(self.log_probs, y[:, None].expand(self.log_probs.shape[:-1]))

    def log_prob(self, y: Tensor) -> Tensor:
        """It is 0 where `y` is -1, which marks an unlabelled pixel."""
        return _at_labels(self.log_mean, y)

    def widened(self, factor: Tensor) -> "Categoricals":
        """The mixture with each component at temperature `factor` (tasks,)."""
        log_probs = (self.log_probs / aligned(factor, self.log_probs)).log_softmax(-1)
        return Categoricals(self.log_weights, log_probs, self.own_novelty)

    def exported(self) -> "Categoricals":
        log_weights, log_probs = (
            p.cpu().double().log_softmax(-1) for p in (self.log_weights, self.log_probs)
        )
        novelty = None if self.own_novelty is None else self.own_novelty.cpu().double()
        return Categoricals(log_weights, log_probs, novelty)

    def widening_loss(self, y: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda factor: -self.widened(factor).log_prob(y)

    @property
    def functions(self) -> Tensor:
        return self.log_probs

    @property
    def is_finite(self) -> bool:
        return bool(torch.isfinite(self.log_probs.exp()).all())

    def sample(
        self, count: int, generator: torch.Generator, normals: CorrelatedNormals | None = None
    ) -> Tensor:
        return drawn_classes(self.log_probs[0, self.pick_components(count, generator)].exp(), generator)

    def pooled(self, versions: int) -> "Categoricals":
        log_probs = self.log_probs.unflatten(2, (-1, versions)).logsumexp(3).log_softmax(-1)
        return replace(super().pooled(versions), log_probs=log_probs)

    def error(self, y: Tensor) -> Tensor:
        return (self.log_mean.argmax(-1) != y).to(self.log_mean.dtype)

    def nonconformity(self, y: Tensor) -> Tensor:
        return 1 - self.log_prob(y).exp()

    def p_value(self, y: Tensor) -> Tensor:
        # Dividing by the total gives the likeliest class exactly 1, so that rounding does not rank such rows.
        probs = self.log_mean.exp()
        return (probs * (self.log_mean <= self.log_prob(y)[..., None])).sum(-1) / probs.sum(-1)

    def scores(self, y: Tensor, level: float) -> dict[str, Tensor]:
        probs = self.log_mean.double().softmax(-1)
        ranked, order = probs.sort(dim=-1, descending=True, stable=True)
        in_set, own = ranked.cumsum(-1) - ranked < level, _at_labels(probs, y)
        return {
            "nll": -own.clamp(min=SMALLEST_PROBABILITY).log(),
            "accuracy": order[..., 0] == y,
            "brier": probs.square().sum(-1) - 2 * own + 1,
            "coverage": (in_set & (order == y[..., None])).any(-1),
            "width": in_set.sum(-1),
            "confidence": ranked[..., 0],
            "uncertainty": 1 - ranked[..., 0],
        }

    def map_rows(self, change: Callable[..., Tensor], *others: "Categoricals") -> "Categoricals":
        every = (self, *others)
        novelty = None if self.own_novelty is None else change(*(e.novelty[:, None] for e in every))[:, 0]
        return Categoricals(self.log_weights, change(*(each.log_probs for each in every)), novelty)


def class_indices(values: NDArray[Any], classes: Sequence[Any]) -> Tensor:
    """Positions in `classes`; -1 for an unlabelled pixel."""
    codes, found = pd.factorize(values.ravel(), use_na_sentinel=False)
    position = {label: index for index, label in enumerate(classes)}
    labels = found.tolist()
    ignored = {each for each in labels if values.ndim > 1 and isinstance(each, int) and each < 0}
    if unknown := [label for label in labels if label not in position and label not in ignored]:
        raise InputError(f"The class {unknown[0]!r} is not one that the model knows: {listing(classes)}.")
    lookup = np.array([position.get(label, -1) for label in labels], dtype=np.int64)
    return torch.from_numpy(lookup[codes].reshape(values.shape))


@dataclass(frozen=True)
class Classification(Target):
    """Labels are coded by their position among a task's classes."""

    kind = "classification"
    coded_as = "classification"
    held_out_wording = "accuracy {accuracy:.0%} at a mean confidence of {confidence:.0%}"

    def encode(self, values: NDArray[Any], classes: Sequence[Any], dtype: torch.dtype) -> Tensor:
        return class_indices(values, classes)

    def calibrated(self, drawn: Tensor, factor: float, predict: Callable[[], Predictive]) -> Tensor:
        return (drawn / factor).softmax(-1)

    def held_out_scores(self, predictive: Predictive, y: Tensor) -> dict[str, Tensor]:
        assert isinstance(predictive, Categoricals)
        return {"accuracy": 1 - predictive.error(y), "confidence": predictive.log_mean.amax(-1).exp()}
