"""The Laplace posterior N(θ̂, (G/σ² + λI)⁻¹), with all that it needs to take in further rows.

Past rows survive only as a quadratic: their deviance at θ̂, and its curvature G. Its evidence is
log p(D|θ̂) − λ‖θ̂‖²/2 − ½ Σ log(1 + g/σ²λ), over the eigenvalues g of G. For classes, σ² is 1.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from fewbayes.core.errors import InputError
from fewbayes.core.randomness import Stream, torch_generator
from fewbayes.core.tensor_file import prefixed, under
from fewbayes.inference.curvature.gauss_newton import (
    CurvatureBlock,
    CurvatureSums,
    Structure,
    added,
    affordable,
    gauss_newton,
    loss_jacobians,
)
from fewbayes.inference.curvature.jacobians import Jacobian, Linearised, each_output
from fewbayes.inference.curvature.penalty import QuadraticPenalty
from fewbayes.inference.losses import class_log_prob
from fewbayes.networks.base import Weights

# Fields, and the names that they are stored under.
_SCALARS = {name: name for name in ("prior_precision", "noise", "target_variance", "ridge")}
_SCALARS |= {"deviance": "misfit", "effective_parameters": "spent"}
# The variance of a weak prior on log λ about 0, which keeps a few rows from pinning every weight at zero.
_LOG_PRECISION_VARIANCE = 4
_FLOATS_AT_ONCE = 2**22  # a budget of memory


@dataclass(frozen=True)
class LaplacePosterior:
    """A Gaussian over the weights. With no blocks, it is the prior."""

    mean: Weights
    blocks: Mapping[str, CurvatureBlock]
    prior_precision: float
    noise: float = 1.0
    target_variance: float = 0.0  # of the first rows, as a scale for the noise; 0 for classes
    deviance: float = 0.0  # summed squared error, or twice the summed log loss
    ridge: float = 0.0  # the λσ² that the mean was optimum under, which gives the deviance's gradient there
    effective_parameters: float = 0.0  # how many rows' worth of noise the fit has taken up
    rows: int = 0

    def tensors(self, dtype: torch.dtype) -> dict[str, Tensor]:
        """The tensors to store: the evidence, and every field but the mean."""
        device = next(iter(self.mean.values())).device
        numbers = {key: getattr(self, name) for name, key in _SCALARS.items()}
        numbers["log_evidence"] = self.log_evidence()
        state = {name: torch.tensor(value, dtype=dtype, device=device) for name, value in numbers.items()}
        for name, block in self.blocks.items():
            state |= prefixed(f"curvature.{name}", {k: v.to(dtype) for k, v in block.tensors().items()})
        return state | {"rows": torch.tensor(self.rows, device=device)}

    @classmethod
    def of(cls, mean: Weights, state: Mapping[str, Tensor]) -> "LaplacePosterior":
        """The inverse of `tensors`, in the precision of `mean`, which may have gained classes."""
        blocks = {}
        for name, weight in mean.items():
            block = CurvatureBlock(**{k: v.to(weight) for k, v in under(f"curvature.{name}", state).items()})
            blocks[name] = block.grown(weight.numel() // block.values.shape[1]) if weight.numel() else block
        scalars = {name: float(state[key]) for name, key in _SCALARS.items()}
        return cls(mean, blocks, **scalars, rows=int(state["rows"]))

    def precision(self, name: str) -> Tensor:
        """That weight's precision, in the basis of its block."""
        return self.blocks[name].values / self.noise + self.prior_precision

    def penalty(self) -> QuadraticPenalty:
        """The negative log density, up to a constant."""
        stated = {name: weight.new_tensor(self.prior_precision) for name, weight in self.mean.items()}
        return QuadraticPenalty(self.mean, stated | {n: self.precision(n) for n in self.blocks}, self.blocks)

    def moved(self, mean: Weights) -> "LaplacePosterior":
        """The same quadratic, expanded about other weights. At a mode, its gradient balances the prior's."""
        if not self.blocks:
            return replace(self, mean=mean)
        curved = QuadraticPenalty(self.mean, {name: b.values for name, b in self.blocks.items()}, self.blocks)
        along = sum(float((old * (mean[name] - old)).sum()) for name, old in self.mean.items())
        change = 2 * (float(curved(mean)) - self.ridge * along)
        return replace(self, mean=mean, deviance=max(0.0, self.deviance + change))

    def measured(
        self, linearised: Linearised, x: Tensor, y: Tensor, structure: Structure
    ) -> "LaplacePosterior":
        """Add the curvature and deviance of further rows, at the present mean."""
        sums: dict[str, CurvatureSums] = {name: block.sums() for name, block in self.blocks.items()}
        outputs = []
        for part, jacobians in loss_jacobians(linearised, x, classes=not self.target_variance):
            outputs.append(part)
            for name, jacobian in jacobians.items():
                own = self.blocks[name].structure if self.blocks else affordable(structure, *jacobian.shape)
                sums[name] = added(sums.get(name), gauss_newton(jacobian, own))
        predicted = torch.cat(outputs).double()
        deviance = (
            (predicted[:, 0] - y).square() if self.target_variance else -2 * class_log_prob(predicted, y)
        )
        _check_finite(deviance, *(total for each in sums.values() for total in each.values()))
        blocks = {name: CurvatureBlock.of(each) for name, each in sums.items()}
        return replace(
            self, blocks=blocks, deviance=self.deviance + float(deviance.sum()), rows=self.rows + len(y)
        )

    def as_linear_model(self, linearised: Linearised, x: Tensor, y: Tensor) -> "LaplacePosterior":
        """The exact posterior of the linearised network on these numbers, in its tangent kernel's basis.

        It is the linear model J(x)·θ of the targets y − f(x) + J(x)·θ̂ (Antorán et al. 2022).
        """
        outputs, jacobians = linearised(x, each_output)
        targets, kernel = y - outputs[:, 0], x.new_zeros((), dtype=torch.float64)
        for name, jacobian in jacobians.items():
            targets = targets + jacobian.along(self.mean[name].reshape(1, *jacobian.shape))[0, :, 0]
            kernel = kernel + jacobian.tangent_kernel()
        _check_finite(targets, kernel)
        values, basis = torch.linalg.eigh(kernel)
        values, ridge = values.clamp(min=0)[None], self.prior_precision * self.noise
        dual = targets.double() @ basis / (values + ridge)
        return replace(
            self,
            mean={"kernel": values.sqrt() * dual},
            blocks={"kernel": CurvatureBlock(values)},
            deviance=float((ridge * dual).square().sum()),
            ridge=ridge,
            rows=len(y),
        )

    def solved(self, name: str, features: Tensor, y: Tensor) -> "LaplacePosterior":
        """For a linear model of numbers, the exact mean, after `measured` took these rows at the old one."""
        block, old = self.blocks[name], self.mean[name]
        gradient = block.rotated((y - features @ old[0])[None] @ features)
        step = gradient / (block.values + self.ridge)
        change = (step * (block.values * step - 2 * gradient - 2 * self.ridge * block.rotated(old))).sum()
        return replace(
            self, mean={name: old + block.restored(step)}, deviance=max(0, self.deviance + float(change))
        )

    def tuned(self, prior_precision: bool, noise: bool, linear: bool = False) -> "LaplacePosterior":
        """Maximise the evidence over λ, σ² or both.

        The mean stays as it is, unless the model is `linear`, where it is known how it would follow them.
        """
        if not (prior_precision or noise):
            return self
        values = torch.cat([block.values.flatten() for block in self.blocks.values()]).cpu().double()
        squares = torch.cat(
            [b.rotated(self.mean[n].reshape(b.values.shape)).flatten() for n, b in self.blocks.items()]
        )
        squares = squares.cpu().double().square()
        norm, ridge, deviance = float(squares.sum()), self.ridge, self._padded_deviance

        def cost(logs: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            precision, variance = np.exp(logs)
            ratio, error, size = values / (precision * variance), deviance, norm
            if linear:
                step = (values + ridge) / (values + precision * variance) - 1
                error += float((squares * step * (values * step - 2 * ridge)).sum())
                size = float((squares * (1 + step).square()).sum())
            used = float((ratio / (1 + ratio)).sum())
            total = error / variance + self.rows * logs[1] + precision * size + float(ratio.log1p().sum())
            by_precision = precision * size - used + 2 * logs[0] / _LOG_PRECISION_VARIANCE
            gradient = np.array([by_precision, self.rows - used - error / variance])
            return total + logs[0] ** 2 / _LOG_PRECISION_VARIANCE, gradient * [prior_precision, noise]

        start = np.log([self.prior_precision, self.noise])
        optimum = minimize(cost, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-13})
        precision, variance = map(float, np.exp(optimum.x))
        followed = self._following(precision * variance) if linear else self
        used = float((values / (values + precision * variance)).sum()) if noise else self.effective_parameters
        return replace(followed, prior_precision=precision, noise=variance, effective_parameters=used)

    def _following(self, ridge: float) -> "LaplacePosterior":
        """A linear model's mean at another value of λσ²."""
        mean = {}
        for name, block in self.blocks.items():
            shrinkage = (block.values + self.ridge) / (block.values + ridge)
            mean[name] = block.restored(shrinkage * block.rotated(self.mean[name]))
        return replace(self.moved(mean), ridge=ridge)

    def with_expected_deviance(self) -> "LaplacePosterior":
        """Raise the deviance to what the noise would leave, since memorised rows show less."""
        shortfall = self.noise * (self.rows - self.effective_parameters) - self._padded_deviance
        return replace(self, deviance=self.deviance + max(0.0, shortfall))

    def with_optimism(self) -> "LaplacePosterior":
        """Add the deviance that fitted weights outside the blocks hide, by generalised cross-validation."""
        own = sum(float((b.values / self.noise / self.precision(n)).sum()) for n, b in self.blocks.items())
        free = np.maximum(self.rows - np.array([self.effective_parameters, own]), 1)
        whole, part = self.noise * (self.rows**2 / free - free)
        return replace(self, deviance=self.deviance + max(0.0, float(whole - part)))

    def with_noise(self) -> "LaplacePosterior":
        """Set the noise variance from the deviance. At the highest evidence, this changes nothing."""
        return replace(self, noise=self._padded_deviance / max(self.rows - self.effective_parameters, 1e-3))

    @property
    def _padded_deviance(self) -> float:
        """A few rows can always be fitted exactly; one imagined error keeps the noise from vanishing."""
        return self.deviance + self.target_variance / self.rows

    def log_evidence(self) -> float:
        total = self.deviance / self.noise
        total += self.rows * math.log(2 * math.pi * self.noise) if self.target_variance else 0
        for name, mean in self.mean.items():
            total += self.prior_precision * float(mean.square().sum())
            total += float((self.precision(name) / self.prior_precision).log().sum())
        return -total / 2

    def variance(self, jacobians: Mapping[str, Jacobian]) -> Tensor:
        """The variance of each output of the linearised network, (rows, outputs)."""
        each = [
            block.variance(jacobians[name], 1 / self.precision(name)) for name, block in self.blocks.items()
        ]
        return torch.stack(each).sum(0)

    def sampled(self, generator: torch.Generator, temperature: float) -> Weights:
        drawn = {}
        for name, block in self.blocks.items():
            std, mean = (temperature / self.precision(name)).sqrt(), self.mean[name]
            normal = torch.randn(std.shape, generator=generator, dtype=std.dtype).to(std)
            drawn[name] = mean + block.restored(std * normal).view_as(mean)
        return drawn

    def deviations(self, jacobians: Mapping[str, Jacobian], count: int, seed: int, stream: Stream) -> Tensor:
        """Whole linearised functions less their mean: (count, rows, outputs), in opposite pairs."""
        pairs, total = (count + 1) // 2, torch.zeros(())
        for place, (name, block) in enumerate(self.blocks.items()):
            generator, std = torch_generator(seed, stream, place), self.precision(name).rsqrt()
            sizes = map(len, torch.arange(pairs).split(max(1, _FLOATS_AT_ONCE // max(1, std.numel()))))
            normals = (torch.randn(size, *std.shape, generator=generator, dtype=std.dtype) for size in sizes)
            total = total + torch.cat([block.change(jacobians[name], std * each.to(std)) for each in normals])
        return torch.stack([total, -total], 1).flatten(0, 1)[:count]


def _check_finite(*tensors: Tensor) -> None:
    if not all(each.sum().isfinite() for each in tensors):
        raise InputError(
            "The network's outputs or gradients are not finite on these rows. "
            "Check its weights, and that the rows are on the scale that it expects."
        )
