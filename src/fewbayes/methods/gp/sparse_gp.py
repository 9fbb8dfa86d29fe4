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
    def fit(self) -> Tensor:
        """½cᵀD⁻¹c − ½log|D|."""
        return _solved(self.root, self.shift[:, None]).square().sum() / 2 - self.root.diagonal().log().sum()

    def moments(self, kernel: StationaryKernel, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of the noise-free function at each row."""
        u = _solved(self.prior_root, kernel(self.inducing, x))
        turned = _solved(self.root, u)
        unexplained = (kernel.variance - u.square().sum(0)).clamp(min=0)
        return _solved(self.root, self.shift[:, None])[:, 0] @ turned, unexplained + turned.square().sum(0)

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


def absorbed(
    old: Summary | None, kernel: StationaryKernel, noise: Tensor, inducing: Tensor, x: Tensor, y: Tensor
) -> tuple[Summary, Tensor]:
    """The summary after a batch with `noise` variance, and the bound F ≈ log p(y | earlier rows)."""
    prior_root = cholesky(_with_diagonal(kernel(inducing, inducing), JITTER * kernel.variance))
    projected = _solved(prior_root, kernel(inducing, x))
    gain, shift = projected @ projected.T / noise, projected @ y / noise
    residual = (y @ y + len(y) * kernel.variance) / noise - gain.trace()
    bound = -(len(y) * (2 * math.pi * noise).log() + residual) / 2
    if old is not None:
        # The bound falls by whatever the new inducing inputs cannot explain of the old ones.
        old_gain = _with_diagonal(old.root @ old.root.T, -1.0)
        carry = _solved(prior_root, _solved(old.prior_root, kernel(old.inducing, inducing)).T)
        carried = carry @ old_gain @ carry.T
        own = _solved(old.prior_root, _solved(old.prior_root, kernel(old.inducing, old.inducing)).T)
        bound = bound - ((old_gain * own).sum() - carried.trace()) / 2 - old.fit
        gain, shift = gain + carried, shift + carry @ old.shift
    summary = Summary(inducing, prior_root, cholesky(_with_diagonal(gain, 1.0)), shift)
    return summary, bound + summary.fit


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
