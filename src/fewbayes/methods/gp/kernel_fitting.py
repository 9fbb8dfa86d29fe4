"""The task kernel's parameters, by L-BFGS on the evidence of subsets of each task's rows.

What is unknown of the trend is added to the residuals' scatter, which makes this restricted maximum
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
from fewbayes.methods.gp.task_kernel import BENDS, PATTERNS, KernelColumns, KernelParts, TaskKernel
from fewbayes.methods.gp.task_process import KernelInputs

_SUBSET, _MOST_NUMBERS, _MOST_OF_A_TASK = 14, 60_000, 16
# The priors' centres, as shares of the residuals' spread; the width of their logarithms; and their degrees of
# freedom. These and the widths of the loadings are from `python benchmarks/accuracy --set tuning`.
_GAIN, _CURVE, _NOISE, _DRIFT, _SLOPES, _RATES, _DRIFT_RATE = 0.15, 0.3, 0.7, 0.7, 0.6, 0.6, 0.2
_WIDTH, _OF_A_COLUMN, _TAILS = 0.8, 0.5, 3.0
_PATTERN, _DECAY, _BEND = 0.55, 0.75, 0.35  # each pattern's prior is narrower than the last one's
_TASKS_FOR_HALF = 15  # of those widths. With few tasks the best loadings would trace each one of them.
_STEPS, _SIMULATED, _MOST_REPEATS = 12, 300, 6


class Subsets(NamedTuple):
    rows: Tensor  # (subsets, rows); row numbers
    mask: Tensor
    weight: Tensor  # (subsets,); less than 1 where a task has several

    @classmethod
    def of(
        cls, groups: Groups, latents: int, columns: int, timed: bool, rng: np.random.Generator
    ) -> "Subsets":
        """Rows picked at random from a long series are seldom neighbours, so some subsets are runs."""
        size = min(_SUBSET, int(np.quantile(groups.sizes, 0.9, method="higher").clip(2)))
        most = max(8, _MOST_NUMBERS // (size * (size * math.isqrt(latents) + columns // 4)))
        counts = np.minimum(-(-groups.sizes // size), min(_MOST_OF_A_TASK, -(-most // len(groups))))
        tasks = rng.permutation(np.repeat(np.arange(len(groups)), counts))[:most]
        rows, mask = groups.sample(rng, tasks, size)
        is_run = timed & (groups.sizes[tasks] > size) & (np.arange(len(tasks)) % 3 == 0)
        firsts = groups.starts[tasks[is_run]] + rng.integers(groups.sizes[tasks[is_run]] - size + 1)
        rows[is_run] = torch.from_numpy(groups.order[firsts[:, None] + np.arange(size)])
        return cls(rows, mask, torch.from_numpy(counts[tasks] ** -0.5))


def usual_kernel(basis: Basis, within: Tensor, between: Tensor) -> TaskKernel:
    """The centre of the prior, for residuals with these spreads."""
    columns, root = len(basis.varies), float(basis.varies.sum().clamp(min=1).sqrt())
    # Half of the level's variance starts in a pattern, so that its tie to any slope is learnt at once.
    loadings = within.new_zeros(1, 3 + len(basis.patterns) + columns, PATTERNS + BENDS)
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
    """(inputs, patterns + bends), in the order of `KernelColumns.inputs`."""
    root = basis.varies.sum().clamp(min=1).sqrt()
    waves = ((basis.patterns - 1) % PER_CURVE).clamp(min=1).to(within)
    of_columns = torch.where(basis.varies > 0, 1 / root, 0.3 / math.sqrt(max(len(basis.varies), 1)))
    patterns = torch.cat([torch.stack([between, 0 * total, 0 * total]), within / waves, within * of_columns])
    bends = torch.cat([torch.stack([0 * total, 2 / total, total * 0 + 1]), 0.5 / waves, of_columns])
    widths = torch.stack(
        [_PATTERN * _DECAY**at * patterns for at in range(PATTERNS)] + [_BEND * bends] * BENDS, 1
    )
    # The trend may move the noise alone: in a pattern or an amplitude, it would feed back on itself.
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
        widths = _loading_widths(basis, *spreads) * tasks / (tasks + _TASKS_FOR_HALF)
        # Patterns that started at zero would stay there.
        start = torch.from_numpy(rng.normal(0, 0.3, widths.shape)) * (
            torch.arange(widths.shape[1]) < PATTERNS
        )
        logarithms = widths.new_zeros(5 + 2 + 2 * len(basis.varies) + 1)
        return cls(centre, widths, torch.cat([logarithms, start.flatten()]), earlier)

    def kernel(self, scores: Tensor) -> TaskKernel:
        """With a member for each row of `scores`."""
        centre, columns = self.centre, self.centre.log_slopes.shape[-1]
        widths = [5, 1, 1, columns, columns + 1, self.widths.numel()]
        sizes, all_slopes, all_rates, slopes, rates, loadings = scores[:, None].split(widths, -1)
        # Where tasks have their own slopes, their curves likely bend too. The last rate is the drift's.
        expected_rates = pad(_WIDTH * all_rates + _OF_A_COLUMN * slopes, (0, 1))
        return centre.replaced(
            log_sizes=centre.log_sizes + _WIDTH * sizes,
            log_slopes=centre.log_slopes + _WIDTH * all_slopes + _OF_A_COLUMN * slopes,
            log_rates=centre.log_rates + expected_rates + _OF_A_COLUMN * rates,
            loadings=centre.loadings + self.widths * loadings.view(-1, *self.widths.shape),
        )

    def improve(
        self,
        prior: ProcessPrior,
        x: Tensor,
        subsets: Subsets,
        observations: Observations,
        loadings: bool,
        rng: np.random.Generator,
    ) -> tuple[TaskKernel, float]:
        """Returns the kernel, and minus the log evidence for each row.

        Without `loadings` those stay as they are: they could make room for a slip before it had been found.
        """
        rows, seen = prior.read(x[subsets.rows]), observations.at(subsets.rows, subsets.mask)
        trend = prior.trend.at(rows.design, rows.keys)
        mean, flat, _ = prior.mean_and_columns(rows, trend)
        columns = KernelColumns(*(part[0].unflatten(0, subsets.rows.shape) for part in flat))
        residual, both = (seen.value - mean[0]) * seen.used, seen.used[..., None] & seen.used[..., None, :]
        shared = KernelInputs(trend.loadings, x[:0], x[:0], rows.keys[:, None], trend.level_deviation)
        doubt = (trend.loadings @ trend.loadings.mT + shared.of_levels(shared)) * both
        scatter = residual[..., None] * residual[..., None, :] + doubt

        def covariance_under(kernel: TaskKernel) -> Tensor:
            own = KernelParts(*(part[None, :, None] for part in kernel.parts(columns, prior.basis.varies)))
            return seen.covariance(kernel_matrix(own), own.noise[0])

        # Earlier tasks are taken to have had rows like these, which scattered as their kernel says.
        scatter = (scatter + self.earlier * covariance_under(self.centre) * both) / (1 + self.earlier)
        weight, start = (1 + self.earlier) * subsets.weight[:, None, None, None], self.scores
        is_free = (torch.arange(len(start)) < len(start) - self.widths.numel()) | loadings
        stretched = self._preconditioner(covariance_under, weight, is_free, rng)

        @torch.enable_grad()
        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            scores = (start + stretched(torch.from_numpy(values))).requires_grad_()
            covariance = covariance_under(self.kernel(scores[None]))
            with torch.no_grad():  # the gradient is written out, which is far cheaper than Cholesky's own
                whitener = _whitener(covariance)
                inverse, log_det = whitener.mT @ whitener, -2 * whitener.diagonal(0, -2, -1).log()
                loss = (weight * inverse * scatter).sum() + (weight[..., 0] * log_det).sum()
                loss = (loss + (_TAILS + 1) * (scores.square() / _TAILS).log1p().sum()) / 2
                slope = weight * (inverse - inverse @ scatter @ inverse) / 2
                of_prior = (_TAILS + 1) * scores / (_TAILS + scores.square())
            gradient = torch.autograd.grad(covariance, scores, slope)[0] + of_prior
            return (
                (float(loss), stretched(gradient).numpy())
                if (loss + gradient.sum()).isfinite()
                else (1e30, values)
            )

        options: Any = {"maxiter": _STEPS, "maxfun": 2 * _STEPS, "ftol": 1e-6}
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
        whitener, repeats = _whitener(covariance.detach()), min(_MOST_REPEATS, -(-_SIMULATED // len(weight)))
        inverse, gradients = whitener.mT @ whitener, []
        for _ in range(repeats):
            # All classes get the same normals, so that their order does not matter.
            pull = whitener.mT @ torch.from_numpy(rng.normal(size=(len(weight), 1, whitener.shape[-1], 1)))
            slope = (weight / repeats / whitener.shape[1]).sqrt() * (inverse - pull * pull.mT) / 2
            gradients.append(torch.autograd.grad(covariance, scores, slope, retain_graph=True)[0])
        _, sizes, axes = torch.linalg.svd(
            torch.cat(gradients).nan_to_num(0, 0, 0) * is_free, full_matrices=False
        )
        change = (1 + sizes.square()).rsqrt() - 1
        return lambda vector: (vector + (change * (axes @ (vector * is_free))) @ axes) * is_free


def _whitener(covariance: Tensor) -> Tensor:
    eye = torch.eye(covariance.shape[-1], dtype=covariance.dtype)
    return torch.linalg.solve_triangular(torch.linalg.cholesky_ex(covariance).L, eye, upper=False)


def kernel_matrix(own: KernelParts) -> Tensor:
    """(tasks, 1, rows, rows); of the first member, without the trend's part."""
    points = KernelInputs(own.features, own.position, own.amplitude, *[own.features[..., :0]] * 2)
    return points.covariance(points)[0]
