"""The step sizes of an inner loop: fixed, or learnt for each layer or each weight (Meta-SGD)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Rows
from fewbayes.methods.gradient.inner_loop import Rates
from fewbayes.methods.gradient.support_loss import SupportLoss
from fewbayes.networks.base import Network

_UNMEASURED_RATE = 0.01  # used only until the step size is measured, or if the loss has no gradient


class StepSizes(nn.Module):
    """Each step size is a common rate times a learnt factor, which starts at 1.

    Args:
        rate: With None, the common rate is `chosen_rate`, which the model measures.
        kind: "fixed", "per-layer" or "per-weight".
    """

    chosen_rate: Tensor

    def __init__(self, network: Network, rate: float | None, kind: str, dtype: torch.dtype) -> None:
        super().__init__()
        self._rate, self._per_weight = rate, kind == "per-weight"
        self._sizes, self._shapes = network.sizes, network.shapes
        if rate is None:
            self.register_buffer("chosen_rate", torch.full((), _UNMEASURED_RATE, dtype=dtype))
        count = network.size if self._per_weight else len(network.sizes)
        self.log_factors = None if kind == "fixed" else nn.Parameter(torch.zeros(count, dtype=dtype))

    def forward(self) -> Rates:
        rate = self.chosen_rate if self._rate is None else self._rate
        if self.log_factors is None:
            return [rate] * len(self._sizes)
        rates = rate * self.log_factors.exp()
        if not self._per_weight:
            return rates.unbind()
        return [part.view(shape) for part, shape in zip(rates.split(self._sizes), self._shapes, strict=True)]

    def flat(self, like: Tensor) -> Tensor:
        """A step size for each weight, (size,)."""
        rates = (torch.as_tensor(rate, dtype=like.dtype, device=like.device) for rate in self())
        return torch.cat(
            [rate.expand(shape).flatten() for rate, shape in zip(rates, self._shapes, strict=True)]
        )


def polyak_step(
    network: Network, loss_on: Callable[[Rows], SupportLoss], chunks: Sequence[Rows], share: float
) -> float:
    """share × loss / ‖gradient‖², which removes about that share of a loss whose least value is 0."""
    total = squared_norm = 0.0
    for rows in chunks:
        loss = loss_on(rows)
        outputs, pull_back = network.vjp_by_part(rows.x, network.parts(), rows.mask, None)
        total += float(loss(outputs).sum())
        squared_norm += sum(float(part.square().sum()) for part in pull_back(loss.slope(outputs)))
    return share * total / squared_norm if squared_norm else 0
