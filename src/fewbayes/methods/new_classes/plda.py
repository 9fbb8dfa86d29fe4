"""Classes as Gaussians whose means are Gaussian too: probabilistic LDA (Ioffe 2006).

    class mean ~ N(centre, B),    row ~ N(class mean, W)

One linear map makes W the identity and B diagonal, with variances ψ. There, a class with k examples
that sum to s has a mean ~ N(v·s, v), where v = ψ/(1 + kψ), and its next row is ~ N(v·s, 1 + v).
"""

from typing import NamedTuple

import torch
from torch import Tensor

# A weak prior on the share of a row's variance that lies within its class. It decides one-shot tasks.
_WITHIN_SHARE = 0.55
_WITHIN_SHARE_ROWS = 2.0  # how many rows the prior is worth
# Subtracting the sampling error of the class means can leave a negative variance, so it has two floors.
_MOST_BETWEEN_REDUCTION = 10
_LEAST_BETWEEN = 1e-3
_MOST_WITHIN_REDUCTION = 1000  # a feature that is constant in every base class must not get infinite weight


class Scatter(NamedTuple):
    """How labelled rows vary."""

    centre: Tensor  # (features,)
    within: Tensor  # (features, features)
    between: Tensor  # (features, features); of the classes' sample means, so it includes their error
    mean_error: float  # that error, as a multiple of `within`

    @classmethod
    def of(cls, x: Tensor, y: Tensor) -> "Scatter":
        """From rows `x` (rows, features) of classes `y` = 0, 1, 2, ..., each of which occurs."""
        counts, means = _class_means(x, y)
        residuals, offsets = x - means[y], means - means.mean(0)
        within = residuals.T @ residuals / (len(x) - len(counts))
        between = offsets.T @ offsets / (len(counts) - 1)
        return cls(means.mean(0), within, between, float(counts.reciprocal().mean()))

    @classmethod
    def diagonal(cls, psi: Tensor, mean_error: float) -> "Scatter":
        """The shrunken scatter that `diagonalise` found `psi` in, seen through its map."""
        between = torch.minimum(psi + mean_error, psi * _MOST_BETWEEN_REDUCTION)
        return cls(0 * psi, torch.ones_like(psi).diag(), between.diag(), mean_error)

    def diagonalise(self, within_shrinkage: float, between_shrinkage: float) -> tuple[Tensor, Tensor]:
        """The map (features, features) and ψ, after shrinking each covariance towards a scaled identity."""
        within = shrunk(self.within.double(), within_shrinkage)
        between = shrunk(self.between.double(), between_shrinkage)
        variances, axes = torch.linalg.eigh(within)
        floor = 1e-6 * (within + between).diagonal().mean() + 1e-30
        whiten = axes * variances.clamp(min=floor).rsqrt()
        psi, rotation = torch.linalg.eigh(whiten.T @ between @ whiten)
        psi = torch.maximum(psi - self.mean_error, psi / _MOST_BETWEEN_REDUCTION).clamp(min=_LEAST_BETWEEN)
        return (whiten @ rotation).to(self.within), psi.to(self.within)


def _class_means(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    counts = y.bincount().to(x)
    # A GPU would add these up in an order that varies, so that the same seed would not repeat exactly.
    sums = torch.zeros(len(counts), x.shape[1], dtype=x.dtype).index_add(0, y.cpu(), x.cpu())
    return counts, sums.to(x.device) / counts[:, None]


def within_class_scale(x: Tensor, y: Tensor) -> Tensor:
    """Factors (features,) that give each feature about the same spread within classes; 0 for a constant."""
    counts, means = _class_means(x, y)
    overall = x.var(0)
    squares = (x - means[y]).square().sum(0) + _WITHIN_SHARE_ROWS * _WITHIN_SHARE * overall
    within = squares / (len(x) - len(counts) + _WITHIN_SHARE_ROWS)
    within = torch.maximum(within, overall / _MOST_WITHIN_REDUCTION)
    return torch.where(x.amax(0) > x.amin(0), within.rsqrt(), 0)


def shrunk(covariance: Tensor, amount: float) -> Tensor:
    """The covariance, moved `amount` of the way to the multiple of the identity with the same trace."""
    return covariance.lerp(torch.diag(covariance.diagonal().mean().expand(len(covariance))), amount)


def isotropic_estimates(x: Tensor, members: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """With no base classes, W and B are multiples of the identity, estimated from the examples.

    Takes `x` (tasks, rows, features) and one-hot `members` (tasks, rows, classes). Returns the centre
    (tasks, 1, features), and the standard deviation within classes and ψ, each (tasks, 1, 1).
    """

    def total(values: Tensor) -> Tensor:
        return values.sum((1, 2), keepdim=True)

    counts = members.sum(1)[..., None]
    present = (counts > 0).to(x)
    ways, rows = total(present).clamp(min=1), total(counts)
    means = members.mT @ x / counts.clamp(min=1)
    centre = means.sum(1, keepdim=True) / ways
    residual = total((x - members @ means).square() * members.sum(2, keepdim=True))
    mean_error = total(present / counts.clamp(min=1)) / ways
    among_means = total(present * (means - centre).square()) / (ways - 1).clamp(min=1)
    # One class, or identical examples, say nothing of the scale: then take that of the examples themselves.
    size = total(present * means.square()) / ways + 1e-12
    among_means = torch.where(among_means > 1e-10 * size, among_means, size)
    guess = _WITHIN_SHARE * among_means / (1 - _WITHIN_SHARE + _WITHIN_SHARE * mean_error)
    within = (residual + _WITHIN_SHARE_ROWS * guess) / ((rows - ways).clamp(min=0) + _WITHIN_SHARE_ROWS)
    between = torch.maximum(among_means - mean_error * within, among_means / _MOST_BETWEEN_REDUCTION)
    # A few classes place the centre badly, so it is drawn towards the origin (James and Stein).
    retained = (1 - among_means / ways / total(centre.square()).clamp(min=1e-30)).clamp(min=0)
    return retained * centre, (within / x.shape[2]).sqrt(), between / within


class ClassMeans(NamedTuple):
    """The posterior over each class's mean, where W is the identity."""

    mean: Tensor  # (tasks, classes, features)
    variance: Tensor  # the same shape
    between: Tensor  # (tasks, 1, features); ψ

    @classmethod
    def given(cls, sums: Tensor, counts: Tensor, between: Tensor) -> "ClassMeans":
        between = between.expand(len(sums), 1, sums.shape[2])
        variance = between / (1 + counts[..., None] * between)
        return cls(variance * sums, variance, between)

    def log_ratios(self, z: Tensor) -> Tensor:
        """log p(row | class) − log p(row | a class never seen), (tasks, rows, classes)."""
        known, unseen = 1 + self.variance, 1 + self.between
        constant = (unseen.log() - known.log() - self.mean.square() / known).sum(2)[:, None]
        return z @ (self.mean / known).mT + (z.square() @ (1 / unseen - 1 / known).mT + constant) / 2

    def deviations(self, z: Tensor, normal: Tensor, power: Tensor) -> Tensor:
        """How logits −power·‖z − mean‖²/2 move with draws of the means: (tasks, draws, rows, classes).

        `normal` is (classes, draws, features). A likelihood raised to `power` (tasks,) counts as that
        share of the features, which divides the posterior's variance by it.
        """
        shifts = (self.variance / power[:, None, None]).sqrt()[:, :, None] * normal
        constant = (shifts * (self.mean[:, :, None] + shifts / 2)).sum(3, keepdim=True)
        moved = (shifts.flatten(1, 2) @ z.mT).unflatten(1, normal.shape[:2]) - constant
        return (power[:, None, None, None] * moved).permute(0, 2, 3, 1)
