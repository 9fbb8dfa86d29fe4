"""The learnt mean, kernel and noise of a task's Gaussian process, for several members at once."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fewbayes.inference.task_process import Points

_FEATURES, _WARPS = 4, 2
_LEAST_NOISE = 1e-7
# Where the logarithms start, and what their own prior is centred on.
_START = {"log_offset": -0.7, "log_gain": -2.0, "log_amplitude": -1.2, "log_noise": -0.7, "log_freedom": 2.5}


class Process(NamedTuple):
    """With leading axes (members, tasks, latents)."""

    mean: Tensor  # (..., rows)
    points: Points
    noise: Tensor  # (..., rows); a variance


class ProcessPrior(nn.Module):
    """Every parameter has members as its first axis.

    A linear term plus a tanh network gives the mean and a few features along which tasks differ.
    The network also bends the Matérn term's input, and varies its amplitude and the noise.
    """

    varies: Tensor

    def __init__(self, members: int, columns: int, latents: int, width: int) -> None:
        super().__init__()
        self._sizes = [latents, _FEATURES, _WARPS, 2]
        self._per_column = -0.5 * math.log(max(columns, 1))
        outputs = sum(self._sizes)
        # Means start at zero, so that no class is special; features cannot, or they would stay there.
        alive = torch.tensor([0.0] * latents + [1.0] * (_FEATURES + _WARPS) + [0.0] * 2)
        self.first = nn.Parameter(torch.randn(members, columns, width) * math.exp(self._per_column))
        self.first_bias = nn.Parameter(torch.randn(members, 1, width))
        self.second = nn.Parameter(torch.randn(members, width, width) / math.sqrt(width))
        self.second_bias = nn.Parameter(torch.zeros(members, 1, width))
        self.last = nn.Parameter(torch.randn(members, width, outputs) * alive * 0.1 / math.sqrt(width))
        self.linear = nn.Parameter(torch.zeros(members, columns, outputs))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))
        self.log_slopes = nn.Parameter(torch.zeros(members, 1, columns))
        self.log_rates = nn.Parameter(torch.zeros(members, 1, columns))
        self.log_scales = nn.Parameter(torch.zeros(members, 1, len(_START)))
        self.register_buffer("varies", torch.ones(columns))  # 0 for a column that is constant within tasks

    @torch.no_grad()
    def start(self, varies: Tensor) -> None:
        """Columns that only tell tasks apart start weak: through them, a network memorises tasks."""
        self.varies.copy_(varies)
        self.first.mul_((0.1 + 0.9 * self.varies)[:, None])

    @property
    def freedom(self) -> Tensor:
        """(members,); degrees of freedom of the inverse-gamma prior on each task's own scale."""
        return 3 + (self.log_scales[:, 0, -1].double() + _START["log_freedom"]).exp()

    def forward(self, x: Tensor, dtype: torch.dtype = torch.float64) -> Process:
        """`x` is (tasks, rows, columns)."""
        flat, members = x.flatten(0, 1), len(self.first)
        each = flat.expand(members, -1, -1)
        hidden = torch.baddbmm(self.first_bias, each, self.first).tanh_()
        hidden = torch.baddbmm(self.second_bias, hidden, self.second).tanh_()
        outputs = torch.baddbmm(torch.baddbmm(self.bias, each, self.linear), hidden, self.last)
        mean, features, warps, bends = outputs.split(self._sizes, dim=-1)
        logarithms = self.log_scales + self.log_scales.new_tensor(list(_START.values()))
        offset, gain = logarithms[..., :2].exp().split(1, dim=-1)
        # The bends level off at e^±2, so that far-off rows stay finite and tied targets cannot run away.
        sizes = torch.add(logarithms[..., 2:4], (bends / 2).tanh(), alpha=2).exp()
        varying = flat * (self.varies * math.exp(self._per_column))
        parts = [offset.expand(-1, len(flat), 1), features, varying * (self.log_slopes - 1.2).exp()]
        if mean.shape[-1] == 1:  # tasks may also follow the shared trend more or less strongly
            parts.append(gain * mean)
        position = torch.cat([varying * (self.log_rates - 0.5).exp(), warps], dim=-1)
        mean, features, position, sizes = (
            part.to(dtype).view(members, len(x), 1, x.shape[1], part.shape[-1])
            for part in (mean.contiguous(), torch.cat(parts, -1), position, sizes)
        )
        noise = sizes[..., 1].square() + _LEAST_NOISE
        return Process(mean[:, :, 0].mT, Points(features, position, sizes[..., :1]), noise)

    def penalty(self, stiffness: Tensor, repeats: float) -> Tensor:
        """(members,); minus the log of the prior on all of this, up to a constant.

        Args:
            stiffness: (members,); the precision of the network's output weights.
            repeats: How many subsets of rows a typical task supplies. Effects within tasks have
                that much more evidence than one subset a task shows, so their prior counts less.
        """
        within = 1 / repeats
        by_column = (1 - self.varies * (1 - within))[:, None]
        latents = self._sizes[0]
        trend, rest = self.linear[..., :latents], self.linear[..., latents:]
        first = (self.first.square() * (by_column + 10 * (1 - self.varies)[:, None])).sum((1, 2))
        network = 0.1 * first + within * (
            0.3 * self.second.square().sum((1, 2)) + self.last.square().sum((1, 2))
        )
        straight = (trend.square() * by_column).sum((1, 2)) * 4 + (rest.square() * by_column).sum((1, 2)) * 50
        logarithms = (self.log_slopes.square() + self.log_rates.square()).sum((1, 2)) / 4
        return (
            stiffness * network + straight + within * logarithms + self.log_scales.square().sum((1, 2)) / 4
        ) / 2
