"""A trend that can bend: penalised regression on linear terms, splines and interactions."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor
from torch.nn.functional import cross_entropy

from fewbayes.evaluation.baselines.solving import minimised

RidgeSolver = Callable[[Tensor], Tensor]  # a penalty (terms,) -> weights (terms, outputs)

# A fit takes time with the cube of the number of terms, which these four keep below a thousand.
MOST_LINEAR = 400  # more features are reduced to this many principal components
MOST_CURVED = 30  # with more features that could bend, none gets a spline
KNOTS = 9
INTERACTIONS = 150

FOLDS = 3  # a budget of time, since each fold is solved for every penalty
PENALTIES = np.geomspace(1e4, 1e-3, 8)  # tried for each block of terms, the strongest first
_LEFT_OUT = 1e9  # a penalty that holds a block's weights at zero
_UNPENALISED = 1e-3  # the intercept's penalty, which only keeps the system solvable
_CLEARLY_WORSE = 1.002  # a block's search ends once the held-out loss is this multiple of the best
_ROWS_FOR_COMPONENTS = 1000  # a budget of time


@dataclass(frozen=True)
class TrendTerms:
    """Terms in four blocks: the intercept, linear terms, splines and interactions."""

    projection: Tensor | None  # onto principal components, where there are too many features
    splines: dict[int, BSpline]
    mixing: Tensor  # (features + 1, INTERACTIONS); each term mixes about three features

    @classmethod
    def of(cls, x: Tensor, task: Tensor, rng: np.random.Generator) -> "TrendTerms":
        projection = None
        if x.shape[1] > MOST_LINEAR:
            projection = torch.linalg.svd(
                x[rng.permutation(len(x))[:_ROWS_FOR_COMPONENTS]], full_matrices=False
            ).Vh
            projection = projection[:MOST_LINEAR].T
            x = x @ projection
        # A column that is constant within tasks has one value for each task, which is too few for a spline.
        varying = (x - task_means(x, task)[task]).abs().amax(0) > 1e-5
        curved = [int(j) for j in varying.nonzero() if len(x[:, j].unique()) > 2]
        splines = {j: _steps(x[:, j].numpy()) for j in curved} if len(curved) <= MOST_CURVED else {}
        shape = (x.shape[1], INTERACTIONS)
        slopes = rng.normal(size=shape) * (rng.random(shape).argsort(0) < 3)
        return cls(projection, splines, torch.from_numpy(np.vstack([slopes, rng.normal(size=INTERACTIONS)])))

    def blocks(self, x: Tensor) -> list[Tensor]:
        x = x if self.projection is None else x @ self.projection
        bends = [
            torch.from_numpy(spline(x[..., j].clamp(spline.t[0], spline.t[-1]).numpy()))
            for j, spline in self.splines.items()
        ]
        mixed = torch.tanh(x @ self.mixing[:-1] + self.mixing[-1])
        return [x.new_ones(*x.shape[:-1], 1), x, torch.cat([x[..., :0], *bends], -1), mixed]

    def __call__(self, x: Tensor) -> Tensor:
        return torch.cat(self.blocks(x), -1)


def _steps(values: np.ndarray) -> BSpline:
    """Sums of cubic B-splines on quantile knots, so that a ridge penalty is one on roughness."""
    knots = np.unique(np.quantile(values, np.linspace(0, 1, KNOTS)))
    padded = np.pad(knots, 3, mode="edge")
    return BSpline(padded, np.tri(len(padded) - 4)[:, 1:], 3)


def task_means(values: Tensor, task: Tensor) -> Tensor:
    """Each task's mean (tasks, columns) of `values` (rows, columns). Tasks are numbered from 0."""
    sizes = task.bincount()
    return values.new_zeros(len(sizes), values.shape[1]).index_add(0, task, values) / sizes[:, None]


def ridge(terms: Tensor, y: Tensor) -> RidgeSolver:
    gram, moment = terms.T @ terms, terms.T @ y[:, None]
    return lambda penalty: torch.linalg.solve(gram + penalty.diag(), moment)


def softmax_ridge(terms: Tensor, y: Tensor, classes: int, offset: Tensor | float = 0.0) -> RidgeSolver:
    """Penalised multinomial logistic regression. Each solution starts from the one before."""
    shares = (y.bincount(minlength=classes) + 1) / (len(y) + classes)
    curvature = terms.T @ terms * (shares * (1 - shares)).mean()
    weights = terms.new_zeros(terms.shape[1], classes)
    weights[0] = shares.log() - shares.log().mean()
    single = terms.T.float().contiguous()
    shift = offset.T.float() if isinstance(offset, Tensor) else offset

    def solve(penalty: Tensor) -> Tensor:
        nonlocal weights
        # In these coordinates the Hessian is close to the identity, and L-BFGS needs few steps.
        cholesky = torch.linalg.cholesky(curvature + penalty.diag()).T

        def loss(whitened: Tensor) -> Tensor:
            tried = torch.linalg.solve_triangular(cholesky, whitened, upper=True)
            logits = tried.T.float() @ single + shift
            return cross_entropy(logits[None], y[None], reduction="sum") + (penalty @ tried**2).sum() / 2

        best = minimised(loss, cholesky @ weights, steps=40, tolerance=0.02)
        weights = torch.linalg.solve_triangular(cholesky, best, upper=True)
        return weights

    return solve


class FoldFits:
    """Fits that each leave out one fold of the tasks. `solver` builds one from a mask of rows."""

    def __init__(self, solver: Callable[[Tensor], RidgeSolver], task: Tensor) -> None:
        self._solver, self._fold = solver, task % FOLDS
        self._solvers = [solver(self._fold != fold) for fold in self._fold.unique()]

    def held_out(self, terms: Tensor, penalty: Tensor) -> Tensor:
        """(rows, outputs): each row's prediction by the fit that did not see its task."""
        weights = torch.stack([solve(penalty) for solve in self._solvers], 1)
        each = (terms @ weights.flatten(1)).unflatten(1, weights.shape[1:])
        return each[torch.arange(len(terms)), self._fold]

    def on_all_rows(self, penalty: Tensor) -> Tensor:
        return self._solver(self._fold >= 0)(penalty)

    def best_penalty(self, terms: Tensor, sizes: list[int], loss: Callable[[Tensor], Tensor]) -> Tensor:
        """Each term's penalty. One block's is lowered at a time, for as long as the held-out loss falls."""
        chosen, least = [_UNPENALISED, _LEFT_OUT, _LEFT_OUT, _LEFT_OUT], math.inf

        def spread(by_block: list[float]) -> Tensor:
            return terms.new_tensor(by_block).repeat_interleave(torch.tensor(sizes))

        for block in np.flatnonzero(sizes)[1:]:
            for value in PENALTIES:
                tried = [*chosen[:block], value, *chosen[block + 1 :]]
                held_out_loss = float(loss(self.held_out(terms, spread(tried))))
                if held_out_loss < least:
                    chosen, least = tried, held_out_loss
                elif held_out_loss > _CLEARLY_WORSE * least:
                    break
        return spread(chosen)
