"""Baselines that fit each new task by itself. Training tasks only set their few settings."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot

from fewbayes.core.batches import Rows
from fewbayes.core.episodes import EpisodeShape, Groups, Pool
from fewbayes.evaluation.baselines.solving import minimised
from fewbayes.likelihoods.base import Predictive
from fewbayes.likelihoods.categorical import Categoricals
from fewbayes.likelihoods.gaussian import Gaussians

BaselinePredictor = Callable[[Rows, Tensor], Predictive]  # examples, query features -> predictions
Classifier = Callable[[Rows, Tensor, int], Tensor]  # examples, query features, classes -> logits

# The Gaussian process's (signal, length, noise), in standard deviations of the target and of the features.
_GRID = list(itertools.product((0.2, 1.0), (0.5, 1.2, 3.0), (0.04, 0.15, 0.4, 0.9)))
_PRIOR_VARIANCES = (0.1, 1, 10, 100)  # tried for the weights of logistic regression
_TUNING_EPISODES = 48
_TUNING_QUERIES = 8  # of each task or class in an episode
_PAIRS_FOR_SPREAD = 500  # pairs of rows from one task, whose distances measure the features' spread


def each_alone(tasks: Groups, classes: int, rng: np.random.Generator) -> BaselinePredictor:
    """A Gaussian process for numbers, or logistic regression for classes."""
    if classes:
        return tuned_logistic(tasks, classes, rng)
    pairs, _ = tasks.sample(rng, rng.integers(len(tasks), size=_PAIRS_FOR_SPREAD), 2)
    spread = (tasks.x[pairs].diff(dim=1).square().sum(2).mean() / 2).sqrt()
    return partial(gaussian_process, spread=max(float(spread), 1e-6))


def gaussian_process(examples: Rows, x: Tensor, spread: float) -> Gaussians:
    """A constant, a linear and a Matérn-3/2 kernel, averaged over a grid of scales by their evidence."""
    known, wanted = (part.double() / spread for part in (examples.x, x))
    centre = known.mean(1, keepdim=True)
    known, wanted = known - centre, wanted - centre
    signal, length, noise = known.new_tensor(_GRID).T[..., None, None]

    def kernel(other: Tensor) -> Tensor:
        distance = math.sqrt(3) * torch.cdist(known, other)[:, None] / length
        return 1 + signal**2 * ((1 + distance) * (-distance).exp() + (known @ other.mT)[:, None] / 2)

    cholesky = torch.linalg.cholesky(kernel(known) + noise**2 * torch.eye(known.shape[1]))
    y = torch.linalg.solve_triangular(cholesky, examples.y.double()[:, None, :, None], upper=False)
    cross = torch.linalg.solve_triangular(cholesky, kernel(wanted), upper=False)
    evidence = -y.square().sum((2, 3)) / 2 - cholesky.diagonal(dim1=2, dim2=3).log().sum(2)
    prior = 1 + signal[..., 0] ** 2 * (1 + wanted.square().sum(2)[:, None] / 2)
    latent = (prior - cross.square().sum(2)).clamp(min=0)
    return Gaussians(
        evidence.log_softmax(1), (y * cross).sum(2), latent, noise[..., 0].square().expand_as(latent)
    )


def tuned_logistic(tasks: Groups | Pool, classes: int, rng: np.random.Generator) -> BaselinePredictor:
    classifiers = [partial(logistic, variance=variance) for variance in _PRIOR_VARIANCES]
    return _tuned(classifiers, tasks, classes, rng)


def nearest_mean(tasks: Pool, classes: int, rng: np.random.Generator) -> BaselinePredictor:
    return _tuned([_by_angle, _by_distance], tasks, classes, rng)


def logistic(examples: Rows, x: Tensor, classes: int, variance: float) -> Tensor:
    """Logits of multinomial logistic regression, for all tasks at once.

    Intercepts are standard normal, and weights have `variance` over the number of features.
    """
    known, wanted = examples.x.double(), x.double()
    centre, scale = known.mean(1, keepdim=True), variance / known.shape[2]
    known, wanted = (known - centre) * examples.mask[..., None], wanted - centre
    # The weights lie in the span of the examples, so each class has one unknown for each example.
    spectrum, axes = torch.linalg.eigh(1 + scale * known @ known.mT)
    spectrum = spectrum.clamp(min=1e-9)[:, None]
    damping = 1 / (1 + spectrum / (4 * classes))  # evens out the curvature, for L-BFGS
    design = axes * (spectrum * damping).sqrt()

    def loss(weights: Tensor) -> Tensor:
        nll = cross_entropy((design @ weights).mT, examples.y, reduction="none")[examples.mask]
        return (nll.sum() + (damping @ weights**2).sum() / 2) / len(x)

    weights = minimised(loss, known.new_zeros(*examples.y.shape, classes), steps=60, tolerance=1e-6)
    return (1 + scale * wanted @ known.mT) @ (axes * (damping / spectrum).sqrt()) @ weights


def _class_means(examples: Rows, classes: int) -> Tensor:
    members = (one_hot(examples.y, classes) * examples.mask[..., None]).to(examples.x)
    return normalize(members, p=1, dim=1).mT @ examples.x


def _by_angle(examples: Rows, x: Tensor, classes: int) -> Tensor:
    means = _class_means(examples._replace(x=normalize(examples.x, dim=2)), classes)
    # The factor brings cosines to about the size of logits, in the middle of the temperatures tried.
    return 10 * normalize(x, dim=2) @ normalize(means, dim=2).mT


def _by_distance(examples: Rows, x: Tensor, classes: int) -> Tensor:
    return -torch.cdist(x, _class_means(examples, classes)).square() / math.sqrt(x.shape[2])


def _tuned(
    classifiers: Sequence[Classifier], tasks: Groups | Pool, classes: int, rng: np.random.Generator
) -> BaselinePredictor:
    """For each number of examples, the classifier and temperature of least log loss on training episodes."""
    ways = classes if isinstance(tasks, Pool) else 1
    sharpness = torch.logspace(-2, 2, 41)

    @cache
    def best(shots: int) -> tuple[Classifier, float]:
        count = _TUNING_EPISODES * max(1, 4 // ways)  # an episode with fewer ways scores fewer rows
        examples, query, _ = tasks.draw(rng, count, EpisodeShape((shots, shots), _TUNING_QUERIES, ways))
        losses = []
        for classifier in classifiers:
            logits, y = classifier(examples, query.x, classes)[query.mask], query.y[query.mask]
            # If every tuning row is classified correctly, only the smoothing keeps the temperature above 0.
            losses += [cross_entropy(logits * by, y, label_smoothing=1 / (len(y) + 1)) for by in sharpness]
        which, index = divmod(int(torch.stack(losses).argmin()), len(sharpness))
        return classifiers[which], float(sharpness[index])

    def predict(examples: Rows, x: Tensor) -> Categoricals:
        classifier, by = best(examples.y.shape[1] // ways)
        return Categoricals.of_samples(by * classifier(examples, x, classes)[:, None])

    return predict
