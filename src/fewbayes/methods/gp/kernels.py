"""Stationary kernels with a length scale for each column, and functions drawn from them."""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

KernelFamily = Literal["matern52", "matern32", "rbf"]
# A Matérn kernel's spectrum is a Student-t, with twice its smoothness ν as the degrees of freedom.
_DEGREES = {"matern32": 3, "matern52": 5}
# Squared distances are capped where the kernel is about e⁻⁴⁰⁰ or less, since underflow is slow.
_FURTHEST_RBF, _FURTHEST_MATERN = 1000, 5e4


class StationaryKernel(NamedTuple):
    family: KernelFamily
    scales: Tensor  # (columns,)
    variance: Tensor  # (), of the function at any one point

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """Covariances (rows of a, rows of b)."""
        centre = a[:1].detach()  # Centring keeps large values from swamping small distances.
        a, b = (a - centre) / self.scales, (b - centre) / self.scales
        # One product gives ‖a‖² − 2aᵀb + ‖b‖², since passes over the whole matrix are most of the cost.
        left = torch.cat([-2 * a, a.square().sum(1, keepdim=True), a.new_ones(len(a), 1)], 1)
        right = torch.cat([b, b.new_ones(len(b), 1), b.square().sum(1, keepdim=True)], 1)
        return of_squared_distance(left @ right.T, self.variance, self.family)

    def functions(self, x: Tensor, count: int, features: int, generator: torch.Generator) -> Tensor:
        """`count` prior functions (count, rows)."""
        return (
            waves_at(x / self.scales, _DEGREES.get(self.family), count, features, generator)
            * self.variance.sqrt()
        )


def waves_at(x: Tensor, degrees: int | None, count: int, features: int, generator: torch.Generator) -> Tensor:
    """Functions of variance 1 on shared random Fourier features (Rahimi and Recht 2007).

    `degrees` is twice a Matérn kernel's smoothness, or None for the squared exponential.
    """

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=x.dtype).to(x.device)

    frequencies = normal(x.shape[1], features)
    if degrees:
        frequencies *= normal(degrees, features).square().mean(0).rsqrt()
    angles = x @ frequencies
    waves = normal(count, features) @ angles.cos().T + normal(count, features) @ angles.sin().T
    return waves / math.sqrt(features)


def of_squared_distance(squared: Tensor, variance: Tensor, family: KernelFamily) -> Tensor:
    """The kernel's values, for squared distances of any shape in units of the length scales."""
    return _Profile.apply(squared, variance, family)


class _Profile(torch.autograd.Function):
    """The slope is written out, as that of the square root is infinite at 0."""

    @staticmethod
    def forward(ctx: Any, squared: Tensor, variance: Tensor, family: KernelFamily) -> Tensor:
        log_variance = float(variance.log())
        if family == "rbf":
            value = squared.clamp(0, _FURTHEST_RBF).mul_(-0.5).add_(log_variance).exp_()
            slope, factor = value, -0.5
        else:
            r = squared.clamp(0, _FURTHEST_MATERN).sqrt_().mul_(math.sqrt(_DEGREES[family]))
            decay = (log_variance - r).exp_()
            value = torch.addcmul(decay, r, decay)
            slope, factor = decay, -1.5
            if family == "matern52":
                slope, factor = value, -5 / 6
                value = torch.addcmul(slope, r.square_(), decay, value=1 / 3)
        ctx.save_for_backward(value, slope, variance)
        ctx.factor = factor
        return value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        value, slope, variance = ctx.saved_tensors
        of_variance = gradient.flatten().dot(value.flatten()) / variance if ctx.needs_input_grad[1] else None
        return (gradient * slope).mul_(ctx.factor), of_variance, None
