"""Training labels as Gaussian observations of their latent values, under the prior as it stands."""

from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.core.batches import Rows
from fewbayes.methods.gp import latent_classes
from fewbayes.methods.gp.adaptation import labels_of
from fewbayes.methods.gp.outliers import find_far_labels, places_of
from fewbayes.methods.gp.process_prior import ProcessPrior
from fewbayes.methods.gp.sites import rough_sites, settled
from fewbayes.methods.gp.task_process import Exact

_CLASS_STEPS = 4  # of expectation propagation in each round; more would cost time


class Observations(NamedTuple):
    """Each field has rows as its last axis. About the trend, the values' covariance is

    scale · (kernel + noise · inflation) + extra.
    """

    value: Tensor  # (latents, rows)
    extra: Tensor  # (latents, rows)
    inflation: Tensor
    scale: Tensor  # of the row's task
    used: Tensor  # False for an outlier, or for part of a departure that other tasks do not share
    outliers: Tensor

    def at(self, rows: Tensor, mask: Tensor) -> "Observations":
        """The observations of these `rows`, with axes (tasks, latents or 1, rows)."""
        found = Observations(*(torch.atleast_2d(part)[:, rows].movedim(0, 1) for part in self))
        return found._replace(used=found.used & mask[:, None])

    def covariance(self, kernel: Tensor, noise: Tensor) -> Tensor:
        """The covariance of rows gathered by `at`. An unused row is independent, with a variance of 1."""
        sizes = self.scale.sqrt() * self.used
        own = (self.scale * noise * self.inflation + self.extra).where(self.used, 1)
        return kernel * (sizes[..., None] * sizes[..., None, :]) + own.diag_embed()


class LeftOutLabels(NamedTuple):
    """Each exact label, and its distribution given the other labels of its task."""

    y: Tensor
    size: Tensor
    mean: Tensor
    variance: Tensor  # of the function
    noise: Tensor
    freedom: Tensor


class TaskScales(NamedTuple):
    """What each piece's labels say of its scale, as in `Sites`."""

    mahalanobis: Tensor
    rows_counted: Tensor


def observe_classes(prior: ProcessPrior, rows: Rows) -> Observations:
    """The observations, with axes (tasks, latents or 1, rows)."""
    # A vague trend would moderate every label, and the whole fit would settle at an inflated scale.
    process = prior.process(prior.read(rows.x), certain=True)
    precision, values = latent_classes.propagated_observations(
        Exact(process.points), process.mean, rows.y, rows.mask, _CLASS_STEPS
    )
    mask = rows.mask[:, None]
    return Observations(values[0], 1 / precision[0], mask * 0.0, mask * 1.0, mask, mask & ~mask)


def observe_numbers(
    prior: ProcessPrior, rows: Rows, finds_outliers: bool
) -> tuple[Observations, LeftOutLabels, TaskScales]:
    """`finds_outliers` should be false until the trend is learnt, as a strong effect looks like outliers."""
    read, labels, noise = prior.read(rows.x), labels_of(prior, rows), prior.noise
    process = prior.process(read)
    solver, counting = Exact(process.points), noise.counting(prior.problem, labels.size)
    sites, real = rough_sites(process, labels, counting), labels.mask
    if finds_outliers:
        places = places_of(prior.basis, read.columns.ranked, len(rows.x))
        suspects, departing, _ = find_far_labels(solver, process, labels, noise, sites, places)
        labels = labels._replace(mask=real & ~departing[:, None])
        sites = sites._replace(is_inlier=sites.is_inlier & labels.mask & ~suspects[:, None])
    sites = settled(solver, process, labels, noise, counting, sites)
    scale, used = sites.scale(noise.degrees_of_freedom).expand_as(sites.value), sites.is_inlier[0]
    found = Observations(
        sites.value[0], sites.extra[0], sites.inflation[0], scale[0], used, labels.mask & ~used
    )
    variances = (sites.left_out_scale * part for part in (sites.left_out_variance, process.noise))
    parts = (
        labels.y,
        labels.size,
        sites.left_out_mean,
        *variances,
        noise.degrees_of_freedom + sites.rows_counted - 1,
    )
    exact = (used if counting else labels.mask) & (labels.side == 0)
    left_out = LeftOutLabels(*(part.expand_as(sites.value)[0][exact] for part in parts))
    return found, left_out, TaskScales(sites.mahalanobis.flatten(), sites.rows_counted.flatten())
