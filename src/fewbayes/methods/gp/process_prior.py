"""The Gaussian process that a task has before its own labels: the shared trend, and the task's kernel."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.core.batches import LEVEL_BITS, Problem
from fewbayes.methods.gp.basis import Basis, BasisColumns
from fewbayes.methods.gp.label_noise import LabelNoise
from fewbayes.methods.gp.leftover_network import LeftoverNetwork
from fewbayes.methods.gp.task_kernel import KernelColumns, KernelParts, TaskKernel
from fewbayes.methods.gp.task_process import KernelInputs
from fewbayes.methods.gp.trend import LEVEL_KEY_BITS, Trend, TrendAt


class Process(NamedTuple):
    """The leading axes are (members, tasks, latents or 1). The first features are the trend's loadings."""

    mean: Tensor  # (..., rows)
    points: KernelInputs
    noise: Tensor  # (..., rows); a variance

    def with_features(self, further: Tensor) -> "Process":
        return self._replace(points=self.points.with_features(further))

    def tasks(self, chosen: Tensor) -> "Process":
        points = KernelInputs(*(part[:, chosen] for part in self.points))
        return Process(self.mean[:, chosen], points, self.noise[:, chosen])


class RowsRead(NamedTuple):
    """Rows of shape (tasks, rows, columns), split into the parts that the prior uses."""

    columns: BasisColumns  # with the tasks' rows in one axis
    design: Tensor  # (tasks, rows, coefficients)
    keys: Tensor  # (tasks, rows, groupings)
    size: Tensor  # (tasks, rows); the exposure or the trials


def latents_of(problem: Problem) -> int:
    """Two classes need only their log odds."""
    return problem.classes if problem.classes > 2 else 1


def level_keys(problem: Problem, x: Tensor) -> Tensor:
    """Keys (..., groupings) that are distinct for every level of every grouping."""
    halves = x[..., problem.features :][..., : 2 * problem.groupings].long()
    grouping = torch.arange(problem.groupings, device=x.device)
    return grouping * 2**LEVEL_KEY_BITS + halves[..., ::2] * 2**LEVEL_BITS + halves[..., 1::2]


@dataclass(frozen=True)
class ProcessPrior:
    problem: Problem
    basis: Basis
    trend: Trend
    kernel: TaskKernel
    network: LeftoverNetwork
    noise: LabelNoise

    def for_new_tasks(self, tasks: int) -> "ProcessPrior":
        """The prior widened by what `tasks` tasks leave unknown about how tasks differ."""
        return replace(self, kernel=self.kernel.for_new_tasks(tasks), noise=self.noise.for_new_tasks(tasks))

    def read(self, x: Tensor) -> RowsRead:
        features = x[..., : self.problem.features].flatten(0, 1).double()
        columns = self.basis.columns(features, log_link=self.problem.counting == "events")
        design = self.basis.design(columns).unflatten(0, x.shape[:2])
        return RowsRead(columns, design, level_keys(self.problem, x), self.problem.size_and_side(x)[0])

    def trend_at(self, rows: RowsRead, certain: bool = False) -> TrendAt:
        return self.trend.at(rows.design, rows.keys, certain)

    def process(self, rows: RowsRead, certain: bool = False) -> Process:
        """The process at these rows. With `certain`, the trend's coefficients are fixed at their mean."""
        trend = self.trend_at(rows, certain)
        mean, columns, learnt = self.mean_and_columns(rows, trend)
        own = shaped(self.kernel.parts(columns, self.basis.varies, learnt), rows.keys.shape[:2])
        leading = len(own.features), *trend.loadings.shape[:-1]
        features = torch.cat([trend.loadings.expand(*leading, -1), own.features.expand(*leading, -1)], -1)
        levels = rows.keys[:, None].expand(*own.noise.shape, -1)
        deviation = trend.level_deviation.expand(*leading, -1)
        return Process(
            mean.expand(len(features), -1, -1, -1),
            KernelInputs(features, own.position, own.amplitude, levels, deviation),
            own.noise,
        )

    def mean_and_columns(self, rows: RowsRead, trend: TrendAt) -> tuple[Tensor, KernelColumns, Tensor | None]:
        """The mean (members, tasks, latents, rows), and what the kernel needs of the rows and the network."""
        mean, learnt, latents = trend.mean[None], None, latents_of(self.problem)
        if self.network.is_present:
            outputs = self.network(rows.columns)
            mean = mean + outputs[..., :latents].unflatten(1, rows.keys.shape[:2]).mT
            learnt = outputs[..., latents:]
        # A task's gain multiplies the trend. With a logit for each class there is no one trend, so no gain.
        swing = mean[:, :, 0].flatten(1)[..., None] - self.trend.mean[0, :1].sum()
        followed, log_size = swing * (latents == 1), rows.size.log()
        time = self.problem.time if self.problem.kind == "regression" else None
        columns = KernelColumns.of(
            self.basis, rows.columns, followed, log_size.flatten() - self.noise.usual_log_size, time
        )
        return mean + self.offset(rows), columns, learnt

    def offset(self, rows: RowsRead) -> Tensor:
        """The part of the mean that is not learnt, (tasks, 1, rows)."""
        return self.trend.centre + rows.size.log()[:, None] * (self.problem.counting == "events")


def shaped(parts: KernelParts, tasks_and_rows: torch.Size) -> KernelParts:
    """The parts with leading axes (members, tasks, 1, rows)."""
    return KernelParts(*(part.unflatten(1, tasks_and_rows)[:, :, None] for part in parts))
