"""The second stage: small networks from a pixel's scores and filter responses to its class."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fewbayes.methods.segmentation.filters import OF_HUE
from fewbayes.training.adam import Adam

# `benchmarks/masks/` chose the settings in this file.
_HIDDEN, _STEPS, _BATCH, _RATE, _DECAY = 48, 200, 256, 0.02, 0.4
# Standard deviations of the noise that is added in training. Hues change most from one image to the next.
_SCORE_NOISE, _FILTER_NOISE, _HUE_NOISE = 0.03, 0.15, 0.7
_SCORE_SCALE = 3.0  # gives the scores, which lie from about 0 to 1, the size of the filters' responses
_SHARPNESS = 10.0  # of the softplus that keeps a score above zero
_BALANCE = 0.5  # classes are drawn in proportion to their frequency to this power


class PixelNetworks(NamedTuple):
    """Several networks of one hidden layer. Each adds a correction to the log of a pixel's scores."""

    inner: Tensor  # (networks, hidden, inputs); the scores come first, and then any filters
    inner_bias: Tensor  # (networks, hidden, 1)
    outer: Tensor  # (networks, classes, hidden)
    outer_bias: Tensor  # (networks, classes, 1)
    gain: Tensor  # (networks, 1, 1), the weight of the scores' log

    def __call__(self, scores: Tensor, responses: Tensor) -> Tensor:
        """Logits (networks, classes, pixels), from (networks, 2 × classes, pixels) and (filters, pixels)."""
        classes = self.outer.shape[1]
        hidden = torch.baddbmm(self.inner_bias, _SCORE_SCALE * self.inner[..., : 2 * classes], scores)
        if self.inner.shape[2] > 2 * classes:
            hidden = hidden.baddbmm_(self.inner[..., 2 * classes :], responses.expand(len(hidden), -1, -1))
        mean = (scores[:, :classes] + scores[:, classes:]).clamp(min=-2) / 2
        logs = functional.softplus(mean, _SHARPNESS).log()
        return torch.baddbmm(torch.addcmul(self.outer_bias, self.gain, logs), self.outer, hidden.relu_())

    def take(self, first: int, count: int) -> "PixelNetworks":
        return PixelNetworks(*(each[first : first + count] for each in self))


@torch.enable_grad()
def trained_networks(
    scores: Tensor, responses: Tensor, labels: Tensor, weights: Tensor, generator: torch.Generator
) -> PixelNetworks:
    """A network for each row of `weights` (networks, pixels).

    Args:
        scores: (pixels, 2 × classes), plain and guided.
        responses: (pixels, filters); there may be no filters.
    """
    count, classes, inputs = len(weights), scores.shape[1] // 2, scores.shape[1] + responses.shape[1]
    frequency = weights.new_zeros(count, classes).index_add_(1, labels, weights)
    favour = functional.normalize(frequency, 1).clamp(min=1e-6) ** (_BALANCE - 1)
    drawn = torch.multinomial(weights * favour[:, labels], _STEPS * _BATCH, True, generator=generator)
    networks = PixelNetworks(
        torch.randn(count, _HIDDEN, inputs, generator=generator) / inputs**0.5,
        torch.zeros(count, _HIDDEN, 1),
        torch.zeros(count, classes, _HIDDEN),
        torch.zeros(count, classes, 1),
        torch.ones(count, 1, 1),
    )
    optimiser = Adam([{"params": [each.requires_grad_() for each in networks]}], _RATE, (0.9, 0.999))
    x, noise = torch.cat([scores, responses], 1), torch.full((inputs, 1), _FILTER_NOISE)
    noise[: 2 * classes], noise[2 * classes :][OF_HUE] = _SCORE_NOISE, _HUE_NOISE
    for step, rows in enumerate(drawn.split(_BATCH, 1)):
        noisy = x[rows].mT + noise * torch.randn(count, inputs, _BATCH, generator=generator)
        logits = networks(*noisy.tensor_split([2 * classes], 1))
        # With the favour added here, the networks themselves keep the classes' true frequencies.
        loss = count * functional.cross_entropy(logits + favour.log()[..., None], labels[rows])
        for each, gradient in zip(networks, torch.autograd.grad(loss, networks), strict=True):
            each.grad = gradient
        optimiser.step(rate := 1 - step / _STEPS)
        with torch.no_grad():
            for each in (networks.inner, networks.outer):
                each *= 1 - _RATE * rate * _DECAY
    return PixelNetworks(*(each.detach() for each in networks))
