"""A linear layer for each entry of a batch, in three forms that take the same gradient steps.

A step changes a layer by −α·δᵀa, where a (rows, inputs) went in and δ (rows, outputs) is the loss's
gradient in what came out. That change has the rank of the rows, so it is often cheaper to keep a and δ
than a matrix for each entry: x·W′ᵀ = x·Wᵀ − α·(x·aᵀ)·δ. Every form is exact.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import linear

from fewbayes.networks.products import is_large, product

Rate = float | Tensor  # a single number


class Affine(Protocol):
    def __call__(self, x: Tensor) -> Tensor:
        """From (entries, rows, inputs) to (entries, rows, outputs)."""

    def pull_back(self, slope: Tensor) -> Tensor:
        """From a gradient in the output to that in the input."""

    def stepped(self, x: Tensor, slope: Tensor, weight_rate: Rate, bias_rate: Rate) -> "Affine":
        """The layer after one step, given what went in and the gradient in what came out."""


@dataclass(frozen=True)
class Matrix:
    weight: Tensor  # (entries, outputs, inputs), or (outputs, inputs) if all share it
    bias: Tensor  # (entries, 1, outputs), or (outputs,)

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor) -> "Matrix":
        """The layer for a weight and a bias among a network's parts."""
        if weight.shape[0] == bias.shape[0] == 1:
            return cls(weight.squeeze(0), bias.squeeze(0))
        return cls(
            weight.expand(bias.shape[0], -1, -1) if weight.shape[0] == 1 else weight, bias.unsqueeze(1)
        )

    def __call__(self, x: Tensor) -> Tensor:
        if self.weight.ndim == 3 and is_large(self.weight):
            return product(x, self.weight.mT) + self.bias
        if self.weight.ndim == 3:
            return torch.baddbmm(self.bias, x, self.weight.mT)
        return (
            linear(x, self.weight, self.bias) if self.bias.ndim == 1 else linear(x, self.weight) + self.bias
        )

    def pull_back(self, slope: Tensor) -> Tensor:
        return torch.bmm(slope, self.weight) if self.weight.ndim == 3 else slope @ self.weight

    def stepped(self, x: Tensor, slope: Tensor, weight_rate: Rate, bias_rate: Rate) -> "Matrix":
        scaled, alpha = (
            (slope * weight_rate, -1) if isinstance(weight_rate, Tensor) else (slope, -weight_rate)
        )
        weight = torch.baddbmm(self.weight, scaled.mT, x, alpha=alpha)
        return Matrix(weight, descended(self.bias, slope.sum(1, keepdim=True), bias_rate))


@dataclass(frozen=True)
class LowRank:
    """`start`, plus the steps so far: their inputs, and their slopes times −α."""

    start: Matrix
    inputs: Tensor | None = None  # (entries, steps × rows, inputs)
    slopes: Tensor | None = None  # (entries, steps × rows, outputs)

    def __call__(self, x: Tensor) -> Tensor:
        if self.inputs is None or self.slopes is None:
            return self.start(x)
        return torch.baddbmm(self.start(x), torch.bmm(x, self.inputs.mT), self.slopes)

    def pull_back(self, slope: Tensor) -> Tensor:
        if self.inputs is None or self.slopes is None:
            return self.start.pull_back(slope)
        return torch.baddbmm(self.start.pull_back(slope), torch.bmm(slope, self.slopes.mT), self.inputs)

    def stepped(self, x: Tensor, slope: Tensor, weight_rate: Rate, bias_rate: Rate) -> "LowRank":
        start = Matrix(self.start.weight, descended(self.start.bias, slope.sum(1, keepdim=True), bias_rate))
        scaled = slope * -weight_rate
        if self.inputs is None or self.slopes is None:
            return LowRank(start, x, scaled)
        return LowRank(start, torch.cat([self.inputs, x], 1), torch.cat([self.slopes, scaled], 1))


@dataclass(frozen=True)
class FixedInput:
    """A first layer. Every step gives it the same `x`, so the steps can move its output there directly."""

    start: Matrix
    x: Tensor
    rates: tuple[Rate, Rate]
    output: Tensor
    coupling: Tensor  # (entries, rows, rows): how each row's slope moves each row's output
    slopes: tuple[Tensor, ...] = ()

    @classmethod
    def at(cls, start: Matrix, x: Tensor, *rates: Rate) -> "FixedInput":
        weight_rate, bias_rate = rates
        return cls(start, x, (weight_rate, bias_rate), start(x), _coupling(x, x, *rates))

    def __call__(self, x: Tensor) -> Tensor:
        if x is self.x:
            return self.output
        total = torch.stack(self.slopes).sum(0)
        return torch.baddbmm(self.start(x), _coupling(x, self.x, *self.rates), total)

    def pull_back(self, slope: Tensor) -> Tensor:
        raise NotImplementedError("No layer with weights comes before this one.")

    def stepped(self, x: Tensor, slope: Tensor, weight_rate: Rate, bias_rate: Rate) -> "FixedInput":
        output = torch.baddbmm(self.output, self.coupling, slope)
        return FixedInput(self.start, self.x, self.rates, output, self.coupling, (*self.slopes, slope))


def _coupling(x: Tensor, examples: Tensor, weight_rate: Rate, bias_rate: Rate) -> Tensor:
    return -(torch.bmm(x, examples.mT) * weight_rate + bias_rate)


def descended(weight: Tensor, gradient: Tensor, rate: float | Tensor) -> Tensor:
    if isinstance(rate, Tensor):
        return torch.addcmul(weight, gradient, rate, value=-1)
    return torch.add(weight, gradient, alpha=-rate)


def cheapest_form(layer: Matrix, steps: int, x: Tensor, is_first: bool, *rates: Rate) -> Affine:
    """For `steps` steps on a network's input `x`, which goes straight into the layer if it `is_first`."""
    rows, (outputs, inputs) = x.shape[1], layer.weight.shape[-2:]
    if is_first and rows <= max(2 * inputs, 32):
        return FixedInput.at(layer, x, *rates)
    # Memory traffic dominates, so the form that stores fewer numbers is the faster.
    return LowRank(layer) if steps * rows * (inputs + outputs) <= inputs * outputs else layer
