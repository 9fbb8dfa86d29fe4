"""Linear mixed models, whose variances come from held-out tasks and so include the trend's own error."""

import torch
from torch import Tensor

from fewbayes.core.batches import Rows
from fewbayes.evaluation.baselines.alone import BaselinePredictor
from fewbayes.evaluation.baselines.sample import MixedModelRows, random_terms
from fewbayes.evaluation.baselines.trend import FoldFits, ridge, task_means
from fewbayes.likelihoods.gaussian import Gaussians

_SMALLEST_VARIANCE = 1e-8  # keeps the density finite where the trend fits exactly
_EM_STEPS = 80  # a budget of time
_FIRST_SLOPE_VARIANCE = 0.3  # where EM starts, as a multiple of the noise's variance


def pooled(sample: MixedModelRows) -> BaselinePredictor:
    weights, residual = _least_squares(sample, sample.x.new_zeros(len(sample.y), 1))
    variance = residual.square().mean().clamp(min=_SMALLEST_VARIANCE)
    return lambda _, x: Gaussians.of_samples((sample.basis(x.double()) @ weights)[:, None], variance)


def mixed(sample: MixedModelRows, most_slopes: int) -> BaselinePredictor:
    """A task's effects are `factor` times a vector whose entries have the variance of the noise."""
    residual, slopes = sample.y.double(), []
    for first in (True, False):
        slopes = sample.varying_slopes(residual[:, None], 0 if first else most_slopes)
        terms = random_terms(sample.x, slopes)
        weights, residual = _least_squares(sample, terms @ _variances(residual, terms, sample.task)[1])
    noise, factor = _variances(residual, terms, sample.task)

    def predict(examples: Rows, x: Tensor) -> Gaussians:
        known, wanted = random_terms(examples.x, slopes) @ factor, random_terms(x, slopes) @ factor
        known = known * examples.mask[..., None]
        left = examples.y - sample.basis(examples.x.double()) @ weights
        reach = wanted @ torch.linalg.inv(torch.eye(len(factor)) + known.mT @ known)
        means = (sample.basis(x.double()) @ weights + (reach @ (known.mT @ left[..., None]))[..., 0])[:, None]
        latent = noise * (reach * wanted).sum(2)[:, None]
        return Gaussians(means.new_zeros(len(x), 1), means, latent, torch.full_like(means, noise))

    return predict


def _task_products(left: Tensor, right: Tensor, task: Tensor) -> Tensor:
    """(tasks, left's columns, right's columns): sums over each task's rows."""
    sizes = task.bincount()[:, None]
    return torch.stack([sizes * task_means(column[:, None] * right, task) for column in left.T], 1)


def _least_squares(sample: MixedModelRows, random: Tensor) -> tuple[Tensor, Tensor]:
    """Weights and held-out residuals, where each task's effects on `random` have the noise's variance."""
    # Taking away these shares of each task's own fit turns generalised least squares into ordinary.
    spectrum, axes = torch.linalg.eigh(_task_products(random, random, sample.task))
    stretch = (1 + spectrum.clamp(min=0)).sqrt()[:, None]
    both = torch.cat([sample.terms, sample.y[:, None]], 1)
    own = axes / (stretch * (1 + stretch)) @ axes.mT @ _task_products(random, both, sample.task)
    for index, column in enumerate(random.T):
        both -= column[:, None] * own[sample.task, index]
    terms, y = both[:, :-1], both[:, -1]
    fits = FoldFits(lambda rows: ridge(terms[rows], y[rows]), sample.task)
    penalty = fits.best_penalty(terms, sample.sizes, lambda fitted: (fitted[:, 0] - y).square().mean())
    return fits.on_all_rows(penalty)[:, 0], sample.y - fits.held_out(sample.terms, penalty)[:, 0]


def variance_components(residual: Tensor, task: Tensor) -> tuple[float, float]:
    """The maximum-likelihood variance of the noise, and the ratio of the intercepts' variance to it."""
    sizes, means = task.bincount(), task_means(residual[:, None], task)[:, 0]
    within = (residual - means[task]).square().sum()
    ratios = torch.logspace(-4, 6, 400, dtype=residual.dtype)
    inflation = 1 + ratios[:, None] * sizes
    noise = ((within + (sizes * means**2 / inflation).sum(1)) / len(task)).clamp(min=_SMALLEST_VARIANCE)
    best = (len(task) * noise.log() + inflation.log().sum(1)).argmin()
    return float(noise[best]), float(ratios[best])


def _variances(residual: Tensor, terms: Tensor, task: Tensor) -> tuple[float, Tensor]:
    """The noise's variance, and a Cholesky factor of the effects' covariance divided by that variance.

    They are found by EM (Laird and Ware 1982).
    """
    noise, ratio = variance_components(residual, task)
    covariance = torch.diag(terms.new_tensor([ratio] + [_FIRST_SLOPE_VARIANCE] * (terms.shape[1] - 1)))
    gram, moment = (_task_products(terms, each, task) for each in (terms, residual[:, None]))
    for _ in range(_EM_STEPS if terms.shape[1] > 1 else 0):
        posterior_covariance = torch.linalg.inv(covariance.inverse() + gram)
        effects = posterior_covariance @ moment
        errors = residual - (terms * effects[task, :, 0]).sum(1)
        squares = errors.square().sum() + noise * (posterior_covariance * gram).sum()
        second_moment = (effects @ effects.mT + noise * posterior_covariance).mean(0)
        noise = max(float(squares) / len(task), _SMALLEST_VARIANCE)
        # Few tasks say little of correlations, so those are shrunk.
        covariance = second_moment.lerp(second_moment.diag().diag(), 1 / (1 + len(gram))) / noise
    return noise, torch.linalg.cholesky(covariance)
