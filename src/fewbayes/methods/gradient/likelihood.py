"""How a network's outputs score targets, in the inner loop, in the outer loss and in prediction."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fewbayes.core.batches import Problem, Rows, aligned
from fewbayes.inference.losses import class_log_prob, gaussian_log_prob
from fewbayes.likelihoods.base import Predictive
from fewbayes.likelihoods.categorical import Categoricals
from fewbayes.likelihoods.gaussian import Gaussians
from fewbayes.methods.base import State
from fewbayes.methods.gradient.step_sizes import polyak_step
from fewbayes.methods.gradient.support_loss import CrossEntropy, SquaredError, SupportLoss
from fewbayes.networks.base import Network

LEAST_LOG_VARIANCE = -14  # a standard deviation of 0.001, which keeps the loss finite on noiseless targets
# The inverse of the loss's curvature in the bias alone. Longer steps would overshoot there.
_LONGEST_CROSS_ENTROPY_STEP = 2
LONGEST_SQUARED_ERROR_STEP = 0.5


class Likelihood(nn.Module, ABC):
    """Scores the outputs of networks that have adapted to `support`, or to `shots` (tasks,) examples.

    `adapted` (tasks, components) stands in for `log_variances`, where the inner loop moves the noise too.
    """

    adapts_noise = False  # whether an inner loop can move it

    @abstractmethod
    def loss(self, rows: Rows, **options: Any) -> SupportLoss:
        """What an inner loop descends."""

    @abstractmethod
    def step_size(self, network: Network, chunks: Sequence[Rows], share: float) -> float:
        """A step size that removes about `share` of the loss on these tasks, at any scale of input."""

    def log_variances(self, shots: Tensor) -> Tensor | None:
        """The overall log variance (tasks, particles or 1) of Gaussian noise, or None without any."""
        return None

    def inputs(self, support: Rows, x: Tensor) -> Tensor:
        """Where the network must run, for the rows `x` to be scored."""
        return x

    def log_prob(self, outputs: Tensor, rows: Rows, support: Rows, adapted: Tensor | None = None) -> Tensor:
        """Sums (tasks, components) over the real rows, from outputs (tasks × components, ...) at `inputs`."""
        return self.row_log_probs(outputs, rows, support, adapted).sum(2)

    def log_prob_with_support(self, outputs: Tensor, rows: Rows, support: Rows) -> Tensor:
        """The same for `rows` that begin with the support, from outputs at those rows."""
        return self.log_prob(outputs, rows, support)

    def row_log_probs(
        self, outputs: Tensor, rows: Rows, support: Rows, adapted: Tensor | None = None
    ) -> Tensor:
        """Each row's log probability (tasks, components, rows), which is 0 for padding."""
        each = self._log_prob(outputs.unflatten(0, (len(rows.y), -1)), rows, support.mask.sum(1), adapted)
        each = torch.where(aligned(rows.mask[:, None], each), each, 0)
        return each.flatten(3).sum(3) if each.ndim > 3 else each

    @abstractmethod
    def _log_prob(self, outputs: Tensor, rows: Rows, shots: Tensor, adapted: Tensor | None) -> Tensor:
        """Each element's log probability, (tasks, components, rows, ...)."""

    @abstractmethod
    def predictive(self, outputs: Tensor, state: State) -> Predictive:
        """An equal mixture of `outputs` (tasks, components, rows, ...)."""


class Softmax(Likelihood):
    def loss(self, rows: Rows, **options: Any) -> SupportLoss:
        return CrossEntropy(rows, **options)

    def step_size(self, network: Network, chunks: Sequence[Rows], share: float) -> float:
        # Where examples' gradients all but cancel, as on short embeddings, Polyak's step is huge.
        return min(polyak_step(network, CrossEntropy, chunks, share), _LONGEST_CROSS_ENTROPY_STEP)

    def _log_prob(self, outputs: Tensor, rows: Rows, shots: Tensor, adapted: Tensor | None) -> Tensor:
        return class_log_prob(outputs, rows.y[:, None])

    def predictive(self, outputs: Tensor, state: State) -> Predictive:
        return Categoricals.of_samples(outputs)


class Gaussian(Likelihood):
    """Gaussian noise, whose variance also takes up the error that adapting leaves.

    The variance moves from one learnt value, with no examples, towards another, with many. Both start at 1.
    Several outputs divide it among themselves in learnt shares, which move in the same way.
    """

    adapts_noise = True

    def __init__(self, problem: Problem, particles: int | None, huber_delta: float | None) -> None:
        super().__init__()
        self._huber_delta, shape = huber_delta, problem.target_shape
        self.log_noise = nn.Parameter(torch.zeros((2, particles) if particles else 2, dtype=problem.dtype))
        self.log_shares = nn.Parameter(self.log_noise.new_zeros(2, *shape)) if math.prod(shape) > 1 else None

    def loss(self, rows: Rows, **options: Any) -> SupportLoss:
        return SquaredError(rows, self._huber_delta, **options)

    def step_size(self, network: Network, chunks: Sequence[Rows], share: float) -> float:
        return min(polyak_step(network, SquaredError, chunks, share), LONGEST_SQUARED_ERROR_STEP)

    def log_variances(self, shots: Tensor) -> Tensor:
        return _interpolated(self.log_noise, shots).clamp(min=LEAST_LOG_VARIANCE)

    def _by_output(self, outputs: Tensor, shots: Tensor, adapted: Tensor | None) -> Tensor:
        overall = aligned(self.log_variances(shots) if adapted is None else adapted, outputs)
        if self.log_shares is None:
            return overall
        shares = _interpolated(self.log_shares.flatten(1), shots).log_softmax(1)
        relative = (shares + math.log(shares.shape[1])).view(len(shots), 1, 1, *outputs.shape[3:])
        return (overall + relative).clamp(min=LEAST_LOG_VARIANCE)

    def _log_prob(self, outputs: Tensor, rows: Rows, shots: Tensor, adapted: Tensor | None) -> Tensor:
        return gaussian_log_prob(outputs, rows.y[:, None], self._by_output(outputs, shots, adapted))

    def predictive(self, outputs: Tensor, state: State) -> Predictive:
        log_variances = self._by_output(outputs, state["shots"], state.get("log_variances"))
        return Gaussians.of_samples(outputs, log_variances.exp())


def _interpolated(ends: Tensor, shots: Tensor) -> Tensor:
    none, many = ends.unbind()
    return torch.lerp(many, none, 1 / (1 + shots[:, None].to(none.dtype)))
