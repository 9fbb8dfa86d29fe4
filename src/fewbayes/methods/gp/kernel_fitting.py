"""The task kernel's parameters, by L-BFGS on the evidence of subsets of each task's rows.

What is unknown of the trend is added to the residuals' scatter, which makes this restricted maximum likelihood
by expectation maximisation.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from fewbayes.core.episodes import Groups
from fewbayes.methods.gp.basis import PER_CURVE, Basis
from fewbayes.methods.gp.observations import Observations
from fewbayes.methods.gp.process_prior import ProcessPrior, shaped
from fewbayes.methods.gp.task_kernel import BENDS, PATTERNS, KernelParts, TaskKernel
from fewbayes.methods.gp.task_process import KernelInputs

_SUBSET, _MOST_NUMBERS, _MOST_OF_A_TASK = 14, 60_000, 16
# The priors' centres, as shares of the residuals' spread, and the width of their logarithms. These and the
# widths of the loadings are from `python benchmarks/accuracy --set tuning`.
_GAIN, _CURVE, _NOISE, _DRIFT, _SLOPES, _RATES, _DRIFT_RATE = 0.15, 0.3, 0.7, 0.7, 0.6, 0.6, 0.2
_WIDTH, _OF_A_COLUMN = 0.8, 0.5
_PATTERN, _DECAY, _BEND = 0.25, 0.6, 0.15  # each pattern's prior is narrower than the last one's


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
        return cls(rows, mask, torch.from_numpy(1 / counts[tasks]))


def usual_kernel(basis: Basis, within: Tensor, between: Tensor) -> TaskKernel:
    """The centre of the prior, for residuals with these spreads."""
    columns, root = len(basis.varies), float(basis.varies.sum().clamp(min=1).sqrt())
    # Half of the level's variance starts in a pattern, so that its tie to any slope is learnt from the first step.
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
    bends = torch.cat([torch.stack([0 * total, 2 / total, total * 0 + 3]), 0.5 / waves, of_columns])
    widths = torch.stack(
        [_PATTERN * _DECAY**at * patterns for at in range(PATTERNS)] + [_BEND * bends] * BENDS, 1
    )
    # The trend may move the noise alone: in a pattern or an amplitude, it would feed back on its own estimate.
    widths[1, PATTERNS] = 0
    return widths


@dataclass
class KernelFitting:
    """The parameters are the centre, plus widths times `scores`, which have a standard normal prior."""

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
        earlier: float,
        rng: np.random.Generator,
    ) -> "KernelFitting":
        widths = _loading_widths(basis, *spreads)
        # Patterns that started at zero would stay there.
        start = torch.from_numpy(rng.normal(0, 0.3, widths.shape)) * (
            torch.arange(widths.shape[1]) < PATTERNS
        )
        logarithms = widths.new_zeros(5 + 2 + 2 * len(basis.varies) + 1)
        return cls(centre, widths, torch.cat([logarithms, start.flatten()]), earlier)

    def kernel(self, scores: Tensor) -> TaskKernel:
        centre, columns = self.centre, self.centre.log_slopes.shape[-1]
        sizes, all_slopes, all_rates, slopes, rates, loadings = scores.split(
            [5, 1, 1, columns, columns + 1, self.widths.numel()]
        )
        return centre.replaced(
            log_sizes=centre.log_sizes + _WIDTH * sizes,
            log_slopes=centre.log_slopes + _WIDTH * all_slopes + _OF_A_COLUMN * slopes,
            log_rates=centre.log_rates
            + _OF_A_COLUMN * rates
            + torch.nn.functional.pad(_WIDTH * all_rates.expand(columns), (0, 1)),
            loadings=centre.loadings + self.widths * loadings.view_as(self.widths),
        )

    def improve(
        self, prior: ProcessPrior, x: Tensor, subsets: Subsets, observations: Observations, steps: int
    ) -> tuple[TaskKernel, float]:
        """Returns the kernel, and minus the log evidence for each row."""
        rows, seen = prior.read(x[subsets.rows]), observations.at(subsets.rows, subsets.mask)
        trend = prior.trend.at(rows.design, rows.keys)
        mean, columns, learnt = prior.mean_and_columns(rows, trend)
        residual, both = (seen.value - mean[0]) * seen.used, seen.used[..., None] & seen.used[..., None, :]
        shared = KernelInputs(trend.loadings, x[:0], x[:0], rows.keys[:, None], trend.level_deviation)
        doubt = (trend.loadings @ trend.loadings.mT + shared.of_levels(shared)) * both
        scatter = residual[..., None] * residual[..., None, :] + doubt

        def covariance_under(kernel: TaskKernel) -> Tensor:
            own = shaped(kernel.parts(columns, prior.basis.varies, learnt), subsets.rows.shape)
            return seen.covariance(kernel_matrix(own), own.noise[0])

        # Earlier tasks are taken to have had rows like these, which scattered as their kernel says.
        scatter = scatter + self.earlier * covariance_under(self.centre) * both
        weight, eye = subsets.weight[:, None], torch.eye(residual.shape[-1], dtype=residual.dtype)

        @torch.enable_grad()
        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            scores = torch.tensor(values, requires_grad=True)
            covariance = covariance_under(self.kernel(scores))
            with torch.no_grad():  # the gradient is written out, which is far cheaper than Cholesky's own
                lower = torch.linalg.cholesky_ex(covariance).L
                whitener = torch.linalg.solve_triangular(lower, eye, upper=False)
                inverse = whitener.mT @ whitener
                log_det = (1 + self.earlier) * lower.diagonal(dim1=-2, dim2=-1).log().sum(-1)
                loss = float((weight * (log_det + (inverse * scatter).sum((-2, -1)) / 2)).sum())
                slope = (1 + self.earlier) * inverse - inverse @ scatter @ inverse
            (gradient,) = torch.autograd.grad(covariance, scores, slope * weight[..., None, None] / 2)
            if not math.isfinite(loss + float(gradient.sum())):
                return 1e30, values
            return loss + values @ values / 2, gradient.numpy() + values

        found = minimize(
            objective,
            self.scores.numpy(),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": steps, "maxfun": 2 * steps, "maxcor": 20, "ftol": 1e-6},
        )
        self.scores = torch.from_numpy(found.x)
        return self.kernel(self.scores), found.fun / float((weight * subsets.mask).sum()) / (1 + self.earlier)


def kernel_matrix(own: KernelParts) -> Tensor:
    """(tasks, 1, rows, rows); of the first member, without the trend's part."""
    points = KernelInputs(own.features, own.position, own.amplitude, *[own.features[..., :0]] * 2)
    return points.covariance(points)[0]
