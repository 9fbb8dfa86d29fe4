"""Training labels as Gaussian observations of their latent values, under the prior as it stands."""

from typing import NamedTuple

import torch
from torch import Tensor

from fewbayes.core.batches import Rows
from fewbayes.methods.gp import latent_classes
from fewbayes.methods.gp.adaptation import labels_of
from fewbayes.methods.gp.process_prior import ProcessPrior
from fewbayes.methods.gp.sites import rough_sites, settled
from fewbayes.methods.gp.surprises import find_surprises, places_of
from fewbayes.methods.gp.task_process import Exact

_CLASS_STEPS = 4


class Observations(NamedTuple):
    """Each has rows as its last axis. About the trend, their covariance is

    scale · (kernel + noise · inflation) + extra.
    """

    value: Tensor  # (latents, rows)
    extra: Tensor  # (latents, rows)
    inflation: Tensor
    scale: Tensor  # of the row's task
    used: Tensor  # False where a label is wild, or part of a departure that other tasks do not share
    wild: Tensor

    def at(self, rows: Tensor, mask: Tensor) -> "Observations":
        """With axes (tasks, latents or 1, rows)."""
        found = Observations(*(torch.atleast_2d(part)[:, rows].movedim(0, 1) for part in self))
        return found._replace(used=found.used & mask[:, None])

    def covariance(self, kernel: Tensor, noise: Tensor) -> Tensor:
        """Of gathered rows. One that is not used stands alone, with a variance of 1."""
        sizes = self.scale.sqrt() * self.used
        own = (self.scale * noise * self.inflation + self.extra).where(self.used, 1)
        return kernel * (sizes[..., None] * sizes[..., None, :]) + own.diag_embed()


class Surprise(NamedTuple):
    """How far numbers lay from what their tasks' others implied. Each has an entry for each exact label."""

    y: Tensor
    size: Tensor
    mean: Tensor
    variance: Tensor  # of the function
    noise: Tensor
    freedom: Tensor


class TaskScales(NamedTuple):
    """For each piece; see `Sites`."""

    mahalanobis: Tensor
    rows_counted: Tensor


def observe_classes(prior: ProcessPrior, rows: Rows) -> Observations:
    """With axes (tasks, latents or 1, rows)."""
    # A vague trend would moderate every label, and the whole fit would settle at an inflated scale.
    read = prior.read(rows.x)
    process = prior.process(read, prior.trend.at(read.design, read.keys, certain=True))
    precision, values = latent_classes.propagated_observations(
        Exact(process.points), process.mean, rows.y, rows.mask, _CLASS_STEPS
    )
    mask = rows.mask[:, None]
    return Observations(values[0], 1 / precision[0], mask * 0.0, mask * 1.0, mask, mask & ~mask)


def observe_numbers(
    prior: ProcessPrior, rows: Rows, doubts: bool
) -> tuple[Observations, Surprise, TaskScales]:
    """Only with `doubts` may a label be wild: until the trend has been learnt, a strong effect looks so."""
    read, labels, noise = prior.read(rows.x), labels_of(prior, rows), prior.noise
    process = prior.process(read, prior.trend.at(read.design, read.keys))
    solver, counting = Exact(process.points), noise.counting(prior.problem, labels.size)
    sites, real = rough_sites(process, labels, counting), labels.mask
    if doubts:
        places = places_of(prior.basis, read.columns.ranked, len(rows.x))
        suspects, departing, _ = find_surprises(solver, process, labels, noise, sites, places)
        labels = labels._replace(mask=real & ~departing[:, None])
        sites = sites._replace(believed=sites.believed & labels.mask & ~suspects[:, None])
    sites = settled(solver, process, labels, noise, counting, sites)
    scale, used = sites.scale(noise.degrees_of_freedom).expand_as(sites.value), sites.believed[0]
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
    surprise = Surprise(*(part.expand_as(sites.value)[0][exact] for part in parts))
    return found, surprise, TaskScales(sites.mahalanobis.flatten(), sites.rows_counted.flatten())
