"""A mean-field posterior is one flat vector while it is in use, and is stored by the weights' names."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fewbayes.inference.mean_field import MeanField
from fewbayes.methods.base import State
from fewbayes.networks.heads import OutputHead

NOISE = "log-noise"
# The mean and log variance of a log noise variance. Within two standard deviations of this weak prior, the
# noise ranges from 0.02 to 7 times the target's spread.
NOISE_PRIOR = (-2.0, math.log(9.0))
# Training starts with narrow weights and little noise, so that units find a use before the KL prunes them.
FIRST_LOG_VARIANCE = -7.0
FIRST_LOG_NOISE = -4.0
PINNED_SHARE = 0.02  # a judgement: a weight with this share of its stated variance is half free


@dataclass(frozen=True)
class FlatLayout:
    """The layout of one head's weights, which are followed by the logs of any learnt noise variances."""

    head: OutputHead
    noise_levels: int
    prior_precision: float

    def start(self, prior: MeanField, afresh: bool) -> MeanField:
        """`prior`, except that weights which no rows have yet met start at their initial values.

        If `afresh`, so do the others, as far as earlier rows leave them free. That brings pruned units back.
        """
        stated = self._stated_prior()
        new = (prior.mean == stated.mean) & (prior.log_variance == stated.log_variance)
        narrow = prior.log_variance.clamp(max=FIRST_LOG_VARIANCE)
        initial = _flat(self._initial())
        if afresh:
            free = prior.variance / (prior.variance + PINNED_SHARE * stated.variance)
            prior = MeanField(prior.mean.lerp(initial, free), narrow)
        return MeanField(initial.where(new, prior.mean), narrow.where(new, prior.log_variance))

    def split(self, flat: Tensor) -> tuple[Tensor, ...]:
        """The network's weights, and the log noises."""
        return flat.split([self.head.network.size, self.noise_levels])

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        like = self._initial()
        pieces = flat.split([weight.numel() for weight in like.values()])
        return {name: piece.view(like[name].shape) for name, piece in zip(like, pieces, strict=True)}

    def stored(self, posterior: MeanField, field: str) -> State:
        state: State = {}
        for moment, flat in posterior._asdict().items():
            state |= self.head.stored(f"{field}.{moment}", self.named(flat))
        return state

    def recalled(self, state: State, field: str) -> MeanField:
        """The stored posterior, with the stated prior for weights that it lacks."""
        moments = self._stated_prior()._asdict().items()
        named = (self.head.recalled(state, f"{field}.{name}", self.named(flat)) for name, flat in moments)
        return MeanField(*map(_flat, named))

    def _initial(self) -> dict[str, Tensor]:
        weights = self.head.initial()
        log_noise = next(iter(weights.values())).new_full((self.noise_levels,), FIRST_LOG_NOISE)
        return weights | ({NOISE: log_noise} if self.noise_levels else {})

    def _stated_prior(self) -> MeanField:
        prior, size = MeanField.centred(_flat(self._initial()), self.prior_precision), self.head.network.size
        prior.mean[size:], prior.log_variance[size:] = NOISE_PRIOR
        return prior


def _flat(weights: dict[str, Tensor]) -> Tensor:
    return torch.cat([weight.flatten() for weight in weights.values()])
