"""One task's Gaussian process, conditioned on its examples (Rasmussen and Williams 2006).

    k(x, x′) = features(x)·features(x′) + amplitude(x) amplitude(x′) Matérn-3/2(|position(x) − position(x′)|)

Where rows have a time, it is the last dimension of `position`, and a second amplitude adds an
Ornstein–Uhlenbeck term in it: a level that drifts as a random walk does. Rows of one level of a grouping,
such as one item or one date, also share what is unknown of its effect.

Leading axes are batch axes. An example with zero precision counts for nothing, which is how
padding is passed.
"""

import copy
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from fewbayes.methods.gp.kernels import of_squared_distance

INDUCING_POINTS = 256  # This bounds the size of a large task's state, and the time to predict from it.
# From this many examples, a task is summarised by inducing points. `fill` batches tasks between powers of
# two, so no batch straddles it.
LARGE_TASK = 512
_ROWS_AT_ONCE = 2048  # This bounds the memory of a large task's temporary matrices.
_JITTER = 1e-9  # As a share of their variance, it keeps close inducing points' covariance invertible.
_WORTH_KEEPING = 24  # With fewer examples, solving again is as quick as looking for changes.
_LEAST_PRECISION = 1e-7  # as a share of one over the prior variance; about the root of float64's rounding


class KernelInputs(NamedTuple):
    """Rows as the kernel sees them."""

    features: Tensor  # (..., rows, features)
    position: Tensor  # (..., rows, dimensions)
    amplitude: Tensor  # (..., rows, 1 or 2)
    levels: Tensor  # (..., rows, groupings); whole numbers
    level_deviation: Tensor  # (..., rows, groupings)

    def covariance(self, other: "KernelInputs") -> Tensor:
        return self.linear(other) + self.stationary(other)

    def linear(self, other: "KernelInputs") -> Tensor:
        """The features' term, and that of shared levels."""
        total = self.features @ other.features.mT
        for at in range(self.levels.shape[-1]):
            is_same = self.levels[..., at, None] == other.levels[..., None, :, at]
            total = total + is_same * self.level_deviation[..., at, None].square()
        return total

    def stationary(self, other: "KernelInputs", correlations: list[Tensor] | None = None) -> Tensor:
        """The Matérn term, and any drift. Their `correlations` may be passed if they are at hand."""
        matern, *drift = correlations or self.correlations(other)
        smooth = matern * (self.amplitude[..., :1] * other.amplitude[..., :1].mT)
        return (
            smooth.addcmul(self.amplitude[..., 1:] * other.amplitude[..., 1:].mT, *drift) if drift else smooth
        )

    def correlations(self, other: "KernelInputs") -> list[Tensor]:
        """The Matérn term and any drift, at an amplitude of 1."""
        here, there = self.smooth_position, other.smooth_position
        squares, others = (here * here).sum(-1), (there * there).sum(-1)
        distances = (squares[..., None] + others[..., None, :]).add_(here @ there.mT, alpha=-2)
        matern = of_squared_distance(distances, here.new_ones(()), "matern32")
        if self.amplitude.shape[-1] == 1:
            return [matern]
        lags = (self.position[..., -1:] - other.position[..., -1:].mT).abs()
        return [matern, (-lags).exp()]

    @property
    def variance(self) -> Tensor:
        own = self.features.square().sum(-1) + self.amplitude.square().sum(-1)
        return own + self.level_deviation.square().sum(-1)

    @property
    def smooth_position(self) -> Tensor:
        """The position without the time of any drift."""
        return self.position[..., : self.position.shape[-1] + 1 - self.amplitude.shape[-1]]

    def rows(self, chosen: Tensor | slice) -> "KernelInputs":
        return KernelInputs(*(part[..., chosen, :] for part in self))

    def with_features(self, further: Tensor) -> "KernelInputs":
        further = further.expand(*self.features.shape[:-1], -1)
        return self._replace(features=torch.cat([self.features, further], -1))


class Conditioned(NamedTuple):
    """With k = k(inducing, x), the mean moves by k·alpha, and the variance falls by |whitener k|²."""

    alpha: Tensor  # (..., inducing)
    whitener: Tensor  # (..., inducing, inducing)
    mahalanobis: Tensor  # (...); rᵀ(K + noise)⁻¹r
    log_det_ratio: Tensor  # (...); log|I + K / noise|


def moments(alpha: Tensor, whitener: Tensor, cross: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """Shift of the mean and remaining variance, from the prior's `cross` (..., inducing, rows)."""
    return (alpha[..., None] * cross).sum(-2), (variance - (whitener @ cross).square().sum(-2)).clamp(min=0)


class TaskSolver(Protocol):
    @property
    def inducing(self) -> KernelInputs: ...

    def widened(self, examples: KernelInputs) -> "TaskSolver":
        """The solver for the same rows, which now have further features and other amplitudes."""

    def condition(self, precision: Tensor, residual: Tensor) -> Conditioned: ...

    def estimate(self, precision: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        """Shift of the mean and remaining variance at the examples, given all of them."""

    def left_out(self, precision: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        """The same at each example, given only the others (Rasmussen and Williams 2006, section 5.4.2)."""


def _without_own(
    shift: Tensor, variance: Tensor, precision: Tensor, residual: Tensor
) -> tuple[Tensor, Tensor]:
    """Divides a row's own observation out of its marginal."""
    kept = (1 - precision * variance).clamp(min=1e-12)
    return (shift - precision * variance * residual) / kept, variance / kept


def _inverse_cholesky(matrix: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """L⁻¹ diag(right), and log|LLᵀ|, where LLᵀ = I + matrix."""
    eye = torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
    lower = torch.linalg.cholesky_ex(eye + matrix).L
    whitener = solve_triangular(lower, torch.diag_embed(right), upper=False)
    return whitener, 2 * lower.diagonal(dim1=-2, dim2=-1).log().sum(-1)


class Exact:
    """Every example is an inducing point."""

    def __init__(self, examples: KernelInputs) -> None:
        self.inducing = examples
        self._linear, self._correlations = examples.linear(examples), examples.correlations(examples)
        self._kernel = self._linear + examples.stationary(examples, self._correlations)
        self._last_left_out: Tensor | None = None  # its two arguments and its two results

    def widened(self, examples: KernelInputs) -> "Exact":
        wider, further = copy.copy(self), examples.features[..., self.inducing.features.shape[-1] :]
        wider.inducing, wider._linear = examples, self._linear + further @ further.mT
        wider._kernel = wider._linear + examples.stationary(examples, self._correlations)
        wider._last_left_out = None
        return wider

    def condition(self, precision: Tensor, residual: Tensor) -> Conditioned:
        return _conditioned(self._kernel, precision, residual)

    def estimate(self, precision: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        variance = self._kernel.diagonal(dim1=-2, dim2=-1)
        return moments(*self.condition(precision, residual)[:2], self._kernel, variance)

    def left_out(self, precision: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        """Rounds of this leave most tasks as they were, so only those that changed are solved again."""
        precision, residual, _ = torch.broadcast_tensors(
            precision, residual, self._kernel.diagonal(0, -2, -1)
        )
        given, last = torch.stack([precision, residual]), self._last_left_out
        if last is None or last.shape[1:] != precision.shape or precision.shape[-1] < _WORTH_KEEPING:
            found = torch.stack(_left_out(self._kernel, precision, residual))
        else:
            changed, found = (given != last[:2]).any(0).any(-1), last[2:].clone()
            kernel = self._kernel.expand(*precision.shape, -1)[changed]
            found[:, changed] = torch.stack(_left_out(kernel, *given[:, changed]))
        self._last_left_out = torch.cat([given, found])
        return found[0], found[1]


def _conditioned(kernel: Tensor, precision: Tensor, residual: Tensor) -> Conditioned:
    weight = precision.sqrt()
    whitener, log_det_ratio = _inverse_cholesky(weight[..., None] * kernel * weight[..., None, :], weight)
    white = (whitener * residual[..., None, :]).sum(-1)
    return Conditioned((whitener * white[..., None]).sum(-2), whitener, white.square().sum(-1), log_det_ratio)


def _left_out(kernel: Tensor, precision: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    # A row with almost no precision is given a little, so that one formula serves for all rows.
    least = precision.maximum(_LEAST_PRECISION / kernel.diagonal(dim1=-2, dim2=-1).clamp(min=1e-30))
    residual = residual * (precision / least)
    alpha, whitener, *_ = _conditioned(kernel, least, residual)
    total = 1 / whitener.square().sum(-2)
    return residual - alpha * total, (total - 1 / least).clamp(min=0)


class Sparse:
    """A few examples are inducing points, and what they cannot explain counts as noise (FITC).

    Time and memory grow in proportion to the number of examples.
    """

    def __init__(self, examples: KernelInputs, chosen: Tensor) -> None:
        self.inducing, self._chosen = examples.rows(chosen), chosen
        kernel = self.inducing.covariance(self.inducing)
        jitter = _JITTER * self.inducing.variance.mean(-1, keepdim=True).expand_as(kernel[..., 0])
        self._whiten, _ = _inverse_cholesky(kernel / jitter[..., None], jitter.rsqrt())
        rows = examples.features.shape[-2]
        blocks = (slice(first, first + _ROWS_AT_ONCE) for first in range(0, rows, _ROWS_AT_ONCE))
        self._basis = torch.cat(
            [self._whiten @ self.inducing.covariance(examples.rows(b)) for b in blocks], -1
        )
        self._variance = examples.variance
        self._leftover = (self._variance - self._basis.square().sum(-2)).clamp(min=0)

    def widened(self, examples: KernelInputs) -> "Sparse":
        return Sparse(examples, self._chosen)

    def condition(self, precision: Tensor, residual: Tensor) -> Conditioned:
        inflation = 1 + precision * self._leftover
        weighted = self._basis * (precision / inflation)[..., None, :]
        gains, axes = torch.linalg.eigh(weighted @ self._basis.mT)
        gains = gains.clamp(min=0)
        along, turned = (axes.mT @ (weighted @ residual[..., None]))[..., 0], axes.mT @ self._whiten
        alpha = (turned * (along / (1 + gains))[..., None]).sum(-2)
        mahalanobis = (precision / inflation * residual.square()).sum(-1) - (
            along.square() / (1 + gains)
        ).sum(-1)
        whitener = (gains / (1 + gains)).sqrt()[..., None] * turned
        return Conditioned(
            alpha, whitener, mahalanobis.clamp(min=0), gains.log1p().sum(-1) + inflation.log().sum(-1)
        )

    def estimate(self, precision: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        conditioned = self.condition(precision, residual)
        # The basis is the whitened cross-covariance, so undo the whitening in what multiplies it.
        both = torch.cat([conditioned.alpha[..., None, :], conditioned.whitener], dim=-2)
        both = solve_triangular(self._whiten, both, upper=False, left=False)
        return moments(both[..., 0, :], both[..., 1:, :], self._basis, self._variance)

    def left_out(self, precision: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        shift, variance = self.estimate(precision, residual)
        reduced = precision / (1 + precision * self._leftover)
        shift, variance = _without_own(shift, (variance - self._leftover).clamp(min=0), reduced, residual)
        return shift, variance + self._leftover


def solver_for(examples: KernelInputs, x: Tensor, mask: Tensor) -> TaskSolver:
    """The solver for tasks at `x` (tasks, rows, columns). A large task must be alone in its batch."""
    if x.shape[1] < LARGE_TASK:
        return Exact(examples)
    return Sparse(examples, mask[0].nonzero()[_inducing_rows(x[mask]), 0])


def _inducing_rows(x: Tensor) -> Tensor:
    """Inducing points for a large task, `x` (rows, columns): spread over the rows, whatever their order."""
    direction = torch.arange(2, x.shape[1] + 2, device=x.device).double().sqrt().sin()
    projection, order = (x.double() * direction).sum(1).sort()
    distinct = order[torch.cat([projection.new_ones(1), projection.diff()]) > 0]
    return distinct[torch.linspace(0, len(distinct) - 1, min(INDUCING_POINTS, len(distinct))).long()]
