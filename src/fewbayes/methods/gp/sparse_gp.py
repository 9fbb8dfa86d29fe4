"""The streaming collapsed bound for a Gaussian process (Bui, Nguyen and Turner 2017), whitened.

With old inducing inputs a, new ones b, a batch f, and primes on what the previous step stored:

    L = chol(K_bb)    A = L⁻¹K_bf/σ    P = L⁻¹K_ba L′⁻ᵀ    E = D′ − I
    D = I + AAᵀ + PEPᵀ                 c = Ay/σ + Pc′

The posterior over the values at b is N(LD⁻¹c, LD⁻¹Lᵀ). A first batch gives the bound of Titsias (2009).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import cholesky, solve_triangular

from fewbayes.methods.gp.kernels import StationaryKernel

JITTER = 1e-8  # as a share of the kernel's variance; about the square root of float64's rounding
_DRAWS_A_GROUP = 32  # Each group of draws has its own random features, so that their errors average out.
_FEATURES = 512  # More random features would match the kernel better, and take longer.


class Summary(NamedTuple):
    """All that is kept of the rows so far."""

    inducing: Tensor  # (points, columns)
    prior_root: Tensor  # L, under the kernel of its own step
    root: Tensor  # the Cholesky factor of D
    shift: Tensor  # c

    @property
    def explained(self) -> Tensor:
        """cᵀD⁻¹c."""
        return _solved(self.root, self.shift[:, None]).square().sum()

    @property
    def fit(self) -> Tensor:
        """½cᵀD⁻¹c − ½log|D|."""
        return self.explained / 2 - self.root.diagonal().log().sum()

    def functions(
        self, kernel: StationaryKernel, x: Tensor, count: int, generator: torch.Generator
    ) -> Tensor:
        """Functions (count, rows): prior ones, corrected at the inducing inputs (Wilson et al. 2020)."""
        points, both = len(self.inducing), torch.cat([self.inducing, x])
        sizes = [min(_DRAWS_A_GROUP, count - first) for first in range(0, count, _DRAWS_A_GROUP)]
        prior = torch.cat([kernel.functions(both, size, _FEATURES, generator) for size in sizes]).T
        normal, jitter = torch.randn(2, points, count, generator=generator, dtype=x.dtype).to(x.device)
        whitened = solve_triangular(self.root.T, _solved(self.root, self.shift[:, None]) + normal, upper=True)
        drawn = _solved(self.prior_root, prior[:points] + jitter * (JITTER * kernel.variance).sqrt())
        return prior[points:].T + (whitened - drawn).T @ _solved(self.prior_root, kernel(self.inducing, x))


class Gathered(NamedTuple):
    """What some rows say of the values at the inducing inputs, whitened by one kernel."""

    inducing: Tensor
    prior_root: Tensor  # L
    gain: Tensor  # D − I
    shift: Tensor  # c
    unexplained: Tensor  # the bound's traces: prior variance that the inducing inputs miss, over the noise

    @classmethod
    def of(cls, summary: Summary) -> "Gathered":
        gain = _with_diagonal(summary.root @ summary.root.T, -1.0)
        return cls(summary.inducing, summary.prior_root, gain, summary.shift, gain.new_zeros(()))

    def summary(self) -> Summary:
        return Summary(self.inducing, self.prior_root, cholesky(_with_diagonal(self.gain, 1.0)), self.shift)

    def scaled(self, signal: Tensor, noise: Tensor) -> "Gathered":
        """With the kernel's variance and every row's noise variance multiplied by these factors."""
        ratio, root = signal / noise, signal.sqrt()
        parts = root * self.prior_root, ratio * self.gain, root / noise * self.shift, ratio * self.unexplained
        return Gathered(self.inducing, *parts)

    def spectrum(self) -> tuple[Tensor, Tensor, Tensor]:
        """The gain's eigenvalues and eigenvectors, and the shift along those."""
        values, vectors = torch.linalg.eigh(self.gain)
        return values.clamp(min=0), vectors, self.shift @ vectors

    def moments(
        self, kernel: StationaryKernel, x: Tensor, signals: Tensor, noises: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The function's means and variances (factors, rows), under each pair of factors as in `scaled`."""
        values, vectors, shift = self.spectrum()
        u = vectors.T @ _solved(self.prior_root, kernel(self.inducing, x))
        ratios = (signals / noises)[:, None]
        left = 1 / (1 + ratios * values)
        unexplained = (kernel.variance - u.square().sum(0)).clamp(min=0)
        return (ratios * left * shift) @ u, signals[:, None] * (unexplained + left @ u.square())


def gathered(
    old: Summary | None, kernel: StationaryKernel, noise: Tensor, inducing: Tensor, x: Tensor, y: Tensor
) -> Gathered:
    """The earlier rows, and a batch with `noise` variance, which may be empty."""
    prior_root = cholesky(_with_diagonal(kernel(inducing, inducing), JITTER * kernel.variance))
    projected = _solved(prior_root, kernel(inducing, x))
    gain, shift = projected @ projected.T / noise, projected @ y / noise
    variance = len(y) * kernel.variance / noise
    if old is not None:
        old_gain = _with_diagonal(old.root @ old.root.T, -1.0)
        carry = _solved(prior_root, _solved(old.prior_root, kernel(old.inducing, inducing)).T)
        own = _solved(old.prior_root, _solved(old.prior_root, kernel(old.inducing, old.inducing)).T)
        gain, shift = gain + carry @ old_gain @ carry.T, shift + carry @ old.shift
        # The bound also falls by whatever the new inducing inputs cannot explain of the old ones.
        variance = variance + (old_gain * own).sum()
    return Gathered(inducing, prior_root, gain, shift, variance - gain.trace())


def absorbed(
    old: Summary | None, kernel: StationaryKernel, noise: Tensor, inducing: Tensor, x: Tensor, y: Tensor
) -> tuple[Summary, Tensor]:
    """The summary after a batch with `noise` variance, and the bound F ≈ log p(y | earlier rows)."""
    rows = gathered(old, kernel, noise, inducing, x, y)
    summary = rows.summary()
    bound = summary.fit - (len(y) * (2 * math.pi * noise).log() + y @ y / noise + rows.unexplained) / 2
    return summary, bound if old is None else bound - old.fit


def exact_evidence(kernel: StationaryKernel, noise: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """log N(y; 0, K + σ²I): the bound of a first batch whose rows are all inducing inputs, at less cost."""
    covariance = kernel(x, x)
    with torch.no_grad():
        root = cholesky(_with_diagonal(covariance, noise))
        inverse = torch.cholesky_inverse(root).mT  # It is symmetric, so this only makes it contiguous.
        weights = inverse @ y
        value = -(y @ weights + len(y) * math.log(2 * math.pi)) / 2 - root.diagonal().log().sum()
        slope = inverse.addr_(weights, weights, beta=-0.5, alpha=0.5)
    # This term has the evidence's gradient, and needs no backward pass through the factorisation.
    linear = covariance.flatten().dot(slope.flatten()) + noise * slope.trace()
    return value + (linear - linear.detach())


def spread_out(kernel: StationaryKernel, points: Tensor, count: int) -> Tensor:
    """Picks `count` points, each the one that those before it explain least (Burt et al. 2020)."""
    left = kernel.variance.repeat(len(points)) * (1 + JITTER)
    factor, chosen = points.new_zeros(count, len(points)), []
    for row in range(count):
        chosen.append(best := int(left.argmax()))
        column = kernel(points[best : best + 1], points)[0] - factor[:row, best] @ factor[:row]
        factor[row] = column / left[best].clamp(min=JITTER * kernel.variance).sqrt()
        left -= factor[row].square()
        left[best] = -torch.inf
    return points[chosen]


def _solved(lower: Tensor, right: Tensor) -> Tensor:
    return solve_triangular(lower, right, upper=False)


def _with_diagonal(matrix: Tensor, added: Tensor | float) -> Tensor:
    total = matrix.clone()
    total.diagonal().add_(added)
    return total
