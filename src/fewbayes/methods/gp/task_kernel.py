"""How tasks depart from the shared trend: the parameters of their kernel, and of their noise.

A task has its own level, slopes and gain on the trend; a few patterns, which let all of those be correlated;
a smooth curve; and a drift in time. The size of the curve and of the noise are log-linear in the columns.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fewbayes.methods.gp.basis import Basis, Columns
from fewbayes.methods.gp.buffers import Buffers

PATTERNS, BENDS, WARPS = 4, 2, 2
_LEAST_NOISE = 1e-7
_SIGNS = ((1, 1, 1), (-1, 1, -1), (1, -1, -1), (-1, -1, 1))  # of the level, the shape and the drift
# The deviation of a size's logarithm; see `python benchmarks/accuracy --set tuning`.
_AMONG_TASKS = 0.35


class KernelColumns(NamedTuple):
    """Each is (members or 1, rows, some)."""

    raw: Tensor
    ranked: Tensor
    inputs: Tensor  # 1, the trend, the log of any exposure, the basis's patterns and the columns
    time: Tensor  # one column, or none

    @classmethod
    def of(
        cls, basis: Basis, columns: Columns, trend: Tensor, log_size: Tensor, time: int | None
    ) -> "KernelColumns":
        """`trend` is (members or 1, rows, 1), and the others have flat rows."""
        raw, ranked, primitives = columns
        parts = primitives[:, :1], trend, log_size[:, None], primitives[:, basis.patterns], raw
        inputs = torch.cat([part.expand(len(trend), -1, -1) for part in parts], -1)
        clock = raw[:, :0] if time is None else raw[:, basis.chosen == time]
        return cls(raw[None], ranked[None], inputs, clock[None])


class KernelParts(NamedTuple):
    """Each is (members, rows, ...)."""

    features: Tensor
    position: Tensor
    amplitude: Tensor
    noise: Tensor  # a variance


class TaskKernel(Buffers):
    """The first axis of each is members."""

    log_sizes: Tensor  # (·, 1, 5); of the level, the gain, the curve, the noise and the drift
    log_slopes: Tensor  # (·, 1, columns)
    log_rates: Tensor  # (·, 1, columns + 1); how quickly the curve changes with each, and the drift with time
    loadings: Tensor  # (·, inputs, patterns + bends)
    known_noise: Tensor  # (·, 1, columns); 1 for a column that is a standard deviation of its row

    def parts(self, columns: KernelColumns, varies: Tensor, learnt: Tensor | None = None) -> KernelParts:
        """`learnt` (members, rows, patterns + bends + warps) is a network's addition."""
        raw, ranked, inputs, time = columns
        sizes, rates, linear = self.log_sizes.exp(), self.log_rates.exp(), inputs @ self.loadings
        places = [ranked * (rates[..., :-1] * varies)]
        if learnt is not None:
            linear = linear + learnt[..., :-WARPS]
            places.append(learnt[..., -WARPS:])
        # The bends level off at e^±2, so that far-off rows stay finite and tied targets cannot run away.
        bends = (linear[..., PATTERNS:] / 2).tanh().mul(2).exp()
        own = inputs[..., :2] * sizes[..., :2], raw * (self.log_slopes.exp() * varies), linear[..., :PATTERNS]
        noise = (bends[..., 1] * sizes[..., 3]).square() + (raw * self.known_noise).sum(-1).square()
        return KernelParts(
            torch.cat(own, -1),
            torch.cat([*places, time * rates[..., -1:]], -1),
            bends[..., :1] * sizes[..., 2 : 3 + 2 * time.shape[-1] : 2],
            noise + _LEAST_NOISE,
        )

    def without_gain(self) -> "TaskKernel":
        return self.replaced(log_sizes=self.log_sizes.index_fill(-1, torch.tensor([1]), -torch.inf))

    def in_doubt(self, tasks: int) -> "TaskKernel":
        """Members with this kernel's parts made larger and smaller, in an orthogonal design.

        So many tasks leave those sizes in doubt, and no task has just the usual ones. A task's own labels
        then weigh the members. The noise is left alone, since every row bears on it.
        """
        # A log deviation's variance is ½ over its degrees of freedom, of which the trend takes a few.
        doubt, signs = 0.5 / max(tasks - 2.5, 1), self.log_sizes.new_tensor(_SIGNS)[:, None]
        level = math.sqrt(doubt) * signs[..., :1]
        # The estimate is already an average over tasks, so their members lie about a smaller size.
        shape, drift = (math.sqrt(doubt + _AMONG_TASKS**2) * signs[..., 1:] - _AMONG_TASKS**2 / 2).split(
            1, -1
        )
        factors = pad(torch.cat([level, shape.expand(-1, -1, PATTERNS - 1)], -1), (0, BENDS)).exp()
        return TaskKernel(
            log_sizes=self.log_sizes + torch.cat([level, shape, shape, 0 * shape, drift], -1),
            log_slopes=self.log_slopes + shape,
            log_rates=self.log_rates.repeat(len(_SIGNS), 1, 1),
            loadings=self.loadings * factors,
            known_noise=self.known_noise.repeat(len(_SIGNS), 1, 1),
        )

    def grown(self, siblings: Tensor) -> "TaskKernel":
        """With a further column like each of these."""
        rates, blank = (
            self.log_rates,
            self.loadings.new_zeros(len(self.loadings), len(siblings), PATTERNS + BENDS),
        )
        return self.replaced(
            log_slopes=torch.cat([self.log_slopes, self.log_slopes[..., siblings]], -1),
            log_rates=torch.cat([rates[..., :-1], rates[..., siblings], rates[..., -1:]], -1),
            loadings=torch.cat([self.loadings, blank], 1),
            known_noise=torch.cat([self.known_noise, self.known_noise[..., siblings]], -1),
        )
