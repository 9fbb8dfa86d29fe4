"""How far to trust the filters, and how sure to be at all, as held-out pixels show."""

from typing import NamedTuple

import torch
from torch import Tensor

_SHARES, _LOG_TEMPERATURES = torch.linspace(0.025, 0.975, 20), torch.linspace(-0.3, 0.7, 21)
# `benchmarks/masks.py --drawn` chose these; four times more or less evidence did nearly as well.
_EVIDENCE = 400  # the independent pixels that an image counts as
_SHARE_PRIOR = torch.distributions.Beta(4.0, 2.0)
_LOG_TEMPERATURE_PRIOR = torch.distributions.Normal(0.05, 0.04)


class SourceWeights(NamedTuple):
    filters: float  # the share of the networks that see them
    temperature: float

    @classmethod
    def learn(cls, logits: Tensor, labels: Tensor, weights: Tensor) -> "SourceWeights":
        """The posterior means, on a grid.

        Args:
            logits: (2, pixels, classes), without and with the filters, from fits that left those pixels out.
            weights: (pixels,); each image's add up to about 1.
        """
        fits = []
        for temperature in _LOG_TEMPERATURES.exp():
            without, with_filters = (logits / temperature).softmax(2).take_along_dim(labels[None, :, None], 2)
            fits.append(weights @ torch.lerp(without, with_filters, _SHARES).clamp(min=1e-6).log())
        prior = _LOG_TEMPERATURE_PRIOR.log_prob(_LOG_TEMPERATURES)[:, None] + _SHARE_PRIOR.log_prob(_SHARES)
        posterior = (_EVIDENCE * torch.stack(fits) + prior).flatten().softmax(0).view_as(prior)
        return cls(float(posterior.sum(0) @ _SHARES), float((posterior.sum(1) @ _LOG_TEMPERATURES).exp()))
