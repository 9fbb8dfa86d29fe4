"""Logistic regression under the prior N(0, I/λ): its mode, its evidence, and factorised VI.

Weights are (outputs, features). Two classes have one output, the log odds of the second.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import linprog, minimize
from torch import Tensor

from fewbayes.inference.curvature.gauss_newton import (
    CurvatureBlock,
    CurvatureSums,
    added,
    affordable,
    gauss_newton,
)
from fewbayes.inference.curvature.jacobians import Jacobian, softmax_hessian_factor
from fewbayes.inference.mean_field import MeanField
from fewbayes.metrics import Floats

_FLOATS_AT_ONCE = 2**22  # a budget of memory
_CERTAIN = 1e-5  # separable data drives some probability to zero, so it is suspected only below this


def output_count(classes: int) -> int:
    return 1 if classes == 2 else classes


def class_logits(outputs: Tensor, classes: int) -> Tensor:
    """One logit a class, along the last axis, from log odds or from at least as many logits."""
    if outputs.shape[-1] < classes:
        return torch.nn.functional.pad(outputs, (1, 0))
    return outputs[..., :classes]


def probit_logits(logits: Tensor, variances: Tensor) -> Tensor:
    """m / √(1 + πv/8), whose softmax is near the mean softmax of Gaussian logits (MacKay 1992)."""
    return logits * (1 + math.pi * variances / 8).rsqrt()


def normal_grid(like: Tensor) -> tuple[Tensor, Tensor]:
    """Points and log weights that integrate against N(0, 1).

    They span six standard deviations each way. Evenly spaced points resolve a steep sigmoid better than as
    many Gauss-Hermite points do.
    """
    points = torch.linspace(-6, 6, 81, dtype=like.dtype, device=like.device)
    return points, (-points.square() / 2).log_softmax(0)


@dataclass(frozen=True)
class LinearClassifier:
    """The likelihood of some rows. Tensors are float64, on the CPU."""

    features: Tensor  # (rows, features), with the constant among them
    y: Tensor
    classes: int

    @property
    def shape(self) -> tuple[int, int]:
        return output_count(self.classes), self.features.shape[1]

    def of_rows(self, rows: Tensor) -> "LinearClassifier":
        return LinearClassifier(self.features[rows], self.y[rows], self.classes)

    def logits(self, weights: Tensor) -> Tensor:
        return class_logits(self.features @ weights.T, self.classes)

    def log_likelihood(self, weights: Tensor) -> Tensor:
        return -torch.nn.functional.cross_entropy(self.logits(weights), self.y, reduction="sum")

    def mode(self, precision: float, start: Tensor | None = None, tolerance: float = 1e-7) -> Tensor:
        """The mode, by Newton's method with conjugate gradients, which never forms the curvature."""
        outputs = self.shape[0]
        truth = torch.nn.functional.one_hot(self.y, self.classes)[:, -outputs:]
        # Scaling by the largest curvature, at p(1 − p) = ¼, keeps the system well conditioned.
        unit = (self.features.square().sum(0) / 4 + precision).clamp(min=1e-12).rsqrt()
        scaled, shrinkage = self.features * unit, precision * unit.square()
        probs_at: dict[bytes, Tensor] = {}

        def objective(values: Floats) -> tuple[float, Floats]:
            weights = torch.from_numpy(values).view(self.shape)
            log_probs = self.logits(weights * unit).log_softmax(1)
            loss = (shrinkage * weights.square()).sum() / 2 - log_probs.gather(1, self.y[:, None]).sum()
            gradient = (log_probs[:, -outputs:].exp() - truth).T @ scaled + shrinkage * weights
            return float(loss), gradient.numpy().ravel()

        def curvature_times(values: Floats, vector: Floats) -> Floats:
            if (key := values.tobytes()) not in probs_at:
                probs_at.clear()
                logits = self.logits(torch.from_numpy(values).view(self.shape) * unit)
                probs_at[key] = logits.softmax(1)[:, -outputs:]
            probs, step = probs_at[key], torch.from_numpy(vector).view(self.shape)
            moved = probs * (scaled @ step.T)
            return (
                ((moved - probs * moved.sum(1, keepdim=True)).T @ scaled + shrinkage * step).numpy().ravel()
            )

        first = np.zeros(self.shape) if start is None else (start / unit).numpy()
        options = {"gtol": tolerance, "maxiter": 200, "initial_trust_radius": 30.0, "max_trust_radius": 1e6}
        optimum = minimize(  # type: ignore[call-overload]
            objective, first.ravel(), method="trust-ncg", jac=True, hessp=curvature_times, options=options
        )
        return torch.from_numpy(optimum.x).view(self.shape) * unit

    def curvature(self, weights: Tensor) -> CurvatureBlock:
        """The log loss's curvature. It is exact, or Kronecker-factored where that would be too large."""
        size = max(16, _FLOATS_AT_ONCE // (self.classes * max(self.shape)))
        sums: CurvatureSums | None = None
        for logits, rows in zip(self.logits(weights).split(size), self.features.split(size), strict=True):
            factor = softmax_hessian_factor(logits)[:, :, None, -self.shape[0] :]
            sums = added(sums, gauss_newton(Jacobian(factor, rows[:, None]), affordable("full", *self.shape)))
        assert sums is not None
        return CurvatureBlock.of(sums)

    def log_evidence(self, weights: Tensor, curvature: CurvatureBlock, precision: float) -> Tensor:
        """Laplace's approximation: ℓ(ŵ) − λ‖ŵ‖²/2 − ½ Σ log(1 + g/λ), over the curvature's eigenvalues g."""
        complexity = precision * weights.square().sum() + (curvature.values / precision).log1p().sum()
        return self.log_likelihood(weights) - complexity / 2

    def factorised(self, precision: float, start: Tensor) -> tuple[MeanField, Tensor]:
        """The best Gaussian with independent weights, and its lower bound on the log evidence."""
        unit = (self.features.square().sum(0) / 8 + precision).rsqrt()
        prior, outputs = MeanField.centred(start, precision), self.shape[0]
        if outputs == 1:
            points, log_weights = normal_grid(start)
            points = points[:, None]
        else:
            points = _even_normals(outputs)
            log_weights = torch.full_like(points[:, 0], -math.log(len(points)))

        def posterior(values: Tensor) -> MeanField:
            return MeanField(values[0] * unit, values[1] + 2 * unit.log())

        def objective(flat: Floats) -> tuple[float, Floats]:
            values = torch.from_numpy(flat).view(2, *self.shape).requires_grad_()
            loss = posterior(values).kl(prior).sum()
            loss.backward()
            size = max(1, _FLOATS_AT_ONCE // points.numel())
            for rows, y in zip(self.features.split(size), self.y.split(size), strict=True):
                q = posterior(values)
                spread = (rows.square() @ q.variance.T).sqrt()
                logits = class_logits(rows @ q.mean.T + spread * points[:, None], self.classes)
                part = -log_weights.exp() @ logits.log_softmax(2)[:, torch.arange(len(y)), y].sum(1)
                part.backward()
                loss = loss.detach() + part.detach()
            assert values.grad is not None
            return float(loss), values.grad.numpy().ravel()

        first = torch.stack([start / unit, torch.zeros_like(start)]).numpy().ravel()
        with torch.enable_grad():
            optimum = minimize(
                objective, first, method="L-BFGS-B", jac=True, options={"ftol": 1e-13, "maxiter": 500}
            )
        return posterior(torch.from_numpy(optimum.x).view(2, *self.shape)), start.new_tensor(-optimum.fun)

    def is_separable(self, weights: Tensor) -> bool:
        """Whether some direction raises a row's margin and lowers none, so that no finite mode exists.

        Args:
            weights: Where the search for the maximum likelihood ended.
        """
        logits = self.logits(weights)
        if logits.softmax(1).min() > _CERTAIN:
            return False
        if (logits.argmax(1) == self.y).all():
            return True
        truth = torch.nn.functional.one_hot(self.y, self.classes)
        unit = (self.features / self.features.abs().amax(0).clamp(min=1e-12)).numpy()
        margins = sparse.block_array(
            [
                [
                    sparse.coo_array(unit * sign[:, None].numpy())
                    for sign in (truth - rival).T[-self.shape[0] :]
                ]
                for rival in torch.eye(self.classes)
            ]
        )
        gain, none = margins.sum(axis=0), np.zeros(margins.shape[0])
        best = linprog(-gain, -margins, none, bounds=(-1, 1))  # type: ignore[call-overload]
        return best.fun is not None and -best.fun > 1e-5


def _even_normals(size: int) -> Tensor:
    """128 well spread points (points, size) of a standard normal, with exactly its mean and variance."""
    uniform = torch.quasirandom.SobolEngine(size, scramble=True, seed=0).draw(64, dtype=torch.float64)
    half = torch.special.ndtri(uniform.clamp(1e-6, 1 - 1e-6))
    return torch.cat([half, -half]) / half.square().mean(0).sqrt()
