"""What labels not yet seen would teach, worked out from whole functions drawn from a posterior.

With S draws, every quantity is a vector of S deviations from its mean, and a covariance is a dot
product. Observing a label y takes Cov(·, y) Var(y)⁻¹ Cov(y, ·) from every covariance, whatever its
value turns out to be (Cohn, Ghahramani and Jordan 1996). For a Gaussian posterior that is exact. For
a class, coded one-hot, it is the exact expectation for one label, and the best linear update for more.
"""

import copy
from collections.abc import Iterable

import torch
from torch import Tensor

# A budget of time: beyond this many, a row's rarer classes count as one outcome.
_LIKELY_CLASSES = 4


def _deviations(draws: Tensor) -> Tensor:
    """Deviations from the mean, with draws on the last axis, scaled so that dot products are covariances."""
    return ((draws - draws.mean(0)) / len(draws) ** 0.5).movedim(0, -1).contiguous()


def _trace(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=-2, dim2=-1).sum(-1)


def _inner(left: Tensor, right: Tensor) -> Tensor:
    return left @ right.mT


class Conditioning:
    """The covariances among some rows, as one row after another is marked for labelling.

    Args:
        signal: (rows, outcomes, draws); deviations of each row's expected label.
        noise: (rows, outcomes, outcomes); covariance of the label about that, on a scale of about 1.
        wanted: (quantities, draws); deviations of what is to be learnt, or None if `gain` is not used.
    """

    def __init__(self, signal: Tensor, noise: Tensor, wanted: Tensor | None) -> None:
        floor = torch.finfo(signal.dtype).eps ** 0.5 * torch.eye(signal.shape[1], dtype=signal.dtype)
        self._signal, self._noise = signal, noise + floor
        self._covariance = _inner(signal, signal)
        self._first_variance = _trace(self._covariance).clamp(min=torch.finfo(signal.dtype).tiny)
        self._residual = signal.clone()
        self._gram = None if wanted is None else wanted.T @ wanted
        self._weighted = None if self._gram is None else signal @ self._gram

    @classmethod
    def of_values(cls, values: Tensor, noise: Tensor, weights: Tensor | None = None) -> "Conditioning":
        """From `values` (draws, rows, elements), observed with variance `noise` (rows,).

        `weights` (rows,) says how many rows of the pool each stands for.
        """
        deviations = _deviations(values)
        total = (deviations.square().sum(2).mean(1) + noise).clamp(min=torch.finfo(values.dtype).tiny)
        identity = torch.eye(values.shape[2], dtype=values.dtype)
        signal = deviations / total.sqrt()[:, None, None]
        return cls(signal, (noise / total)[:, None, None] * identity, _weighed(deviations, weights))

    @classmethod
    def of_probabilities(cls, probs: Tensor, weights: Tensor | None = None) -> "Conditioning":
        """From `probs` (draws, rows, elements, classes). What is to be learnt is those probabilities."""
        wanted = None if weights is None else _weighed(_deviations(probs), weights)
        if probs.shape[3] > _LIKELY_CLASSES + 1:
            likely = probs.mean(0).topk(_LIKELY_CLASSES).indices
            probs = probs.gather(3, likely.expand(len(probs), -1, -1, -1))
            probs = torch.cat([probs, (1 - probs.sum(3, keepdim=True)).clamp(min=0)], dim=3)
        # Divided by √p, a one-hot label has unit covariance, but for one direction that never varies.
        signal = _deviations(probs) / probs.mean(0).clamp(min=1e-6).sqrt()[..., None]
        elements, outcomes = signal.shape[1:3]
        each = torch.eye(outcomes, dtype=probs.dtype) - _inner(signal, signal)
        noise = torch.einsum("reab,ef->reafb", each, torch.eye(elements, dtype=probs.dtype))
        return cls(signal.flatten(1, 2), noise.flatten(3).flatten(1, 2), wanted)

    @property
    def share_left(self) -> Tensor:
        """(rows,): the share of each row's epistemic variance that remains."""
        return (_trace(self._covariance) / self._first_variance).clamp(0, 1)

    @property
    def gain(self) -> Tensor:
        """(rows,): by how much each row's label would lower the total variance of what is wanted."""
        assert self._weighted is not None
        explained = _inner(self._weighted, self._residual)
        return _trace(torch.linalg.solve(self._covariance + self._noise, explained)).clamp(min=0)

    def given(self, rows: Iterable[int]) -> "Conditioning":
        """A copy that has also observed `rows`."""
        other = copy.copy(self)
        other._covariance, other._residual = self._covariance.clone(), self._residual.clone()
        other._weighted = None if self._weighted is None else self._weighted.clone()
        for row in rows:
            other.observe(row)
        return other

    def observe(self, row: int) -> None:
        variances, axes = torch.linalg.eigh(self._covariance[row] + self._noise[row])
        least = torch.finfo(variances.dtype).eps ** 0.5
        learnt = axes.T @ self._residual[row] / variances.clamp(min=least).sqrt()[:, None]
        shared = self._signal @ learnt.T
        self._covariance -= _inner(shared, shared)
        self._residual.flatten(0, 1).addmm_(shared.flatten(0, 1), learnt, alpha=-1)
        if self._weighted is not None and self._gram is not None:
            self._weighted.flatten(0, 1).addmm_(shared.flatten(0, 1), learnt @ self._gram, alpha=-1)


def _weighed(deviations: Tensor, weights: Tensor | None) -> Tensor | None:
    """(rows, elements, ..., draws) to (quantities, draws): a mean over elements, a sum over the rest."""
    if weights is None:
        return None
    scales = (weights.to(deviations) / deviations.shape[1]).sqrt()
    return (deviations.flatten(1, -2) * scales[:, None, None]).flatten(0, 1)
