"""Multinomial logistic mixed models, by Laplace's approximation."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from fewbayes.core.batches import Rows
from fewbayes.evaluation.baselines.alone import BaselinePredictor
from fewbayes.evaluation.baselines.sample import MixedModelRows, random_terms
from fewbayes.evaluation.baselines.trend import FoldFits, softmax_ridge
from fewbayes.likelihoods.categorical import Categoricals

_DRAWS = 32  # of a task's random effects, in antithetic pairs
_TASKS_FOR_VARIANCES = 300  # a budget of time
_MOST_EFFECTS = 40  # terms times classes, which is the size of each task's Newton system
_LOG_VARIANCES = (-7, 4)  # the range searched: standard deviations from 0.03 to 7, in logits
_MOST_NEWTON_STEPS = 30  # a safeguard, as Newton's method converges quadratically


def pooled(sample: MixedModelRows, classes: int) -> BaselinePredictor:
    fits, penalty = _trend(sample, classes)
    weights = fits.on_all_rows(penalty)
    return lambda _, x: Categoricals.of_samples((sample.basis(x.double()) @ weights)[:, None])


def mixed(
    sample: MixedModelRows, classes: int, most_slopes: int, rng: np.random.Generator
) -> BaselinePredictor:
    """Intercepts have one variance, and all slopes another."""
    fits, penalty = _trend(sample, classes)
    weights, held_out = fits.on_all_rows(penalty), fits.held_out(sample.terms, penalty)
    residuals = one_hot(sample.y, classes) - held_out.softmax(1)
    slopes = sample.varying_slopes(residuals, max(0, min(most_slopes, _MOST_EFFECTS // classes - 1)))
    terms, y = sample.padded(random_terms(sample.x, slopes)), sample.padded(sample.y)
    logits, *rest = (each[:_TASKS_FOR_VARIANCES] for each in (sample.padded(held_out), y, sample.mask))

    def evidence(scales: list[float]) -> float:
        return _modes(logits, terms[: len(logits), :, : len(scales)] * terms.new_tensor(scales), *rest)[2]

    intercept = _likeliest(lambda scale: evidence([scale]))
    slope = _likeliest(lambda scale: evidence([intercept] + [scale] * len(slopes))) if slopes else 0
    scales = terms.new_tensor([intercept] + [slope] * len(slopes))
    # A logistic fit that ignores task effects has slopes that are too flat, so backfit it with the effects.
    for _ in range(2):
        modes = _modes(sample.padded(sample.terms @ weights), terms * scales, y, sample.mask)[0]
        offset = (terms * scales @ modes)[sample.mask]
        weights = softmax_ridge(sample.terms, sample.y, classes, offset)(penalty)
    draws = torch.from_numpy(rng.normal(size=(len(scales) * classes, _DRAWS // 2)))
    draws = torch.cat([draws, -draws], 1) / draws.square().mean().sqrt()

    def predict(examples: Rows, x: Tensor) -> Categoricals:
        known, wanted = (random_terms(each, slopes) * scales for each in (examples.x, x))
        trend = sample.basis(examples.x.double()) @ weights
        mode, cholesky, _ = _modes(trend, known, examples.y, examples.mask)
        offsets = torch.linalg.solve_triangular(cholesky.mT, draws, upper=True).mT
        effects = mode[:, None] + offsets.unflatten(2, mode.shape[1:])
        return Categoricals.of_samples(
            (sample.basis(x.double()) @ weights)[:, None] + wanted[:, None] @ effects
        )

    return predict


def _trend(sample: MixedModelRows, classes: int) -> tuple[FoldFits, Tensor]:
    """Cross-validated fits with no task effects, and their best penalty."""
    fits = FoldFits(lambda rows: softmax_ridge(sample.terms[rows], sample.y[rows], classes), sample.task)
    return fits, fits.best_penalty(sample.terms, sample.sizes, lambda logits: cross_entropy(logits, sample.y))


def _likeliest(evidence: Callable[[float], float]) -> float:
    """The standard deviation with the highest `evidence`."""
    best = minimize_scalar(
        lambda log: -evidence(math.exp(log / 2)), bounds=_LOG_VARIANCES, options={"xatol": 0.1}
    )
    return math.exp(best.x / 2)


def _modes(logits: Tensor, terms: Tensor, y: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, float]:
    """Laplace's approximation for effects (tasks, terms, classes) that have a standard normal prior.

    Returns their modes, the Cholesky factors of their precisions, and the log evidence.
    """
    truth = one_hot(y, logits.shape[2]) * mask[..., None]
    mode = logits.new_zeros(len(logits), terms.shape[2], logits.shape[2])
    identity = torch.eye(mode[0].numel(), dtype=mode.dtype)
    same_class = torch.eye(mode.shape[2], dtype=mode.dtype).repeat(mode.shape[1], mode.shape[1])
    for _ in range(_MOST_NEWTON_STEPS):
        log_probs = (logits + terms @ mode).log_softmax(-1)
        probs = log_probs.exp() * mask[..., None]
        weighted = (terms[..., None] * probs[:, :, None]).flatten(2)
        curvature = (
            weighted.mT @ terms.repeat_interleave(mode.shape[2], 2) * same_class - weighted.mT @ weighted
        )
        cholesky = torch.linalg.cholesky(curvature + identity)
        gradient = (terms.mT @ (truth - probs) - mode).flatten(1)
        step = torch.cholesky_solve(gradient[..., None], cholesky).reshape(mode.shape)
        if step.abs().max() < 1e-3:
            break
        # A full Newton step overshoots where the probabilities are near 0 or 1.
        mode = mode + step / (terms @ step).abs().amax((1, 2), keepdim=True).clamp(min=1)
    volume = cholesky.diagonal(dim1=1, dim2=2).log().sum()
    return mode, cholesky, float((truth * log_probs).sum() - mode.square().sum() / 2 - volume)
