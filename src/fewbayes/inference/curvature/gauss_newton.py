"""The Gauss-Newton matrix G = Σₙ JₙᵀΛₙJₙ of a network, one block for each weight.

Λ is diag(p) − ppᵀ for classes, and the identity for numbers: divide by the noise variance afterwards.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import partial
from itertools import combinations_with_replacement
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from fewbayes.inference.curvature.jacobians import (
    Functional,
    Jacobian,
    Linearised,
    each_output,
    softmax_hessian_factor,
)
from fewbayes.networks.base import Weights

Structure = Literal["diagonal", "kronecker", "full"]
# What adds up over rows: "diagonal", or "full", or "outer", "inner" and "places".
CurvatureSums = dict[str, Tensor]
# A budget of time: the side of the largest matrix to decompose. A larger block takes a coarser structure.
WIDEST = 2500
_FLOATS_AT_ONCE = 2**22  # a budget of memory


@dataclass(frozen=True)
class CurvatureBlock:
    """The curvature of a matrix of weights (out, in), in a basis that makes it diagonal."""

    values: Tensor  # (out, in), eigenvalues
    basis: Tensor | None = None  # full: (out·in, out·in)
    outer: Tensor | None = None  # Kronecker: the eigenvectors of each factor
    inner: Tensor | None = None
    inner_values: Tensor | None = None
    places: Tensor | None = None  # how many inputs the inner factor is the mean of

    @classmethod
    def of(cls, sums: CurvatureSums) -> "CurvatureBlock":
        if "diagonal" in sums:
            return cls(sums["diagonal"])
        if "full" in sums:
            values, basis = _eigen(sums["full"].flatten(2).flatten(0, 1))
            return cls(values.view(sums["full"].shape[:2]), basis)
        (left, outer), (right, inner) = _eigen(sums["outer"]), _eigen(sums["inner"] / sums["places"])
        return cls(left.outer(right), None, outer, inner, right, sums["places"])

    @property
    def structure(self) -> Structure:
        return "full" if self.basis is not None else "diagonal" if self.outer is None else "kronecker"

    def sums(self) -> CurvatureSums:
        """The inverse of `of`."""
        if self.basis is not None:
            return {"full": _matrix(self.values.flatten(), self.basis).view(self.values.shape * 2)}
        if self.outer is None or self.inner is None or self.inner_values is None or self.places is None:
            return {"diagonal": self.values}
        left = (self.values.sum(1) / self.inner_values.sum()).nan_to_num(0)
        inner = _matrix(self.inner_values * self.places, self.inner)
        return {"outer": _matrix(left, self.outer), "inner": inner, "places": self.places}

    def grown(self, out: int) -> "CurvatureBlock":
        """The block of a matrix that has grown to `out` rows, as for a new class. They have no curvature."""
        more = out - len(self.values)
        if not more:
            return self
        paddings = {"diagonal": (0, 0, 0, more), "full": (0, 0, 0, more) * 2, "outer": (0, more) * 2}
        return CurvatureBlock.of(
            {k: pad(v, paddings[k]) if k in paddings else v for k, v in self.sums().items()}
        )

    def tensors(self) -> dict[str, Tensor]:
        """What `CurvatureBlock(**tensors)` is rebuilt from."""
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}

    def rotated(self, steps: Tensor) -> Tensor:
        """Changes (..., out, in) of the weights, in this basis."""
        if self.basis is not None:
            return (steps.flatten(-2) @ self.basis).view_as(steps)
        return steps if self.outer is None or self.inner is None else self.outer.T @ steps @ self.inner

    def restored(self, steps: Tensor) -> Tensor:
        """The inverse of `rotated`, for steps (..., out, in)."""
        if self.basis is not None:
            return (steps.flatten(-2) @ self.basis.T).view_as(steps)
        return steps if self.outer is None or self.inner is None else self.outer @ steps @ self.inner.T

    def variance(self, jacobian: Jacobian, variances: Tensor) -> Tensor:
        """The outputs' variances (rows, outputs), from the weights' `variances` (out, in) in this basis."""
        if self.basis is not None:
            each = jacobian.inner[:, 0] @ self.basis.unflatten(0, self.values.shape)
            return torch.einsum("kno,onp->nkp", jacobian.outer[:, :, 0], each).square() @ variances.flatten()
        return self._in_basis(jacobian).variance(variances)

    def change(self, jacobian: Jacobian, steps: Tensor) -> Tensor:
        """The outputs' changes (samples, rows, outputs), for `steps` (samples, out, in) in this basis."""
        return self._in_basis(jacobian).along(steps if self.basis is None else self.restored(steps))

    def row_covariances(self, variances: Tensor) -> Tensor:
        """The covariance (out, in, in) within each row of weights, from `variances` in this basis."""
        if self.basis is not None:
            rows = self.basis.unflatten(0, self.values.shape)
            return rows * variances.flatten() @ rows.mT
        if self.outer is None or self.inner is None:
            return variances.diag_embed()
        return self.inner * (self.outer.square() @ variances)[:, None] @ self.inner.T

    def _in_basis(self, jacobian: Jacobian) -> Jacobian:
        if self.outer is None or self.inner is None:
            return jacobian
        return Jacobian(jacobian.outer @ self.outer, jacobian.inner @ self.inner)


def affordable(structure: Structure, out: int, size: int) -> Structure:
    """`structure`, or a coarser one if a matrix of weights (out, size) is too large for it."""
    if structure == "full" and out * size <= WIDEST:
        return "full"
    return "diagonal" if structure == "diagonal" or max(out, size) > WIDEST else "kronecker"


def gauss_newton(jacobian: Jacobian, structure: Structure) -> CurvatureSums:
    """Some rows' part of one block, from their jacobian along a factor of Λ."""
    if structure == "full":
        return {"full": _full(jacobian)}
    if structure == "diagonal":
        return {"diagonal": jacobian.squares()}
    outer, inner = jacobian.outer.flatten(0, 2), jacobian.inner.flatten(0, 1)
    return {"outer": outer.T @ outer, "inner": inner.T @ inner, "places": inner.new_tensor(len(inner))}


def added(first: Mapping[str, Tensor] | None, second: CurvatureSums) -> CurvatureSums:
    """The sums over both sets of rows."""
    return second if first is None else {name: first[name] + value for name, value in second.items()}


def loss_jacobians(
    linearised: Linearised, x: Tensor, classes: bool
) -> Iterator[tuple[Tensor, dict[str, Jacobian]]]:
    """Outputs, and jacobians along a factor of Λ, for as many rows at a time as fit in modest memory."""
    first, size = 0, 1
    while first < len(x):
        rows = x[first : first + size]
        outputs, jacobians = linearised(rows, softmax_hessian_factor if classes else each_output)
        yield outputs, jacobians
        held = sum(jacobian.outer.numel() + jacobian.inner.numel() for jacobian in jacobians.values())
        first, size = first + size, max(1, _FLOATS_AT_ONCE * len(rows) // held)


def diagonal_curvature(function: Functional, weights: Weights, x: Tensor, classes: bool) -> dict[str, Tensor]:
    """diag(G) in the shape of each weight: the number of rows times the mean diagonal Fisher."""
    total = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    linearised = partial(function.linearised, weights, function.hookable(weights, x))
    for _, jacobians in loss_jacobians(linearised, x, classes):
        for name, jacobian in jacobians.items():
            total[name] += jacobian.squares().view_as(total[name])
    return total


def _full(jacobian: Jacobian) -> Tensor:
    """The full block (out, in, out, in), for a layer that is applied once a row."""
    outer, inner = jacobian.outer[:, :, 0], jacobian.inner[:, 0]
    couplings = torch.einsum("kno,knp->onp", outer, outer)
    full = inner.new_empty(jacobian.shape * 2)
    for first, second in combinations_with_replacement(range(len(full)), 2):
        full[first, :, second] = full[second, :, first] = inner.T @ (
            couplings[first, :, second, None] * inner
        )
    return full


def _eigen(matrix: Tensor) -> tuple[Tensor, Tensor]:
    try:
        values, vectors = torch.linalg.eigh(matrix)
        failed = bool(values.isnan().any() or vectors.isnan().any())
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        failed = True
    # Float32 can fail on the many equal eigenvalues of dead units, and silently where they underflow.
    if failed:
        values, vectors = torch.linalg.eigh(matrix.double())
    return values.clamp(min=0).to(matrix), vectors.to(matrix).contiguous()


def _matrix(values: Tensor, vectors: Tensor) -> Tensor:
    return vectors * values @ vectors.T
