"""Learning a process prior from tasks, in rounds of expectation maximisation.

A round takes each label as a Gaussian observation, improves the noise and the task kernel, and then solves
for the trend. Where tasks are many, the rounds see a sample, and one last pass sees all.
"""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewbayes.core.batches import Problem
from fewbayes.core.episodes import Groups, Indices
from fewbayes.core.feedback import progress
from fewbayes.core.folds import assign_folds
from fewbayes.core.randomness import Stream, numpy_generator
from fewbayes.core.tensor_file import prefixed, under
from fewbayes.likelihoods.counting import CountLikelihood
from fewbayes.methods.gp.kernel_fitting import KernelFitting, Subsets, kernel_matrix, usual_kernel
from fewbayes.methods.gp.leftover_network import LeftoverNetwork
from fewbayes.methods.gp.noise_fitting import better_noise, first_noise
from fewbayes.methods.gp.observations import (
    LeftOutLabels,
    Observations,
    TaskScales,
    observe_classes,
    observe_numbers,
)
from fewbayes.methods.gp.pieces import Pieces, pieces_of
from fewbayes.methods.gp.process_prior import ProcessPrior, latents_of, level_keys, shaped
from fewbayes.methods.gp.task_kernel import TaskKernel
from fewbayes.methods.gp.terms import basis_for
from fewbayes.methods.gp.trend import Trend
from fewbayes.methods.gp.trend_fitting import TrendFitting
from fewbayes.methods.gp.trend_sums import KeyedSums, TrendSums
from fewbayes.training.checkpoint import read_checkpoint, write_checkpoint
from fewbayes.training.deadline import out_of_time
from fewbayes.training.run import Run

_LEARNT = ("trend", "kernel", "noise")

# These budgets trade precision against the time of a fit.
_FOLDS = 5  # Each has a trend of its own, and a batch of held-out episodes.
_ROUNDS = {"regression": 5, "classification": 7}
_SCALE_ROUNDS = 4  # of improving the terms' scales, within each round
_SAMPLE_ROWS, _SAMPLE_PRODUCTS = 20_000, 4e9  # The rounds see so many rows, and so many rows × coefficients².
_FEWEST_SAMPLED_TASKS = 30
_TERM_ROWS = 2000, 20_000  # The terms are chosen from so many rows: for the widest tables, and at most.
_TERM_NUMBERS = 4_000_000  # Between those limits, it is as many rows as hold so many features in all.

TRUSTING_ROUNDS = 1  # These find no outliers, since a strong effect looks like some until it is learnt.
# Each logit takes its Newton step as if the others stood still, so together they overshoot up to twofold.
_STEP_OF_LOGITS = 0.7
# A task's scale counts to this power. At 1, the quietest tasks would set the trend almost alone.
_SCALE_POWER = 0.3

# The first guesses of the spreads are judgements. They only centre priors, which the rounds then move from.
_LOGIT_SPREADS = 1, 1, 1.5  # within tasks, between them, and in all
_BULK = 0.06, 0.94  # Values are clipped to the range of these quantiles, widened by that range on each side.
_LEAST_COUNT_SPREAD = 0.5  # Few or small counts look alike, whatever their latent values are.
_LEAST_WITHIN, _LEAST_WITHIN_FOR_SUCCESSES = 1e-3, 0.3  # as shares of the total spread
_LEAST_BETWEEN = 0.3  # as a share of the spread within tasks


class Learnt(NamedTuple):
    prior: ProcessPrior
    fold: Indices  # (tasks,)
    without_fold: list[Trend]
    outliers: Tensor  # (rows,)
    sampled: int  # the tasks that the rounds saw


def first_prior(problem: Problem, groups: Groups, rng: np.random.Generator) -> ProcessPrior:
    """A prior with the terms that these tasks call for, and generous guesses at all scales."""
    rows, task = _rows_of(groups)
    count = np.clip(_TERM_NUMBERS // max(problem.features, 1), *_TERM_ROWS)
    kept = np.sort(rng.permutation(len(rows))[:count])
    rows, task = rows[kept], task[kept]
    x, latents = groups.x[rows], latents_of(problem)
    size, _ = problem.size_and_side(x)
    if problem.kind == "classification":
        outcomes = torch.nn.functional.one_hot(groups.y[rows], problem.classes).double()[:, -latents:]
        centre, (within, between, total) = size.new_zeros(()), size.new_tensor(_LOGIT_SPREADS)
    else:
        outcomes = groups.y[rows].double()
        if problem.counting:
            outcomes = CountLikelihood(size, problem.counting == "successes").rough(outcomes)[0]
            outcomes = outcomes - size.log() * (problem.counting == "events")
        centre, (within, between, total) = outcomes.median(), _spreads(outcomes, task, problem)
        outcomes = outcomes[:, None]
    levels = len(level_keys(problem, groups.x).unique())
    basis = basis_for(problem, x[:, : problem.features], outcomes, task, levels)
    trend = TrendFitting(basis).first_guess(centre, torch.stack([within, total]), latents, problem.groupings)
    noise = first_noise(size.log().mean(), within, total, problem)
    return ProcessPrior(problem, basis, trend, usual_kernel(basis, within, between), LeftoverNetwork(), noise)


def _rows_of(groups: Groups) -> tuple[Tensor, Tensor]:
    """The row numbers of all these tasks, and each row's task."""
    task = np.repeat(np.arange(len(groups)), groups.sizes)
    within = np.arange(len(task)) - (groups.sizes.cumsum() - groups.sizes)[task]
    return torch.from_numpy(groups.order[groups.starts[task] + within]), torch.from_numpy(task)


def _spreads(values: Tensor, task: Tensor, problem: Problem) -> tuple[Tensor, Tensor, Tensor]:
    """The standard deviations within tasks, between them, and in all. A few outliers do not move them."""
    low, high = values.quantile(values.new_tensor(_BULK))
    values = values.clamp(2 * low - high, 2 * high - low) if high > low else values
    _, task, sizes = task.unique(return_inverse=True, return_counts=True)
    means = values.new_zeros(len(sizes)).index_add_(0, task, values) / sizes
    total = values.std(correction=0)
    total = total.clamp(min=_LEAST_COUNT_SPREAD) if problem.counting else total.where(total > 0, 1)
    within = ((values - means[task]).square().sum() / max(len(values) - len(sizes), 1)).sqrt()
    least = _LEAST_WITHIN_FOR_SUCCESSES if problem.counting == "successes" else _LEAST_WITHIN
    within = within.maximum(least * total)
    return within, means.std(correction=0).maximum(_LEAST_BETWEEN * within), total


@dataclass
class PriorTraining:
    """`earlier` is the number of tasks that `prior` has already been learnt from.

    If `groups` is only a sample, `sampled_from` is the number of tasks that it stands for.
    """

    prior: ProcessPrior
    groups: Groups
    run: Run
    earlier: int = 0
    sampled_from: int = 0

    def __post_init__(self) -> None:
        prior = self.prior
        self._rng, self._start = numpy_generator(self.run.seed, Stream.SPLIT, 1), prior
        self._trends = TrendFitting(prior.basis, prior.trend if self.earlier else None)
        self._latents, self._coefficients = latents_of(prior.problem), len(prior.basis.term)

    def learn(self) -> Learnt:
        run, problem, sample = self.run, self.prior.problem, self._sample()
        rounds = _ROUNDS[problem.kind] if run.steps is None else min(run.steps, _ROUNDS[problem.kind])
        pieces, keys = self._pieces(sample), self._keys(sample)
        columns, timed = len(self.prior.basis.varies), problem.time is not None
        subsets = Subsets.of(sample, self._latents, columns, timed, self._rng)
        taken, kernels = self._resumed()
        with progress("Training", rounds - taken) if run.history else nullcontext(int) as advance:
            for done in range(taken + 1, rounds + 1):
                rng = numpy_generator(run.seed, Stream.SPLIT, 2, done)
                finds_outliers = done > min(TRUSTING_ROUNDS, rounds - 1)
                seen = self._observations(pieces, finds_outliers)
                if kernels is None:
                    self._solve(self._sums(pieces, seen, keys), keys)
                    kernels = self._kernel_fitting(sample, seen, rng)
                kernel, loss = kernels.improve(self.prior, self.groups.x, subsets, seen, finds_outliers, rng)
                self.prior = replace(self.prior, kernel=kernel)
                self._solve(self._sums(pieces, seen, keys), keys)
                stops = bool(run.history and run.history.add(done, loss, None)) or out_of_time()
                self._save(done, kernels)
                advance(1)
                if stops:
                    break
        return self._last_pass(len(sample))

    def own_sums(self) -> tuple[KeyedSums, Tensor]:
        """What these tasks say of the trend, under the prior as it stands, and which rows are outliers."""
        pieces, keys = self._pieces(self.groups), level_keys(self.prior.problem, self.groups.x).unique()
        seen = self._observations(pieces, finds_outliers=True, learns_noise=False)
        return KeyedSums(self._sums(pieces, seen, keys, with_earlier=False), keys), seen.outliers[0]

    def _save(self, done: int, kernels: KernelFitting) -> None:
        tensors = {"widths": kernels.widths, "scores": kernels.scores} | prefixed(
            "centre", kernels.centre.state_dict()
        )
        for name in _LEARNT:
            tensors |= prefixed(name, getattr(self.prior, name).state_dict())
        write_checkpoint(self.run, done, tensors)

    def _resumed(self) -> tuple[int, KernelFitting | None]:
        if not (self.run.checkpoint and self.run.checkpoint.exists()):
            return 0, None
        done, saved = read_checkpoint(self.run.checkpoint, self.run)
        parts = {name: getattr(self.prior, name).replaced(**under(name, saved)) for name in _LEARNT}
        self.prior = replace(self.prior, **parts)
        return done, KernelFitting(TaskKernel(**under("centre", saved)), saved["widths"], saved["scores"], 0)

    def _last_pass(self, sampled: int) -> Learnt:
        groups = self.groups
        pieces, keys = self._pieces(groups), self._keys(groups)
        seen = self._observations(pieces, finds_outliers=True)
        fold = assign_folds(self._rng.permutation(len(groups)), _FOLDS)
        by_fold = [
            self._sums(list(_of_tasks(pieces, fold == each)), seen, keys, False) for each in np.unique(fold)
        ]
        sums = reduce(TrendSums.plus, [*by_fold, *self._earlier_sums(keys)])
        trend = last_trend(self._trends, self.prior.trend, KeyedSums(sums, keys))
        without = [self._trends.fitted(trend, sums.plus(own, -1), keys) for own in by_fold]
        return Learnt(replace(self.prior, trend=trend), fold, without, seen.outliers[0], sampled)

    def _sample(self) -> Groups:
        groups, order = self.groups, self._rng.permutation(len(self.groups))
        most = min(
            _SAMPLE_ROWS / math.sqrt(self._latents), _SAMPLE_PRODUCTS / self._latents / self._coefficients**2
        )
        count = max(_FEWEST_SAMPLED_TASKS, int((groups.sizes[order].cumsum() <= most).sum()))
        return groups.take(np.sort(order[:count]))

    def _pieces(self, groups: Groups) -> list[Pieces]:
        return list(pieces_of(groups, self._latents, self._coefficients))

    def _keys(self, groups: Groups) -> Tensor:
        problem = self.prior.problem
        own = level_keys(problem, groups.x)[_rows_of(groups)[0]]
        return torch.cat([own.flatten(), self._start.trend.keys]).unique()

    def _observations(
        self, pieces: list[Pieces], finds_outliers: bool, learns_noise: bool = True
    ) -> Observations:
        """Observations of all rows, of which only those of these pieces are used."""
        prior, count = self.prior, len(self.groups.x)
        seen = Observations(
            *(
                torch.zeros(height, count, dtype=torch.float64)
                for height in (self._latents, self._latents, 1, 1)
            ),
            *torch.zeros(2, 1, count, dtype=torch.bool),
        )
        left_out, scales = [], []
        for each in pieces:
            rows = self.groups.gather(each.rows, each.mask)
            if prior.problem.kind == "classification":
                found = observe_classes(prior, rows)
            else:
                found, own_left_out, scale = observe_numbers(prior, rows, finds_outliers)
                left_out.append(own_left_out)
                scales.append(scale)
            for whole, part in zip(seen, found, strict=True):
                whole[:, each.rows[each.mask]] = part.movedim(1, 0)[:, each.mask].to(whole)
        if not scales:
            return seen
        of_pieces = TaskScales(*map(torch.cat, zip(*scales, strict=True)))
        distances = of_pieces.mahalanobis
        if learns_noise:
            labels = LeftOutLabels(*map(torch.cat, zip(*left_out, strict=True)))
            noise, common = better_noise(self._start.noise, prior.problem, labels, of_pieces)
            self.prior = replace(prior, noise=noise)
            # The factor that all tasks' scales share is moved into the kernel, which speeds up its fit.
            distances = distances / (1 if self.earlier else common)
        freedom = self.prior.noise.degrees_of_freedom
        of_tasks = (freedom + distances) / (freedom + of_pieces.rows_counted)
        for each, own in zip(pieces, of_tasks.split([len(each.task) for each in pieces]), strict=True):
            seen.scale[0, each.rows] = own[:, None] ** _SCALE_POWER
        return seen

    def _kernel_fitting(self, sample: Groups, seen: Observations, rng: np.random.Generator) -> KernelFitting:
        """The kernel's fit, with its prior centred on the spreads that the trend leaves."""
        prior, (rows, task) = self.prior, _rows_of(sample)
        within, total = prior.trend.spreads
        between = math.sqrt(2) * prior.kernel.log_sizes[0, 0, 0].exp()
        if prior.problem.kind == "regression":
            rows, task = rows[:_SAMPLE_ROWS], task[:_SAMPLE_ROWS]
            read = prior.read(self.groups.x[rows][None])
            mean = prior.mean_and_columns(read, prior.trend_at(read, certain=True))[0]
            left, of_tasks, _ = _spreads(seen.value[0, rows] - mean.flatten(), task, prior.problem)
            within, between = within.minimum(left), between.minimum(of_tasks)
        centre = prior.kernel if self.earlier else usual_kernel(prior.basis, within, between)
        spreads = within, between, total
        count = self.sampled_from or len(self.groups)
        return KernelFitting.about(
            centre, prior.basis, spreads, self.earlier + count, self.earlier / count, rng
        )

    def _sums(
        self, pieces: list[Pieces], seen: Observations, keys: Tensor, with_earlier: bool = True
    ) -> TrendSums:
        # A gain is a feature made of the trend itself. Here it would let the trend's size drift.
        prior, kernel, total = self.prior, self.prior.kernel.without_gain(), None
        for each in pieces:
            rows, own = prior.read(self.groups.x[each.rows]), seen.at(each.rows, each.mask)
            trend = prior.trend_at(rows, certain=True)
            mean, columns, learnt = prior.mean_and_columns(rows, trend)
            parts = shaped(kernel.parts(columns, prior.basis.varies, learnt), each.rows.shape)
            covariance = own.covariance(
                kernel_matrix(parts) * each.among[:, None, None, None], parts.noise[0]
            )
            lower = torch.linalg.cholesky_ex(covariance).L
            whitener = torch.linalg.solve_triangular(lower, own.used.diag_embed().to(lower), upper=False)
            values = (own.value - mean[0] + trend.mean) * own.used
            sums = TrendSums.of(rows.design, values, whitener, torch.searchsorted(keys, rows.keys), len(keys))
            total = total.plus(sums) if total else sums
        assert total is not None
        return reduce(TrendSums.plus, self._earlier_sums(keys) if with_earlier else [], total)

    def _earlier_sums(self, keys: Tensor) -> list[TrendSums]:
        trend = self._start.trend
        return [TrendSums.behind(trend, self._trends.deviations(trend), keys)] if self.earlier else []

    def _solve(self, sums: TrendSums, keys: Tensor) -> None:
        before = self.prior.trend
        trend = self._trends.with_better_level_scales(self._trends.fitted(before, sums, keys, _SCALE_ROUNDS))
        if self._latents > 1:
            trend = trend.replaced(mean=before.mean.lerp(trend.mean, _STEP_OF_LOGITS))
        self.prior = replace(self.prior, trend=trend)


def last_trend(fitting: TrendFitting, trend: Trend, summed: KeyedSums) -> Trend:
    """The posterior from the sums of all tasks, under scales that have seen them too."""
    trend = fitting.with_better_level_scales(fitting.fitted(trend, *summed, _SCALE_ROUNDS))
    return fitting.fitted(trend, *summed)


def _of_tasks(pieces: list[Pieces], chosen: np.ndarray) -> Iterator[Pieces]:
    for each in pieces:
        if (mine := chosen[each.task]).any():
            yield Pieces(each.rows[mine], each.mask[mine], each.task[mine], each.among[mine])
