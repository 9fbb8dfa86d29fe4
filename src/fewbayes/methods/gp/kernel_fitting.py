"""The task kernel's parameters, by L-BFGS on the evidence of subsets of each task's rows.

The trend's posterior covariance is added to the residuals' scatter, which makes this restricted maximum
likelihood by expectation maximisation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import pad

from fewbayes.core.episodes import Groups
from fewbayes.methods.gp.basis import PER_CURVE, Basis
from fewbayes.methods.gp.observations import Observations
from fewbayes.methods.gp.process_prior import ProcessPrior
from fewbayes.methods.gp.task_kernel import (
    MODULATORS,
    PATTERNS,
    SIZES,
    KernelColumns,
    KernelParts,
    TaskKernel,
)
from fewbayes.methods.gp.task_process import KernelInputs

# The priors below were tuned on `benchmarks.tables.accuracy --set tuning`. These are their centres.
_GAIN = 0.15  # on the trend
_CURVE, _NOISE, _DRIFT, _SLOPES = 0.3, 0.7, 0.7, 0.6  # as shares of the residuals' spread within tasks
_RATES, _DRIFT_RATE = 0.6, 0.2  # inverse length scales, in standardised columns
# The logarithms have Student-t priors about those centres.
_LOG_WIDTH = 0.8
_COLUMN_LOG_WIDTH = 0.5  # of one column's slope or rate, about that of all columns
_PRIOR_FREEDOM = 3.0
# The loadings' priors are centred on zero, with these widths.
_PATTERN_WIDTH, _PATTERN_DECAY = 0.55, 0.75  # of the first pattern, and of each against the one before
_MODULATOR_WIDTH = 0.35
_CONSTANT_COLUMN_WIDTH = 0.3  # for a column that is constant within tasks, against one that varies
_TREND_ON_NOISE, _WAVE_ON_MODULATOR = 2, 0.5  # factors on the modulators' width, for those inputs
_TASKS_FOR_HALF_WIDTH = 15  # With few tasks, loadings of full width would trace each task.

_START_SPREAD = 0.3  # of the patterns' random start, in prior widths; from zero they would never move

# These budgets trade the precision of the kernel against the time of a fit.
_SUBSET_ROWS = 14  # A subset's cost grows with the cube of its rows.
_SIZE_QUANTILE = 0.9  # Subsets are no longer than this quantile of the tasks' sizes, to save on padding.
_MOST_NUMBERS = 60_000  # in the matrices of all subsets
_COLUMNS_PER_NUMBER = 4  # So many columns of a row cost about as much as one entry of a matrix.
_FEWEST_SUBSETS, _MOST_SUBSETS_OF_A_TASK = 8, 16
_RUN_EVERY = 3  # In a series, every third subset is a run of neighbouring rows.
_LBFGS_STEPS = 12  # in each round
_SIMULATED_SUBSETS, _MOST_SIMULATIONS = 300, 6  # for Fisher's information: in all, and of any one subset


class Subsets(NamedTuple):
    rows: Tensor  # (subsets, rows); row numbers
    mask: Tensor
    weight: Tensor  # (subsets,); less than 1 where a task has several

    @classmethod
    def of(
        cls, groups: Groups, latents: int, columns: int, timed: bool, rng: np.random.Generator
    ) -> "Subsets":
        """Rows picked at random from a long series are seldom neighbours, so some subsets are runs."""
        size = min(_SUBSET_ROWS, int(np.quantile(groups.sizes, _SIZE_QUANTILE, method="higher").clip(2)))
        cost = size * (size * math.isqrt(latents) + columns // _COLUMNS_PER_NUMBER)
        most = max(_FEWEST_SUBSETS, _MOST_NUMBERS // cost)
        counts = np.minimum(-(-groups.sizes // size), min(_MOST_SUBSETS_OF_A_TASK, -(-most // len(groups))))
        tasks = rng.permutation(np.repeat(np.arange(len(groups)), counts))[:most]
        rows, mask = groups.sample(rng, tasks, size)
        is_run = timed & (groups.sizes[tasks] > size) & (np.arange(len(tasks)) % _RUN_EVERY == 0)
        firsts = groups.starts[tasks[is_run]] + rng.integers(groups.sizes[tasks[is_run]] - size + 1)
        rows[is_run] = torch.from_numpy(groups.order[firsts[:, None] + np.arange(size)])
        return cls(rows, mask, torch.from_numpy(counts[tasks] ** -0.5))


def usual_kernel(basis: Basis, within: Tensor, between: Tensor) -> TaskKernel:
    """The centre of the prior, for residuals with these spreads."""
    columns, root = len(basis.varies), float(basis.varies.sum().clamp(min=1).sqrt())
    # Half of the level's variance starts in a pattern, so that its tie to any slope is learnt at once.
    loadings = within.new_zeros(1, 3 + len(basis.patterns) + columns, PATTERNS + MODULATORS)
    loadings[0, 0, 0] = between = between / math.sqrt(2)
    sizes = [between, _GAIN, _CURVE * within, _NOISE * within, _DRIFT * within]
    return TaskKernel(
        log_sizes=within.new_tensor(sizes).log()[None, None],
        log_slopes=(_SLOPES * within / root).log().repeat(1, 1, columns),
        log_rates=within.new_tensor([_RATES / root] * columns + [_DRIFT_RATE]).log()[None, None],
        loadings=loadings,
        known_noise=within.new_zeros(1, 1, columns),
    )


def _loading_widths(basis: Basis, within: Tensor, between: Tensor, total: Tensor) -> Tensor:
    """The prior widths (inputs, patterns + modulators), in the order of `KernelColumns.inputs`."""
    root, zero = basis.varies.sum().clamp(min=1).sqrt(), 0 * total
    waves = ((basis.patterns - 1) % PER_CURVE).clamp(min=1).to(within)
    of_constant = _CONSTANT_COLUMN_WIDTH / math.sqrt(max(len(basis.varies), 1))
    of_columns = torch.where(basis.varies > 0, 1 / root, of_constant)
    patterns = torch.cat([torch.stack([between, zero, zero]), within / waves, within * of_columns])
    modulators = torch.cat(
        [torch.stack([zero, _TREND_ON_NOISE / total, zero + 1]), _WAVE_ON_MODULATOR / waves, of_columns]
    )
    of_patterns = [_PATTERN_WIDTH * _PATTERN_DECAY**at * patterns for at in range(PATTERNS)]
    widths = torch.stack(of_patterns + [_MODULATOR_WIDTH * modulators] * MODULATORS, 1)
    # The trend may modulate only the noise. In a pattern or an amplitude, it would feed back on itself.
    widths[1, PATTERNS] = 0
    return widths


@dataclass
class KernelFitting:
    """The parameters are the centre, plus widths times `scores`, which have a Student-t prior."""

    centre: TaskKernel
    widths: Tensor  # of the loadings
    scores: Tensor
    earlier: float  # how many tasks the centre was learnt from, for each of these; 0 in a first fit

    @classmethod
    def about(
        cls,
        centre: TaskKernel,
        basis: Basis,
        spreads: tuple[Tensor, ...],
        tasks: int,
        earlier: float,
        rng: np.random.Generator,
    ) -> "KernelFitting":
        widths = _loading_widths(basis, *spreads) * tasks / (tasks + _TASKS_FOR_HALF_WIDTH)
        is_pattern = torch.arange(widths.shape[1]) < PATTERNS
        start = torch.from_numpy(rng.normal(0, _START_SPREAD, widths.shape)) * is_pattern
        logarithms = widths.new_zeros(sum(_score_counts(len(basis.varies))))
        return cls(centre, widths, torch.cat([logarithms, start.flatten()]), earlier)

    def kernel(self, scores: Tensor) -> TaskKernel:
        """The kernel with one member for each row of `scores`."""
        centre = self.centre
        counts = [*_score_counts(centre.log_slopes.shape[-1]), self.widths.numel()]
        sizes, all_slopes, all_rates, slopes, rates, loadings = scores[:, None].split(counts, -1)
        # Where tasks have their own slopes, their curves likely bend too. The last rate is the drift's.
        slopes = _COLUMN_LOG_WIDTH * slopes
        expected_rates = pad(_LOG_WIDTH * all_rates + slopes, (0, 1))
        return centre.replaced(
            log_sizes=centre.log_sizes + _LOG_WIDTH * sizes,
            log_slopes=centre.log_slopes + _LOG_WIDTH * all_slopes + slopes,
            log_rates=centre.log_rates + expected_rates + _COLUMN_LOG_WIDTH * rates,
            loadings=centre.loadings + self.widths * loadings.view(-1, *self.widths.shape),
        )

    def improve(
        self,
        prior: ProcessPrior,
        x: Tensor,
        subsets: Subsets,
        observations: Observations,
        fits_loadings: bool,
        rng: np.random.Generator,
    ) -> tuple[TaskKernel, float]:
        """A better kernel, and minus the log evidence per row.

        The loadings should stay fixed until outliers have been looked for, or they would explain those away.
        """
        rows, seen = prior.read(x[subsets.rows]), observations.at(subsets.rows, subsets.mask)
        trend = prior.trend_at(rows)
        mean, flat, _ = prior.mean_and_columns(rows, trend)
        columns = KernelColumns(*(part[0].unflatten(0, subsets.rows.shape) for part in flat))
        residual, both = (seen.value - mean[0]) * seen.used, seen.used[..., None] & seen.used[..., None, :]
        shared = KernelInputs(trend.loadings, x[:0], x[:0], rows.keys[:, None], trend.level_deviation)
        scatter = residual[..., None] * residual[..., None, :] + shared.linear(shared) * both

        def covariance_under(kernel: TaskKernel) -> Tensor:
            own = KernelParts(*(part[None, :, None] for part in kernel.parts(columns, prior.basis.varies)))
            return seen.covariance(kernel_matrix(own), own.noise[0])

        # Earlier tasks are taken to have had rows like these, which scattered as their kernel says.
        if self.earlier:
            scatter = (scatter + self.earlier * covariance_under(self.centre) * both) / (1 + self.earlier)
        weight, start = (1 + self.earlier) * subsets.weight[:, None, None, None], self.scores
        is_free = (torch.arange(len(start)) < len(start) - self.widths.numel()) | fits_loadings
        stretched = self._preconditioner(covariance_under, weight, is_free, rng)

        @torch.enable_grad()
        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            scores = (start + stretched(torch.from_numpy(values))).requires_grad_()
            covariance = covariance_under(self.kernel(scores[None]))
            with torch.no_grad():  # The gradient is written out, which is far cheaper than Cholesky's own.
                whitener = _whitener(covariance)
                inverse, log_det = whitener.mT @ whitener, -2 * whitener.diagonal(0, -2, -1).log()
                loss = (weight * inverse * scatter).sum() + (weight[..., 0] * log_det).sum()
                loss = (loss + (_PRIOR_FREEDOM + 1) * (scores.square() / _PRIOR_FREEDOM).log1p().sum()) / 2
                slope = weight * (inverse - inverse @ scatter @ inverse) / 2
                of_prior = (_PRIOR_FREEDOM + 1) * scores / (_PRIOR_FREEDOM + scores.square())
            gradient = _pulled_back(slope, covariance, scores) + of_prior
            if not (loss + gradient.sum()).isfinite():
                return 1e30, values  # A huge loss makes the line search step back.
            return float(loss), stretched(gradient).numpy()

        options: Any = {"maxiter": _LBFGS_STEPS, "maxfun": 2 * _LBFGS_STEPS, "ftol": 1e-6}
        found = minimize(objective, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
        self.scores = start + stretched(torch.from_numpy(found.x))
        return self.kernel(self.scores[None]), found.fun / float((weight[:, 0, 0] * subsets.mask).sum())

    def _preconditioner(
        self,
        covariance_under: Callable[[TaskKernel], Tensor],
        weight: Tensor,
        is_free: Tensor,
        rng: np.random.Generator,
    ) -> Callable[[Tensor], Tensor]:
        """Multiplies by (I + Fisher's information)^-½, estimated from the gradients of simulated subsets.

        Where noise is small, the data pin some directions a thousand times more firmly than others.
        """
        scores = self.scores.repeat(len(weight), 1).requires_grad_()
        with torch.enable_grad():
            covariance = covariance_under(self.kernel(scores))
        whitener = _whitener(covariance.detach())
        repeats = min(_MOST_SIMULATIONS, -(-_SIMULATED_SUBSETS // len(weight)))
        inverse, gradients = whitener.mT @ whitener, []
        for _ in range(repeats):
            # All classes get the same normals, so that their order does not matter.
            pull = whitener.mT @ torch.from_numpy(rng.normal(size=(len(weight), 1, whitener.shape[-1], 1)))
            slope = (weight / repeats / whitener.shape[1]).sqrt() * (inverse - pull * pull.mT) / 2
            gradients.append(_pulled_back(slope, covariance, scores))
        _, sizes, axes = torch.linalg.svd(
            torch.cat(gradients).nan_to_num(0, 0, 0) * is_free, full_matrices=False
        )
        change = (1 + sizes.square()).rsqrt() - 1
        return lambda vector: (vector + (change * (axes @ (vector * is_free))) @ axes) * is_free


def _score_counts(columns: int) -> list[int]:
    """How many scores there are for the sizes, all slopes, all rates, each slope, and each rate."""
    return [SIZES, 1, 1, columns, columns + 1]


@torch.enable_grad()
def _pulled_back(slope: Tensor, covariance: Tensor, scores: Tensor) -> Tensor:
    """The gradient by `scores` of a function whose gradient by `covariance` is `slope`."""
    # If `grad` were given the slope itself, it would import SymPy, which takes as long as a small fit.
    return torch.autograd.grad((covariance * slope).sum(), scores, retain_graph=True)[0]


def _whitener(covariance: Tensor) -> Tensor:
    eye = torch.eye(covariance.shape[-1], dtype=covariance.dtype)
    return torch.linalg.solve_triangular(torch.linalg.cholesky_ex(covariance).L, eye, upper=False)


def kernel_matrix(own: KernelParts) -> Tensor:
    """The first member's covariance, (tasks, 1, rows, rows), without the trend's part."""
    points = KernelInputs(own.features, own.position, own.amplitude, *[own.features[..., :0]] * 2)
    return points.covariance(points)[0]
