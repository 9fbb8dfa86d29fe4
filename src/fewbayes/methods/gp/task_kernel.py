"""How tasks depart from the shared trend: the parameters of their kernel, and of their noise.

A task has its own level, slopes and gain on the trend; a few patterns, which let all of those be correlated;
a smooth curve; and a drift in time. The size of the curve and of the noise are log-linear in the columns.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fewbayes.methods.gp.basis import Basis, BasisColumns
from fewbayes.methods.gp.buffers import Buffers

SIZES = 5  # of the level, the gain, the curve, the noise and the drift
PATTERNS = 4  # the rank of the covariance that ties a task's level, slopes and waves together
MODULATORS = 2  # log-linear factors, on the curve's amplitude and on the noise
WARPS = 2  # further dimensions of position, which only the networks of formats 1 and 2 give
_LARGEST_LOG_FACTOR = 2  # Modulators level off here, so that far rows stay finite and tied labels keep noise.
_LEAST_NOISE = 1e-7  # This variance keeps the covariance of noise-free labels invertible.
# Four members form an orthogonal design in the sizes of the level, the shape and the drift.
_SIGNS = ((1, 1, 1), (-1, 1, -1), (1, -1, -1), (-1, -1, 1))
_AMONG_TASKS = 0.35  # the deviation of a log size; tuned on `benchmarks.tables.accuracy --set tuning`
_TREND_FREEDOM = 2.5  # The trend is judged to use up so many of the tasks' degrees of freedom.


class KernelColumns(NamedTuple):
    """Each field is (members or 1, rows, some)."""

    raw: Tensor
    ranked: Tensor
    inputs: Tensor  # 1, the trend, the log of any exposure, the basis's patterns and the columns
    time: Tensor  # one column, or none

    @classmethod
    def of(
        cls, basis: Basis, columns: BasisColumns, trend: Tensor, log_size: Tensor, time: int | None
    ) -> "KernelColumns":
        """`trend` is (members or 1, rows, 1), and the others have their rows in one axis."""
        raw, ranked, primitives = columns
        parts = primitives[:, :1], trend, log_size[:, None], primitives[:, basis.patterns], raw
        inputs = torch.cat([part.expand(len(trend), -1, -1) for part in parts], -1)
        clock = raw[:, :0] if time is None else raw[:, basis.chosen == time]
        return cls(raw[None], ranked[None], inputs, clock[None])


class KernelParts(NamedTuple):
    """Each field is (members, rows, ...)."""

    features: Tensor
    position: Tensor
    amplitude: Tensor
    noise: Tensor  # a variance


class TaskKernel(Buffers):
    """Every first axis is the members."""

    log_sizes: Tensor  # (·, 1, SIZES)
    log_slopes: Tensor  # (·, 1, columns)
    log_rates: Tensor  # (·, 1, columns + 1); how quickly the curve changes with each, and the drift with time
    loadings: Tensor  # (·, inputs, patterns + modulators)
    known_noise: Tensor  # (·, 1, columns); 1 for a column that is a standard deviation of its row

    def parts(self, columns: KernelColumns, varies: Tensor, learnt: Tensor | None = None) -> KernelParts:
        """`learnt` (members, rows, patterns + modulators + warps) is what a network adds."""
        raw, ranked, inputs, time = columns
        sizes, rates, linear = self.log_sizes.exp(), self.log_rates.exp(), inputs @ self.loadings
        places = [ranked * (rates[..., :-1] * varies)]
        if learnt is not None:
            linear = linear + learnt[..., :-WARPS]
            places.append(learnt[..., -WARPS:])
        factors = (linear[..., PATTERNS:] / _LARGEST_LOG_FACTOR).tanh().mul(_LARGEST_LOG_FACTOR).exp()
        own = inputs[..., :2] * sizes[..., :2], raw * (self.log_slopes.exp() * varies), linear[..., :PATTERNS]
        noise = (factors[..., 1] * sizes[..., 3]).square() + (raw * self.known_noise).sum(-1).square()
        return KernelParts(
            torch.cat(own, -1),
            torch.cat([*places, time * rates[..., -1:]], -1),
            factors[..., :1] * sizes[..., 2 : 3 + 2 * time.shape[-1] : 2],
            noise + _LEAST_NOISE,
        )

    def without_gain(self) -> "TaskKernel":
        return self.replaced(log_sizes=self.log_sizes.index_fill(-1, torch.tensor([1]), -torch.inf))

    def for_new_tasks(self, tasks: int) -> "TaskKernel":
        """Members with this kernel's parts made larger and smaller, which a task's own labels then weigh.

        The sizes are uncertain after `tasks` tasks, and they also differ between tasks. The noise is left
        alone, since every row bears on it.
        """
        # The logarithm of an estimated standard deviation has a variance of ½ over its degrees of freedom.
        variance, signs = 0.5 / max(tasks - _TREND_FREEDOM, 1), self.log_sizes.new_tensor(_SIGNS)[:, None]
        level = math.sqrt(variance) * signs[..., :1]
        # The estimate is a mean over tasks, so the members lie about a smaller, median size.
        shifts = math.sqrt(variance + _AMONG_TASKS**2) * signs[..., 1:] - _AMONG_TASKS**2 / 2
        shape, drift = shifts.split(1, -1)
        factors = pad(torch.cat([level, shape.expand(-1, -1, PATTERNS - 1)], -1), (0, MODULATORS)).exp()
        return TaskKernel(
            log_sizes=self.log_sizes + torch.cat([level, shape, shape, 0 * shape, drift], -1),
            log_slopes=self.log_slopes + shape,
            log_rates=self.log_rates.repeat(len(_SIGNS), 1, 1),
            loadings=self.loadings * factors,
            known_noise=self.known_noise.repeat(len(_SIGNS), 1, 1),
        )

    def grown(self, siblings: Tensor) -> "TaskKernel":
        """The kernel with one further column for each of `siblings`, which it copies."""
        rates = self.log_rates
        blank = self.loadings.new_zeros(len(self.loadings), len(siblings), PATTERNS + MODULATORS)
        return self.replaced(
            log_slopes=torch.cat([self.log_slopes, self.log_slopes[..., siblings]], -1),
            log_rates=torch.cat([rates[..., :-1], rates[..., siblings], rates[..., -1:]], -1),
            loadings=torch.cat([self.loadings, blank], 1),
            known_noise=torch.cat([self.known_noise, self.known_noise[..., siblings]], -1),
        )
